import type { ChunkReader } from "../../http/bodies.ts";

/**
 * Reads a body whose length the HTTP framing enforces. It omits the last read, which would allocate
 * a buffer only to report the end.
 */
class FixedLengthReader implements ChunkReader {
  readonly #reader: ChunkReader;
  #remainingBytes: number;

  constructor(reader: ChunkReader, length: number) {
    this.#reader = reader;
    this.#remainingBytes = length;
  }

  async read(): Promise<ReadableStreamReadResult<Uint8Array>> {
    if (this.#remainingBytes === 0) return { done: true };
    const result = await this.#reader.read();
    this.#remainingBytes -= result.value?.byteLength ?? 0;
    return result;
  }

  cancel(reason?: unknown): Promise<void> {
    return this.#reader.cancel(reason);
  }
}

/** `length` is 0 if unknown. */
export const createBodyReader = (body: ReadableStream<Uint8Array>, length: number): ChunkReader =>
  length > 0 ? new FixedLengthReader(body.getReader(), length) : body.getReader();
