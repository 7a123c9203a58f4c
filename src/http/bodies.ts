export type ChunkReader = Pick<ReadableStreamDefaultReader<Uint8Array>, "read" | "cancel">;

export function concatChunks(chunks: Uint8Array[]): Uint8Array {
  if (chunks.length === 1 && chunks[0]) return chunks[0];
  const joined = new Uint8Array(chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0));
  let offset = 0;
  for (const chunk of chunks) {
    joined.set(chunk, offset);
    offset += chunk.byteLength;
  }
  return joined;
}

/** Returns the request body, or undefined as soon as it is known to exceed `maxBytes`. */
export async function readBodyWithLimit(
  request: Request,
  maxBytes: number,
): Promise<Uint8Array | undefined> {
  if (Number(request.headers.get("Content-Length")) > maxBytes) return undefined;
  const chunks: Uint8Array[] = [];
  let byteCount = 0;
  // `preventCancel` keeps the remainder readable, so that it can be drained.
  for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
    byteCount += chunk.byteLength;
    if (byteCount > maxBytes) return undefined;
    chunks.push(chunk);
  }
  return concatChunks(chunks);
}

/** A handler's stream may yield any buffer or view type. */
export const toUint8Array = (chunk: ArrayBuffer | ArrayBufferView) =>
  ArrayBuffer.isView(chunk)
    ? new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.byteLength)
    : new Uint8Array(chunk);

type StreamFrom = (
  chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
) => ReadableStream<Uint8Array>;

/** `ReadableStream.from` exists in the runtime but not in its type declarations. */
export const toReadableStream: StreamFrom = (chunks) =>
  (ReadableStream as unknown as { from: StreamFrom }).from(chunks);
