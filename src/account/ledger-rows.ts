/** Queries for the ledger table, which exists in both an Account object and its archives. */
import type { LedgerEntry } from "../api/billing.ts";
import { queryFirstRow, queryRows, type RowValues } from "../runtime/object-storage.ts";
import { getFirstRequestId, type Hold } from "./hold.ts";
import type { StatementEntry } from "./statement.ts";

/** Column order for archiving and backups. Append new columns at the end. */
export const LEDGER_COLUMNS = [
  "id",
  "at",
  "kind",
  "amount",
  "balance",
  "reference",
  "actor",
  "request_id",
  "key_id",
  "endpoint",
  "hold_id",
  "held_at",
  "uncollected",
  "allowance",
  "usage",
  "estimated",
  "model",
  "pricing",
];

const SELECT_ENTRY = `SELECT id, strftime('%Y-%m-%dT%H:%M:%fZ', at / 1000.0, 'unixepoch') AS at, kind, amount,
  balance, reference, actor, request_id, key_id AS key, endpoint,
  coalesce(uncollected, 0) AS uncollected, coalesce(allowance, 0) AS allowance, usage, estimated, model,
  pricing FROM ledger`;

type LedgerRow = Omit<LedgerEntry, "usage" | "estimated" | "pricing"> & {
  pricing: string | null;
  usage: string | null;
  estimated: number | null;
};

const parseLedgerRow = ({ usage, estimated, pricing, ...row }: LedgerRow): LedgerEntry => ({
  ...row,
  usage: JSON.parse(usage ?? "null"),
  estimated: Boolean(estimated),
  ...(pricing && { pricing: JSON.parse(pricing) }),
});

export function findEntry(sql: SqlStorage, column: "reference" | "request_id", value: string) {
  return queryRows<LedgerRow>(sql, `${SELECT_ENTRY} WHERE ${column} = ?`, value).map(
    parseLedgerRow,
  )[0];
}

/** Format 1 stored no hold id, because it derived it from the request id. */
const CHARGED_HOLD = `SELECT ?1 AS id, request_id AS requestId, key_id AS keyId, endpoint,
  coalesce(allowance, 0) - amount AS amount, coalesce(allowance, 0) - amount AS charged,
  coalesce(allowance, 0) AS fromAllowance, coalesce(held_at, at) AS heldAt, at AS expiresAt,
  coalesce(uncollected, 0) AS uncollected, ledger.id AS chargeEntryId, 'charged' AS status
  FROM ledger WHERE request_id = ?2 AND coalesce(hold_id, 'hold_' || substr(request_id, 5)) = ?1`;

/** Returns the hold that was charged by its first request, as its ledger entry describes it. */
export function findChargedHold(sql: SqlStorage, holdId: string): Hold | undefined {
  return queryFirstRow(sql, CHARGED_HOLD, holdId, getFirstRequestId(holdId));
}

/** Entries with ids between `after` and `before`, exclusive, that were created before `until`. */
export interface EntryRange {
  after: number;
  before: number;
  until: number;
  limit: number;
}

/** Returns the entries in a range, newest first. */
export function queryEntries(
  sql: SqlStorage,
  { after, before, until, limit }: EntryRange,
): LedgerEntry[] {
  const query = `${SELECT_ENTRY} WHERE id > ? AND id < ? AND ledger.at < ? ORDER BY id DESC LIMIT ?`;
  return queryRows<LedgerRow>(sql, query, after, before, until, limit).map(parseLedgerRow);
}

/** Returns the raw rows with ids in (`afterId`, `maxId`], oldest first. */
export function queryLedgerRows(sql: SqlStorage, afterId: number, maxId: number): RowValues[] {
  const query = `SELECT ${LEDGER_COLUMNS} FROM ledger WHERE id > ? AND id <= ? ORDER BY id`;
  return [...sql.exec(query, afterId, maxId).raw<RowValues>()];
}

export function toStatementEntry(rowValues: RowValues): StatementEntry {
  const row: unknown = Object.fromEntries(
    LEDGER_COLUMNS.map((column, index) => [column, rowValues[index]]),
  );
  return row as StatementEntry;
}

export function insertLedgerRow(sql: SqlStorage, rowValues: RowValues): void {
  sql.exec(
    `INSERT OR IGNORE INTO ledger (${LEDGER_COLUMNS}) VALUES (${LEDGER_COLUMNS.map(() => "?")})`,
    ...rowValues,
  );
}
