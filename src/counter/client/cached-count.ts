import {
  type Amounts,
  type CounterSnapshot,
  getRequiredAmount,
  type Limit,
} from "../../limits/messages.ts";
import type { LimitStatus } from "../../limits/outcome.ts";
import { type Entry, SlidingLog, sumCosts } from "../../limits/sliding-log.ts";
import { getMaxWindowDurationMs, getWindowDurationMs } from "../../limits/window.ts";

/** What one lease has admitted under one limit, on the isolate's clock. */
export class LeasedUsage {
  readonly log = new SlidingLog();
  /** Units that in-flight requests have reserved. */
  reserved = 0;
  /** Once the lease has ended, another response's snapshot may already include this usage. */
  isReturned = false;

  /** A lease ends with its calendar period, so a period is treated as a sliding window. */
  getTotal({ window }: Limit, now: number): number {
    return this.log.getUsage(getWindowDurationMs(window), now) + this.reserved;
  }
}

/** An isolate's view of one counter: the last snapshot, plus its leases' unreported usage. */
export class CachedCount {
  #leasedUsages: LeasedUsage[] = [];
  #snapshot: CounterSnapshot = { used: 0, expirations: [], capacityInMs: 0, version: 0 };
  #updatedAt = 0;
  /** Round trip of the snapshot's RPC: the maximum overestimate of its expiration times. */
  #roundTripMs = 0;
  /** The snapshot's usage, less the entries that have expired since. */
  #snapshotUsage = 0;
  #nextExpirationIndex = 0;

  getUpdateTime(): number {
    return this.#updatedAt;
  }

  /** Responses can arrive out of order, and a stale snapshot could lack an admission. */
  applySnapshot(snapshot: CounterSnapshot, sentAt: number, now: number): this {
    if (snapshot.version < this.#snapshot.version) return this;
    this.#snapshot = snapshot;
    this.#updatedAt = now;
    this.#roundTripMs = now - sentAt;
    this.#snapshotUsage = snapshot.used;
    this.#nextExpirationIndex = 0;
    return this;
  }

  addLeasedUsage(usage: LeasedUsage): void {
    this.#leasedUsages.push(usage);
  }

  /** Call once the object has acknowledged the lease's return. */
  removeLeasedUsage(usage: LeasedUsage): void {
    this.#leasedUsages = this.#leasedUsages.filter((other) => other !== usage);
  }

  getUsage(limit: Limit, now: number): number {
    const { expirations } = this.#snapshot;
    let oldest = expirations[this.#nextExpirationIndex];
    while (oldest && this.#updatedAt + oldest[0] <= now) {
      this.#snapshotUsage -= oldest[1];
      oldest = expirations[++this.#nextExpirationIndex];
    }
    let usage = this.#snapshotUsage;
    for (const leasedUsage of this.#leasedUsages) usage += leasedUsage.getTotal(limit, now);
    return usage;
  }

  /** `excludedCost` is cost that the snapshot includes but that was admitted after this request. */
  getStatus(limit: Limit, now: number, excludedCost = 0): LimitStatus {
    const usage = this.getUsage(limit, now) - excludedCost;
    const windowMs = getMaxWindowDurationMs(limit.window);
    const elapsedMs = Math.max(0, now - this.#updatedAt);
    const oldest = this.#snapshot.expirations[this.#nextExpirationIndex];
    let resetMs = usage > 0 ? windowMs : 0;
    if (this.#snapshot.capacityInMs > elapsedMs) resetMs = this.#snapshot.capacityInMs - elapsedMs;
    else if (oldest) resetMs = oldest[0] - elapsedMs;
    else {
      for (const { log } of this.#leasedUsages)
        resetMs = Math.min(resetMs, log.getMsUntilFirstExpiry(windowMs, now));
    }
    return {
      limit,
      remaining: Math.max(0, limit.limit - usage),
      resetMs: Math.min(resetMs, windowMs),
    };
  }

  /**
   * Returns the time until `cost` is within `limit`: 0 if it is now, and undefined if the snapshot
   * does not determine it.
   */
  getRetryMs(limit: Limit, cost: number, now: number): number | undefined {
    let excess = this.getUsage(limit, now) + cost - limit.limit;
    if (excess <= 0) return 0;
    if (this.#leasedUsages.some(({ isReturned }) => isReturned)) return undefined;
    for (const [expiresInMs, amount] of this.#listExpirations(limit, now)) {
      excess -= amount;
      if (excess <= 0) return expiresInMs > this.#roundTripMs ? expiresInMs : undefined;
    }
    return undefined;
  }

  /** Returns the earliest expirations, as far as they are known without a gap. */
  #listExpirations({ window }: Limit, now: number): Entry[] {
    const expirations = this.#snapshot.expirations
      .slice(this.#nextExpirationIndex)
      .map(([expiresInMs, amount]): Entry => [this.#updatedAt + expiresInMs - now, amount]);
    const isComplete = sumCosts(expirations) === this.#snapshotUsage;
    if (!isComplete || typeof window !== "number") return expirations;
    for (const { log } of this.#leasedUsages)
      for (const [timestamp, amount] of log.getWindowEntries(window, now))
        expirations.push([timestamp + window - now, amount]);
    return expirations.sort((a, b) => a[0] - b[0]);
  }
}

/** Returns the status of each enforced limit. `counts` is in the order of `limits`. */
export function getLimitStatuses(
  limits: Limit[],
  counts: CachedCount[],
  now: number,
  excludedCost = 0,
) {
  const statuses: LimitStatus[] = [];
  let index = 0;
  for (const limit of limits) {
    const count = counts[index++];
    if (count && !limit.shadow && !limit.softLimit)
      statuses.push(count.getStatus(limit, now, limit.unit ? 0 : excludedCost));
  }
  return statuses;
}

/** Returns the rejection that the object would give for `cost`, if `counts` determine it. */
export function findExactRejection(
  limits: Limit[],
  counts: CachedCount[],
  cost: number,
  amounts: Amounts | undefined,
  now: number,
): { limit: string; retryMs: number } | undefined {
  let limitName = "";
  let maxRetryMs = 0;
  for (let index = 0; index < limits.length; index++) {
    const limit = limits[index] as Limit;
    const amount = limit.shadow ? 0 : getRequiredAmount(limit, index, cost, amounts);
    const retryMs = amount > 0 ? counts[index]?.getRetryMs(limit, amount, now) : 0;
    // A reservation can be settled at any time, so the wait for units is not known here.
    if (retryMs === undefined || (limit.unit && retryMs > 0)) return undefined;
    if (retryMs <= maxRetryMs) continue;
    limitName = limit.name;
    maxRetryMs = retryMs;
  }
  return maxRetryMs > 0 ? { limit: limitName, retryMs: maxRetryMs } : undefined;
}
