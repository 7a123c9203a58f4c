/**
 * Sizes a lease from an isolate's recent traffic, to minimize the permits lost if the isolate
 * crashes.
 */
import { type LeaseRequest, type Limit, SLOTS } from "./messages.ts";
import type { TrafficEstimate } from "./traffic-estimate.ts";
import { getWindowDurationMs } from "./window.ts";

export type LeaseSize = Pick<LeaseRequest, "amounts" | "minFraction" | "termMs" | "isExclusive">;

/** A shared lease cannot be recalled, so its term bounds a blocked request's wait. */
export const SHARED_TERM_MS = 1000;
/** Below this rate on one isolate, a shared lease would cost more RPCs than it saves. */
const MIN_SHARED_REQUESTS_PER_SECOND = 3.5;
const MIN_SHARED_REQUESTS = 5;
const SHARED_HEADROOM = 1.5;

/** The lease and its return, with one retry, must fit in the 30 s that `waitUntil` allows. */
const MAX_EXCLUSIVE_TERM_MS = 22_000;
const MIN_EXCLUSIVE_TERM_MS = 3000;
/** The term is shortened to cover about this many requests. */
const REQUESTS_PER_EXCLUSIVE_TERM = 64;
const EXCLUSIVE_HEADROOM = 1.25;
const SPARE_REQUESTS = 2;
/**
 * A lease on a large limit allows for a rate increase by this factor, to avoid early renewals. The
 * extra amount is at most `MAX_GROWTH_FRACTION` of the limit.
 */
const RATE_GROWTH_FACTOR = 2;
const MAX_GROWTH_FRACTION = 1 / 20;
/**
 * Opening and returning an exclusive lease take two RPCs, so the lease must serve more than two
 * requests.
 */
export const MIN_EXCLUSIVE_REQUESTS = 3;

/**
 * Unreturned permits stay counted for a whole window, so a long window leases a small fraction of
 * its limit.
 */
const LONG_WINDOW_MS = 120_000;
const MAX_LONG_WINDOW_FRACTION = 1 / 20;

/** False if `limits` has a concurrency limit or a shadow limit on units: both need the object. */
export const supportsLeases = (limits: Limit[]) =>
  limits.every(({ unit, shadow }) => !unit || (unit !== SLOTS && !shadow));

export function sizeSharedLease(limits: Limit[], traffic: TrafficEstimate): LeaseSize | undefined {
  const { recentRequestsPerSecond, meanCost } = traffic;
  // An origin can settle a reservation at the object at any time, which needs a recall.
  if (recentRequestsPerSecond < MIN_SHARED_REQUESTS_PER_SECOND || limits.some(({ unit }) => unit))
    return undefined;
  const requestCount = recentRequestsPerSecond * SHARED_HEADROOM + MIN_SHARED_REQUESTS;
  return {
    amounts: limits.map(() => Math.max(1, Math.ceil(requestCount * meanCost))),
    minFraction: MIN_SHARED_REQUESTS / requestCount,
    termMs: SHARED_TERM_MS,
    isExclusive: false,
  };
}

/** Returns undefined if a limit is too small for a lease that saves RPCs. */
export function sizeExclusiveLease(
  limits: Limit[],
  traffic: TrafficEstimate,
): LeaseSize | undefined {
  const requestsPerSecond = traffic.getRequestsPerSecond();
  const { meanCost, meanUnits, peakAmounts } = traffic;
  const idealTermMs = (1000 * REQUESTS_PER_EXCLUSIVE_TERM) / requestsPerSecond;
  const termMs = Math.round(
    Math.min(MAX_EXCLUSIVE_TERM_MS, Math.max(MIN_EXCLUSIVE_TERM_MS, idealTermMs)),
  );
  const maxAdmittedCost = Math.min(
    ...limits
      .filter(({ unit, shadow }) => !unit && !shadow)
      .map(({ limit, window }) => limit * Math.ceil(termMs / getWindowDurationMs(window))),
  );
  const amounts: number[] = [];
  for (const [index, { limit, window, unit, shadow }] of limits.entries()) {
    const seconds = Math.min(termMs, getWindowDurationMs(window)) / 1000;
    const requestCount = requestsPerSecond * seconds * EXCLUSIVE_HEADROOM;
    const peakAmount = Number(peakAmounts[index]);
    const expectedAmount = unit
      ? requestCount * Number(meanUnits[index])
      : Math.min(maxAdmittedCost, requestCount * meanCost);
    const maxAmount =
      getWindowDurationMs(window) > LONG_WINDOW_MS ? limit * MAX_LONG_WINDOW_FRACTION : limit;
    const minAmount = unit ? peakAmount : Math.min(limit, MIN_EXCLUSIVE_REQUESTS * meanCost);
    if (!shadow && maxAmount < minAmount) return undefined;
    const growthAmount = Math.min(expectedAmount * RATE_GROWTH_FACTOR, limit * MAX_GROWTH_FRACTION);
    const requestedAmount = expectedAmount + growthAmount + SPARE_REQUESTS * peakAmount;
    amounts.push(Math.ceil(Math.min(maxAmount, requestedAmount)));
  }
  return { amounts, minFraction: 1, termMs, isExclusive: true };
}
