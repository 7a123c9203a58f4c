import { toReadableStream } from "../../http/bodies.ts";

/** Maps HTTP content codings to the formats that the runtime can decompress. */
const DECOMPRESSION_FORMATS = new Map([
  ["gzip", "gzip"],
  ["deflate", "deflate"],
  ["br", "brotli"],
]);

type Body = ReadableStream<Uint8Array> | Uint8Array | string;

export const canDecompress = (encoding: string) =>
  DECOMPRESSION_FORMATS.has(encoding.toLowerCase());

/** Returns undefined if `encoding` is unsupported. */
export function decompressBody(
  body: Body,
  encoding: string,
): ReadableStream<Uint8Array> | undefined {
  const format = DECOMPRESSION_FORMATS.get(encoding.toLowerCase());
  if (!format) return undefined;
  const stream = body instanceof ReadableStream ? body : new Blob([body]).stream();
  return stream.pipeThrough(new DecompressionStream(format as "gzip"));
}

/** Stops once it has `minBytes` of output. Returns `chunks` if `encoding` is unsupported. */
export async function decompressPrefix(
  chunks: Uint8Array[],
  encoding: string,
  minBytes: number,
): Promise<Uint8Array[]> {
  const stream = decompressBody(toReadableStream(chunks), encoding);
  if (!stream) return chunks;
  const output: Uint8Array[] = [];
  let byteCount = 0;
  try {
    for await (const chunk of stream) {
      output.push(chunk);
      byteCount += chunk.byteLength;
      if (byteCount >= minBytes) break;
    }
  } catch {
    // The prefix of a longer body is a truncated stream. Its output so far is still returned.
  }
  return output;
}

/**
 * The runtime compresses a handler's body with these, unless the handler marks it as already
 * encoded.
 */
const AUTO_ENCODINGS = new Set(["gzip", "br"]);

/**
 * A `Response` does not expose whether its body is already encoded, so this detects it by decoding.
 */
export class EncodingProbe {
  readonly #writer: WritableStreamDefaultWriter;
  readonly #decodeResult: Promise<boolean>;

  private constructor(encoding: string) {
    const { readable, writable } = new IdentityTransformStream();
    this.#writer = writable.getWriter();
    const tryDecode = async () => {
      let byteCount = 0;
      for await (const chunk of decompressBody(readable, encoding) ?? [])
        byteCount += chunk.byteLength;
      return byteCount > 0;
    };
    this.#decodeResult = tryDecode().catch(() => false);
  }

  /**
   * Returns undefined for an `encoding` that the runtime never applies, since such a body is always
   * encoded.
   */
  static fromEncoding(encoding: string | undefined): EncodingProbe | undefined {
    return encoding && AUTO_ENCODINGS.has(encoding) ? new EncodingProbe(encoding) : undefined;
  }

  async addChunk(chunk: Uint8Array): Promise<void> {
    await Promise.race([this.#writer.write(chunk).catch(() => {}), this.#decodeResult]);
  }

  isEncoded(): Promise<boolean> {
    this.#writer.close().catch(() => {});
    return this.#decodeResult;
  }
}
