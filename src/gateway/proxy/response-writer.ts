import { concatChunks } from "../../http/bodies.ts";
import type { BufferQuota } from "./buffer-quota.ts";

/**
 * Writes a response body to the client. Chunks that arrive during a write are merged into the next.
 */
export class ResponseWriter {
  readonly #writer: WritableStreamDefaultWriter<Uint8Array>;
  readonly #onDisconnect: () => void;
  readonly #disconnected = Promise.withResolvers<void>();
  #queuedChunks: Uint8Array[] = [];
  #queuedBytes = 0;
  #remainingBytes: number;
  /** With a known length, the last byte completes the response, so it is withheld until `close`. */
  #lastByte: Uint8Array | undefined;
  #pendingWrite: Promise<void> | undefined;
  #isDisconnected = false;

  /** `length` is 0 if unknown. */
  constructor(
    writable: WritableStream,
    length: number,
    signal: AbortSignal,
    onDisconnect: () => void,
  ) {
    this.#writer = writable.getWriter();
    this.#remainingBytes = length > 0 ? length : Number.POSITIVE_INFINITY;
    this.#onDisconnect = onDisconnect;
    this.#writer.closed.catch(this.#handleDisconnect);
    if (signal.aborted) this.#handleDisconnect();
    else signal.addEventListener("abort", this.#handleDisconnect);
  }

  /** Applies backpressure only while the queued bytes exceed `quota`. */
  writeChunk(chunk: Uint8Array, quota: BufferQuota): Promise<void> | undefined {
    if (this.#isDisconnected || chunk.byteLength === 0) return undefined;
    this.#remainingBytes -= chunk.byteLength;
    if (this.#remainingBytes === 0) this.#lastByte = chunk.slice(-1);
    this.#enqueueChunk(this.#remainingBytes === 0 ? chunk.subarray(0, -1) : chunk);
    return this.#queuedBytes > quota.getMaxBytes() ? this.#waitForFlush() : undefined;
  }

  async closeStream(): Promise<void> {
    if (this.#lastByte) this.#enqueueChunk(this.#lastByte);
    await this.#waitForFlush();
    if (!this.#isDisconnected) await this.#writer.close();
  }

  /** Flushes the queued chunks, then aborts the stream with `reason`. */
  async abortStream(reason: unknown): Promise<void> {
    await this.#waitForFlush();
    this.#writer.abort(reason).catch(() => {});
  }

  #waitForFlush(): Promise<void> {
    return Promise.race([this.#pendingWrite, this.#disconnected.promise]);
  }

  #enqueueChunk(chunk: Uint8Array): void {
    if (chunk.byteLength === 0) return;
    this.#queuedChunks.push(chunk);
    this.#queuedBytes += chunk.byteLength;
    this.#pendingWrite ??= this.#writeQueuedChunks().catch(this.#handleDisconnect);
  }

  async #writeQueuedChunks(): Promise<void> {
    while (this.#queuedChunks.length > 0) {
      const bytes = concatChunks(this.#queuedChunks.splice(0));
      const { byteLength } = bytes;
      await this.#writer.write(bytes);
      this.#queuedBytes -= byteLength;
    }
    this.#pendingWrite = undefined;
  }

  readonly #handleDisconnect = (): void => {
    if (this.#isDisconnected) return;
    this.#isDisconnected = true;
    this.#queuedChunks = [];
    this.#disconnected.resolve();
    this.#onDisconnect();
  };
}
