/**
 * Reads the changes since a cache's version, and the requested keys, in one D1 batch.
 */

import { type CallerRow, prepareCallersQuery } from "../database/caller.ts";
import {
  type PolicyIds,
  type PolicyRows,
  parsePolicyRows,
  preparePolicyQueries,
} from "../database/policy-store.ts";
import type { StoredPolicy } from "../policy/policy.ts";

/** A cache's position in the two change logs. */
export interface ConfigVersion {
  orgs: number;
  policy: number;
}

export interface ConfigChange {
  seq: number;
  kind: "orgs" | keyof PolicyIds;
  id: string | null;
}

export interface ConfigUpdate {
  version: ConfigVersion;
  /** Age of this data at the time it was requested. */
  ageMs: number;
  /** Until this time, isolates should read through the config replicas. */
  busyUntil: number;
  /** Undefined if the cache must be fully reloaded. */
  changes: ConfigChange[] | undefined;
  /** The policy entries named in `changes`, or the whole policy if `changes` is undefined. */
  policy: StoredPolicy | undefined;
  callers: CallerRow[];
}

const SELECT_CHANGE_LOGS = `
  SELECT seq, 'orgs' AS kind, org_id AS id FROM changes WHERE seq > ?1
  UNION ALL SELECT seq, kind, id FROM policy_changes WHERE seq > ?2
  UNION ALL SELECT 0, 'state', json_object(
    'first', coalesce((SELECT min(seq) FROM changes), 1), 'busyUntil', (SELECT busy_until FROM load),
    'orgs', coalesce((SELECT max(seq) FROM changes), 0), 'policy', coalesce((SELECT max(seq) FROM policy_changes), 0))`;

/** Whether `version` includes every change that `other` includes. */
export const isAtLeast = (version: ConfigVersion, other: ConfigVersion) =>
  version.orgs >= other.orgs && version.policy >= other.policy;

/**
 * False if the log has been trimmed past `since`, or the database was restored to an earlier time.
 */
export const canSyncIncrementally = (
  since: ConfigVersion,
  firstSeq: number,
  latest: ConfigVersion,
) => since.orgs + 1 >= firstSeq && isAtLeast(latest, since);

export function getChangedPolicyIds(changes: ConfigChange[]): PolicyIds | undefined {
  const getIdsByKind = (kind: ConfigChange["kind"]) =>
    changes.flatMap((change) => (change.kind === kind && change.id) || []);
  const ids = {
    endpoints: getIdsByKind("endpoints"),
    plans: getIdsByKind("plans"),
    origins: getIdsByKind("origins"),
  };
  return ids.endpoints.length + ids.plans.length + ids.origins.length > 0 ? ids : undefined;
}

/**
 * Takes one round trip, and a second only after a policy edit. `since` is undefined for an empty
 * cache.
 */
export async function readFromD1(
  db: D1Database,
  since: ConfigVersion | undefined,
  hashes: string[],
): Promise<ConfigUpdate> {
  const runBatch = async (statements: D1PreparedStatement[]) =>
    (await db.batch(statements)).map(({ results }) => results);
  const maxSeq = Number.MAX_SAFE_INTEGER;
  const [logs, ...remainingResults] = await runBatch([
    db.prepare(SELECT_CHANGE_LOGS).bind(since?.orgs ?? maxSeq, since?.policy ?? maxSeq),
    ...(hashes.length > 0 ? [prepareCallersQuery(db, "sha256", hashes)] : []),
    ...(since ? [] : preparePolicyQueries(db)),
  ]);
  const log = logs as ConfigChange[];
  const { first: firstSeq, busyUntil, ...version } = JSON.parse(String(log.pop()?.id));
  const callers = (hashes.length > 0 ? remainingResults.shift() : []) as CallerRow[];
  const changes = since && canSyncIncrementally(since, firstSeq, version) ? log : undefined;
  const changedIds = changes && getChangedPolicyIds(changes);
  const policyRows = !since
    ? remainingResults
    : (changedIds || !changes) && (await runBatch(preparePolicyQueries(db, changedIds)));
  const policy = policyRows ? parsePolicyRows(policyRows as PolicyRows) : undefined;
  return { version, ageMs: 0, busyUntil, changes, policy, callers };
}

/** Returns the policy after an update. It is the same object if the update did not change it. */
export function applyPolicyUpdate(
  previousPolicy: StoredPolicy | undefined,
  { changes, policy }: ConfigUpdate,
): StoredPolicy {
  const changedIds = changes && getChangedPolicyIds(changes);
  if (!previousPolicy || !policy || !changedIds) return (policy ?? previousPolicy) as StoredPolicy;
  const mergeEntries = <Body>(
    previousEntries: Map<string, Body>,
    updatedEntries: Map<string, Body>,
    ids: string[],
  ) => {
    const retainedEntries = new Map(previousEntries);
    for (const id of ids) retainedEntries.delete(id);
    return new Map([...retainedEntries, ...updatedEntries].sort(([a], [b]) => (a < b ? -1 : 1)));
  };
  return {
    endpoints:
      changedIds.endpoints.length > 0
        ? mergeEntries(previousPolicy.endpoints, policy.endpoints, changedIds.endpoints)
        : previousPolicy.endpoints,
    plans: mergeEntries(previousPolicy.plans, policy.plans, changedIds.plans),
    origins: mergeEntries(previousPolicy.origins, policy.origins, changedIds.origins),
    counterMoves: mergeEntries(previousPolicy.counterMoves, policy.counterMoves, changedIds.plans),
  };
}

export const getChangedOrgIds = (changes: ConfigChange[]) =>
  new Set(changes.flatMap(({ kind, id }) => (kind === "orgs" && id) || []));
