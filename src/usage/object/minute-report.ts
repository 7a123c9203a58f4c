/** Runs a query whose range or grouping needs the minutes of hourly rows. */
import type { RowValues } from "../../runtime/object-storage.ts";
import { addAmounts } from "../messages.ts";
import { compareKeys, mergeByKey } from "./cells.ts";
import { parseMinutes } from "./minutes.ts";
import {
  type Group,
  getGroupKey,
  planQuery,
  type ReportQuery,
  type TimeRange,
} from "./query-plan.ts";
import { floorToMultiple, HOUR_SECONDS } from "./table.ts";
import { UsageReportQuery } from "./usage-report.ts";

const EMPTY_RANGE: TimeRange = [0, 0];

/** Splits a range into the part that whole rows cover, and the parts that need their minutes. */
export function splitRange(query: ReportQuery, [from, to]: TimeRange) {
  const { level, step } = planQuery(query);
  const { resolutionSeconds } = level;
  const start = Math.ceil(from / resolutionSeconds) * resolutionSeconds;
  const end = floorToMultiple(to, resolutionSeconds);
  const hasWholeRows = start < end && (step ?? resolutionSeconds) >= resolutionSeconds;
  const bounds: TimeRange[] = [[from, hasWholeRows ? start : to]];
  if (hasWholeRows) bounds.push([end, to]);
  return {
    rowRange: hasWholeRows ? ([start, end] as TimeRange) : EMPTY_RANGE,
    minuteRanges: bounds.filter((range) => range[0] < range[1]),
  };
}

/** Returns the first `query.limit + 1` groups after the key `after`, in bounded memory. */
function listMinuteGroups(
  sql: SqlStorage,
  query: ReportQuery,
  [from, to]: TimeRange,
  after: RowValues,
): Group[] {
  const { step, groups: columns, hasOriginStats } = planQuery(query);
  const report = new UsageReportQuery(sql, query, [from, to]);
  const getBucket = (seconds: number) => (step ? floorToMultiple(seconds, step) : 0);
  const orderedColumnCount = columns.filter(
    (name) => name === "org_id" || name === "key_id",
  ).length;
  const requestedCount = query.limit + 1;
  let groups: Group[] = [];
  /** The last key of a full page. Groups with a greater key are skipped. */
  let lastKey: RowValues | undefined;
  const isBeforePage = (key: RowValues) => after.length > 0 && compareKeys(key, after) <= 0;
  const isAfterPage = (key: RowValues) => lastKey !== undefined && compareKeys(key, lastKey) > 0;
  function compactGroups(): void {
    const merged = mergeByKey([groups], (group) => getGroupKey(group, columns), addAmounts);
    groups = merged.slice(0, requestedCount);
    const lastGroup = merged[requestedCount - 1];
    lastKey = lastGroup && getGroupKey(lastGroup, columns);
  }
  const [storedFrom, storedTo] = report.storedRange;
  const start = floorToMultiple(Math.max(storedFrom, Number(after[0] ?? 0)), HOUR_SECONDS);
  for (let hour = start; hour < storedTo && !isAfterPage([getBucket(hour)]); hour += HOUR_SECONDS) {
    const isResumed = step !== 60 && getBucket(hour) === after[0];
    for (const { labels, minutes } of report.readMinuteCells(hour, isResumed ? after : [])) {
      const createKey = (seconds: number) => [getBucket(seconds), ...Object.values(labels)];
      // Rows are ordered by organization and key, so no later row of `hour` is on the page.
      if (isAfterPage(createKey(hour).slice(0, 1 + orderedColumnCount))) break;
      if (isAfterPage(createKey(hour)) || isBeforePage(createKey(hour + HOUR_SECONDS - 1)))
        continue;
      for (const minute of parseMinutes(minutes)) {
        const key = createKey(minute.last_at);
        if (minute.last_at < from || minute.last_at >= to) continue;
        if (isBeforePage(key) || isAfterPage(key)) continue;
        if (!hasOriginStats) minute.origin = minute.latency = undefined;
        groups.push({ ...minute, ...labels, bucket: getBucket(minute.last_at) });
      }
      if (groups.length > 2 * requestedCount + 1000) compactGroups();
    }
    compactGroups();
  }
  return groups;
}

export function listSegmentGroups(
  sql: SqlStorage,
  query: ReportQuery,
  range: TimeRange,
  after: RowValues,
): Group[] {
  const { rowRange, minuteRanges } = splitRange(query, range);
  const { groups: columns } = planQuery(query);
  const lists = [
    new UsageReportQuery(sql, query, rowRange).listGroups(after),
    ...minuteRanges.map((minuteRange) => listMinuteGroups(sql, query, minuteRange, after)),
  ];
  const merged = mergeByKey(lists, (group) => getGroupKey(group, columns), addAmounts);
  return merged.slice(0, query.limit + 1);
}

export function sumSegmentTotals(sql: SqlStorage, query: ReportQuery, range: TimeRange): Group {
  const totalsQuery = { ...query, by: undefined, top: undefined };
  const { rowRange, minuteRanges } = splitRange(totalsQuery, range);
  return minuteRanges
    .flatMap((minuteRange) => listMinuteGroups(sql, totalsQuery, minuteRange, []))
    .reduce(addAmounts, new UsageReportQuery(sql, totalsQuery, rowRange).sumTotals());
}
