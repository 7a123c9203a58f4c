import { LRUCache } from "lru-cache";
import type { Caller, CallerRow } from "../database/caller.ts";

const MAX_CALLERS = 10_000;
/** Callers with many scopes or overrides are large, so the entry count alone does not bound memory. */
const MAX_CALLER_CHARACTERS = 16_000_000;
const CALLER_OVERHEAD_CHARACTERS = 500;

const MAX_EVICTED_ID_CHARACTERS = 5_000_000;
const ID_OVERHEAD_CHARACTERS = 50;

const MAX_MISSED_IDS = 2000;
/** Earlier misses are not cached, so that a key that has just been created works immediately. */
const MISSES_BEFORE_CACHING = 5;
/** Must stay below 5 s, the maximum propagation delay of an edit. */
const MISS_TTL_MS = 2000;

interface MissRecord {
  missCount: number;
  readAt: number;
}

function estimateSize(id: string, row: CallerRow): number {
  const columns = [id, row.scopes, row.allowed_ips, row.metadata, row.overrides];
  return columns.reduce((sum, text) => sum + (text?.length ?? 0), CALLER_OVERHEAD_CHARACTERS);
}

/**
 * An isolate's results of caller lookups, by cache id. A key's id is its secret, which avoids a
 * hash per request.
 */
export class CallerCache {
  /** Ids that resolved to a caller, and whose entry has since been invalidated or evicted. */
  readonly #evictedIds = new LRUCache<string, true>({
    maxSize: MAX_EVICTED_ID_CHARACTERS,
    sizeCalculation: (_, id) => id.length + ID_OVERHEAD_CHARACTERS,
  });
  readonly #callers = new LRUCache<string, Caller>({
    max: MAX_CALLERS,
    maxSize: MAX_CALLER_CHARACTERS,
    dispose: (_, id) => this.#evictedIds.set(id, true),
  });
  readonly #misses = new LRUCache<string, MissRecord>({ max: MAX_MISSED_IDS });

  getCaller(id: string): Caller | undefined {
    return this.#callers.get(id);
  }

  /** Whether the last lookup of `id` found a caller. If so, the next is not throttled. */
  wasResolved(id: string): boolean {
    return this.#evictedIds.has(id);
  }

  /** Whether `id` has missed repeatedly, most recently within `MISS_TTL_MS`. */
  hasCachedMiss(id: string): boolean {
    const record = this.#misses.get(id);
    if (!record || record.missCount < MISSES_BEFORE_CACHING) return false;
    return Date.now() - record.readAt < MISS_TTL_MS;
  }

  /** `isCurrent` is false if a change that was applied during the read may concern `row`. */
  recordHit(id: string, caller: Caller, row: CallerRow, isCurrent: boolean): void {
    this.#misses.delete(id);
    if (isCurrent) this.#callers.set(id, caller, { size: estimateSize(id, row) });
    else this.#evictedIds.set(id, true);
  }

  /** `readAt` is when the lookup started. */
  recordMiss(id: string, readAt: number): void {
    this.#evictedIds.delete(id);
    this.#misses.set(id, { missCount: (this.#misses.get(id)?.missCount ?? 0) + 1, readAt });
  }

  /** Makes the next lookup of every missed id read the database. */
  expireMisses(): void {
    for (const record of this.#misses.values()) record.readAt = Number.NEGATIVE_INFINITY;
  }

  /** Removes the callers of `orgIds`, or all callers if it is undefined. */
  invalidateOrgs(orgIds: Set<string> | undefined): void {
    for (const [id, { orgId }] of [...this.#callers.entries()])
      if (!orgIds || orgIds.has(orgId)) this.#callers.delete(id);
  }
}
