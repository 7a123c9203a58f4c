import { IDEMPOTENCY_LIMITS } from "../../account/bounds.ts";
import type { RecordOutcome, ResponseHead } from "../../account/messages.ts";
import { concatChunks } from "../../http/bodies.ts";
import type { ResponseData } from "../../http/response-data.ts";
import type { AccountSession } from "../billing/account-session.ts";
import { UNREPLAYABLE } from "../billing/outcomes.ts";
import type { BufferQuota } from "../proxy/buffer-quota.ts";
import { EncodingProbe } from "../proxy/encodings.ts";

/** Copies a response while it streams. Data beyond its buffer quota is stored in parts. */
export class ResponseRecorder {
  readonly #session: AccountSession;
  readonly #head: ResponseHead;
  readonly #probe: EncodingProbe | undefined;
  #chunks: Uint8Array[] = [];
  #bufferedBytes = 0;
  #totalBytes = 0;
  #partCount = 0;
  #isUnreplayable = false;

  constructor(session: AccountSession, { status, headers, cookies, isEncoded }: ResponseData) {
    this.#session = session;
    // Copy the headers, since more are added to the client's response while the body streams.
    this.#head = { status, headers: { ...headers }, cookies, isEncoded };
    if (isEncoded === undefined)
      this.#probe = EncodingProbe.fromEncoding(headers["content-encoding"]);
  }

  /** Without `quota`, the whole body is buffered, and no part is stored before the commit. */
  async recordChunk(chunk: Uint8Array, quota?: BufferQuota): Promise<void> {
    this.#totalBytes += chunk.byteLength;
    this.#isUnreplayable ||= this.#totalBytes > IDEMPOTENCY_LIMITS.maxResponseBytes;
    if (this.#isUnreplayable) {
      this.#chunks = [];
      return;
    }
    await this.#probe?.addChunk(chunk);
    this.#chunks.push(chunk);
    this.#bufferedBytes += chunk.byteLength;
    if (!quota || this.#bufferedBytes <= quota.getMaxBytes()) return;
    const bytes = this.#drainBuffer();
    for (
      let offset = 0;
      offset < bytes.byteLength && !this.#isUnreplayable;
      offset += IDEMPOTENCY_LIMITS.maxPartBytes
    ) {
      const part = {
        index: this.#partCount++,
        bytes: bytes.slice(offset, offset + IDEMPOTENCY_LIMITS.maxPartBytes),
      };
      this.#isUnreplayable = !(await this.#session.storePart(part));
    }
  }

  /** Returns the record outcome to commit for a fully received response. */
  async finishRecording(): Promise<RecordOutcome> {
    if (this.#isUnreplayable) return UNREPLAYABLE;
    // RPC serializes a view's whole backing buffer, which after a read is mostly empty, so copy it.
    const body = this.#drainBuffer().slice();
    const isEncoded = this.#head.isEncoded ?? (await this.#probe?.isEncoded()) ?? true;
    return { as: "stored", response: { ...this.#head, isEncoded, body }, parts: this.#partCount };
  }

  #drainBuffer(): Uint8Array {
    this.#bufferedBytes = 0;
    return concatChunks(this.#chunks.splice(0));
  }
}
