/** The time ranges of usage reports, and their chart series. */
import type { UsageLine } from "../api/insight.ts";
import { getParam } from "./hash-route.ts";
import type { Series } from "./parts/chart.tsx";

export const RANGES = {
  "1 hour": { by: "minute", stepSeconds: 60, stepCount: 60 },
  "24 hours": { by: "hour", stepSeconds: 3600, stepCount: 24 },
  "7 days": { by: "hour", stepSeconds: 3600, stepCount: 168 },
  "30 days": { by: "day", stepSeconds: 86_400, stepCount: 30 },
};

export type TimeRange = keyof typeof RANGES;

export const formatRange = (range: TimeRange) => range.replace(/^1 /, "");

export function getSelectedRange(defaultRange: TimeRange): TimeRange {
  const range = getParam("range") ?? "";
  return Object.hasOwn(RANGES, range) ? (range as TimeRange) : defaultRange;
}

/** Returns the start times, in seconds, of the last `stepCount` buckets. The last contains `now`. */
export function getBucketTimes(
  { stepSeconds, stepCount }: { stepSeconds: number; stepCount: number },
  now = Date.now(),
): number[] {
  const lastBucket = Math.floor(now / 1000 / stepSeconds);
  return Array.from(
    { length: stepCount },
    (_, index) => (lastBucket - stepCount + 1 + index) * stepSeconds,
  );
}

/** Returns the start time of `range`, which ends now or just before `end`. */
export const getRangeStart = (range: TimeRange, end?: string) =>
  new Date(
    (getBucketTimes(RANGES[range], end ? Date.parse(end) - 1 : undefined)[0] ?? 0) * 1000,
  ).toISOString();

export function toSeries(
  range: TimeRange,
  lines: Pick<UsageLine, "at" | "admitted" | "refused">[],
): Series {
  const byTime = new Map(lines.map((line) => [Date.parse(line.at ?? "") / 1000, line]));
  const times = getBucketTimes(RANGES[range]);
  const extractColumn = (name: "admitted" | "refused") =>
    times.map((time) => byTime.get(time)?.[name] ?? 0);
  return [times, extractColumn("admitted"), extractColumn("refused")];
}
