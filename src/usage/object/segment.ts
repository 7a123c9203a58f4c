import type { Watchlist } from "../../api/insight.ts";
import {
  MAX_STORAGE_BYTES,
  migrateSchema,
  queryRows,
  type RowValues,
} from "../../runtime/object-storage.ts";
import { Service } from "../../runtime/services.ts";
import { addToStoredRow, getPrimaryKey } from "./cells.ts";
import { parseEntry } from "./journal.ts";
import { listSegmentGroups, sumSegmentTotals } from "./minute-report.ts";
import type { Group, ReportQuery, TimeRange } from "./query-plan.ts";
import {
  BY_KEY,
  BY_ORG,
  COLUMNS,
  DAY_SECONDS,
  getStoredDayRange,
  HOURLY_LEVELS,
  KEY_COLUMNS,
  KEY_CONDITION,
  LEVELS,
  MIGRATIONS,
} from "./table.ts";
import { UsageAggregator } from "./totals.ts";
import { UsageReportQuery } from "./usage-report.ts";

/** The remaining 5% is for the journal, and for the rows of one compaction. */
const FULL_BYTES = 0.95 * MAX_STORAGE_BYTES;
const PURGE_BATCH_ROWS = 50_000;
/** A row with per-minute values can exceed 1 MB. */
const RENAME_BATCH_ROWS = 20;

const KEY_PARAMETERS = KEY_COLUMNS.map(() => "?");
const DELETE_ROW = `DELETE FROM usage WHERE ${KEY_CONDITION}`;

export type NearLimitLine = Omit<Watchlist["near_limit"][number], "org_name">;

/** One object's part of the usage table. Rows are additive, so a key may have a row in several parts. */
export class UsageSegment extends Service {
  static readonly serviceName = "usage-segment";
  /** A report may scan much of the segment. */
  static readonly timeoutMs = 40_000;

  readonly #storage: DurableObjectStorage;
  readonly #sql: SqlStorage;

  constructor(storage: DurableObjectStorage) {
    super();
    migrateSchema(storage, MIGRATIONS);
    this.#storage = storage;
    this.#sql = storage.sql;
  }

  getByteCount(): number {
    return this.#sql.databaseSize;
  }

  isFull(): boolean {
    return this.getByteCount() >= FULL_BYTES;
  }

  /** Adds journal `entries` to the totals, unless `position` has been applied already. */
  appendEntries(position: number, entries: string[]): void {
    const { kv } = this.#storage;
    if (position <= (kv.get<number>("appliedPosition") ?? 0)) return;
    this.#storage.transactionSync(() => {
      const totals = new UsageAggregator(this.#sql);
      for (const entry of entries) for (const row of parseEntry(entry)) totals.addRow(row, LEVELS);
      totals.flushTotals();
      kv.put("appliedPosition", position);
    });
  }

  hasDaysIn([from, to]: TimeRange): boolean {
    const [firstDay, lastDay] = getStoredDayRange(this.#sql);
    return firstDay * DAY_SECONDS < to && from < (lastDay + 1) * DAY_SECONDS;
  }

  sumTotals(query: ReportQuery, range: TimeRange): Group {
    return sumSegmentTotals(this.#sql, query, range);
  }

  listGroups(query: ReportQuery, range: TimeRange, after: RowValues): Group[] {
    return listSegmentGroups(this.#sql, query, range, after);
  }

  rankGroups(query: ReportQuery, range: TimeRange, offset: number): Group[] {
    return new UsageReportQuery(this.#sql, query, range).rankGroups(offset);
  }

  listNearLimit(from: number, limit: number): NearLimitLine[] {
    const query = `SELECT org_id AS org, max(peak) AS share, peak_limit AS "limit" FROM usage INDEXED BY near_limit
      WHERE level = 1 AND peak >= 0.5 AND at > ? AND org_id != '' GROUP BY +org_id ORDER BY share DESC LIMIT ?`;
    return queryRows(this.#sql, query, from, limit);
  }

  /** Moves the amounts of `orgId` to `alias`, without their key ids. */
  renameOrg(orgId: string, alias: string): void {
    const [firstDay, lastDay] = getStoredDayRange(this.#sql);
    const query = `SELECT ${COLUMNS} FROM usage WHERE level IN (${BY_KEY.id}, ${BY_ORG.id})
      AND day = ? AND org_id = ? LIMIT ${RENAME_BATCH_ROWS}`;
    const readBatch = (day: number) => [...this.#sql.exec(query, day, orgId).raw<RowValues>()];
    if (alias === orgId) return;
    this.#storage.transactionSync(() => {
      for (let day = firstDay; day <= lastDay; day++) {
        for (let rows = readBatch(day); rows.length > 0; rows = readBatch(day)) {
          for (const cells of rows) {
            addToStoredRow(this.#sql, cells.toSpliced(COLUMNS.indexOf("org_id"), 2, alias, ""));
            this.#sql.exec(DELETE_ROW, ...getPrimaryKey(cells));
          }
        }
      }
    });
  }

  /** Returns about `maxBytes` of the rows after the primary key `after`. `next` is set if more follow. */
  readRows(
    after: RowValues | undefined,
    maxBytes: number,
  ): { rows: RowValues[]; next?: RowValues } {
    const where = after ? `WHERE (${KEY_COLUMNS}) > (${KEY_PARAMETERS})` : "";
    const query = `SELECT ${COLUMNS} FROM usage ${where} ORDER BY ${KEY_COLUMNS}`;
    const rows: RowValues[] = [];
    let byteCount = 0;
    for (const row of this.#sql.exec(query, ...getPrimaryKey(after ?? [])).raw<RowValues>()) {
      const lastRow = rows.at(-1);
      if (lastRow && byteCount >= maxBytes) return { rows, next: getPrimaryKey(lastRow) };
      rows.push(row);
      byteCount += JSON.stringify(row).length;
    }
    return { rows };
  }

  replaceRows(rows: RowValues[]): void {
    this.#storage.kv.delete("firstMinuteDay");
    this.#runForRows(`REPLACE INTO usage (${COLUMNS}) VALUES (${COLUMNS.map(() => "?")})`, rows);
  }

  deleteRows(primaryKeys: RowValues[]): void {
    this.#runForRows(DELETE_ROW, primaryKeys);
  }

  /** Deletes a batch of the rows from before `firstKeptDay`. Returns false if more may remain. */
  purgeDays(firstKeptDay: number): boolean {
    const query = `DELETE FROM usage WHERE (${KEY_COLUMNS}) IN
      (SELECT ${KEY_COLUMNS} FROM usage WHERE level = ? AND day < ? LIMIT ${PURGE_BATCH_ROWS})`;
    return LEVELS.map(({ id }) => this.#sql.exec(query, id, firstKeptDay).rowsWritten).every(
      (rowCount) => rowCount < PURGE_BATCH_ROWS,
    );
  }

  /** Clears the minutes of a batch of rows from before `firstKeptDay`. Returns false if more may remain. */
  purgeMinutes(firstKeptDay: number): boolean {
    const { kv } = this.#storage;
    const firstDay = kv.get<number>("firstMinuteDay") ?? 0;
    if (firstDay >= firstKeptDay) return true;
    const query = `UPDATE usage SET minutes = NULL WHERE (${KEY_COLUMNS}) IN (SELECT ${KEY_COLUMNS} FROM usage
      WHERE level = ? AND day >= ? AND day < ? AND minutes IS NOT NULL LIMIT ${PURGE_BATCH_ROWS})`;
    const isPurged = HOURLY_LEVELS.every(
      ({ id }) => this.#sql.exec(query, id, firstDay, firstKeptDay).rowsWritten < PURGE_BATCH_ROWS,
    );
    if (isPurged) kv.put("firstMinuteDay", firstKeptDay);
    return isPurged;
  }

  #runForRows(query: string, rows: RowValues[]): void {
    this.#storage.transactionSync(() => {
      for (const row of rows) this.#sql.exec(query, ...row);
    });
  }
}
