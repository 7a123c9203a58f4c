/**
 * Origin response statistics: counts per status class and latency bucket, and the total latency.
 */
import type { OriginReport } from "../api/insight.ts";
import { countSamples, getLatencyAtRank, type LatencySketch } from "./latency-sketch.ts";

const STATUS_CLASSES = ["2xx", "3xx", "4xx", "5xx", "failed"] as const;

/**
 * Inclusive upper bound of each bucket, plus one overflow bucket. Part of the stored format, so
 * never change it.
 */
export const LATENCY_BOUNDS_MS = [
  2, 5, 10, 15, 25, 40, 60, 100, 150, 250, 400, 600, 1000, 1500, 2500, 4000, 6000, 10_000, 25_000,
];

const FIRST_BUCKET_INDEX = STATUS_CLASSES.length;
const TOTAL_MS_INDEX = FIRST_BUCKET_INDEX + LATENCY_BOUNDS_MS.length + 1;
const TIMED_OUT_INDEX = TOTAL_MS_INDEX + 1;
const BROKEN_INDEX = TOTAL_MS_INDEX + 2;

/** `failed`: the connection failed. `broken`: the origin aborted the body of a 2xx response. */
export type OriginOutcome = number | "failed" | "timed_out" | "broken";

/** In the order of `ORIGIN_COLUMNS`. */
export type OriginCounts = number[];

/** The columns of storage format 1. */
export const BASE_ORIGIN_COLUMNS = [
  ...STATUS_CLASSES.map((name) => `status_${name}`),
  ...[...LATENCY_BOUNDS_MS, "any"].map((bound) => `within_${bound}`),
  "total_ms",
];

/** `timed_out` is also counted in `status_failed`. */
export const FAILURE_COLUMNS = ["timed_out", "status_broken"];
export const ORIGIN_COLUMNS = [...BASE_ORIGIN_COLUMNS, ...FAILURE_COLUMNS];

export const createOriginCounts = (): OriginCounts => ORIGIN_COLUMNS.map(() => 0);

function incrementCount(counts: OriginCounts, index: number, amount: number): void {
  counts[index] = (counts[index] as number) + amount;
}

/** A numeric `outcome` is a status. A WebSocket's 101 counts as a success. */
export function recordOriginResponse(
  counts: OriginCounts,
  outcome: OriginOutcome,
  latencyMs: number,
): void {
  if (typeof outcome === "number")
    incrementCount(counts, Math.min(Math.max(Math.floor(outcome / 100) - 2, 0), 3), 1);
  else
    incrementCount(
      counts,
      outcome === "broken" ? BROKEN_INDEX : STATUS_CLASSES.indexOf("failed"),
      1,
    );
  if (outcome === "timed_out") incrementCount(counts, TIMED_OUT_INDEX, 1);
  let bucket = 0;
  while (latencyMs > (LATENCY_BOUNDS_MS[bucket] ?? latencyMs)) bucket++;
  incrementCount(counts, FIRST_BUCKET_INDEX + bucket, 1);
  incrementCount(counts, TOTAL_MS_INDEX, latencyMs);
}

export function addOriginCounts(total: OriginCounts, counts: OriginCounts): OriginCounts {
  for (let index = 0; index < ORIGIN_COLUMNS.length; index++)
    incrementCount(total, index, counts[index] ?? 0);
  return total;
}

export function unpackOriginCounts(counts: OriginCounts) {
  const statuses = STATUS_CLASSES.map((name, index) => [name, counts[index] ?? 0] as const);
  const buckets = counts.slice(FIRST_BUCKET_INDEX, TOTAL_MS_INDEX);
  return {
    statuses: [...statuses, ["broken", counts[BROKEN_INDEX] ?? 0] as const],
    timeoutCount: counts[TIMED_OUT_INDEX] ?? 0,
    buckets,
    requestCount: buckets.reduce((sum, count) => sum + count),
    totalMs: counts[TOTAL_MS_INDEX] ?? 0,
  };
}

/** Assumes that latencies are uniformly distributed within each bucket. */
function estimatePercentile(buckets: number[], rank: number): number {
  let cumulativeCount = 0;
  for (const [index, bound] of LATENCY_BOUNDS_MS.entries()) {
    const [count = 0, lowerBound = 0] = [buckets[index], LATENCY_BOUNDS_MS[index - 1]];
    if (cumulativeCount + count >= rank)
      return Math.round(lowerBound + ((bound - lowerBound) * (rank - cumulativeCount)) / count);
    cumulativeCount += count;
  }
  return Math.max(...LATENCY_BOUNDS_MS);
}

/** Returns undefined if no request reached the origin. */
export function createOriginReport(
  counts: OriginCounts,
  sketch: LatencySketch = [],
): OriginReport | undefined {
  const { statuses, timeoutCount, buckets, requestCount } = unpackOriginCounts(counts);
  if (requestCount === 0) return undefined;
  // Rows from before storage format 3 have no sketch, only the coarse buckets.
  const isSketchComplete = countSamples(sketch) >= requestCount;
  function getPercentile(percent: number): number {
    const rank = (percent * requestCount) / 100;
    return isSketchComplete ? getLatencyAtRank(sketch, rank) : estimatePercentile(buckets, rank);
  }
  return {
    ...(Object.fromEntries(statuses) as Record<(typeof statuses)[number][0], number>),
    timed_out: timeoutCount,
    p50_ms: getPercentile(50),
    p95_ms: getPercentile(95),
    p99_ms: getPercentile(99),
  };
}
