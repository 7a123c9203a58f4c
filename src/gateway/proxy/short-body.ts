/** Buffers a short response body, which costs less than piping it to detect its end. */
import { concatChunks, toUint8Array } from "../../http/bodies.ts";
import type { HeaderRecord } from "../../http/response-data.ts";
import { withSharedTimeout } from "../../runtime/shared-timeout.ts";
import type { GatewayRequest } from "../gateway-request.ts";

const MAX_BUFFERED_BYTES = 16 * 1024;
/** The maximum time that buffering delays the response headers. */
const BUFFER_TIMEOUT_MS = 50;

/** `length` is 0 if unknown. */
export const isLikelyShort = (headers: HeaderRecord, length: number) =>
  length > 0
    ? length <= MAX_BUFFERED_BYTES
    : (headers["content-type"]?.startsWith("application/json") ?? false);

/** Whether `headers` declare a short JSON body. Its client can use no part of it before its end. */
export function isShortJson(headers: Headers): boolean {
  const length = Number(headers.get("Content-Length"));
  return (
    length > 0 &&
    length <= MAX_BUFFERED_BYTES &&
    !headers.has("Content-Encoding") &&
    (headers.get("Content-Type")?.startsWith("application/json") ?? false)
  );
}

/** Reads the start of a body. `length` is 0 if unknown. */
export class BodyPrefix {
  readonly #body: ReadableStream<Uint8Array>;
  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;
  readonly #length: number;
  readonly #chunks: Uint8Array[] = [];
  readonly #isComplete: Promise<boolean>;
  #isBuffering = true;

  constructor(body: ReadableStream<Uint8Array>, length: number) {
    this.#body = body;
    this.#reader = body.getReader();
    this.#length = length;
    this.#isComplete = this.#readChunks();
  }

  /** Resolves to undefined if the body is long, is slow or fails. */
  readCompleteBody(context: GatewayRequest): Promise<Uint8Array | undefined> {
    return withSharedTimeout(this.#isComplete, BUFFER_TIMEOUT_MS, context).then(
      (isComplete) => (isComplete ? concatChunks(this.#chunks) : undefined),
      () => undefined,
    );
  }

  /** Writes the buffered chunks, then pipes the rest of the body. */
  async pipeTo(writable: WritableStream<Uint8Array>, { signal }: { signal: AbortSignal }) {
    this.#isBuffering = false;
    const writer = writable.getWriter();
    const abortStreams = (error: unknown) =>
      Promise.allSettled([this.#reader.cancel(error), writer.abort(error)]);
    const handleAbort = () => void abortStreams(signal.reason);
    signal.addEventListener("abort", handleAbort);
    try {
      signal.throwIfAborted();
      await this.#writeChunks(writer);
      const isComplete = await this.#isComplete;
      await this.#writeChunks(writer);
      if (isComplete) return await writer.close();
    } catch (error) {
      void abortStreams(error);
      throw error;
    } finally {
      signal.removeEventListener("abort", handleAbort);
    }
    this.#reader.releaseLock();
    writer.releaseLock();
    await this.#body.pipeTo(writable, { signal });
  }

  async #writeChunks(writer: WritableStreamDefaultWriter<Uint8Array>): Promise<void> {
    for (let chunk = this.#chunks.shift(); chunk; chunk = this.#chunks.shift())
      await writer.write(chunk);
  }

  /** Resolves to whether the body has ended. */
  async #readChunks(): Promise<boolean> {
    for (let byteCount = 0; this.#isBuffering && byteCount <= MAX_BUFFERED_BYTES; ) {
      const { done, value } = await this.#reader.read();
      if (done && byteCount < this.#length)
        throw new Error(`The response body ended after ${byteCount} of ${this.#length} bytes.`);
      if (done) return true;
      const chunk = toUint8Array(value);
      this.#chunks.push(chunk);
      byteCount += chunk.byteLength;
      if (byteCount > 0 && byteCount === this.#length) return true;
    }
    return false;
  }
}
