/**
 * Under high load, isolates read the configuration through these replicas, which reduces the load
 * on D1.
 */
import { LRUCache } from "lru-cache";
import { type CallerRow, listCallersInRange } from "../database/caller.ts";
import { markKeysUsed } from "../database/key-store.ts";
import type { StoredPolicy } from "../policy/policy.ts";
import { BatchQueue } from "../runtime/batch-queue.ts";
import type { Host } from "../runtime/host.ts";
import { createServiceClient, Service, type ServiceNamespace } from "../runtime/services.ts";
import { withTimeout } from "../runtime/timeout.ts";
import { ConfigLoadMonitor, LOAD_WINDOW_MS } from "./config-load.ts";
import {
  applyPolicyUpdate,
  type ConfigChange,
  type ConfigUpdate,
  type ConfigVersion,
  canSyncIncrementally,
  getChangedOrgIds,
  getChangedPolicyIds,
  readFromD1,
} from "./config-source.ts";

/** Each replica serves the keys whose hashes start with four of the 256 two-digit hex prefixes. */
const REPLICA_COUNT = 64;
const PREFIXES_PER_REPLICA = 256 / REPLICA_COUNT;

const MAX_AGE_MS = 1000;
/** D1 is also queried if a replica has not responded within this time. */
const HEDGE_DELAY_MS = 1000;
/** Two queries must end before the refresh queue abandons them, so that reads never overlap. */
const D1_TIMEOUT_MS = 10_000;
const MAX_CALLERS = 20_000;
const MAX_CHANGES = 2000;

const getReplicaIndex = (hash: string) =>
  Math.floor(Number.parseInt(hash.slice(0, 2), 16) / PREFIXES_PER_REPLICA);

async function readFromReplicas(
  services: ServiceNamespace,
  since: ConfigVersion,
  hashes: string[],
): Promise<ConfigUpdate> {
  const hashesByReplica =
    hashes.length > 0
      ? Map.groupBy(hashes, getReplicaIndex)
      : new Map([[Math.floor(Math.random() * REPLICA_COUNT), []]]);
  const updates = await Promise.all(
    [...hashesByReplica].map(([index, replicaHashes]) =>
      createServiceClient(services, ConfigReplica, index).readUpdate(since, replicaHashes),
    ),
  );
  const newest = updates.reduce((a, b) =>
    b.version.orgs + b.version.policy > a.version.orgs + a.version.policy ? b : a,
  );
  const ageMs = Math.max(...updates.map((update) => update.ageMs));
  return { ...newest, ageMs, callers: updates.flatMap(({ callers }) => callers) };
}

/** Reads from the replicas, and calls `readFromPrimary` if one fails or exceeds `HEDGE_DELAY_MS`. */
export async function readWithFallback(
  services: ServiceNamespace,
  since: ConfigVersion,
  hashes: string[],
  readFromPrimary: () => Promise<ConfigUpdate>,
): Promise<ConfigUpdate> {
  const replicaRead = readFromReplicas(services, since, hashes);
  try {
    return await withTimeout(replicaRead, HEDGE_DELAY_MS);
  } catch {
    // If D1 itself is slow, the replica's read started earlier and is likely to finish first.
    const primaryRead = readFromPrimary();
    return Promise.any([replicaRead, primaryRead]).catch(() => primaryRead);
  }
}

/** All isolates report to the same replica within a window, and to the next replica in the next. */
export function reportDirectReads(services: ServiceNamespace, readCount: number): Promise<void> {
  const index = Math.floor(Date.now() / LOAD_WINDOW_MS) % REPLICA_COUNT;
  return createServiceClient(services, ConfigReplica, index).recordReads(readCount);
}

function selectChangedPolicy(
  { endpoints, plans, origins, counterMoves }: StoredPolicy,
  changes: ConfigChange[],
): StoredPolicy | undefined {
  const ids = getChangedPolicyIds(changes);
  const pickEntries = <Body>(entries: Map<string, Body>, requestedIds: string[]) =>
    new Map(
      requestedIds.flatMap((id): [string, Body][] =>
        entries.has(id) ? [[id, entries.get(id) as Body]] : [],
      ),
    );
  return (
    ids && {
      endpoints: pickEntries(endpoints, ids.endpoints),
      plans: pickEntries(plans, ids.plans),
      origins: pickEntries(origins, ids.origins),
      counterMoves: pickEntries(counterMoves, ids.plans),
    }
  );
}

interface RefreshRequest {
  hashes: string[];
  needsRefresh(): boolean;
}

type Snapshot = ConfigUpdate & { policy: StoredPolicy; readAt: number };

/**
 * An in-memory cache of the change logs, the policy and one shard of the keys. It persists nothing.
 */
export class ConfigReplica extends Service {
  static readonly serviceName = "directory";
  /** A read may wait for a slow D1 query, which is hedged and not abandoned. */
  static readonly timeoutMs = D1_TIMEOUT_MS;

  readonly #db: D1Database;
  readonly #host: Host;
  readonly #loadMonitor: ConfigLoadMonitor;
  readonly #callers = new LRUCache<string, CallerRow>({ max: MAX_CALLERS });
  readonly #firstUsedKeyIds = new Set<string>();
  #latest: Snapshot | undefined;
  /** Every change after `#logStart`. */
  #log: ConfigChange[] = [];
  #logStart: ConfigVersion = { orgs: 0, policy: 0 };
  #isPreloaded = false;
  /** One D1 read runs at a time. The next includes every request that the previous did not satisfy. */
  readonly #refreshQueue = new BatchQueue<RefreshRequest, Host>({
    sendBatch: async (requests) => {
      const pendingRequests = requests.filter((request) => request.needsRefresh());
      if (pendingRequests.length > 0)
        await this.#syncFromD1([...new Set(pendingRequests.flatMap(({ hashes }) => hashes))]);
    },
    getBatchFraction: () => 0,
    isObjectBusy: () => true,
  });

  constructor(db: D1Database, host: Host) {
    super();
    this.#db = db;
    this.#host = host;
    this.#loadMonitor = new ConfigLoadMonitor(db);
  }

  recordReads(readCount: number): Promise<void> {
    return this.#loadMonitor.recordReads(readCount, this.#latest?.busyUntil ?? 0);
  }

  async readUpdate(since: ConfigVersion, hashes: string[]): Promise<ConfigUpdate> {
    // Reads are distributed uniformly, so each read at this replica represents `REPLICA_COUNT`
    // reads.
    this.#host.waitUntil(this.recordReads(REPLICA_COUNT));
    const requestedAt = Date.now();
    const needsRefresh = () => {
      const latest = this.#latest;
      if (!latest || requestedAt - latest.readAt > MAX_AGE_MS) return true;
      const isBehind = since.orgs > latest.version.orgs || since.policy > latest.version.policy;
      return isBehind || hashes.some((hash) => !this.#callers.has(hash));
    };
    if (needsRefresh()) await this.#refreshQueue.submitItem(this.#host, { hashes, needsRefresh });
    const { version, busyUntil, policy, readAt } = this.#latest as Snapshot;
    const isIncremental =
      since.policy >= this.#logStart.policy &&
      canSyncIncrementally(since, this.#logStart.orgs + 1, version);
    const changes = isIncremental
      ? this.#log.filter(({ kind, seq }) => seq > (kind === "orgs" ? since.orgs : since.policy))
      : undefined;
    const callers = hashes
      .flatMap((hash) => this.#callers.get(hash) ?? [])
      .map((row) => this.#prepareCallerRow(row, version));
    const ageMs = Math.max(0, requestedAt - readAt);
    return {
      version,
      ageMs,
      busyUntil,
      changes,
      policy: changes ? selectChangedPolicy(policy, changes) : policy,
      callers,
    };
  }

  /**
   * Marks the key as used on behalf of the isolate. The next refresh writes all first uses in one
   * batch.
   */
  #prepareCallerRow(row: CallerRow, { orgs }: ConfigVersion): CallerRow {
    if (row.key_id && !row.first_used_at) this.#firstUsedKeyIds.add(row.key_id);
    row.first_used_at ??= new Date().toISOString();
    return { ...row, seq: orgs };
  }

  async #syncFromD1(hashes: string[]): Promise<void> {
    const readAt = Date.now();
    const [hash] = hashes;
    if (hash && this.#latest && !this.#isPreloaded)
      await this.#preloadCallers(getReplicaIndex(hash));
    const update = await withTimeout(
      readFromD1(this.#db, this.#latest?.version, hashes),
      D1_TIMEOUT_MS,
    );
    const { changes, version, callers } = update;
    if (!changes || this.#log.length + changes.length > MAX_CHANGES) {
      this.#logStart = changes && this.#latest ? this.#latest.version : version;
      this.#log = [];
    }
    this.#log = this.#log.concat(changes ?? []);
    const changedOrgs = changes && getChangedOrgIds(changes);
    if (!changedOrgs) this.#isPreloaded = false;
    if (changedOrgs?.size !== 0) {
      for (const [key, row] of [...this.#callers.entries()])
        if (!changedOrgs || changedOrgs.has(row.org_id)) this.#callers.delete(key);
    }
    for (const row of callers) this.#callers.set(row.sha256, row);
    this.#latest = { ...update, policy: applyPolicyUpdate(this.#latest?.policy, update), readAt };
    if (this.#firstUsedKeyIds.size > 0)
      this.#host.waitUntil(markKeysUsed(this.#db, [...this.#firstUsedKeyIds]));
    this.#firstUsedKeyIds.clear();
  }

  /** Preloads the shard's keys in one query. The following change log read evicts stale ones. */
  async #preloadCallers(index: number): Promise<void> {
    const toHexPrefix = (value: number) =>
      value > 255 ? "g" : value.toString(16).padStart(2, "0");
    const rows = await withTimeout(
      listCallersInRange(
        this.#db,
        toHexPrefix(index * PREFIXES_PER_REPLICA),
        toHexPrefix((index + 1) * PREFIXES_PER_REPLICA),
        MAX_CALLERS / 4,
      ),
      D1_TIMEOUT_MS,
    );
    for (const row of rows) this.#callers.set(row.sha256, row);
    this.#isPreloaded = true;
  }
}
