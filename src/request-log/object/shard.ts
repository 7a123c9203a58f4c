import crc32 from "crc-32";
import { getRequestTime } from "../../http/request-id.ts";
import { DAY_MS } from "../../limits/window.ts";
import type { Alarm } from "../../runtime/alarm.ts";
import { MAX_STORAGE_BYTES, queryRows } from "../../runtime/object-storage.ts";
import { createServiceClient, Service, type ServiceNamespace } from "../../runtime/services.ts";
import { extendRange, type LogBatch, type LogEntry, parseLine } from "../entry.ts";
import type { EntryQuery } from "../query.ts";
import { BlockStore } from "./block-store.ts";

/**
 * The entries that one organization may add in a minute, by the fraction of the storage in use.
 * Nothing is evicted, so an organization that floods the log loses only its own new entries.
 */
const ORG_QUOTAS = [
  { maxFraction: 0.25, entriesPerMinute: 30_000 },
  { maxFraction: 0.5, entriesPerMinute: 3000 },
  { maxFraction: 0.95, entriesPerMinute: 60 },
];
/** Also a block's maximum time span, which bounds the delay in deleting an expired entry. */
const SWEEP_INTERVAL_MS = 3_600_000;
const BLOCKS_PER_SWEEP = 2000;
const BLOCKS_PER_ERASURE_STEP = 200;
/** The maximum time for which an isolate's cache may still contain an erased organization. */
const ERASURE_MARGIN_MS = 10_000;

export const getLogShard = (services: ServiceNamespace, shard: number) =>
  createServiceClient(services, RequestLogShard, shard);

/** One shard of the request log. A request's id names its shard. */
export class RequestLogShard extends Service {
  static readonly serviceName = "request-log";
  readonly #sql: SqlStorage;
  readonly #alarm: Alarm;
  readonly #retentionMs: number;
  readonly #store: BlockStore;
  readonly #entryCountByOrg = new Map<string | null, number>();
  #minute = 0;

  constructor(storage: DurableObjectStorage, alarm: Alarm, retentionDays: number) {
    super();
    this.#store = new BlockStore(storage);
    this.#sql = storage.sql;
    this.#alarm = alarm;
    this.#retentionMs = retentionDays * DAY_MS;
  }

  addBatch({ text, sampledRange }: LogBatch): void {
    const minute = Math.floor(Date.now() / 60_000);
    if (minute !== this.#minute) this.#entryCountByOrg.clear();
    this.#minute = minute;
    const usedFraction = this.#sql.databaseSize / MAX_STORAGE_BYTES;
    const quota = ORG_QUOTAS.find(({ maxFraction }) => usedFraction < maxFraction);
    const lines = text ? text.split("\n") : [];
    const entries = lines.map(parseLine);
    const erasureTimes = this.#readErasureTimes(entries);
    const keptLines = lines.filter((_, index) => {
      const { id, org } = entries[index] as LogEntry;
      const time = getRequestTime(id);
      if (org && erasureTimes.size > 0 && time <= (erasureTimes.get(crc32.str(org)) ?? 0))
        return false;
      const entryCount = (this.#entryCountByOrg.get(org) ?? 0) + 1;
      this.#entryCountByOrg.set(org, entryCount);
      if (entryCount <= (quota?.entriesPerMinute ?? 0)) return true;
      sampledRange = extendRange(sampledRange, [time, time]);
      return false;
    });
    if (keptLines.length === 0 && !sampledRange) return;
    this.#store.addLines(keptLines, sampledRange);
    this.#alarm.scheduleAlarm(Date.now() + SWEEP_INTERVAL_MS);
  }

  findEntry(id: string): { entry: LogEntry | undefined; wasSampled: boolean } {
    const [entry] = this.#store.listEntries(
      { minId: id, beforeId: `${id}0`, limit: 1 },
      `["${id}"`,
    );
    return { entry, wasSampled: !entry && this.#store.wasSampledAt(getRequestTime(id)) };
  }

  listEntries(query: EntryQuery): LogEntry[] {
    return this.#store.listEntries(query);
  }

  /**
   * Deletes some of the entries of `org`, and drops any that isolates have yet to send. Returns the
   * `cursor` for the next call, or undefined once all are deleted. It is idempotent.
   */
  eraseOrg(org: string, cursor = Number.MAX_SAFE_INTEGER): number | undefined {
    const erasedAt = Date.now() + ERASURE_MARGIN_MS;
    this.#sql.exec("REPLACE INTO erased_orgs VALUES (?, ?)", crc32.str(org), erasedAt);
    this.#alarm.scheduleAlarm(Date.now() + SWEEP_INTERVAL_MS);
    return this.#store.deleteOrgEntries(org, cursor, BLOCKS_PER_ERASURE_STEP);
  }

  override async runScheduledTasks(): Promise<void> {
    const now = Date.now();
    const expiredBefore = now - this.#retentionMs;
    this.#store.compactBatches();
    this.#store.deleteBlocksBefore(expiredBefore, BLOCKS_PER_SWEEP);
    this.#sql.exec("DELETE FROM erased_orgs WHERE erased_at < ?", expiredBefore - DAY_MS);
    const oldestBlockTime = this.#store.getOldestBlockTime();
    // A fixed interval also applies a shorter retention setting soon after it is deployed.
    if (Number.isFinite(oldestBlockTime))
      this.#alarm.scheduleAlarm(now + (oldestBlockTime < expiredBefore ? 0 : SWEEP_INTERVAL_MS));
  }

  /** Returns the time of each erasure that may apply to `entries`, by the hash of the organization. */
  #readErasureTimes(entries: LogEntry[]): Map<number, number> {
    const hashes = [...new Set(entries.map(({ org }) => org))].map((org) => crc32.str(org ?? ""));
    const query = "SELECT * FROM erased_orgs WHERE org_hash IN (SELECT value FROM json_each(?))";
    type Erasure = { org_hash: number; erased_at: number };
    const rows = queryRows<Erasure>(this.#sql, query, JSON.stringify(hashes));
    return new Map(rows.map((row) => [row.org_hash, row.erased_at]));
  }
}
