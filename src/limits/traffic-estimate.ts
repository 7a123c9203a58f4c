import { type Amounts, getRequiredAmount, type Limit } from "./messages.ts";

/** Time constants of the two exponential averages. The short one tracks bursts. */
const SHORT_DECAY_MS = 1000;
const LONG_DECAY_MS = 8000;

/** A longer interval is an idle period, which would understate the rate after it. */
const MAX_INTERVAL_MS = 20_000;

/** Weight of the newest request in an average over requests. */
const SAMPLE_WEIGHT = 1 / 8;

const updateMovingAverage = (mean: number, sample: number) =>
  mean === 0 ? sample : mean + (sample - mean) * SAMPLE_WEIGHT;

/** One isolate's recent traffic on one budget. */
export class TrafficEstimate {
  /** The number of requests in about the last second. */
  recentRequestsPerSecond = 0;
  meanCost = 0;
  /** For each limit on units, the mean amount that a request settles. */
  readonly meanUnits: number[];
  /**
   * For each limit, the peak amount required by one request or by all in-flight requests together.
   */
  readonly peakAmounts: number[];
  readonly #limits: Limit[];
  #intervalCount = 0;
  #intervalSumMs = 0;
  #lastRequestAt: number | undefined;

  constructor(limits: Limit[]) {
    this.#limits = limits;
    this.meanUnits = limits.map(() => 0);
    this.peakAmounts = limits.map(() => 0);
  }

  getRequestsPerSecond(): number {
    const longRate = (1000 * this.#intervalCount) / Math.max(this.#intervalSumMs, SHORT_DECAY_MS);
    // Exclude the latest request, since one request alone gives no rate.
    return Math.max(longRate, this.recentRequestsPerSecond - 1);
  }

  recordRequest(cost: number, amounts: Amounts | undefined, now: number): void {
    const intervalMs = Math.max(0, now - (this.#lastRequestAt ?? now));
    if (intervalMs > 0) {
      const longDecay = Math.exp(-intervalMs / LONG_DECAY_MS);
      this.#intervalCount *= longDecay;
      this.#intervalSumMs = this.#intervalSumMs * longDecay + intervalMs;
      this.recentRequestsPerSecond *= Math.exp(-intervalMs / SHORT_DECAY_MS);
    }
    if (this.#lastRequestAt !== undefined) this.#intervalCount++;
    if (intervalMs > MAX_INTERVAL_MS) [this.#intervalCount, this.#intervalSumMs] = [0, 0];
    this.recentRequestsPerSecond++;
    this.#lastRequestAt = now;
    this.meanCost = updateMovingAverage(this.meanCost, cost);
    let index = 0;
    for (const limit of this.#limits) {
      const amount = getRequiredAmount(limit, index, cost, amounts);
      this.recordPeak(index, amount);
      // A peak decays towards `amount`, so that one outlier does not inflate every lease.
      this.peakAmounts[index] = updateMovingAverage(this.peakAmounts[index] as number, amount);
      index++;
    }
  }

  recordPeak(index: number, amount: number): void {
    if (amount > (this.peakAmounts[index] as number)) this.peakAmounts[index] = amount;
  }

  recordSettlement(used: Amounts): void {
    for (const [index, amount] of used.entries())
      this.meanUnits[index] = updateMovingAverage(Number(this.meanUnits[index]), amount);
  }
}
