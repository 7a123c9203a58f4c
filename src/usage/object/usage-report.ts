/** Runs a usage query on one segment. Filter values are bound as parameters, and never interpolated. */
import { queryFirstRow, type RowValues } from "../../runtime/object-storage.ts";
import { getMinutesCell } from "./cells.ts";
import { listSortColumns, selectTable, sumGroups } from "./group-query.ts";
import {
  type Group,
  type GroupLabels,
  planQuery,
  QUERY_FIELDS,
  type QueryPlan,
  type ReportColumn,
  type ReportQuery,
  type TimeRange,
} from "./query-plan.ts";
import {
  buildTupleComparison,
  joinConditions,
  type SqlFragment,
  type SqlValue,
} from "./sql-fragment.ts";
import { BY_ORG, COLUMNS, DAY_SECONDS, getStoredDayRange, HOUR_SECONDS } from "./table.ts";

/** As the `reason` filter, matches every reason except that of an admitted request. */
const ANY_REASON = "*";

/** The rows that one scan reads from each day, as a multiple of the query's `limit`. */
const SCAN_ROWS_PER_LINE = 8;

export class UsageReportQuery {
  readonly #sql: SqlStorage;
  readonly #query: ReportQuery;
  readonly #plan: QueryPlan;
  /** The part of the requested range that is on stored days. */
  readonly storedRange: TimeRange;
  readonly #table: SqlFragment;

  constructor(sql: SqlStorage, query: ReportQuery, [from, to]: TimeRange) {
    this.#sql = sql;
    this.#query = query;
    this.#plan = planQuery(query);
    this.#table = selectTable(query, this.#plan);
    const [firstDay, lastDay] = getStoredDayRange(sql);
    this.storedRange = [
      Math.max(from, firstDay * DAY_SECONDS),
      Math.min(to, (lastDay + 1) * DAY_SECONDS),
    ];
    if (this.storedRange[0] >= this.storedRange[1]) this.storedRange = [0, 0];
  }

  /** Whether a ranking leaves out admitted requests. Rejections are rare and have their own index. */
  #isRankingRejections(): boolean {
    const { top, reason } = this.#query;
    if (!top) return false;
    return (
      reason !== undefined ||
      (this.#plan.groups.includes("reason") && !["admitted", "requests", "spend"].includes(top))
    );
  }

  #buildConditions([from, to]: TimeRange): SqlFragment[] {
    const firstDay = Math.floor(from / DAY_SECONDS);
    const days = Array.from(
      { length: Math.ceil(to / DAY_SECONDS) - firstDay },
      (_, index) => firstDay + index,
    );
    return [
      [
        `level = ${this.#plan.level.id} AND day IN (SELECT value FROM json_each(?)) AND at >= ? AND at < ?`,
        JSON.stringify(days),
        from,
        to,
      ],
      ...this.#plan.filtered.map((column): SqlFragment => {
        const value = this.#query[QUERY_FIELDS[column]] ?? "";
        if (column !== "reason") return [`${column} = ?`, value];
        // A rejection by a limit is stored under the limit's name, not under its error code.
        if (value === "rate_limited")
          return ["reason != '' AND (refused > 0 OR reason = ?)", value];
        // The first condition lets SQLite use the partial index `refusals`.
        return [`reason != '' AND ? IN (reason, '${ANY_REASON}')`, value];
      }),
    ];
  }

  #sumGroups(conditions: SqlFragment[], trailingClauses: string, table = this.#table): Group[] {
    return sumGroups(this.#sql, this.#plan, { table, conditions, trailingClauses });
  }

  /** The query must have no grouping. */
  sumTotals(): Group {
    return this.#sumGroups(this.#buildConditions(this.storedRange), "")[0] as Group;
  }

  /** Returns the group columns that lead the primary key, and so allow a range scan. */
  #getScanColumns(): ReportColumn[] {
    return this.#plan.groups.filter(
      (column) => column === "key_id" || (column === "org_id" && !this.#query.org),
    );
  }

  /** Returns the values of the scan columns in the group key `after`. */
  #getScanStart(after: SqlValue[]): SqlValue[] {
    return this.#getScanColumns().map(
      (column) => after[1 + this.#plan.groups.indexOf(column)] ?? "",
    );
  }

  /**
   * Yields the matching rows of the hour that starts at `hour`, ordered by organization and key,
   * from those of the group key `after`. `labels` has the order of a group key.
   */
  *readMinuteCells(
    hour: number,
    after: SqlValue[],
  ): Generator<{ labels: GroupLabels; minutes: string }> {
    const conditions = this.#buildConditions([hour, hour + HOUR_SECONDS]);
    if (this.#isRankingRejections()) conditions.push(["reason != ''"]);
    if (this.#getScanColumns().length > 0)
      conditions.push(
        buildTupleComparison(this.#getScanColumns(), ">=", this.#getScanStart(after)),
      );
    const [[table, ...tableValues], [where, ...values]] = [this.#table, joinConditions(conditions)];
    const query = `SELECT ${[...COLUMNS, ...this.#plan.groups]} FROM ${table} WHERE ${where} ORDER BY day, org_id, key_id`;
    for (const cells of this.#sql.exec(query, ...tableValues, ...values).raw<RowValues>()) {
      const labels = this.#plan.groups.map((column, index) => [
        column,
        cells[COLUMNS.length + index],
      ]);
      yield { labels: Object.fromEntries(labels), minutes: getMinutesCell(cells) };
    }
  }

  /** `top` must be a stored count. */
  rankGroups(offset: number): Group[] {
    const { top, limit, org } = this.#query;
    const conditions = this.#buildConditions(this.storedRange);
    if (this.#isRankingRejections()) conditions.push(["reason != ''"]);
    const hasIndex = this.#isRankingRejections() && this.#plan.level === BY_ORG && !org;
    const trailingClauses = `HAVING total(${top}) > 0 ORDER BY ${[`total(${top}) DESC`, "bucket", ...this.#plan.groups]} LIMIT ${limit + 1} OFFSET ${offset}`;
    return this.#sumGroups(
      conditions,
      trailingClauses,
      hasIndex ? ["usage INDEXED BY refusals"] : this.#table,
    );
  }

  /** Scans one time range at a time, and within it one range of organizations at a time. */
  listGroups(after: SqlValue[]): Group[] {
    const matchedGroups: Group[] = [];
    if (this.storedRange[1] === 0) return matchedGroups;
    const requestedCount = this.#query.limit + 1;
    const prefix = this.#getScanColumns();
    const isRangeScan = prefix.length > 0;
    const spanSeconds = this.#plan.step && (isRangeScan ? this.#plan.step : DAY_SECONDS);
    const [bucket = 0] = after;
    const cursorConditions =
      after.length > 0 ? [buildTupleComparison(listSortColumns(this.#plan), ">", after)] : [];
    const resumeAt = this.#getScanStart(after);
    for (const timeRange of splitTimeRange(this.storedRange, spanSeconds, Number(bucket))) {
      const isResumed = !spanSeconds || timeRange[0] < Number(bucket) + spanSeconds;
      let start: SqlFragment[] =
        isRangeScan && isResumed ? [buildTupleComparison(prefix, ">=", resumeAt)] : [];
      for (let isLast = false; !isLast; ) {
        const end = isRangeScan ? this.#findScanEnd(timeRange, prefix, start) : undefined;
        const conditions = [
          ...this.#buildConditions(timeRange),
          ...start,
          ...cursorConditions,
          ...(this.#isRankingRejections() ? [["reason != ''"] as SqlFragment] : []),
          ...(end ? [buildTupleComparison(prefix, "<=", end)] : []),
        ];
        const trailingClauses = `HAVING count(*) > 0 ORDER BY ${["bucket", ...this.#plan.groups]} LIMIT ${requestedCount - matchedGroups.length}`;
        matchedGroups.push(...this.#sumGroups(conditions, trailingClauses));
        if (matchedGroups.length === requestedCount) return matchedGroups;
        isLast = !end;
        if (end) start = [buildTupleComparison(prefix, ">", end)];
      }
    }
    return matchedGroups;
  }

  /**
   * Returns the end key of a scan, so that no day yields too many rows. Undefined if few enough
   * remain.
   */
  #findScanEnd(
    [from, to]: TimeRange,
    prefix: ReportColumn[],
    start: SqlFragment[],
  ): SqlValue[] | undefined {
    const conditions: SqlFragment[] = [
      ...start,
      ...(this.#query.org ? [["org_id = ?", this.#query.org] as SqlFragment] : []),
    ];
    const query = `SELECT json_array(${prefix}) AS position, ${prefix.join(" || char(1) || ")} AS text FROM usage
      WHERE ${[`level = ${this.#plan.level.id} AND day = ?`, ...conditions.map(([sql]) => sql)].join(" AND ")}
      ORDER BY ${prefix} LIMIT 1 OFFSET ${SCAN_ROWS_PER_LINE * this.#query.limit}`;
    let earliestEnd: { position: string; text: string } | undefined;
    for (let day = Math.floor(from / DAY_SECONDS); day * DAY_SECONDS < to; day++) {
      const end = queryFirstRow<{ position: string; text: string }>(
        this.#sql,
        query,
        day,
        ...conditions.flatMap(([, ...conditionValues]) => conditionValues),
      );
      if (end && (!earliestEnd || end.text < earliestEnd.text)) earliestEnd = end;
    }
    return earliestEnd && JSON.parse(earliestEnd.position);
  }
}

/**
 * Splits a range into intervals of `seconds`, from the one that contains `start`. Without
 * `seconds`, yields the whole range.
 */
function* splitTimeRange(
  [from, to]: TimeRange,
  seconds: number | undefined,
  start: number,
): Generator<TimeRange> {
  if (!seconds) return yield [from, to];
  for (
    let intervalStart = Math.floor(Math.max(from, start) / seconds) * seconds;
    intervalStart < to;
    intervalStart += seconds
  )
    yield [Math.max(intervalStart, from), Math.min(intervalStart + seconds, to)];
}
