/**
 * Fills the usage store and the request log. One period goes through Weir's own code, and SQL
 * copies its rows to the other periods, which is many times faster.
 */
import { getFirstRequestIdAt } from "../../src/http/request-id.ts";
import { formatLine } from "../../src/request-log/entry.ts";
import { BlockStore } from "../../src/request-log/object/block-store.ts";
import { recordLatency } from "../../src/usage/latency-sketch.ts";
import { createEmptyUsageRow } from "../../src/usage/messages.ts";
import { ALL_TIME, COLUMNS, DAY_SECONDS } from "../../src/usage/object/table.ts";
import { UsageAggregator } from "../../src/usage/object/totals.ts";
import { createOriginCounts, recordOriginResponse } from "../../src/usage/origin-counts.ts";
import { formatRouteLabel } from "../../src/usage/route-label.ts";
import { createLogEntry, LOG_PERIOD_MS } from "./log-entries.ts";

const ENTRIES_PER_BLOCK = 500;
const REQUESTS_PER_ROW = 100;

/** Returns the part of a request id that is constant in the period that starts at `startTime`. */
const getPeriodPrefix = (startTime: number) =>
  getFirstRequestIdAt(startTime).slice(0, "req_".length + 5);

/** Stores `count` entries in the period that starts at `startTime`, and returns the first id. */
function seedLogPeriod(
  storage: DurableObjectStorage,
  shard: number,
  startTime: number,
  count: number,
) {
  const store = new BlockStore(storage);
  const entries = Array.from({ length: count }, (_, index) =>
    createLogEntry(startTime + (index * LOG_PERIOD_MS) / count, shard),
  );
  for (let index = 0; index < count; index += ENTRIES_PER_BLOCK)
    store.addLines(entries.slice(index, index + ENTRIES_PER_BLOCK).map(formatLine), undefined);
  store.compactBatches();
  return entries[0].id;
}

/** Copies the entries of the period that starts at `startTime`, `periodCount` periods forward. */
function copyLogPeriod({ sql }: DurableObjectStorage, startTime: number, periodCount: number) {
  const offsetMs = periodCount * LOG_PERIOD_MS;
  sql.exec(
    `INSERT INTO blocks SELECT NULL, first_at + ?1, last_at + ?1, NULL, NULL, filter, replace(lines, ?2, ?3)
    FROM blocks WHERE last_at < ?4`,
    offsetMs,
    getPeriodPrefix(startTime),
    getPeriodPrefix(startTime + offsetMs),
    startTime + LOG_PERIOD_MS,
  );
}

/** Stores one row for each key in the hour of `timestamp`, which is in seconds. */
function seedUsageHour(
  { sql }: DurableObjectStorage,
  timestamp: number,
  orgCount: number,
  keysPerOrg: number,
) {
  const [origin, latency] = [createOriginCounts(), []];
  for (let index = 0; index < REQUESTS_PER_ROW; index++) {
    const latencyMs = Math.round(20 - 15 * Math.log(1 - Math.random()));
    recordOriginResponse(origin, 200, latencyMs);
    recordLatency(latency, latencyMs);
  }
  const aggregator = new UsageAggregator(sql);
  for (let key = 0; key < orgCount * keysPerOrg; key++) {
    const routeLabel = formatRouteLabel({ id: `e${key % 10}` });
    const row = createEmptyUsageRow(`org${key % orgCount}`, `key${key}`, routeLabel, "");
    row.last_at = timestamp;
    aggregator.addRow({
      ...row,
      ...{ admitted: REQUESTS_PER_ROW, spend: 300, origin, latency },
      ...{ peak: Math.random() ** 20, peak_limit: "burst" },
    });
    if (Math.random() < 0.02) aggregator.addRow({ ...row, reason: "burst", refused: key % 97 });
  }
  aggregator.flushTotals();
}

/** Copies the rows from `startTime` on, in seconds, to the same hours `dayCount` days before. */
function copyUsageDay({ sql }: DurableObjectStorage, startTime: number, dayCount: number) {
  const offsetSeconds = dayCount * DAY_SECONDS;
  const offsets = { day: dayCount, at: offsetSeconds, last_at: offsetSeconds };
  const cells = COLUMNS.map((name) => (name in offsets ? `${name} - ${offsets[name]}` : name));
  for (let level = 0; level < ALL_TIME.id; level++) {
    sql.exec(
      `INSERT INTO usage (${COLUMNS}) SELECT ${cells} FROM usage WHERE level = ? AND day >= ? AND last_at >= ?`,
      level,
      Math.floor(startTime / DAY_SECONDS),
      startTime,
    );
  }
}

export const SEED_FUNCTIONS = { seedLogPeriod, copyLogPeriod, seedUsageHour, copyUsageDay };
