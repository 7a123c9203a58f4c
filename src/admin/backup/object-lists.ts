/**
 * Lists the objects that may hold data, a page at a time. An object is placed near its first caller,
 * so one that cannot have been used is not listed.
 */
import type { ObjectRef } from "../../api/backup.ts";
import { MAY_HAVE_ACCOUNT } from "../../database/account-config.ts";
import { getIndexShard, getShardNumber } from "../../object-index/object-index.ts";
import type { AdminContext } from "../context.ts";

const OBJECTS_PER_PAGE = 50;

/** `after` is the previous page's `next`. */
export type ObjectLister = (
  admin: AdminContext,
  after: string | undefined,
) => Promise<{ refs: ObjectRef[]; next: string | undefined }>;

interface ListedRow {
  id: string;
  org: string;
  location: ObjectRef["location"];
  is_used?: number;
}

async function selectPage(db: D1Database, query: string, ...values: unknown[]) {
  const statement = db.prepare(`${query} LIMIT ${OBJECTS_PER_PAGE}`).bind(...values);
  const { results: rows } = await statement.all<ListedRow>();
  return { rows, next: rows[OBJECTS_PER_PAGE - 1]?.id };
}

const toRefs = (rows: ListedRow[], getName: (id: string) => string): ObjectRef[] =>
  rows.map(({ id, org, location }) => ({ name: getName(id), org, location }));

const acceptsJwts = ({ context }: AdminContext) => context.settings.jwt !== undefined;

async function filterIndexedOrgs(
  { context }: AdminContext,
  orgIds: string[],
): Promise<Set<string>> {
  const idsByShard = Map.groupBy(orgIds, (org) => getShardNumber({ org, name: "" }));
  const indexed = await Promise.all(
    Array.from(idsByShard, ([shard, ids]) =>
      getIndexShard(context.env.NOTIFIER, shard).filterIndexedOrgs(ids),
    ),
  );
  return new Set(indexed.flat());
}

/** Lists one object for each organization that has money, or has made a request with a key or a JWT. */
export const listActiveOrgs =
  (getName: (orgId: string) => string): ObjectLister =>
  async (admin, after = "") => {
    const query = `SELECT id, id AS org, location, (${MAY_HAVE_ACCOUNT}) AS is_used FROM orgs
      WHERE id > ? AND (? OR is_used) ORDER BY id`;
    const { rows, next } = await selectPage(admin.db, query, after, acceptsJwts(admin));
    const otherIds = rows.filter((row) => !row.is_used).map((row) => row.id);
    const indexedIds = await filterIndexedOrgs(admin, otherIds);
    const activeRows = rows.filter((row) => row.is_used || indexedIds.has(row.id));
    return { refs: toRefs(activeRows, getName), next };
  };

const hasLimit = (condition: string) =>
  `EXISTS (SELECT 1 FROM limits WHERE limits.plan_id = orgs.plan_id AND ${condition})`;

const HAS_MOVED = `orgs.id IN (SELECT org_id FROM org_counter_moves)
  OR plan_id IN (SELECT plan_id FROM plan_counter_moves
    WHERE NOT per_org OR moved_at >= unixepoch(orgs.created_at) * 1000)`;

export const listKeyCounters: ObjectLister = async ({ db }, after = "") => {
  const query = `SELECT keys.id, org_id AS org, location FROM keys CROSS JOIN orgs ON orgs.id = org_id
    WHERE keys.id > ? AND first_used_at IS NOT NULL
      AND (NOT ${hasLimit("per != 'key' AND mode != 'shadow'")} OR ${HAS_MOVED}) ORDER BY keys.id`;
  const { rows, next } = await selectPage(db, query, after);
  return { refs: toRefs(rows, (id) => `key/${id}`), next };
};

export const listOrgCounters: ObjectLister = async (admin, after = "") => {
  const query = `SELECT id, id AS org, location FROM orgs
    WHERE id > ? AND (${hasLimit("per != 'key'")} OR ${HAS_MOVED})
      AND (? OR EXISTS (SELECT 1 FROM keys WHERE org_id = orgs.id AND first_used_at IS NOT NULL))
    ORDER BY id`;
  const { rows, next } = await selectPage(admin.db, query, after, acceptsJwts(admin));
  return { refs: toRefs(rows, (id) => `org/${id}`), next };
};

/** Lists the objects of `kind` in one shard of the index, except those that D1 lists by `getOrgObjectName`. */
export const listIndexedObjects =
  (kind: string, shard: number, getOrgObjectName: (orgId: string) => string): ObjectLister =>
  async ({ context }, after) => {
    const index = getIndexShard(context.env.NOTIFIER, shard);
    const entries = await index.listEntries(kind, after && JSON.parse(after), OBJECTS_PER_PAGE);
    const last = entries[OBJECTS_PER_PAGE - 1];
    const refs = entries
      .filter(({ org, name }) => !org || name !== getOrgObjectName(org))
      .map(({ kind: _, ...ref }) => ref);
    return { refs, next: last && JSON.stringify({ org: last.org, name: last.name }) };
  };
