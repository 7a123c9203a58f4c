import type { ChunkReader } from "../../http/bodies.ts";
import { concatChunks, toUint8Array } from "../../http/bodies.ts";
import { createBodyPipe } from "../../http/pipes.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import { BufferQuota } from "./buffer-quota.ts";
import { ResponseWriter } from "./response-writer.ts";

/**
 * How a response stream ended: fully received, aborted by the origin, or disconnected by the
 * client.
 */
export type StreamOutcome = "completed" | "failed" | "disconnected";

/** Transforms a response body chunk by chunk before it is sent to the client. */
export interface ResponseFilter {
  filterChunk(chunk: Uint8Array): Uint8Array;
  /** Returns any buffered bytes. */
  flushBuffer(): Uint8Array;
}

interface StreamObserver {
  /** Called when the client disconnects. Returns whether to read to the end regardless. */
  handleDisconnect(): boolean;
  /**
   * A clean close is detected only on the next write, so an idle event stream gets heartbeat
   * comments.
   */
  sendsHeartbeats: boolean;
  addChunk(chunk: Uint8Array): void | Promise<void>;
  /** Called exactly once. If it rejects, the client's response is aborted instead of completed. */
  handleEnd(outcome: StreamOutcome): Promise<void>;
}

const HEARTBEAT_INTERVAL_MS = 5000;
const HEARTBEAT_COMMENT = new TextEncoder().encode(":\n\n");

const endsAtEventBoundary = (bytes: Uint8Array) =>
  /\n\r?\n$/.test(String.fromCharCode(...bytes.subarray(-3)));

/** A response body whose completion Weir must observe. It starts buffering immediately. */
export class ResponseBody {
  readonly quota: BufferQuota;
  /** Resolves when buffering stops, because the body ended or filled its quota. */
  readonly bufferingDone: Promise<void>;
  readonly #reader: ChunkReader;
  readonly #chunks: Uint8Array[] = [];
  readonly #filter: ResponseFilter | undefined;
  #outcome: StreamOutcome | undefined;
  #pendingRead: Promise<void> | undefined;
  #isStreaming = false;

  constructor(reader: ChunkReader, orgId: string | undefined, filter?: ResponseFilter) {
    this.quota = new BufferQuota(orgId);
    this.#filter = filter;
    this.#reader = reader;
    this.bufferingDone = this.#fillBuffer();
  }

  /** Returns the body if it is fully buffered. */
  takeBufferedBody(): Uint8Array | undefined {
    if (this.#outcome !== "completed") return undefined;
    this.quota.releaseMemory();
    return concatChunks(this.#chunks.splice(0));
  }

  /** Releases a body that will not be forwarded. */
  cancelBody(): void {
    this.#outcome ??= "disconnected";
    this.quota.releaseMemory();
    this.#reader.cancel().catch(() => {});
  }

  /** Streams the body to the client through `observer`. `length` is 0 if unknown. */
  streamToClient(
    context: GatewayRequest,
    length: number,
    observer: StreamObserver,
  ): ReadableStream<Uint8Array> {
    this.#isStreaming = true;
    const { readable, writable } = createBodyPipe(length);
    const writer = new ResponseWriter(writable, length, context.request.signal, () => {
      if (!observer.handleDisconnect()) this.cancelBody();
    });
    let lastChunk: { bytes: Uint8Array; receivedAt: number } | undefined;
    const sendHeartbeat = () => {
      const isIdle =
        !lastChunk ||
        (Date.now() - lastChunk.receivedAt >= HEARTBEAT_INTERVAL_MS &&
          endsAtEventBoundary(lastChunk.bytes));
      if (isIdle) void writer.writeChunk(HEARTBEAT_COMMENT.slice(), this.quota);
    };
    const heartbeatTimer =
      observer.sendsHeartbeats && length === 0
        ? setInterval(sendHeartbeat, HEARTBEAT_INTERVAL_MS)
        : null;
    const copyChunks = async () => {
      try {
        for (let chunk = await this.#takeNextChunk(); chunk; chunk = await this.#takeNextChunk()) {
          lastChunk = { bytes: chunk, receivedAt: Date.now() };
          await observer.addChunk(chunk);
          await writer.writeChunk(chunk, this.quota);
        }
      } catch (error) {
        this.#outcome = "failed";
        context.toFailure(error);
      }
      clearInterval(heartbeatTimer);
      const outcome = this.#outcome ?? "failed";
      await observer.handleEnd(outcome);
      if (outcome !== "completed")
        throw new Error(
          `The origin's response stream ended with the outcome "${outcome}", expected "completed".`,
        );
      await writer.closeStream();
    };
    const copyTask = copyChunks().catch((error: unknown) => writer.abortStream(error));
    context.background.waitUntil(copyTask.finally(() => this.cancelBody()));
    return readable;
  }

  async #fillBuffer(): Promise<void> {
    for (
      let bufferedBytes = 0;
      !this.#outcome && !this.#isStreaming && bufferedBytes <= this.quota.getMaxBytes();
    ) {
      await this.#readChunk();
      bufferedBytes += this.#chunks.at(-1)?.byteLength ?? 0;
    }
  }

  async #takeNextChunk(): Promise<Uint8Array | undefined> {
    while (this.#chunks.length === 0 && !this.#outcome) await this.#readChunk();
    return this.#chunks.length > 0 ? concatChunks(this.#chunks.splice(0)) : undefined;
  }

  #readChunk(): Promise<void> {
    this.#pendingRead ??= this.#reader.read().then(
      ({ value }) => {
        this.#pendingRead = undefined;
        if (this.#outcome) return;
        const bytes = value && toUint8Array(value);
        const filteredBytes = bytes
          ? (this.#filter?.filterChunk(bytes) ?? bytes)
          : this.#filter?.flushBuffer();
        if (filteredBytes?.byteLength) this.#chunks.push(filteredBytes);
        if (!bytes) this.#outcome = "completed";
      },
      () => {
        this.#outcome ??= "failed";
      },
    );
    return this.#pendingRead;
  }
}
