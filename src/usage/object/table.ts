/** The usage table, which stores the same counts at five aggregation levels. */
import { USAGE_COUNTS as COUNTS } from "../../api/enums.ts";
import { BASE_ORIGIN_COLUMNS, FAILURE_COLUMNS } from "../origin-counts.ts";

export const HOUR_SECONDS = 3600;
export const DAY_SECONDS = 86_400;

export const floorToMultiple = (seconds: number, resolution: number) =>
  Math.floor(seconds / resolution) * resolution;

/** Append a migration for each schema change. Never edit an existing one. */
export const MIGRATIONS = [
  `CREATE TABLE usage (
    level INTEGER NOT NULL, day INTEGER NOT NULL,
    org_id TEXT NOT NULL, key_id TEXT NOT NULL, endpoint TEXT NOT NULL, reason TEXT NOT NULL,
    at INTEGER NOT NULL, admitted INTEGER NOT NULL, refused INTEGER NOT NULL, denied INTEGER NOT NULL,
    would_refuse INTEGER NOT NULL, spend INTEGER NOT NULL, units TEXT,
    peak REAL NOT NULL, peak_limit TEXT NOT NULL, last_at INTEGER NOT NULL,
    ${BASE_ORIGIN_COLUMNS.map((column) => `${column} INTEGER NOT NULL`)},
    PRIMARY KEY (level, day, org_id, key_id, endpoint, reason, at)
  ) WITHOUT ROWID;
  CREATE INDEX refusals ON usage (day) WHERE level = 1 AND reason != '';
  CREATE INDEX near_limit ON usage (at) WHERE level = 1 AND peak >= 0.5;
  CREATE TABLE journal (id INTEGER PRIMARY KEY, positions TEXT NOT NULL, rows TEXT NOT NULL);
  CREATE TABLE senders (id TEXT PRIMARY KEY, position INTEGER NOT NULL, at INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE renames (org_id TEXT PRIMARY KEY, alias TEXT NOT NULL, at REAL NOT NULL) WITHOUT ROWID;`,
  // Format 1 applied `renames` to the journal at the next compaction. Cell 11 of a journal row is `last_at`.
  `UPDATE journal SET rows = (
    SELECT json_group_array(json(iif(alias IS NULL, value, json_set(value, '$[0]', alias, '$[1]', ''))))
    FROM json_each(journal.rows) LEFT JOIN renames ON org_id = value ->> 0 AND value ->> 11 <= at
  ) WHERE EXISTS (SELECT 1 FROM renames);
  DROP TABLE renames;
  ALTER TABLE usage ADD COLUMN refunds INTEGER NOT NULL DEFAULT 0;
  CREATE TABLE tombstones (org_hash TEXT PRIMARY KEY, alias TEXT NOT NULL, at INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE transfers (id INTEGER PRIMARY KEY, rows TEXT NOT NULL);`,
  `ALTER TABLE usage ADD COLUMN timed_out INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE usage ADD COLUMN status_broken INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE usage ADD COLUMN latency TEXT;
  ALTER TABLE usage ADD COLUMN minutes TEXT;`,
];

export const GROUP_COLUMNS = ["org_id", "key_id", "endpoint", "reason"] as const;
export type GroupColumn = (typeof GROUP_COLUMNS)[number];

export interface AggregationLevel {
  id: number;
  /** The grouping columns. All other group columns are empty. */
  columns: readonly GroupColumn[];
  resolutionSeconds: number;
}

export const BY_KEY: AggregationLevel = { id: 0, columns: GROUP_COLUMNS, resolutionSeconds: 3600 };
export const BY_ORG: AggregationLevel = {
  id: 1,
  columns: ["org_id", "reason"],
  resolutionSeconds: 3600,
};
const BY_ENDPOINT: AggregationLevel = {
  id: 2,
  columns: ["endpoint", "reason"],
  resolutionSeconds: 3600,
};
export const ALL_TRAFFIC: AggregationLevel = { id: 3, columns: [], resolutionSeconds: 60 };

/**
 * For metrics, whose counters must be monotonic. All its rows are at time 0, and none is deleted.
 */
export const ALL_TIME: AggregationLevel = {
  id: 4,
  columns: ["endpoint", "reason"],
  resolutionSeconds: Number.MAX_SAFE_INTEGER,
};

/** The levels that reports read, smallest first. */
export const LEVELS = [ALL_TRAFFIC, BY_ENDPOINT, BY_ORG, BY_KEY];

export const KEY_COLUMNS = ["level", "day", ...GROUP_COLUMNS, "at"];
export const COLUMNS = [
  ...KEY_COLUMNS,
  ...COUNTS,
  "units",
  "peak",
  "peak_limit",
  "last_at",
  ...BASE_ORIGIN_COLUMNS,
  "refunds",
  ...FAILURE_COLUMNS,
  "latency",
  "minutes",
];

/** Matches one row, given the values of `KEY_COLUMNS`. */
export const KEY_CONDITION = `(${KEY_COLUMNS}) = (${KEY_COLUMNS.map(() => "?")})`;

export const HOURLY_LEVELS = LEVELS.filter((level) => level.resolutionSeconds === HOUR_SECONDS);

/** Returns the first and last day that have usage. */
export function getStoredDayRange(sql: SqlStorage): [first: number, last: number] {
  const findBoundaryDay = (aggregate: "min" | "max") =>
    Math[aggregate](
      ...[ALL_TRAFFIC, BY_KEY].flatMap(({ id }) => {
        const { day } = sql
          .exec(`SELECT ${aggregate}(day) AS day FROM usage WHERE level = ?`, id)
          .one();
        return day === null ? [] : Number(day);
      }),
    );
  return [findBoundaryDay("min"), findBoundaryDay("max")];
}
