import { createConfigError } from "../http/failure.ts";
import { BOUNDS, ID_PATTERN } from "../policy/bounds.ts";
import { insertRows } from "../runtime/d1.ts";
import { computeSha256 } from "../runtime/secrets.ts";
import { type CallerRow, prepareCallersQuery } from "./caller.ts";

/** A caller that the application has authenticated itself. */
export interface SuppliedIdentity {
  org: string;
  /**
   * The subject of per-key limits, such as a user id. If omitted, the organization is one subject.
   */
  key?: string;
  /** The end user, for `per: user` limits. By default, the value of `END_USER_HEADER`. */
  user?: string;
  /** The plan on which to create the organization, if it does not exist yet. */
  plan?: string;
  scopes?: string[];
}

/** With `isKeyless`, only the organization is looked up. */
export type CallerQuery = SuppliedIdentity & { isKeyless?: boolean };

export const isValidId = (text: string) => ID_PATTERN.test(text) && text.length <= BOUNDS.idLength;

/** Derives a deterministic id from `org` and `name` that reveals neither. */
export async function deriveKeyId(prefix: string, org: string, name: string): Promise<string> {
  return `${prefix}_${(await computeSha256(JSON.stringify([org, name]))).slice(0, 32)}`;
}

/** The result of one lookup. An error fails only that lookup, and not the rest of its batch. */
export type LookupResult = CallerRow | Error | undefined;

interface ParsedIdentity {
  orgId: string;
  /** Undefined if only the organization is looked up. */
  keyId: string | undefined;
  keyName: string | null;
  planId: string | undefined;
}

async function parseIdentity(query: CallerQuery): Promise<ParsedIdentity> {
  const { org, key = "", plan, isKeyless } = query;
  if (!isValidId(org))
    throw createConfigError("identify() returned an invalid `org`: expected an organization id.");
  return {
    orgId: String(org),
    keyId: isKeyless ? undefined : await deriveKeyId("app", org, key),
    keyName: String(key).slice(0, BOUNDS.nameLength).toWellFormed() || null,
    planId: plan,
  };
}

/** Runs `writes` and reads `identities` in one round trip, with one statement for each kind of identity. */
async function readIdentities(
  db: D1Database,
  identities: ParsedIdentity[],
  writes: D1PreparedStatement[] = [],
): Promise<Map<ParsedIdentity, CallerRow | undefined>> {
  const orgIds = identities.flatMap(({ orgId, keyId }) => (keyId ? [] : orgId));
  const keyIds = identities.flatMap(({ keyId }) => keyId ?? []);
  const responses = await db.batch<CallerRow>([
    ...writes,
    ...(orgIds.length > 0 ? [prepareCallersQuery(db, "org_id", orgIds)] : []),
    ...(keyIds.length > 0 ? [prepareCallersQuery(db, "key_id", keyIds)] : []),
  ]);
  const rows = responses.slice(writes.length).flatMap(({ results }) => results);
  const rowsById = Map.groupBy(rows, (row) => `${row.org_id} ${row.key_id ?? ""}`);
  return new Map(
    identities.map((identity) => [
      identity,
      rowsById.get(`${identity.orgId} ${identity.keyId ?? ""}`)?.[0],
    ]),
  );
}

/** Inserts each organization whose plan exists, and each key whose organization exists. */
function prepareInserts(db: D1Database, identities: ParsedIdentity[]): D1PreparedStatement[] {
  const orgs = identities.flatMap(({ orgId, planId }) =>
    planId ? { id: orgId, plan_id: planId } : [],
  );
  const keys = identities.flatMap(({ orgId, keyId, keyName }) =>
    keyId ? { id: keyId, org_id: orgId, name: keyName } : [],
  );
  const requireParent = (table: string) =>
    `AND value ->> 1 IN (SELECT id FROM ${table}) ON CONFLICT DO NOTHING`;
  return [
    ...(orgs.length > 0
      ? insertRows(db, "orgs", ["id", "plan_id"], orgs, requireParent("plans"))
      : []),
    ...(keys.length > 0
      ? insertRows(db, "keys", ["id", "org_id", "name"], keys, requireParent("orgs"))
      : []),
  ];
}

function createUnknownPlanError({ keyId, planId }: ParsedIdentity): Error | undefined {
  if (!planId) return undefined;
  return createConfigError(
    `${keyId ? "identify() returned" : "JWT_PLAN is set to"} an unknown plan id.`,
  );
}

/**
 * Returns one result for each of `queries`, in order. It takes one round trip, and a second if rows
 * must be created. An app's caller gets a key with no secret, so that it can be inspected, capped
 * and revoked.
 */
export async function findSuppliedCallers(
  db: D1Database,
  queries: CallerQuery[],
): Promise<LookupResult[]> {
  const parsed = await Promise.all(
    queries.map((query) => parseIdentity(query).catch((error: Error) => error)),
  );
  const identities = parsed.flatMap((identity) => (identity instanceof Error ? [] : identity));
  const results = new Map<ParsedIdentity, LookupResult>(
    identities.length > 0 ? await readIdentities(db, identities) : [],
  );
  const missing = identities.filter(
    (identity) => !results.get(identity) && (identity.keyId || identity.planId),
  );
  if (missing.length > 0) {
    try {
      for (const [identity, row] of await readIdentities(db, missing, prepareInserts(db, missing)))
        results.set(identity, row ?? createUnknownPlanError(identity));
    } catch (error) {
      for (const identity of missing) results.set(identity, error as Error);
    }
  }
  return parsed.map((identity) => (identity instanceof Error ? identity : results.get(identity)));
}
