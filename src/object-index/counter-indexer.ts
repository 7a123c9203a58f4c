import { LRUCache } from "lru-cache";
import type { ObjectRef } from "../api/backup.ts";
import type { Caller } from "../database/caller.ts";
import type { Budget } from "../limits/budget.ts";
import { DAY_MS, getMaxWindowDurationMs } from "../limits/window.ts";
import type { Background } from "../runtime/background.ts";
import { logError } from "../runtime/log.ts";
import type { ServiceNamespace } from "../runtime/services.ts";
import { addToIndex, type IndexEntry } from "./object-index.ts";

/**
 * An IP address's Counter is not indexed if its windows are shorter, since they expire before a
 * restore ends.
 */
const MIN_ADDRESS_WINDOW_MS = 10 * 60_000;
/** An isolate renews an entry at most this often. */
const RENEW_INTERVAL_MS = 3_600_000;
/** Covers the time for which an emptied Counter keeps its rows. */
const EXPIRY_MARGIN_MS = 3_600_000;
const FLUSH_DELAY_MS = 100;
const FLUSH_TIMEOUT_MS = 1000;

/**
 * Adds the Counters that cannot be enumerated from D1 to the object index, in background batches.
 */
export class CounterIndexer {
  readonly #services: ServiceNamespace;
  readonly #indexed = new LRUCache<string, { until: number; orgCreatedAt: number | undefined }>({
    max: 10_000,
  });
  #pending: IndexEntry[] = [];
  #flushDeadline = 0;

  constructor(services: ServiceNamespace) {
    this.#services = services;
  }

  /** `caller` is the JWT subject that consumes `budget`, or undefined for an IP address. */
  indexCounter(budget: Budget, caller: Caller | undefined, background: Background): void {
    // A subject's entry also tells a backup that its organization may have Idempotency-Keys.
    let retentionMs = caller ? DAY_MS : 0;
    for (const { window } of budget.limits)
      retentionMs = Math.max(retentionMs, getMaxWindowDurationMs(window));
    if (retentionMs < MIN_ADDRESS_WINDOW_MS) return;
    this.#addEntry(budget.objectName, retentionMs, caller, background);
    // A handoff leaves a forwarding record in the previous object, even if that was never used.
    const move = budget.limits.find((limit) => limit.move)?.move;
    if (move) this.#addEntry(move.from, retentionMs, caller, background);
  }

  #addEntry(name: string, retentionMs: number, caller: Caller | undefined, background: Background) {
    const now = Date.now();
    const orgCreatedAt = caller?.owner.createdAt;
    const known = this.#indexed.get(name);
    if (known && known.until >= now + retentionMs && known.orgCreatedAt === orgCreatedAt) return;

    const until = now + retentionMs + RENEW_INTERVAL_MS;
    this.#indexed.set(name, { until, orgCreatedAt });
    this.#pending.push({
      kind: "counters",
      name,
      org: caller?.orgId ?? null,
      orgCreatedAt,
      location: (caller?.location ?? null) as ObjectRef["location"],
      indexed_until: until + EXPIRY_MARGIN_MS,
    });
    if (now < this.#flushDeadline) return;
    this.#flushDeadline = now + FLUSH_TIMEOUT_MS;
    background.waitUntil(scheduler.wait(FLUSH_DELAY_MS).then(() => this.flushEntries()));
  }

  /** Sends the pending entries. After a failure, each Counter's next request adds it again. */
  async flushEntries(): Promise<void> {
    const entries = this.#pending;
    this.#pending = [];
    this.#flushDeadline = 0;
    try {
      await addToIndex(this.#services, entries);
    } catch (error) {
      for (const { name } of entries) this.#indexed.delete(name);
      logError("counter_not_indexed", error, {});
    }
  }
}
