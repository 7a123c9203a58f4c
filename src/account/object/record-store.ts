import { queryFirstRow, selectTime } from "../../runtime/object-storage.ts";
import { IDEMPOTENCY_LIMITS } from "../bounds.ts";
import { isLegacyEndUserId } from "../end-user.ts";
import { type IdempotencyRecord, transitionRecord } from "../idempotency-record.ts";
import type { CommitRequest, StoredResponse } from "../messages.ts";
import { ResponsePartStore } from "./response-parts.ts";

/** Estimated size of a record's row and index entry. */
const RECORD_OVERHEAD_BYTES = 600;
/** A larger body is streamed by a separate RPC, to keep batch responses small. */
const MAX_BATCHED_BODY_BYTES = 64 * 1024;
const CLEANUP_BATCH_SIZE = 5000;

interface StoredRecord extends IdempotencyRecord {
  id: number;
  bodyHash: string | null;
  /** The response's status and headers, as JSON. */
  reply: string | null;
  /** Number of parts that precede the row's `body`. Null in format 1. */
  parts: number | null;
  bytes: number;
}

const SELECT_RECORD = `SELECT id, fingerprint, user, body_hash AS bodyHash, first_request_id AS firstRequestId,
  request_id AS requestId, hold_id AS holdId, running_until AS runningUntil, expires_at AS expiresAt,
  reply, parts, bytes,
  CASE WHEN reply IS NOT NULL THEN 'stored' WHEN running_until > 0 THEN 'running'
    ELSE 'unreplayable' END AS status
  FROM claims WHERE key = ?`;

type ClaimOutcome = NonNullable<CommitRequest["claim"]>;

const getBodyLength = ({ bytes, reply }: StoredRecord) =>
  bytes - RECORD_OVERHEAD_BYTES - String(reply).length;

/** An organization's Idempotency-Keys and their stored responses. */
export class RecordStore {
  readonly #kv: SyncKvStorage;
  readonly #sql: SqlStorage;
  readonly #parts: ResponsePartStore;
  #totalBytes: number;
  #persistedBytes: number;

  constructor({ kv, sql }: DurableObjectStorage) {
    this.#kv = kv;
    this.#sql = sql;
    this.#parts = new ResponsePartStore(sql);
    this.#totalBytes = kv.get<number>("claimBytes") ?? 0;
    this.#persistedBytes = this.#totalBytes;
  }

  get isFull(): boolean {
    return this.#totalBytes >= IDEMPOTENCY_LIMITS.maxOrgTotalBytes;
  }

  findRecord(key: string): StoredRecord | undefined {
    const record = queryFirstRow<StoredRecord>(this.#sql, SELECT_RECORD, key);
    // Format 1 stored no hold id: it used the request id as the hold id.
    if (record?.parts === null) record.holdId ??= record.firstRequestId.replace(/^req_/, "hold_");
    return record;
  }

  /** Stores a running `record`, replacing `previousRecord` for the same key. */
  saveRunningRecord(
    key: string,
    previousRecord: StoredRecord | undefined,
    record: IdempotencyRecord,
  ): void {
    const { fingerprint, user, firstRequestId, requestId, holdId, runningUntil } = record;
    if (previousRecord?.firstRequestId === firstRequestId) {
      this.#deleteBody(previousRecord);
      const query = `UPDATE claims SET request_id = ?, running_until = ?, hold_id = ?, parts = 0,
        bytes = 0 WHERE id = ?`;
      this.#sql.exec(query, requestId, runningUntil, holdId, previousRecord.id);
      return;
    }
    if (previousRecord) this.#deleteRecord(previousRecord);
    const query = `INSERT INTO claims (key, fingerprint, user, first_request_id, request_id, hold_id,
      running_until, expires_at, parts) VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, 0)`;
    this.#sql.exec(
      query,
      key,
      fingerprint,
      user,
      requestId,
      holdId,
      runningUntil,
      record.expiresAt,
    );
  }

  /** Applies the `outcome` that a Worker reports. A late or duplicate report has no effect. */
  applyOutcome(stored: StoredRecord, requestId: string, outcome: ClaimOutcome, now: number): void {
    if (outcome.as === "streaming") {
      const { record } = transitionRecord(
        stored,
        { type: "renew", requestId, until: now + outcome.forMs },
        now,
      );
      if (!record || record === stored) return;
      // A rejected part leaves a gap, which makes the response unreplayable.
      if (
        outcome.part?.index === stored.parts &&
        this.#hasCapacity(outcome.part.bytes.byteLength)
      ) {
        this.#addPart(stored, outcome.part.bytes);
      }
      const query = "UPDATE claims SET running_until = ?, parts = ?, bytes = ? WHERE id = ?";
      this.#sql.exec(query, record.runningUntil, stored.parts, stored.bytes, stored.id);
      return;
    }
    const hasAllParts = outcome.as === "stored" && (outcome.parts ?? 0) === (stored.parts ?? 0);
    const response =
      hasAllParts && this.#hasCapacity(outcome.response.body.byteLength)
        ? outcome.response
        : undefined;
    const type = response ? "store" : outcome.as === "freed" ? "free" : "lose";
    const { record } = transitionRecord(stored, { type, requestId }, now);
    if (!record) this.#deleteRecord(stored);
    else if (record !== stored)
      this.#finalizeRecord(stored, response, stored.bodyHash ?? outcome.bodyHash ?? null);
  }

  loadResponse(record: StoredRecord): StoredResponse {
    const length = getBodyLength(record);
    const isSmall = length <= MAX_BATCHED_BODY_BYTES && !record.parts;
    const body = isSmall ? (length > 0 ? this.#parts.readPart(record, 0) : new Uint8Array()) : null;
    const response: StoredResponse = { ...JSON.parse(String(record.reply)), body };
    if (isLegacyEndUserId(record.user)) response.hasLegacyEndUser = true;
    return response;
  }

  /** Streams the response body stored under `key`, one part at a time. */
  streamBody(key: string): ReadableStream<Uint8Array> {
    const record = this.findRecord(key);
    let remainingBytes = record ? getBodyLength(record) : 0;
    let index = 0;
    return new ReadableStream({
      type: "bytes",
      pull: (controller) => {
        if (!record?.reply || this.findRecord(key)?.requestId !== record.requestId) {
          throw new Error(
            `The stored response expired after ${index} parts of its body were streamed.`,
          );
        }
        const part = this.#parts.readPart(record, index++);
        remainingBytes -= part.byteLength;
        controller.enqueue(part);
        if (remainingBytes <= 0) controller.close();
      },
    });
  }

  /** Deletes records that expired by `until`, and returns the next expiry time. */
  deleteExpiredRecords(until: number): number {
    // All records have the same TTL, so the oldest rows expire first and no index is needed.
    const query = "SELECT id, parts, bytes, expires_at FROM claims ORDER BY id LIMIT ?";
    type Row = Pick<StoredRecord, "id" | "parts" | "bytes"> & { expires_at: number };
    const expired: Row[] = [];
    for (const row of this.#sql.exec<Row>(query, CLEANUP_BATCH_SIZE)) {
      if (row.expires_at > until) break;
      expired.push(row);
    }
    for (const row of expired) this.#deleteRecord(row);
    return selectTime(this.#sql, "SELECT expires_at AS at FROM claims ORDER BY id LIMIT 1");
  }

  /** Persists in-memory changes. Must be called before the transaction ends. */
  flushByteCount(): void {
    if (this.#totalBytes !== this.#persistedBytes) this.#kv.put("claimBytes", this.#totalBytes);
    this.#persistedBytes = this.#totalBytes;
  }

  #finalizeRecord(
    stored: StoredRecord,
    response: Extract<ClaimOutcome, { as: "stored" }>["response"] | undefined,
    bodyHash: string | null,
  ): void {
    let [head, remainder]: [string | null, Uint8Array | null] = [null, null];
    if (response) {
      const { body, ...fields } = response;
      head = JSON.stringify(fields);
      const { maxPartBytes: partBytes } = IDEMPOTENCY_LIMITS;
      for (
        remainder = body;
        remainder.byteLength > partBytes;
        remainder = remainder.subarray(partBytes)
      ) {
        this.#addPart(stored, remainder.subarray(0, partBytes));
      }
    } else {
      this.#deleteBody(stored);
    }
    this.#addBytes(
      stored,
      RECORD_OVERHEAD_BYTES + (head?.length ?? 0) + (remainder?.byteLength ?? 0),
    );
    const query = `UPDATE claims SET running_until = 0, reply = ?, body = ?, parts = ?, bytes = ?,
      body_hash = ?, hold_id = ? WHERE id = ?`;
    const { parts, bytes, holdId, id } = stored;
    this.#sql.exec(query, head, remainder, parts ?? 0, bytes, bodyHash, holdId, id);
  }

  #hasCapacity(bytes: number): boolean {
    return this.#totalBytes + bytes <= IDEMPOTENCY_LIMITS.maxOrgResponseBytes;
  }

  #addPart(stored: StoredRecord, bytes: Uint8Array): void {
    const index = stored.parts ?? 0;
    this.#parts.addPart(stored.id, index, bytes);
    stored.parts = index + 1;
    this.#addBytes(stored, bytes.byteLength);
  }

  #deleteBody(stored: Pick<StoredRecord, "id" | "parts" | "bytes">): void {
    this.#parts.deleteParts(stored);
    stored.parts = 0;
    this.#addBytes(stored, -stored.bytes);
  }

  #deleteRecord(stored: Pick<StoredRecord, "id" | "parts" | "bytes">): void {
    this.#deleteBody(stored);
    this.#sql.exec("DELETE FROM claims WHERE id = ?", stored.id);
  }

  #addBytes(stored: Pick<StoredRecord, "bytes">, bytes: number): void {
    stored.bytes += bytes;
    this.#totalBytes += bytes;
  }
}
