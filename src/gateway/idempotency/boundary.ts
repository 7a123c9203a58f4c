import { concatChunks } from "../../http/bodies.ts";

const encoder = new TextEncoder();

const MULTIPART_PATTERN =
  /^multipart\/[^;]*;(?:.*;)?\s*boundary=(?:"([^"]{1,70})"|([^\s;]{1,70}))/i;
const CRLF = encoder.encode("\r\n");
const FIXED_DELIMITER = encoder.encode("\r\n--\0boundary\0");

/**
 * Rewrites a multipart body with a fixed boundary, since clients generate a new one for each
 * attempt.
 */
export class BoundaryReplacer {
  readonly #delimiter: Uint8Array;
  /**
   * Bytes that may be the start of a delimiter. Starts as CRLF, which the first delimiter lacks.
   */
  #pending: Uint8Array = CRLF;

  private constructor(boundary: string) {
    this.#delimiter = encoder.encode(`\r\n--${boundary}`);
  }

  /** Returns undefined if `contentType` is not multipart. */
  static createForContentType(contentType: string | null): BoundaryReplacer | undefined {
    const [, quoted, unquoted] = MULTIPART_PATTERN.exec(contentType ?? "") ?? [];
    const boundary = quoted ?? unquoted;
    return boundary === undefined ? undefined : new BoundaryReplacer(boundary);
  }

  rewriteChunk(chunk: Uint8Array): Uint8Array {
    const bytes = concatChunks([this.#pending, chunk]);
    const outputChunks: Uint8Array[] = [];
    let startOffset = 0;
    let matchOffset = this.#findDelimiter(bytes, 0);
    for (
      ;
      matchOffset + this.#delimiter.length <= bytes.length;
      matchOffset = this.#findDelimiter(bytes, startOffset)
    ) {
      outputChunks.push(bytes.subarray(startOffset, matchOffset), FIXED_DELIMITER);
      startOffset = matchOffset + this.#delimiter.length;
    }
    this.#pending = bytes.slice(matchOffset);
    return concatChunks([...outputChunks, bytes.subarray(startOffset, matchOffset)]);
  }

  flushPendingBytes(): Uint8Array {
    return this.#pending;
  }

  /**
   * Returns the offset of the next delimiter, or of a partial one at the end of `bytes`, or else
   * `bytes.length`.
   */
  #findDelimiter(bytes: Uint8Array, startOffset: number): number {
    const delimiter = this.#delimiter;
    const firstByte = delimiter[0] as number;
    for (
      let matchOffset = bytes.indexOf(firstByte, startOffset);
      matchOffset >= 0;
      matchOffset = bytes.indexOf(firstByte, matchOffset + 1)
    ) {
      const start = matchOffset;
      if (delimiter.every((byte, index) => (bytes[start + index] ?? byte) === byte))
        return matchOffset;
    }
    return bytes.length;
  }
}
