/** Selects the aggregation level and the group key for a usage query. */
import { ORIGIN_RANKINGS } from "../../api/enums.ts";
import type { UsageQuery } from "../../api/insight.ts";
import { createValidationError } from "../../http/failure.ts";
import type { RowValues } from "../../runtime/object-storage.ts";
import type { UsageAmounts } from "../messages.ts";
import { type AggregationLevel, DAY_SECONDS, HOUR_SECONDS, LEVELS } from "./table.ts";

const STEP_SECONDS: Record<string, number> = { minute: 60, hour: HOUR_SECONDS, day: DAY_SECONDS };

/** Each column's name in a query. `origin_name` is part of the stored route label. */
export const QUERY_FIELDS = {
  org_id: "org",
  key_id: "key",
  origin_name: "origin",
  endpoint: "endpoint",
  reason: "reason",
} as const;

export type ReportColumn = keyof typeof QUERY_FIELDS;
const REPORT_COLUMNS = Object.keys(QUERY_FIELDS) as ReportColumn[];

/** `originByEndpoint` applies to rows whose route label has no origin. It omits the default origin. */
export type ReportQuery = UsageQuery & { originByEndpoint?: Record<string, string> | undefined };

export type TimeRange = [from: number, to: number];

export type GroupLabels = Partial<Record<ReportColumn, string>>;

/** The sums for one line of a report. */
export type Group = UsageAmounts & GroupLabels & { bucket: number };

export interface QueryPlan {
  by: string[];
  /** The length of a time bucket in seconds, if the lines are grouped by time. */
  step: number | undefined;
  groups: ReportColumn[];
  filtered: ReportColumn[];
  level: AggregationLevel;
  /** Grouping by key or reason yields many lines, and origin statistics would double the query time. */
  hasOriginStats: boolean;
}

const findSmallestLevel = (columns: ReportColumn[]) =>
  LEVELS.find((level) =>
    columns.every((name) => level.columns.includes(name === "origin_name" ? "endpoint" : name)),
  ) as AggregationLevel;

export const getGroupKey = (group: Group, columns: ReportColumn[]): RowValues => [
  group.bucket,
  ...columns.map((column) => group[column] ?? ""),
];

export function planQuery(query: UsageQuery): QueryPlan {
  const by = [...new Set(query.by?.split(","))];
  const [step, otherStep] = by.flatMap((name) => STEP_SECONDS[name] ?? []);
  // Rows are stored by organization and then key, so lines grouped by key use that order too.
  const groups = REPORT_COLUMNS.filter(
    (column) => by.includes(QUERY_FIELDS[column]) || (column === "org_id" && by.includes("key")),
  );
  const filtered = REPORT_COLUMNS.filter((column) => query[QUERY_FIELDS[column]] !== undefined);
  const level = findSmallestLevel([...groups, ...filtered]);
  const hasOriginStats = !query.reason && !by.includes("key") && !by.includes("reason");
  if (otherStep)
    throw createValidationError(
      "by",
      `must contain at most one of minute, hour and day, got ${by.join(",")}`,
    );
  if (!hasOriginStats && ORIGIN_RANKINGS.some((ranking) => ranking === query.top))
    throw createValidationError(
      "top",
      `cannot be ${query.top} when filtering by reason, or grouping by key or reason`,
    );
  return { by, step, groups, filtered, level, hasOriginStats };
}
