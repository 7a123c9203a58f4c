/**
 * Simulates one plan's counters for every client, with the same admission code as the Counter
 * object.
 */
import { CounterState, type LimitCounter } from "../../limits/counter-state.ts";
import { evaluateRequests } from "../../limits/decide.ts";
import type { Limit } from "../../limits/messages.ts";
import { requireRejection } from "../../limits/rejection.ts";
import type { SlidingLog } from "../../limits/sliding-log.ts";
import type { Window } from "../../limits/window.ts";
import type { PlanRoutes, Route } from "./routes.ts";

export interface RejectionStats {
  count: number;
  firstAt: number;
  lastAt: number;
  byLimit: Map<string, number>;
}

const HOUR_MS = 3_600_000;

/** Merging entries is lossless for a calendar quota. A sliding window is never merged. */
export const trimExpiredEntries = (log: SlidingLog, window: Window, now: number) =>
  log.trimEntries(
    window,
    now,
    typeof window === "number" ? Number.POSITIVE_INFINITY : MAX_QUOTA_ENTRIES,
  );

/** Merging leaves one entry per hour, so at most 744 per month. */
const MAX_QUOTA_ENTRIES = 1000;

const incrementCount = <Key>(counts: Map<Key, number>, key: Key) =>
  counts.set(key, (counts.get(key) ?? 0) + 1);

function recordRejection(
  statsByCaller: Map<number, RejectionStats>,
  caller: number,
  limit: string,
  timestamp: number,
): void {
  const stats = statsByCaller.getOrInsertComputed(caller, () => ({
    count: 0,
    firstAt: timestamp,
    lastAt: timestamp,
    byLimit: new Map(),
  }));
  stats.count++;
  stats.lastAt = timestamp;
  incrementCount(stats.byLimit, limit);
}

export class PlanSimulation {
  readonly routes: PlanRoutes;
  /** Keyed by caller index. */
  readonly rejectionsByCaller = new Map<number, RejectionStats>();
  readonly shadowRejectionsByCaller = new Map<number, RejectionStats>();
  readonly rejectionsByHour = new Map<number, number>();
  readonly #counters: CounterState[][] = [];

  constructor(routes: PlanRoutes) {
    this.routes = routes;
  }

  replayRequest(
    caller: number,
    { limits, counterIndexes, cost, refundedIndexes }: Route,
    timestamp: number,
  ): void {
    this.#counters[caller] ??= [];
    const callerCounters = this.#counters[caller];
    const counters = counterIndexes.map((counterIndex, index): LimitCounter => {
      callerCounters[counterIndex] ??= new CounterState();
      return { limit: limits[index] as Limit, counter: callerCounters[counterIndex] };
    });
    const { rejected, shadowRejections } = evaluateRequests(
      { limits, costs: [cost] },
      counters,
      timestamp,
    ).response;
    if (shadowRejections)
      for (const [limit] of shadowRejections)
        recordRejection(this.shadowRejectionsByCaller, caller, limit, timestamp);
    if (rejected) {
      recordRejection(
        this.rejectionsByCaller,
        caller,
        requireRejection(limits, rejected.forecasts, cost).limit,
        timestamp,
      );
      incrementCount(this.rejectionsByHour, Math.floor(timestamp / HOUR_MS) * HOUR_MS);
    } else {
      for (const [index, { limit, counter }] of counters.entries()) {
        if (refundedIndexes?.includes(index))
          counter.cancelUsage(timestamp, cost, limit.window, timestamp);
        trimExpiredEntries(counter.log, limit.window, timestamp);
      }
    }
  }
}
