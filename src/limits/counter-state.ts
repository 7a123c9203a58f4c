import { ClientAffinity } from "./client-affinity.ts";
import { type CounterSnapshot, type Limit, SLOTS } from "./messages.ts";
import { appendEntry, type Entry, SlidingLog, sumCosts } from "./sliding-log.ts";
import { getEntryExpiry, getWindowStart, type Window } from "./window.ts";

/**
 * Permits granted to an isolate, or reserved by a request. Until returned, they count as used at
 * `endsAt - 1`.
 */
export interface Lease {
  id: string;
  amount: number;
  grantedAt: number;
  endsAt: number;
  isExclusive?: boolean;
  /**
   * Set for a reservation: the usage counted instead of `amount` once the reservation is overdue.
   */
  usedSoFar?: number | undefined;
  /** When the lease's channel was closed to recall it. Not stored. */
  recalledAt?: number | undefined;
}

/** Records that another object owns a counter. The counts are retained for a retry. */
export interface Handoff {
  moveId: number;
  /** Name of this object. */
  from: string;
  /** Name of the object that owns the counter now. */
  to: string;
  /** Until this time, an isolate with a stale plan may send requests to this object. */
  forwardsUntil: number;
}

/** Grace period after `endsAt` for returning a lease. Covers an isolate delayed by a burst. */
export const RETURN_GRACE_MS = 2000;
/** Time after a recall at which a lease that has not been returned is overdue. */
export const RECALL_GRACE_MS = 4000;

/**
 * Maximum overdue leases that a late return can still correct. Older ones are permanently logged as
 * used.
 */
const MAX_OVERDUE_LEASES = 256;

const VERSIONS_PER_MS = 1024;

export const isLeaseOpen = ({ endsAt, recalledAt }: Lease, now: number) =>
  now < endsAt + RETURN_GRACE_MS &&
  (recalledAt === undefined || now < recalledAt + RECALL_GRACE_MS);

const toUsageEntry = (lease: Lease, now: number): Entry => [
  lease.endsAt - 1,
  isLeaseOpen(lease, now) ? lease.amount : (lease.usedSoFar ?? lease.amount),
];

/** The usage counted against one limit. The limit's definition is passed with each request. */
export class CounterState {
  log = new SlidingLog();
  leases: Lease[] = [];
  affinity = new ClientAffinity();
  /** Id of the last move whose counts this counter has adopted. */
  moveId = 0;
  handoff: Handoff | undefined;
  /** See `CounterSnapshot.version`. */
  version = 0;
  resetAt = 0;
  /** When all usage has expired, under the longest window ever requested for this counter. */
  expiresAt = 0;
  /**
   * No lease is granted before this time, because a request is waiting for lease returns. Not
   * stored.
   */
  contendedUntil = 0;

  /** Returns the log with every lease counted as used. */
  getWorstCaseLog(now: number): SlidingLog {
    return this.#mergeLeasesIntoLog(now, () => true);
  }

  /** Returns the log as if every open lease were returned unused. */
  getSettledLog(now: number): SlidingLog {
    return this.#mergeLeasesIntoLog(now, (lease) => !isLeaseOpen(lease, now));
  }

  findLease(id: string): Lease | undefined {
    return this.leases.find((lease) => lease.id === id);
  }

  removeLease(id: string): Lease | undefined {
    const lease = this.findLease(id);
    if (lease) this.leases.splice(this.leases.indexOf(lease), 1);
    return lease;
  }

  /** Derives `version` from `now`, so that it also increases after the counter is deleted. */
  incrementVersion(now: number): void {
    this.version = Math.max(this.version + 1, now * VERSIONS_PER_MS);
  }

  /** Returns the entries of `uses` that a shadow limit would have admitted. */
  filterWithinLimit(uses: readonly Entry[], { limit, window }: Limit): Entry[] {
    const { log } = this;
    if (uses.length === 1)
      return uses.filter(([timestamp, cost]) => log.getUsage(window, timestamp) + cost <= limit);
    const windowEntries = log.getWindowEntries(window, uses[0]?.[0] ?? 0);
    const firstAddedIndex = windowEntries.length;
    let used = sumCosts(windowEntries);
    let oldestIndex = 0;
    for (const [timestamp, cost] of uses) {
      const windowStart = getWindowStart(window, timestamp);
      while ((windowEntries[oldestIndex]?.[0] ?? windowStart) < windowStart)
        used -= windowEntries[oldestIndex++]?.[1] ?? 0;
      if (used + cost > limit) continue;
      windowEntries.push([timestamp, cost]);
      used += cost;
    }
    return windowEntries.slice(firstAddedIndex);
  }

  /** Removes `amount` logged at `timestamp`, unless it has since expired or been reset. */
  cancelUsage(timestamp: number, amount: number, window: Window, now: number): void {
    if (timestamp > this.resetAt && timestamp >= getWindowStart(window, now))
      this.log.subtractCost(timestamp, amount, window);
  }

  /**
   * Clears the usage. A reservation counts nothing until its request reports again. A lease that
   * its holder can still consume keeps counting.
   */
  resetUsage({ unit }: Limit, now: number): void {
    this.log = new SlidingLog();
    this.resetAt = now;
    for (const lease of this.leases) {
      if (lease.usedSoFar !== undefined && unit !== SLOTS) lease.amount = lease.usedSoFar = 0;
      else if (lease.endsAt <= now) lease.amount = 0;
    }
  }

  /** `horizonMs` is how far ahead the snapshot lists expirations. */
  createSnapshot(
    { limit, window, alertAt }: Limit,
    clientId: string,
    horizonMs: number,
    now: number,
  ): CounterSnapshot {
    const log = this.#mergeLeasesIntoLog(
      now,
      (lease) => !(isLeaseOpen(lease, now) && lease.id.startsWith(clientId)),
    );
    const used = log.getUsage(window, now);
    const expirations: Entry[] = [];
    log.forEachWindowEntry(window, now, (expiresInMs, cost) => {
      appendEntry(expirations, expiresInMs, cost);
      return expiresInMs <= horizonMs;
    });
    // A calendar quota resets at its boundary even when nothing is counted.
    if (used === 0 && typeof window !== "number")
      expirations.push([getEntryExpiry(window, now) - now, 0]);
    const capacityInMs = used < limit ? 0 : log.getMsUntilUsageAtMost(limit - 1, window, now);
    const snapshot: CounterSnapshot = { used, expirations, capacityInMs, version: this.version };
    if (alertAt) {
      const settledUsage = this.getSettledLog(now).getUsage(window, now);
      snapshot.quota = { used: settledUsage, endsAt: getEntryExpiry(window, now) };
    }
    return snapshot;
  }

  /** Extends `expiresAt` to cover `window`. Returns true if it changed and must be persisted. */
  extendExpiry(window: Window): boolean {
    let latestTimestamp = this.log.getEntries().at(-1)?.[0] ?? Number.NEGATIVE_INFINITY;
    for (const lease of this.leases) latestTimestamp = Math.max(latestTimestamp, lease.endsAt - 1);
    if (latestTimestamp === Number.NEGATIVE_INFINITY) return false;
    const requiredExpiry = getEntryExpiry(window, latestTimestamp);
    if (requiredExpiry <= this.expiresAt) return false;
    this.expiresAt = requiredExpiry;
    return true;
  }

  trimExpiredUsage(window: Window, now: number): void {
    const overdueLeases = this.leases.filter((lease) => lease.endsAt + RETURN_GRACE_MS <= now);
    for (const [index, lease] of overdueLeases.entries()) {
      const isCorrectable = overdueLeases.length - index <= MAX_OVERDUE_LEASES;
      if (isCorrectable && lease.endsAt > getWindowStart(window, now)) continue;
      this.removeLease(lease.id);
      const entry = toUsageEntry(lease, now);
      if (entry[1] > 0) this.log.addEntry(entry);
    }
    this.log.trimEntries(window, now);
  }

  #mergeLeasesIntoLog(now: number, shouldInclude: (lease: Lease) => boolean): SlidingLog {
    if (this.leases.length === 0) return this.log;
    return this.log.createMergedLog(
      this.leases
        .filter(shouldInclude)
        .map((lease) => toUsageEntry(lease, now))
        .filter(([, amount]) => amount > 0),
    );
  }
}

/** A limit paired with its counter. */
export interface LimitCounter {
  limit: Limit;
  counter: CounterState;
}
