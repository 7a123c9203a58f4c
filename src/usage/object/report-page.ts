/** Builds one page of a usage report from the groups that each segment returns. */

import { countOriginErrors } from "../../api/columns.ts";
import { USAGE_COUNTS as COUNTS } from "../../api/enums.ts";
import type { UsageLine, UsageReport } from "../../api/insight.ts";
import { createValidationError } from "../../http/failure.ts";
import type { RowValues } from "../../runtime/object-storage.ts";
import { addAmounts } from "../messages.ts";
import { createOriginReport } from "../origin-counts.ts";
import { mergeByKey } from "./cells.ts";
import { splitRange } from "./minute-report.ts";
import { getFirstMinuteDay } from "./minutes.ts";
import {
  type Group,
  getGroupKey,
  planQuery,
  type QueryPlan,
  type ReportQuery,
  type TimeRange,
} from "./query-plan.ts";
import type { Segment } from "./segments.ts";
import { DAY_SECONDS, floorToMultiple } from "./table.ts";

/** How many groups each step of a ranking across segments reads. */
const SCAN_PAGE_SIZE = 5000;
/** Larger totals are left out of the cursor, which the API limits to 4,000 characters. */
const MAX_CURSOR_TOTALS_LENGTH = 1500;

type ReportTotals = UsageReport["totals"];

interface Cursor {
  /** The last line's group, or under `top` how many lines have been returned. */
  after: RowValues;
  /**
   * The time range of the first page, reused because the default range depends on the current time.
   */
  range: TimeRange;
  /** Cached, so that later pages do not recompute the sum. */
  totals?: ReportTotals | undefined;
}

const formatTime = (seconds: number) => new Date(seconds * 1000).toISOString().replace(".000", "");

function parseCursor(text: string): Cursor {
  try {
    const { after, range, totals } = JSON.parse(
      new TextDecoder().decode(Uint8Array.fromBase64(text, { alphabet: "base64url" })),
    );
    const [from, to] = range.map((seconds: number) => Date.parse(formatTime(seconds)) / 1000);
    if (from <= to) {
      const toCell = (value: unknown) => (typeof value === "number" ? value : String(value));
      return { after: after.map(toCell), range: [from, to], totals };
    }
  } catch {
    // A malformed cursor causes the validation error below.
  }
  throw createValidationError("cursor", "must be the previous page's next_cursor");
}

function serializeCursor({ totals, ...position }: Cursor): string {
  const hasTotals = JSON.stringify(totals).length <= MAX_CURSOR_TOTALS_LENGTH;
  return new TextEncoder()
    .encode(JSON.stringify(hasTotals ? { ...position, totals } : position))
    .toBase64({ alphabet: "base64url", omitPadding: true });
}

/**
 * Returns the range that `query` covers, in seconds. Both bounds are rounded down to the stored
 * granularity, so adjacent ranges never overlap. Without `to`, it includes the current interval.
 */
export function resolveRange(query: ReportQuery, now: number): TimeRange {
  const { level, step } = planQuery(query);
  const grainSeconds = level.resolutionSeconds;
  const firstMinute = getFirstMinuteDay(now) * DAY_SECONDS;
  const floorTime = (seconds: number) =>
    floorToMultiple(seconds, seconds >= firstMinute ? 60 : grainSeconds);
  const end = query.to ? Date.parse(query.to) / 1000 : now / 1000 + 1;
  const start = query.from ? Date.parse(query.from) / 1000 : end - DAY_SECONDS;
  if (start >= end)
    throw createValidationError(
      "from",
      `must be earlier than to, got ${formatTime(start)} and ${formatTime(end)}`,
    );
  if (step && step < grainSeconds && start < firstMinute && !query.cursor)
    throw createValidationError(
      "from",
      `must be ${formatTime(firstMinute)} or later when by=minute is combined with a filter or another grouping, got ${formatTime(start)}`,
    );
  return [
    query.from ? floorTime(start) : floorToMultiple(start, grainSeconds),
    query.to ? floorTime(end) : Math.ceil(end / grainSeconds) * grainSeconds,
  ];
}

function toTotals({ admitted, refused, denied, would_refuse, spend, ...group }: Group) {
  const totals: ReportTotals = { admitted, refused, denied, would_refuse, spend };
  const origin = group.origin && createOriginReport(group.origin, group.latency);
  if (origin) totals.origin = origin;
  if (group.units) {
    // The API returns safe integers, and 0.2.0 stored unbounded amounts.
    const amounts = Object.entries(group.units);
    totals.units = Object.fromEntries(
      amounts.map(([unit, amount]) => [unit, Math.min(amount, Number.MAX_SAFE_INTEGER)]),
    );
  }
  return totals;
}

function toLine(group: Group, { by, step }: QueryPlan): UsageLine {
  return {
    ...(step && { at: formatTime(group.bucket) }),
    ...(by.includes("org") && { org: group.org_id }),
    ...(by.includes("key") && { key: group.key_id }),
    ...(by.includes("origin") && { origin_name: group.origin_name }),
    ...(by.includes("endpoint") && { endpoint: group.endpoint }),
    ...(by.includes("reason") && { reason: group.reason }),
    ...toTotals(group),
    last_at: formatTime(group.last_at),
  };
}

/** Returns the first `query.limit + 1` groups after the group `after`. */
async function listGroups(
  segments: Segment[],
  query: ReportQuery,
  range: TimeRange,
  after: RowValues,
) {
  const { groups } = planQuery(query);
  const lists = await Promise.all(
    segments.map((segment) => segment.listGroups(query, range, after)),
  );
  const merged = mergeByKey(lists, (group) => getGroupKey(group, groups), addAmounts);
  return merged.slice(0, query.limit + 1);
}

function getScore(group: Group, top: NonNullable<ReportQuery["top"]>): number {
  if (top === "requests") return group.admitted + group.refused + group.denied;
  if (top === "rejections") return group.refused + group.denied;
  if (top !== "errors" && top !== "timeouts" && top !== "latency") return group[top];
  const origin = group.origin && createOriginReport(group.origin, group.latency);
  if (!origin) return 0;
  return { errors: countOriginErrors(origin), timeouts: origin.timed_out, latency: origin.p95_ms }[
    top
  ];
}

/** Returns `query.limit + 1` groups from rank `offset` on, by descending `query.top`. */
async function rankGroups(
  segments: Segment[],
  query: ReportQuery,
  range: TimeRange,
  offset: number,
) {
  const [firstSegment] = segments;
  const { top = "admitted", limit } = query;
  const isStoredCount =
    COUNTS.some((count) => count === top) && splitRange(query, range).minuteRanges.length === 0;
  if (firstSegment && segments.length === 1 && isStoredCount)
    return firstSegment.rankGroups(query, range, offset);
  // SQL cannot compute the score, or the sum over all segments, so every group has to be read.
  let ranked: { group: Group; score: number }[] = [];
  for (let after: RowValues = []; ; ) {
    const page = await listGroups(segments, { ...query, limit: SCAN_PAGE_SIZE }, range, after);
    const scored = page.map((group) => ({ group, score: getScore(group, top) }));
    ranked = [...ranked, ...scored.filter(({ score }) => score > 0)]
      .sort((left, right) => right.score - left.score)
      .slice(0, offset + limit + 1);
    const lastGroup = page[SCAN_PAGE_SIZE];
    if (!lastGroup) return ranked.slice(offset).map(({ group }) => group);
    after = getGroupKey(lastGroup, planQuery(query).groups);
  }
}

async function sumTotals(segments: Segment[], query: ReportQuery, range: TimeRange) {
  const groups = await Promise.all(segments.map((segment) => segment.sumTotals(query, range)));
  return toTotals(groups.reduce(addAmounts));
}

async function selectSegments(segments: Segment[], range: TimeRange): Promise<Segment[]> {
  const overlaps = await Promise.all(segments.map((segment) => segment.hasDaysIn(range)));
  const selected = segments.filter((_, index) => overlaps[index]);
  return selected.length > 0 ? selected : segments.slice(0, 1);
}

/** `defaultRange` applies unless `query.cursor` has one. */
export async function buildReportPage(
  allSegments: Segment[],
  query: ReportQuery,
  defaultRange: TimeRange,
): Promise<UsageReport> {
  const { limit, top } = query;
  const plan = planQuery(query);
  const cursor: Cursor = query.cursor
    ? parseCursor(query.cursor)
    : { after: [], range: defaultRange };
  const { after, range } = cursor;
  if (after.length > 0 && after.length !== (top ? 1 : plan.groups.length + 1))
    throw createValidationError(
      "cursor",
      "must come from a query with the same by and top parameters",
    );
  const segments = await selectSegments(allSegments, range);
  const offset = Math.max(0, Math.trunc(Number(after[0])) || 0);
  const [totals, found] = await Promise.all([
    cursor.totals ?? sumTotals(segments, query, range),
    top ? rankGroups(segments, query, range, offset) : listGroups(segments, query, range, after),
  ]);
  const lastGroup = found.length > limit && found[limit - 1];
  const next = lastGroup && (top ? [offset + limit] : getGroupKey(lastGroup, plan.groups));
  return {
    from: formatTime(range[0]),
    to: formatTime(range[1]),
    data: found.slice(0, limit).map((group) => toLine(group, plan)),
    next_cursor: next ? serializeCursor({ after: next, range, totals }) : null,
    totals,
  };
}
