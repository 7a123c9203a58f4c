/** Messages from isolates and Account objects to the usage store. */
import { USAGE_COUNTS } from "../api/enums.ts";
import type { Usage } from "../policy/units.ts";
import { type LatencySketch, mergeSketch } from "./latency-sketch.ts";
import { addOriginCounts, createOriginCounts, type OriginCounts } from "./origin-counts.ts";
import { addBoundedUnits, MAX_UNITS_PER_ROW } from "./unit-bounds.ts";

type Counts = Record<(typeof USAGE_COUNTS)[number], number>;

/** The additive part of a stored row or a report line. */
export interface UsageAmounts extends Counts {
  /** Units used by metered requests. */
  units?: Usage | undefined;
  origin?: OriginCounts | undefined;
  latency?: LatencySketch | undefined;
  /** The latest request's time in seconds, which determines the row's minute and hour. */
  last_at: number;
}

/** One minute of one key's requests to one endpoint with the same outcome. */
export interface UsageRow extends UsageAmounts {
  org_id: string;
  key_id: string;
  /** A route label, or an endpoint id to which the collector appends the origin name. */
  endpoint: string;
  reason: string;
  peak: number;
  peak_limit: string;
  /** The earliest request's start time in seconds. Compared with tombstones, and not stored. */
  started_at?: number | undefined;
  /** The refunds that have been subtracted from `spend`. */
  refunds?: number | undefined;
}

/**
 * A sender waits for each batch to be stored before sending the next, so `position` identifies
 * duplicates.
 */
export interface UsageBatch {
  sender: string;
  /** Increases with each of the sender's batches. */
  position: number;
  rows: UsageRow[];
  /** An Account's totals, for listing low balances. */
  funds?: { org_id: string; balance: number; held: number };
}

export const getLedgerSender = (orgId: string) => `ledger/${orgId}`;

export function createEmptyUsageRow(
  org_id: string,
  key_id: string,
  endpoint: string,
  reason: string,
): UsageRow {
  const counts = { admitted: 0, refused: 0, denied: 0, would_refuse: 0, spend: 0 };
  return { org_id, key_id, endpoint, reason, ...counts, peak: 0, peak_limit: "", last_at: 0 };
}

/** Adds `row` to `total` in place. */
export function addAmounts<Total extends UsageAmounts>(total: Total, row: UsageAmounts): Total {
  for (const count of USAGE_COUNTS) total[count] += row[count];
  if (row.units) total.units = addBoundedUnits(total.units ?? {}, row.units, MAX_UNITS_PER_ROW);
  if (row.origin) total.origin = addOriginCounts(total.origin ?? createOriginCounts(), row.origin);
  if (row.latency) total.latency = mergeSketch(total.latency ?? [], row.latency);
  total.last_at = Math.max(total.last_at, row.last_at);
  return total;
}

export function addRow(total: UsageRow, row: UsageRow): void {
  addAmounts(total, row);
  if (row.refunds) total.refunds = (total.refunds ?? 0) + row.refunds;
  if (row.peak > total.peak) Object.assign(total, { peak: row.peak, peak_limit: row.peak_limit });
}
