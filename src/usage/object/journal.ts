/**
 * Batches are appended on arrival, many per row, and merged into the totals every few minutes. A
 * key with two requests per minute then costs one written row per ten requests, and reports are
 * never stale.
 */
import { USAGE_COUNTS as COUNTS } from "../../api/enums.ts";
import { queryFirstRow, type RowValues } from "../../runtime/object-storage.ts";
import { addRow, createEmptyUsageRow, type UsageBatch, type UsageRow } from "../messages.ts";
import { getEndpointId } from "../route-label.ts";
import { parseCells } from "./cells.ts";
import { ALL_TIME, COLUMNS, GROUP_COLUMNS } from "./table.ts";
import { UsageAggregator } from "./totals.ts";

const FIELDS = [
  ...GROUP_COLUMNS,
  ...COUNTS,
  "peak",
  "peak_limit",
  "last_at",
  "units",
  "origin",
  "refunds",
  "latency",
] as const;

/** A stored row is limited to 2 MB. */
const MAX_ENTRY_LENGTH = 500_000;

const encodeRow = (row: UsageRow) => FIELDS.map((field) => row[field] ?? null);

function decodeRow(values: unknown[]): UsageRow {
  const row: Record<string, unknown> = {};
  for (const [index, field] of FIELDS.entries()) row[field] = values[index];
  return row as unknown as UsageRow;
}

export const parseEntry = (entry: string) => (JSON.parse(entry) as unknown[][]).map(decodeRow);

function* serializeEntries(rows: UsageRow[]): Generator<string> {
  let entry = "";
  for (const row of rows) {
    entry += `,${JSON.stringify(encodeRow(row))}`;
    if (entry.length < MAX_ENTRY_LENGTH) continue;
    yield `[${entry.slice(1)}]`;
    entry = "";
  }
  if (entry) yield `[${entry.slice(1)}]`;
}

export class Journal {
  /** Total length of the entries that have not been compacted yet. */
  pendingLength: number;
  readonly #sql: SqlStorage;
  /** Each sender's latest position, where it is newer than in the table `senders`. */
  readonly #positions = new Map<string, number>();
  /** The last result of `getAllTimeTotals`, and the id of the last entry that it includes. */
  #allTimeCache: { totals: Map<string, UsageRow>; lastId: number } | undefined;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
    this.pendingLength = Number(
      sql.exec("SELECT total(octet_length(rows)) AS sum FROM journal").one().sum,
    );
    for (const { positions } of sql.exec<{ positions: string }>(
      "SELECT positions FROM journal ORDER BY id",
    )) {
      for (const [sender, position] of JSON.parse(positions)) this.#positions.set(sender, position);
    }
  }

  /** Call `addBatches` and `compactEntries` inside a transaction, and recreate the journal if that fails. */
  addBatches(batches: UsageBatch[]): void {
    const newBatches = batches.filter(({ sender, position, rows }) => {
      if (rows.length === 0 || position <= this.#getPosition(sender)) return false;
      this.#positions.set(sender, position);
      return true;
    });
    const rows = newBatches.flatMap((batch) => batch.rows);
    let positions = JSON.stringify(newBatches.map(({ sender, position }) => [sender, position]));
    for (const encoded of serializeEntries(rows)) {
      this.#sql.exec("INSERT INTO journal (positions, rows) VALUES (?, ?)", positions, encoded);
      this.pendingLength += encoded.length;
      positions = "[]";
    }
  }

  /** Adds the entries to the totals. If `isFull`, queues them for another segment, and adds only the all-time totals. */
  compactEntries(now: number, isFull: boolean): void {
    const totals = new UsageAggregator(this.#sql);
    const levels = isFull ? [ALL_TIME] : undefined;
    for (const { rows } of this.#sql.exec<{ rows: string }>("SELECT rows FROM journal"))
      for (const row of parseEntry(rows)) totals.addRow(row, levels);
    if (isFull) this.#sql.exec("INSERT INTO transfers (rows) SELECT rows FROM journal ORDER BY id");
    totals.flushTotals();
    for (const [sender, position] of this.#positions)
      this.#sql.exec("REPLACE INTO senders VALUES (?, ?, ?)", sender, position, now);
    this.#sql.exec("DELETE FROM journal");
    this.#positions.clear();
    this.pendingLength = 0;
    this.#allTimeCache = undefined;
  }

  /**
   * Returns all-time totals by endpoint and reason. It writes nothing, since metrics are read
   * often.
   */
  getAllTimeTotals(): UsageRow[] {
    const totals = this.#allTimeCache?.totals ?? new Map<string, UsageRow>();
    function addToTotals(row: UsageRow): void {
      const endpointId = getEndpointId(row.endpoint);
      const id = `${endpointId} ${row.reason}`;
      const total = totals.get(id) ?? createEmptyUsageRow("", "", endpointId, row.reason);
      totals.set(id, total);
      addRow(total, row);
    }
    if (!this.#allTimeCache) {
      const query = `SELECT ${COLUMNS} FROM usage WHERE level = ${ALL_TIME.id}`;
      for (const cells of this.#sql.exec(query).raw<RowValues>()) addToTotals(parseCells(cells));
      this.#allTimeCache = { totals, lastId: 0 };
    }
    const newerEntriesQuery = "SELECT id, rows FROM journal WHERE id > ? ORDER BY id";
    for (const { id, rows } of this.#sql.exec<{ id: number; rows: string }>(
      newerEntriesQuery,
      this.#allTimeCache.lastId,
    )) {
      for (const row of parseEntry(rows)) addToTotals(row);
      this.#allTimeCache.lastId = id;
    }
    return [...totals.values()];
  }

  #getPosition(sender: string): number {
    const query = "SELECT position FROM senders WHERE id = ?";
    return (
      this.#positions.get(sender) ??
      queryFirstRow<{ position: number }>(this.#sql, query, sender)?.position ??
      0
    );
  }
}
