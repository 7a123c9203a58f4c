import { CounterState, type LimitCounter } from "../../limits/counter-state.ts";
import { decideMessage } from "../../limits/decide.ts";
import type { Limit } from "../../limits/messages.ts";
import { createRejectedOutcome, type Outcome } from "../../limits/outcome.ts";
import { requireRejection } from "../../limits/rejection.ts";
import { CachedCount, getLimitStatuses } from "./cached-count.ts";

/**
 * Decides in this isolate's memory while an object is unavailable, starting from its last
 * snapshots.
 */
export class LocalFallback {
  readonly #counters = new Map<CachedCount, CounterState>();

  /** `counts` are in the order of `limits`. */
  decideRequest(limits: Limit[], counts: CachedCount[], cost: number, now: number): Outcome {
    const counters = limits.map((limit, index) =>
      this.#getOrCreateCounter(limit, counts[index], now),
    );
    const { response } = decideMessage({ limits, costs: [cost] }, "", counters, now);
    const localCounts = response.snapshots.map((snapshot) =>
      new CachedCount().applySnapshot(snapshot, now, now),
    );
    const statuses = getLimitStatuses(limits, localCounts, now);
    if (!response.rejected) return { verdict: "admitted", statuses };
    const { limit, retryMs } = requireRejection(limits, response.rejected.forecasts, cost);
    return createRejectedOutcome(limit, retryMs, statuses);
  }

  #getOrCreateCounter(limit: Limit, count = new CachedCount(), now: number): LimitCounter {
    let counter = this.#counters.get(count);
    if (!counter) {
      counter = new CounterState();
      const used = limit.limit - count.getStatus(limit, now).remaining;
      if (used > 0) counter.log.addEntry([count.getUpdateTime(), used]);
      this.#counters.set(count, counter);
    }
    return { limit, counter };
  }
}
