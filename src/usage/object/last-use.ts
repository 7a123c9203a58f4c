import { LRUCache } from "lru-cache";
import { writeLastUseTimes } from "../../database/key-store.ts";
import { logError } from "../../runtime/log.ts";
import type { UsageRow } from "../messages.ts";

/** The collector and D1 each apply the interval, so `last_used_at` lags by at most two intervals. */
const WRITE_INTERVAL_SECONDS = 300;
const MAX_TRACKED_KEYS = 100_000;

/** Derives each key's `last_used_at` from usage rows, which adds no work to the request path. */
export class LastUseWriter {
  readonly #db: D1Database;
  readonly #writtenTimes = new LRUCache<string, number>({
    maxSize: MAX_TRACKED_KEYS,
    sizeCalculation: () => 1,
  });

  constructor(db: D1Database) {
    this.#db = db;
  }

  async recordRows(rows: UsageRow[]): Promise<void> {
    const timesByKey = new Map<string, number>();
    for (const { key_id, last_at, admitted, refused, denied } of rows) {
      // A row with no requests is a settlement or a refund.
      if (!key_id || admitted + refused + denied <= 0) continue;
      if (last_at >= (this.#writtenTimes.get(key_id) ?? 0) + WRITE_INTERVAL_SECONDS)
        timesByKey.set(key_id, Math.max(last_at, timesByKey.get(key_id) ?? 0));
    }
    if (timesByKey.size === 0) return;
    for (const [keyId, time] of timesByKey) this.#writtenTimes.set(keyId, time);
    try {
      await writeLastUseTimes(this.#db, timesByKey, WRITE_INTERVAL_SECONDS);
    } catch (error) {
      for (const keyId of timesByKey.keys()) this.#writtenTimes.delete(keyId);
      logError("database_unavailable", error, {});
    }
  }
}
