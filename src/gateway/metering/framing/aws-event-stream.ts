/**
 * The binary framing `application/vnd.amazon.eventstream`. A message is a prelude (total length,
 * headers length, CRC-32), headers, a payload and a CRC-32. The AWS SDK's codec requires complete
 * messages, whereas this decoder is incremental. The client verifies the checksums.
 */
import CRC32 from "crc-32";
import { type DocumentParser, type FrameDecoder, MAX_BUFFERED_LENGTH } from "./document-parser.ts";

const PRELUDE_BYTES = 12;
const CHECKSUM_BYTES = 4;
const MAX_HEADERS_BYTES = 128 * 1024;
const STRING_TYPE = 7;

type Section = "prelude" | "headers" | "payload" | "checksum" | "invalid";

const encoder = new TextEncoder();

function encodeHeader(name: string, value: string): number[] {
  const [nameBytes, valueBytes] = [encoder.encode(name), encoder.encode(value)];
  const { length } = valueBytes;
  return [nameBytes.length, ...nameBytes, STRING_TYPE, length >> 8, length & 0xff, ...valueBytes];
}

const ERROR_HEADERS = ["exception", "error"].map((type) =>
  String.fromCharCode(...encodeHeader(":message-type", type)),
);

export function encodeMessage(headers: Record<string, string>, payload: string): Uint8Array {
  const headerBytes = Object.entries(headers).flatMap(([name, value]) => encodeHeader(name, value));
  const payloadBytes = encoder.encode(payload);
  const checksumOffset = PRELUDE_BYTES + headerBytes.length + payloadBytes.length;
  const message = new Uint8Array(checksumOffset + CHECKSUM_BYTES);
  const view = new DataView(message.buffer);
  view.setUint32(0, message.length);
  view.setUint32(4, headerBytes.length);
  view.setInt32(8, CRC32.buf(message.subarray(0, 8)));
  message.set(headerBytes, PRELUDE_BYTES);
  message.set(payloadBytes, PRELUDE_BYTES + headerBytes.length);
  view.setInt32(checksumOffset, CRC32.buf(message.subarray(0, checksumOffset)));
  return message;
}

export const encodeException = (type: string, message: string) =>
  encodeMessage(
    { ":message-type": "exception", ":exception-type": type, ":content-type": "application/json" },
    JSON.stringify({ message }),
  );

export class AwsEventStreamDecoder implements FrameDecoder {
  readonly #documents: DocumentParser;
  readonly #decoder = new TextDecoder();
  readonly #prelude = new Uint8Array(PRELUDE_BYTES);
  #section: Section = "prelude";
  #remainingBytes = PRELUDE_BYTES;
  #payloadBytes = 0;
  /** The buffered part of the headers or of the payload. */
  #text = "";
  #isError = false;

  constructor(documents: DocumentParser) {
    this.#documents = documents;
  }

  get isAtBoundary(): boolean {
    return this.#section === "prelude" && this.#remainingBytes === PRELUDE_BYTES;
  }

  addBytes(bytes: Uint8Array): void {
    for (let offset = 0; offset < bytes.length && this.#section !== "invalid"; ) {
      const slice = bytes.subarray(offset, offset + this.#remainingBytes);
      this.#readSlice(slice);
      offset += slice.length;
      this.#remainingBytes -= slice.length;
      while (this.#remainingBytes === 0) this.#endSection();
    }
  }

  #readSlice(slice: Uint8Array): void {
    if (this.#section === "prelude") this.#prelude.set(slice, PRELUDE_BYTES - this.#remainingBytes);
    else if (this.#section !== "checksum")
      this.#text += this.#decoder.decode(slice, { stream: true });
    if (this.#section === "payload" && this.#text.length > MAX_BUFFERED_LENGTH)
      this.#documents.addSlice(this.#takeText());
  }

  #takeText(): string {
    const text = this.#text;
    this.#text = "";
    return text;
  }

  #endSection(): void {
    switch (this.#section) {
      case "prelude": {
        const view = new DataView(this.#prelude.buffer);
        const headersBytes = view.getUint32(4);
        this.#payloadBytes = view.getUint32(0) - PRELUDE_BYTES - headersBytes - CHECKSUM_BYTES;
        if (this.#payloadBytes < 0 || headersBytes > MAX_HEADERS_BYTES)
          this.#startSection("invalid", Number.POSITIVE_INFINITY);
        else this.#startSection("headers", headersBytes);
        return;
      }
      case "headers": {
        const headers = this.#takeText() + this.#decoder.decode();
        this.#isError = ERROR_HEADERS.some((header) => headers.includes(header));
        this.#startSection("payload", this.#payloadBytes);
        return;
      }
      case "payload":
        this.#documents.endEvent(this.#takeText() + this.#decoder.decode());
        if (this.#isError) this.#documents.endEvent('{"type":"error"}');
        this.#startSection("checksum", CHECKSUM_BYTES);
        return;
      default:
        this.#startSection("prelude", PRELUDE_BYTES);
    }
  }

  #startSection(section: Section, byteCount: number): void {
    this.#section = section;
    this.#remainingBytes = byteCount;
  }
}
