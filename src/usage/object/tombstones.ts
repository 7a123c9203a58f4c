/** Keeps the id and key ids of a deleted organization out of usage that is reported after its deletion. */

import { DAY_MS } from "../../limits/window.ts";
import { queryFirstRow } from "../../runtime/object-storage.ts";
import { computeSha256 } from "../../runtime/secrets.ts";
import { getLedgerSender, type UsageBatch, type UsageRow } from "../messages.ts";

/** Far longer than a stream stays open, or an isolate keeps an unsent batch. */
const TOMBSTONE_TTL_MS = 30 * DAY_MS;
const MAX_CACHE_ENTRIES = 100_000;

/** Selects the indexes of the pairs `[org_id, key_id]` that exist now. A JWT subject has no row in `keys`. */
const SELECT_LIVE_CALLERS = `SELECT pair.key FROM json_each(?) AS pair JOIN orgs ON orgs.id = pair.value ->> 0
  WHERE orgs.id NOT IN (SELECT org_id FROM erasures) AND (pair.value ->> 1 = '' OR pair.value ->> 1 GLOB 'jwt_*'
    OR EXISTS (SELECT 1 FROM keys WHERE keys.id = pair.value ->> 1 AND keys.org_id = orgs.id))`;

interface Tombstone {
  alias: string;
  /** In milliseconds. */
  at: number;
}

const serializeCaller = (row: UsageRow) => JSON.stringify([row.org_id, row.key_id]);

/** Results of look-ups. A new tombstone replaces the whole cache. */
const createCache = () => ({
  tombstoneByOrg: new Map<string, Tombstone | undefined>(),
  liveCallers: new Set<string>(),
});

type LookupCache = ReturnType<typeof createCache>;

export class Tombstones {
  readonly #sql: SqlStorage;
  readonly #db: D1Database;
  #cache = createCache();

  constructor(sql: SqlStorage, db: D1Database) {
    this.#sql = sql;
    this.#db = db;
  }

  async addTombstone(orgId: string, alias: string): Promise<void> {
    const orgHash = await computeSha256(orgId);
    this.#sql.exec("REPLACE INTO tombstones VALUES (?, ?, ?)", orgHash, alias, Date.now());
    this.#cache = createCache();
  }

  purgeExpiredTombstones(now: number): void {
    this.#sql.exec("DELETE FROM tombstones WHERE at < ?", now - TOMBSTONE_TTL_MS);
    this.#cache = createCache();
  }

  /** Anonymizes `batches` and passes them to `write`, with no tombstone added between the two steps. */
  async writeAnonymized(
    batches: UsageBatch[],
    write: (batches: UsageBatch[]) => void,
  ): Promise<void> {
    if (!queryFirstRow(this.#sql, "SELECT 1 FROM tombstones LIMIT 1")) return write(batches);
    const { tombstoneByOrg, liveCallers } = this.#cache;
    if (tombstoneByOrg.size + liveCallers.size > MAX_CACHE_ENTRIES) this.#cache = createCache();
    const rows = batches.flatMap((batch) => batch.rows);
    let cache: LookupCache;
    do {
      cache = this.#cache;
      await this.#fillCache(cache, rows);
    } while (cache !== this.#cache);
    write(batches.map((batch) => anonymizeBatch(batch, cache)));
  }

  async #fillCache({ tombstoneByOrg, liveCallers }: LookupCache, rows: UsageRow[]): Promise<void> {
    const query = "SELECT alias, at FROM tombstones WHERE org_hash = ?";
    for (const { org_id } of rows) {
      if (!tombstoneByOrg.has(org_id))
        tombstoneByOrg.set(org_id, queryFirstRow(this.#sql, query, await computeSha256(org_id)));
    }
    const callers = rows.filter((row) => tombstoneByOrg.get(row.org_id)).map(serializeCaller);
    const unknownCallers = [...new Set(callers).difference(liveCallers)];
    if (unknownCallers.length === 0) return;
    const statement = this.#db.prepare(SELECT_LIVE_CALLERS).bind(`[${unknownCallers}]`);
    for (const [index] of await statement.raw<[number]>())
      liveCallers.add(unknownCallers[index] as string);
  }
}

/**
 * A row belongs to a new organization with the same id only if its caller exists now, and its
 * requests started after the deletion. Both are needed, because a JWT subject's key id recurs.
 */
function findAlias(row: UsageRow, cache: LookupCache): string | undefined {
  const tombstone = cache.tombstoneByOrg.get(row.org_id);
  if (!tombstone) return undefined;
  const isAfterDeletion = (row.started_at ?? row.last_at) >= tombstone.at / 1000;
  return isAfterDeletion && cache.liveCallers.has(serializeCaller(row))
    ? undefined
    : tombstone.alias;
}

function anonymizeBatch(batch: UsageBatch, cache: LookupCache): UsageBatch {
  const rows = batch.rows.map((row) => {
    const alias = findAlias(row, cache);
    return alias ? { ...row, org_id: alias, key_id: "" } : row;
  });
  const [orgId, alias] = [batch.rows[0]?.org_id ?? "", rows[0]?.org_id ?? ""];
  // The deleted Account's position must not mark a new Account's batches, numbered from 0, as
  // duplicates.
  const isDeletedLedger =
    batch.sender === getLedgerSender(orgId) && rows.every((row) => row.org_id !== orgId);
  return { ...batch, rows, sender: isDeletedLedger ? getLedgerSender(alias) : batch.sender };
}
