/** Keeps a model's stream within its reservation, by extending the reservation or ending the stream. */

import type { ChunkReader } from "../../http/bodies.ts";
import { toUint8Array } from "../../http/bodies.ts";

type ReadResult = ReadableStreamReadResult<Uint8Array>;

/**
 * Maximum bytes read to find an event boundary. Beyond this limit, the stream is truncated
 * mid-event.
 */
const MAX_EVENT_REMAINDER_BYTES = 64 * 1024;

const END_OF_STREAM: ReadResult = { done: true, value: undefined };

interface GuardOptions {
  /** Returns undefined if the reservation suffices. Otherwise resolves to whether it was extended. */
  extendIfNeeded(): Promise<boolean> | undefined;
  /** Whether the chunks returned so far end with a complete event. */
  isAtBoundary(): boolean;
}

/** Reads from `source`, and pauses while an extension is pending. */
export class StreamGuard implements ChunkReader {
  readonly #source: ChunkReader;
  readonly #options: GuardOptions;
  #isEnding = false;
  #pendingBytes: Uint8Array = new Uint8Array();
  #remainderBytes = 0;

  constructor(source: ChunkReader, options: GuardOptions) {
    this.#source = source;
    this.#options = options;
  }

  read(): Promise<ReadResult> {
    if (this.#isEnding) return this.#readToBoundary();
    const extension = this.#options.extendIfNeeded();
    if (!extension) return this.#source.read();
    return extension.then((isExtended) => {
      this.#isEnding = !isExtended;
      return isExtended ? this.#source.read() : this.#readToBoundary();
    });
  }

  cancel(): Promise<void> {
    return this.#source.cancel();
  }

  /** Returns one byte at a time, because only the consumer can detect where the current event ends. */
  async #readToBoundary(): Promise<ReadResult> {
    if (this.#options.isAtBoundary() || this.#remainderBytes++ >= MAX_EVENT_REMAINDER_BYTES)
      return END_OF_STREAM;
    while (this.#pendingBytes.length === 0) {
      const { value } = await this.#source.read();
      if (!value) return END_OF_STREAM;
      this.#pendingBytes = toUint8Array(value);
    }
    const value = this.#pendingBytes.slice(0, 1);
    this.#pendingBytes = this.#pendingBytes.subarray(1);
    return { done: false, value };
  }
}
