/** The unit of a backup: some rows of one table, bounded in bytes. */

/** The `table` of a part whose rows are `[key, value]` entries of key-value storage. */
export const KEYS_TABLE = "(keys)";

export interface TableRows {
  table: string;
  columns: string[];
  rows: unknown[][];
}

/** An upper bound on the UTF-8 size of `value` as JSON. It is exact for ASCII. */
export function measureJson(value: unknown): number {
  const json = JSON.stringify(value);
  return /[^ -~]/.test(json) ? json.length * 3 : json.length;
}

/** Groups `rows` into chunks of at most `maxBytes`. A larger row is a chunk by itself. */
export function* chunkRows<Row>(rows: Iterable<Row>, maxBytes: number): Generator<Row[]> {
  let chunk: Row[] = [];
  let chunkBytes = 0;
  for (const row of rows) {
    const rowBytes = measureJson(row) + 1;
    if (chunk.length > 0 && chunkBytes + rowBytes > maxBytes) {
      yield chunk;
      chunk = [];
      chunkBytes = 0;
    }
    chunk.push(row);
    chunkBytes += rowBytes;
  }
  if (chunk.length > 0) yield chunk;
}

/**
 * The `table` of an Account's last part, whose one row is the ledger's expected last id and
 * balance.
 */
export const LEDGER_END_TABLE = "(end)";
export const LEDGER_END_COLUMNS = ["last_id", "balance"];

/** Replaces `LEDGER_END_TABLE` if the Account was erased while it was being read. */
export const ERASED_TABLE = "(erased)";
