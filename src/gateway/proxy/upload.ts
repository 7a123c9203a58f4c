import type { ChunkReader } from "../../http/bodies.ts";
import { concatChunks } from "../../http/bodies.ts";
import { createValidationError, WeirError } from "../../http/failure.ts";
import { createBodyPipe } from "../../http/pipes.ts";
import { withSharedTimeout } from "../../runtime/shared-timeout.ts";
import { TimeoutError } from "../../runtime/timeout.ts";
import type { RequestContext } from "../context.ts";
import { createBodyReader } from "./fixed-length-reader.ts";
import { createAllocation, readAheadPool } from "./upload-memory.ts";

/** A body with a Content-Length up to this size is buffered before the origin is called. */
export const MAX_BUFFERED_BYTES = 64 * 1024;

/** Observes each chunk of a request body, and can abort the upload by throwing. */
export interface UploadObserver {
  addChunk(chunk: Uint8Array): void | Promise<void>;
  handleEnd?(): void | Promise<void>;
}

/**
 * A request body being forwarded. It tracks whether it is blocked on the client or the origin, and
 * since when.
 */
export class Upload {
  /** Why the upload was aborted, unless the origin aborted it. */
  abortError: WeirError | undefined;
  /** Undefined if there is no Content-Length. */
  length: number | undefined;
  /** The body no longer matches the request's Content-Length and Content-Encoding. */
  isReplaced = false;
  readonly #context: RequestContext;
  readonly #reader: ChunkReader;
  #chunks: Uint8Array[] = [];
  /** Chunks buffered by `peekPrefix` or `peekBody`, which later reads return again. */
  #peekedChunks: Uint8Array[] = [];
  #onBufferReleased: (() => void) | undefined;
  #bufferedBody: Uint8Array | undefined;
  #observers: UploadObserver[] | undefined;
  #sendState:
    | { body: ReadableStream; abortController: AbortController; readTask: Promise<unknown> }
    | undefined;
  #receivedBytes = 0;
  #hasEnded = false;
  #isWaitingForClient = false;
  #lastProgressAt = Date.now();

  private constructor(
    context: RequestContext,
    body: ReadableStream<Uint8Array>,
    length: number | undefined,
  ) {
    this.#context = context;
    this.#reader = createBodyReader(body, length ?? 0);
    this.length = length;
  }

  static fromRequest(context: RequestContext & { method: string }): Upload | undefined {
    const { method, request } = context;
    const { body } = request;
    if (!body) return undefined;
    const contentLength = request.headers.get("Content-Length");
    const length = contentLength === null ? undefined : Number(contentLength);
    if (method !== "GET" && method !== "HEAD") return new Upload(context, body, length);
    if (length === 0) return undefined;
    // A Worker can receive a GET with a body, but cannot send one.
    throw createValidationError("body", `cannot be sent with ${method}`);
  }

  /** The client has not sent the whole body. */
  get isIncomplete(): boolean {
    return !this.#hasEnded;
  }

  /** The reader for the remainder of a body that is not being forwarded. */
  getUnsentReader(): ChunkReader | undefined {
    return this.#sendState || this.#hasEnded || this.abortError ? undefined : this.#reader;
  }

  get isStreaming(): boolean {
    return this.#bufferedBody === undefined;
  }

  /**
   * The runtime terminates an aborted chunked body as if it were complete, so the fetch must be
   * aborted too.
   */
  getAbortSignal(): AbortSignal | undefined {
    return this.#sendState?.abortController.signal;
  }

  /** Passes every subsequent chunk to `observer`. */
  addObserver(observer: UploadObserver): void {
    this.#observers = [...(this.#observers ?? []), observer];
  }

  /** Returns at least the first `byteCount` bytes, or all of a shorter body, without consuming them. */
  async peekPrefix(byteCount: number): Promise<Uint8Array[]> {
    await this.#readBuffered(byteCount, async () => {
      const chunk = this.#receivedBytes < byteCount ? await this.#receiveChunk() : undefined;
      if (chunk) this.#peekedChunks.push(chunk);
      return chunk;
    });
    return this.#peekedChunks;
  }

  /**
   * Buffers the whole body without consuming it. `onBufferReleased` is called when the buffer is
   * freed.
   */
  async peekBody(onChunk: (chunk: Uint8Array) => Promise<void>, onBufferReleased: () => void) {
    this.#onBufferReleased = onBufferReleased;
    let index = 0;
    await this.#readBuffered(MAX_BUFFERED_BYTES, async () => {
      const chunk = this.#peekedChunks[index] ?? (await this.#receiveChunk());
      if (!chunk) return undefined;
      this.#peekedChunks[index++] = chunk;
      await onChunk(chunk);
      return chunk;
    });
    return this.#peekedChunks;
  }

  /** Replaces a body buffered by `peekBody` with the uncompressed `chunks`. */
  replaceBody(chunks: Uint8Array[]): void {
    this.#peekedChunks = chunks.filter((chunk) => chunk.byteLength > 0);
    this.length = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
    this.isReplaced = true;
  }

  releaseBuffer(): void {
    if (!this.#sendState) this.#peekedChunks = [];
    this.#onBufferReleased?.();
  }

  /**
   * Buffers until the body ends or `shouldStop` returns true. The buffered chunks are forwarded
   * later.
   */
  async bufferUntil(shouldStop: () => boolean): Promise<void> {
    await this.#readBuffered(Number.POSITIVE_INFINITY, async () => {
      if (shouldStop()) return undefined;
      const chunk = await this.#readChunk();
      if (chunk) this.#chunks.push(chunk);
      else this.#bufferedBody = concatChunks(this.#chunks.splice(0));
      return chunk;
    });
  }

  async bufferIfSmall(): Promise<void> {
    const isSmall = this.length !== undefined && this.length <= MAX_BUFFERED_BYTES;
    if (isSmall && this.isStreaming) await this.bufferUntil(() => false);
  }

  /** Reads the remainder only for the observer, when the origin will not be called. */
  async drainRemainder(): Promise<void> {
    const readChunks = async () => {
      while (await this.#readChunk());
    };
    await this.withStallTimeout(readChunks(), this.#context.settings.uploadTimeoutMs);
  }

  /** Returns the body for the origin request. Call only once. */
  takeOriginBody(): Uint8Array | ReadableStream<Uint8Array> {
    if (this.#bufferedBody) return this.#bufferedBody;
    const { readable, writable } = createBodyPipe(this.length ?? 0);
    const writer = writable.getWriter();
    const abortController = new AbortController();
    this.#lastProgressAt = Date.now();
    const readTask = this.#writeChunks(writer);
    this.#sendState = { body: readable, abortController, readTask };
    readTask
      .then(async (lastChunk) => {
        if (lastChunk) await writer.write(lastChunk);
        await writer.close();
        this.#lastProgressAt = Date.now();
      })
      .catch((error: unknown) => {
        if (error instanceof WeirError) this.#abortUpload(error);
        return writer.abort(error).catch(() => {});
      })
      .finally(this.#onBufferReleased);
    return readable;
  }

  /**
   * Waits up to `timeoutMs` for the rest of the body, after the origin may have responded without
   * reading it all.
   */
  async finishReading(timeoutMs: number): Promise<void> {
    if (!this.#sendState) return;
    const { body, readTask } = this.#sendState;
    // An application's handler that never read the body would otherwise block the remainder.
    if (!body.locked) body.cancel().catch(() => {});
    await withSharedTimeout(readTask, timeoutMs, this.#context).catch(() => {});
  }

  /**
   * Awaits `operation`. Rejects if the client stalls for `uploadTimeoutMs`, or the origin for
   * `timeoutMs`.
   */
  async withStallTimeout<T>(operation: Promise<T>, timeoutMs: number): Promise<T> {
    const { settings } = this.#context;
    for (let waitMs = Math.min(timeoutMs, settings.uploadTimeoutMs); ; ) {
      const lastProgressAt = this.#lastProgressAt;
      const nextCheckAt = Date.now() + waitMs;
      try {
        return await withSharedTimeout(operation, waitMs, this.#context);
      } catch (error) {
        const stallTimeoutMs = this.#isWaitingForClient ? settings.uploadTimeoutMs : timeoutMs;
        const remainingMs =
          this.#lastProgressAt + stallTimeoutMs - Math.max(nextCheckAt, Date.now());
        if (!(error instanceof TimeoutError)) throw error;
        if (remainingMs <= 0 && lastProgressAt === this.#lastProgressAt) {
          throw this.#isWaitingForClient
            ? this.#abortUpload(createUploadTimeoutError(stallTimeoutMs))
            : error;
        }
        waitMs = Math.max(1, Math.min(remainingMs, timeoutMs, settings.uploadTimeoutMs));
      }
    }
  }

  /**
   * Calls `readChunk` until it returns undefined. While the caller has more to send, the first
   * `maxCountedBytes` count against its organization's read-ahead memory.
   */
  async #readBuffered(maxCountedBytes: number, readChunk: () => Promise<Uint8Array | undefined>) {
    const memory = createAllocation(this.#context.orgId);
    const readChunks = async () => {
      for (let chunk = await readChunk(); chunk; chunk = await readChunk()) {
        const isComplete = this.#hasEnded || this.#receivedBytes === this.length;
        const byteCount = Math.min(chunk.byteLength, maxCountedBytes - memory.bytes);
        if (!isComplete && byteCount > 0) await readAheadPool.growAllocation(memory, byteCount);
      }
    };
    try {
      await this.withStallTimeout(readChunks(), this.#context.settings.uploadTimeoutMs);
    } finally {
      readAheadPool.releaseAllocation(memory);
    }
  }

  /**
   * Writes the body. With an observer, returns the last chunk unwritten, so that the observer can
   * still reject it.
   */
  async #writeChunks(writer: WritableStreamDefaultWriter): Promise<Uint8Array | undefined> {
    // An observer receives the remainder even if the origin has stopped reading.
    const writeChunk = (chunk: Uint8Array) =>
      this.#observers ? writer.write(chunk).catch(() => {}) : writer.write(chunk);
    let withheldChunk = this.#chunks.pop();
    for (const chunk of this.#chunks.splice(0)) await writeChunk(chunk);
    for (let chunk = await this.#readChunk(); chunk; chunk = await this.#readChunk()) {
      if (withheldChunk) await writeChunk(withheldChunk);
      withheldChunk = this.#observers && chunk;
      if (!withheldChunk) await writeChunk(chunk);
    }
    return withheldChunk;
  }

  async #readChunk(): Promise<Uint8Array | undefined> {
    const chunk =
      this.#peekedChunks.shift() ?? (this.isReplaced ? undefined : await this.#receiveChunk());
    this.#lastProgressAt = Date.now();
    for (const observer of this.#observers ?? [])
      await (chunk ? observer.addChunk(chunk) : observer.handleEnd?.());
    return chunk;
  }

  async #receiveChunk(): Promise<Uint8Array | undefined> {
    this.#isWaitingForClient = true;
    this.#lastProgressAt = Date.now();
    // A client disconnect is not an error in Weir or the origin, so there is no cause to log.
    const { value } = await this.#reader
      .read()
      .catch(() =>
        Promise.reject(createValidationError("body", "was aborted before it was complete")),
      );
    this.#isWaitingForClient = false;
    this.#lastProgressAt = Date.now();
    this.#hasEnded = !value;
    this.#receivedBytes += value?.byteLength ?? 0;
    return value;
  }

  #abortUpload(abortError: WeirError): WeirError {
    this.abortError ??= abortError;
    this.#sendState?.abortController.abort(abortError);
    return this.abortError;
  }
}

function createUploadTimeoutError(timeoutMs: number): WeirError {
  const detail = `The request body upload timed out after ${timeoutMs / 1000} seconds with no data.`;
  return new WeirError({ code: "upload_timeout", detail });
}
