import { queryFirstRow } from "../../runtime/object-storage.ts";

/**
 * Format 1 stored every body in reply_chunks. A record's first chunk id is its id times this
 * constant.
 */
const CHUNKS_PER_RECORD = 16;

interface BodyRef {
  /** The record's id. */
  id: number;
  parts: number | null;
}

/** Stored response bodies: zero or more parts, followed by the remainder in the record's row. */
export class ResponsePartStore {
  readonly #sql: SqlStorage;

  constructor(sql: SqlStorage) {
    this.#sql = sql;
  }

  addPart(id: number, index: number, bytes: Uint8Array): void {
    this.#sql.exec("INSERT INTO reply_parts VALUES (?, ?, ?)", id, index, bytes);
  }

  readPart({ id, parts }: BodyRef, index: number): Uint8Array {
    const queryBytes = (query: string, ...values: number[]) => {
      const row = queryFirstRow<{ bytes: ArrayBuffer }>(this.#sql, query, ...values);
      if (!row)
        throw new Error(`Part ${index} of the stored response for record ${id} is missing.`);
      return new Uint8Array(row.bytes);
    };
    if (parts === null) {
      return queryBytes(
        "SELECT bytes FROM reply_chunks WHERE id = ?",
        id * CHUNKS_PER_RECORD + index,
      );
    }
    if (index === parts) return queryBytes("SELECT body AS bytes FROM claims WHERE id = ?", id);
    return queryBytes("SELECT bytes FROM reply_parts WHERE claim_id = ? AND part = ?", id, index);
  }

  deleteParts({ id, parts }: BodyRef): void {
    if (parts === null) {
      const query = "DELETE FROM reply_chunks WHERE id >= ?1 AND id < ?1 + ?2";
      this.#sql.exec(query, id * CHUNKS_PER_RECORD, CHUNKS_PER_RECORD);
    } else if (parts > 0) {
      this.#sql.exec("DELETE FROM reply_parts WHERE claim_id = ?", id);
    }
  }
}
