import { createActivity, type FlowReport } from "../messages.ts";
import { SlidingCount } from "./sliding-count.ts";

/** The time constant of the exponential averages that fairness is measured over. */
export const FAIRNESS_WINDOW_MS = 2000;
/** The minimum period over which slot demand is averaged. */
const DEMAND_WINDOW_MS = 100;
/** Base rate demand = rate + `BACKLOG_WEIGHT` * sqrt(backlog). */
const BACKLOG_WEIGHT = 1.5;
/** Below this average, a flow's history no longer affects the order of the queue. */
const NEGLIGIBLE_USAGE = 0.01;

/** One organization's requests to one origin in one isolate. */
export class Flow<Waiter> {
  readonly orgId: string;
  /** In order of arrival. Call `advanceTo` before changing it or `runningCount`. */
  readonly waiters: Waiter[] = [];
  readonly sentRequests = new SlidingCount();
  runningCount = 0;
  weight = 1;
  /**
   * Set by the grant: approximately the fraction of the organization's share that this isolate
   * serves.
   */
  weightFactor = 1;
  activity = createActivity();
  #meanRunning = 0;
  #meanStartRate = 0;
  #meanDurationMs = 100;
  #waitingMs = 0;
  #updatedAt: number;
  #reportedAt: number;

  constructor(orgId: string, now: number) {
    this.orgId = orgId;
    this.#updatedAt = now;
    this.#reportedAt = now;
  }

  get isIdle(): boolean {
    return this.runningCount + this.waiters.length === 0;
  }

  get isExpired(): boolean {
    return this.isIdle && this.#meanRunning + this.#meanStartRate / 10 < NEGLIGIBLE_USAGE;
  }

  advanceTo(now: number): void {
    const elapsedMs = now - this.#updatedAt;
    if (elapsedMs <= 0) return;
    this.#updatedAt = now;
    const decay = Math.exp(-elapsedMs / FAIRNESS_WINDOW_MS);
    this.#meanRunning = this.#meanRunning * decay + this.runningCount * (1 - decay);
    this.#meanStartRate *= decay;
    this.activity.slotMs += this.runningCount * elapsedMs;
    this.#waitingMs += this.waiters.length * elapsedMs;
  }

  recordStart(queueMs: number): void {
    this.#meanStartRate += 1000 / FAIRNESS_WINDOW_MS;
    this.activity.startedCount++;
    this.activity.queueMs += queueMs;
  }

  recordDuration(durationMs: number): void {
    this.#meanDurationMs += (Math.max(1, durationMs) - this.#meanDurationMs) / 4;
  }

  /**
   * Returns the flow's weighted usage, including an estimate for its running requests and half of
   * the next. The flow with the lowest value is served first.
   */
  getWeightedUsage(isRateBound: boolean): number {
    const usage = isRateBound
      ? this.#meanStartRate + 500 / FAIRNESS_WINDOW_MS
      : this.#meanRunning +
        (this.runningCount + 0.5) * Math.min(1, this.#meanDurationMs / FAIRNESS_WINDOW_MS);
    return usage / (this.weight * this.weightFactor);
  }

  /**
   * Resets `activity`. Returns undefined if there is nothing to report. A queue demands only the
   * slots that serve it within `drainMs`, or one for each request if `drainMs` is 0.
   */
  takeReport(now: number, drainMs: number): FlowReport | undefined {
    this.advanceTo(now);
    const { orgId, weight, activity, runningCount } = this;
    const queuedCount = this.waiters.length;
    const slotsPerWaiter = Math.min(1, this.#meanDurationMs / drainMs);
    const demandMs = activity.slotMs + this.#waitingMs * slotsPerWaiter;
    const meanDemand = demandMs / Math.max(DEMAND_WINDOW_MS, now - this.#reportedAt);
    const slots =
      Math.max(runningCount + queuedCount * slotsPerWaiter, meanDemand) + activity.shedCount;
    const sentCount = this.sentRequests.getCount(now);
    const backlogCount = queuedCount + activity.shedCount;
    // A backlog's rate demand is unknown, so it doubles with every report until it is met.
    const rate = backlogCount > 0 ? 2 * sentCount + slots : sentCount;
    // A weight that is linear in `backlogCount` would move units between isolates on every report.
    const baseRate = Math.min(rate, sentCount + BACKLOG_WEIGHT * Math.sqrt(backlogCount));
    this.activity = createActivity();
    this.#waitingMs = 0;
    this.#reportedAt = now;
    if (slots + rate + activity.startedCount === 0) return undefined;
    return {
      orgId,
      weight,
      demand: { slots, rate },
      baseDemand: { slots, rate: baseRate },
      used: { slots: runningCount, rate: sentCount },
      queuedCount,
      activity,
    };
  }
}
