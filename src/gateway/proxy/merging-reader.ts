/**
 * Coalesces stream events. A read returns one event and costs five times as much as native piping,
 * so the runtime drains one branch of a tee while events accumulate in the other for a single read.
 */
import type { ChunkReader } from "../../http/bodies.ts";

const PREFETCH_BYTES = 16 * 1024;
const MAX_PREFETCHED_BYTES = 2 * PREFETCH_BYTES;

/**
 * Delay after a read to coalesce events, longer after a large read. At a model's typical rate, no
 * event is delayed.
 */
const MIN_COALESCE_MS = 10;
const MAX_COALESCE_MS = 50;
const BYTES_PER_DELAY_MS = 16;

/**
 * `body` must come from `fetch`, and that request must be aborted if the body is not fully read.
 */
export class MergingReader implements ChunkReader {
  readonly #reader: ReadableStreamBYOBReader;
  readonly #prefetchReader: ReadableStreamBYOBReader;
  #buffer = new Uint8Array(PREFETCH_BYTES);
  #prefetchBuffer = new Uint8Array(PREFETCH_BYTES);
  /**
   * Bytes prefetched and not yet read. A tee's buffer is unbounded, so this provides the
   * backpressure.
   */
  #prefetchedBytes = 0;
  #isPrefetching = false;
  #isSourceDone = false;
  #coalesceUntil = 0;
  #endDelay: (() => void) | undefined;

  constructor(body: ReadableStream<Uint8Array>) {
    const [prefetchBranch, readBranch] = body.tee();
    this.#reader = readBranch.getReader({ mode: "byob" });
    // Reading a full buffer directly from the tee would block the other branch until it filled.
    this.#prefetchReader = prefetchBranch
      .pipeThrough(new IdentityTransformStream())
      .getReader({ mode: "byob" });
  }

  async read(): Promise<ReadableStreamReadResult<Uint8Array>> {
    void this.#runPrefetchLoop();
    const waitMs = this.#coalesceUntil - Date.now();
    if (waitMs > 0 && this.#prefetchedBytes <= 0 && !this.#isSourceDone)
      await this.#waitForMoreEvents(waitMs);
    const { value, done } = await this.#reader.read(this.#buffer);
    if (done) return { done };
    this.#buffer = new Uint8Array(value.buffer);
    this.#prefetchedBytes -= value.byteLength;
    const coalesceMs = Math.max(MIN_COALESCE_MS, value.byteLength / BYTES_PER_DELAY_MS);
    this.#coalesceUntil = Date.now() + Math.min(MAX_COALESCE_MS, coalesceMs);
    return { done, value: value.slice() };
  }

  async cancel(): Promise<void> {
    await Promise.all([this.#reader.cancel(), this.#prefetchReader.cancel()]);
  }

  #waitForMoreEvents(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, delayMs);
      this.#endDelay = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }

  async #runPrefetchLoop(): Promise<void> {
    if (this.#isPrefetching) return;
    this.#isPrefetching = true;
    while (!this.#isSourceDone && this.#prefetchedBytes < MAX_PREFETCHED_BYTES) {
      // The other branch receives the same error.
      const { value } = await this.#prefetchReader
        .readAtLeast(PREFETCH_BYTES, this.#prefetchBuffer)
        .catch(() => ({ value: undefined }));
      if (value?.byteLength === PREFETCH_BYTES) this.#prefetchBuffer = new Uint8Array(value.buffer);
      else this.#isSourceDone = true;
      this.#prefetchedBytes += PREFETCH_BYTES;
      this.#endDelay?.();
    }
    this.#isPrefetching = false;
  }
}
