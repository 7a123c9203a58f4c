import { addRow, createEmptyUsageRow, type UsageRow } from "../messages.ts";
import { getEndpointId } from "../route-label.ts";
import { countUnits, MAX_UNITS_PER_ROW } from "../unit-bounds.ts";
import { addToStoredRow, toCells } from "./cells.ts";
import { mergeMinutes, serializeMinute } from "./minutes.ts";
import {
  type AggregationLevel,
  ALL_TIME,
  DAY_SECONDS,
  floorToMultiple,
  GROUP_COLUMNS,
  HOUR_SECONDS,
  LEVELS,
} from "./table.ts";

const MAX_TOTALS_IN_MEMORY = 100_000;
const MAX_MINUTE_CHARACTERS = 16_000_000;

const ALL_LEVELS = [...LEVELS, ALL_TIME];

interface PendingTotal {
  level: AggregationLevel;
  total: UsageRow;
  /** The serialized rows in `total`, if `level` is hourly. */
  minutes: string[];
}

/** Aggregates rows in memory first, since each written row is billed. */
export class UsageAggregator {
  readonly #sql: SqlStorage;
  readonly #rows = new Map<string, PendingTotal>();
  #minuteCharacters = 0;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
  }

  addRow(row: UsageRow, levels = ALL_LEVELS): void {
    const unitCount = countUnits(row.units);
    const minute = serializeMinute(row);
    this.#minuteCharacters += minute.length;
    for (const level of levels) {
      // Metrics have no origin label.
      const labels = level === ALL_TIME ? { ...row, endpoint: getEndpointId(row.endpoint) } : row;
      let id = `${level.id} ${floorToMultiple(row.last_at, level.resolutionSeconds)}`;
      for (const column of level.columns) id += ` ${labels[column]}`;
      let entry = this.#rows.get(id);
      // The stored row determines which unit names are kept, so write before `MAX_UNITS_PER_ROW` applies.
      if (entry && unitCount > 0 && unitCount + countUnits(entry.total.units) > MAX_UNITS_PER_ROW) {
        this.#writeTotal(entry);
        entry = undefined;
      }
      if (!entry) {
        entry = { level, total: createEmptyUsageRow("", "", "", ""), minutes: [] };
        for (const column of level.columns) entry.total[column] = labels[column];
        this.#rows.set(id, entry);
      }
      addRow(entry.total, row);
      if (level.resolutionSeconds === HOUR_SECONDS) entry.minutes.push(minute);
    }
    if (this.#rows.size >= MAX_TOTALS_IN_MEMORY || this.#minuteCharacters >= MAX_MINUTE_CHARACTERS)
      this.flushTotals();
  }

  flushTotals(): void {
    for (const entry of this.#rows.values()) this.#writeTotal(entry);
    this.#rows.clear();
    this.#minuteCharacters = 0;
  }

  #writeTotal({ level, total, minutes }: PendingTotal): void {
    const bucketStart = floorToMultiple(total.last_at, level.resolutionSeconds);
    const groups = GROUP_COLUMNS.map((column) => total[column]);
    const primaryKey = [level.id, Math.floor(bucketStart / DAY_SECONDS), ...groups, bucketStart];
    addToStoredRow(this.#sql, toCells(primaryKey, total, mergeMinutes(minutes)));
  }
}
