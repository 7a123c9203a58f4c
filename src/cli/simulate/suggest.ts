/**
 * A caller is rejected at least once exactly if its unthrottled usage would exceed some limit. Each
 * caller's peak usage therefore predicts the effect of any limit sizes, in one pass over the log.
 */
import { SlidingLog } from "../../limits/sliding-log.ts";
import type { LimitBody } from "../../policy/schemas.ts";
import { isRequestLimit } from "../../policy/terms.ts";
import { trimExpiredEntries } from "./plan-simulation.ts";
import type { Route } from "./routes.ts";

export class PeakUsageTracker {
  /** For each limit of the plan, each caller's maximum usage in one window. */
  readonly #peaks: Map<LimitBody, number[]>;
  readonly #logs: SlidingLog[][] = [];

  constructor(limits: LimitBody[]) {
    const sizedLimits = limits.filter(
      (limit) => isRequestLimit(limit) && limit.limit > 0 && limit.mode !== "soft",
    );
    this.#peaks = new Map(sizedLimits.map((limit) => [limit, []]));
  }

  replayRequest(
    caller: number,
    { limitBodies, limits, counterIndexes, cost, refundedIndexes }: Route,
    timestamp: number,
  ): void {
    this.#logs[caller] ??= [];
    const callerLogs = this.#logs[caller];
    limits.forEach(({ window }, index) => {
      const [peaks, counterIndex = 0] = [
        this.#peaks.get(limitBodies[index] as LimitBody),
        counterIndexes[index],
      ];
      if (!peaks) return;
      callerLogs[counterIndex] ??= new SlidingLog();
      callerLogs[counterIndex].addEntries([[timestamp, cost]]);
      peaks[caller] = Math.max(
        peaks[caller] ?? 0,
        callerLogs[counterIndex].getUsage(window, timestamp),
      );
      if (refundedIndexes?.includes(index))
        callerLogs[counterIndex].subtractCost(timestamp, cost, window);
      trimExpiredEntries(callerLogs[counterIndex], window, timestamp);
    });
  }

  /** Returns minimal limit sizes that together reject at most `maxRejectedCallers` callers. */
  suggestLimits(maxRejectedCallers: number) {
    const rankings = [...this.#peaks].map(([limit, peaks]) => ({
      limit,
      callers: peaks.flatMap((peak, caller) => ({ peak, caller })).sort((a, b) => b.peak - a.peak),
      rejectedCount: 0,
    }));
    const rejectedCallers = new Set<number>();
    // Lower the limits round-robin, one peak at a time, so that no single limit uses up
    // `maxRejectedCallers`.
    for (let activeRankings = rankings; activeRankings.length > 0; ) {
      activeRankings = activeRankings.filter((ranking) => {
        const { callers, rejectedCount } = ranking;
        const peak = callers[rejectedCount]?.peak ?? 0;
        let end = rejectedCount;
        while (callers[end]?.peak === peak) end++;
        const newlyRejected = callers
          .slice(rejectedCount, end)
          .filter(({ caller }) => !rejectedCallers.has(caller));
        if (peak <= 1 || rejectedCallers.size + newlyRejected.length > maxRejectedCallers)
          return false;
        for (const { caller } of newlyRejected) rejectedCallers.add(caller);
        ranking.rejectedCount = end;
        return true;
      });
    }
    const limits = rankings.map(({ limit, callers, rejectedCount }) => ({
      ...limit,
      present: limit.limit,
      // A limit that applied to no request is unchanged.
      limit: callers[rejectedCount]?.peak ?? (rejectedCount > 0 ? 1 : limit.limit),
    }));
    return { limits, callers_refused: rejectedCallers.size };
  }
}
