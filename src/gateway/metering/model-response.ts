/**
 * Decompresses a model's response, reads its usage, and strips the usage event if only Weir
 * requested it.
 */
import { toReadableStream, toUint8Array } from "../../http/bodies.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { canDecompress, decompressBody } from "../proxy/encodings.ts";
import type { ResponseFilter } from "../proxy/response-body.ts";
import { MAX_BUFFERED_LENGTH } from "./framing/document-parser.ts";
import type { UsageReader } from "./usage-reader.ts";

const LINE_FEED = 0x0a;
const EVENT_BOUNDARY = /(?<=\n\r?\n)/;
const EMPTY_BYTES = new Uint8Array();

const encoder = new TextEncoder();

const startsWithAscii = (bytes: Uint8Array) =>
  /^[\t\n\r -~]*$/.test(String.fromCharCode(...bytes.subarray(0, 8)));

/** An AWS event stream starts with a 32-bit length, whose high bytes are 0. */
const isUncompressed = (bytes: Uint8Array) =>
  startsWithAscii(bytes) || (bytes[0] === 0 && bytes[1] === 0);

/**
 * A handler may set Content-Encoding on an uncompressed body for the runtime to compress, so
 * compression is detected from the first bytes.
 */
async function* readDecodedChunks(body: ReadableStream<Uint8Array>, encoding: string) {
  const chunks = body[Symbol.asyncIterator]();
  const { value } = await chunks.next();
  if (!value) return;
  const allChunks = (async function* () {
    yield value;
    yield* chunks;
  })();
  yield* isUncompressed(toUint8Array(value))
    ? allChunks
    : (decompressBody(toReadableStream(allChunks), encoding) ?? []);
}

/** Returns `response` with a decompressed body. Undefined if its encoding is unsupported. */
export function decodeResponse(
  response: ResponseData,
  willModifyBody: boolean,
): ResponseData | undefined {
  const {
    "content-encoding": encoding = "identity",
    "content-length": length,
    ...headers
  } = response.headers;
  const { body, isEncoded } = response;
  if (!(body instanceof ReadableStream) || length === "0") return response;
  if (encoding === "identity") return willModifyBody ? { ...response, headers } : response;
  if (!canDecompress(encoding)) return undefined;
  const decodedBody = isEncoded
    ? decompressBody(body, encoding)
    : toReadableStream(readDecodedChunks(body, encoding));
  return { ...response, headers, body: decodedBody ?? null, isEncoded: false };
}

export function createPassThroughFilter(reader: UsageReader): ResponseFilter {
  return {
    filterChunk(chunk) {
      reader.addBytes(chunk);
      return chunk;
    },
    flushBuffer() {
      reader.endInput();
      return EMPTY_BYTES;
    },
  };
}

function findLastEventEnd(text: string): number {
  if (text.endsWith("\n\n")) return text.length;
  const findOffsetAfter = (blankLine: string) => {
    const index = text.lastIndexOf(blankLine);
    return index < 0 ? 0 : index + blankLine.length;
  };
  return Math.max(findOffsetAfter("\n\n"), findOffsetAfter("\n\r\n"));
}

/** Removes the usage event, whose empty `choices` would break a client that does not expect it. */
export function createUsageStrippingFilter(reader: UsageReader): ResponseFilter {
  const decoder = new TextDecoder();
  let pendingText = "";
  const isUsageOnly = (feedReader: () => void) => {
    const previousCount = reader.usageOnlyEventCount;
    feedReader();
    return reader.usageOnlyEventCount > previousCount;
  };
  return {
    filterChunk(chunk) {
      const wasBetweenEvents = pendingText === "";
      const text = pendingText + decoder.decode(chunk, { stream: true });
      const lastEventEnd = findLastEventEnd(text);
      // An event longer than `MAX_BUFFERED_LENGTH` is not the usage event, so it need not be
      // buffered.
      const splitOffset =
        text.length - lastEventEnd > MAX_BUFFERED_LENGTH ? text.length : lastEventEnd;
      const events = text.slice(0, splitOffset);
      pendingText = text.slice(splitOffset);
      const reportIndex = events.indexOf('"prompt_tokens"');
      if (reportIndex >= 0) {
        // Splitting events is slow, so those before the first possible usage report are forwarded
        // as one chunk.
        const leadingEvents = events.slice(0, findLastEventEnd(events.slice(0, reportIndex)));
        reader.addText(leadingEvents);
        const forwardedEvents = events
          .slice(leadingEvents.length)
          .split(EVENT_BOUNDARY)
          .filter((event) => !isUsageOnly(() => reader.addText(event)));
        return encoder.encode(leadingEvents + forwardedEvents.join(""));
      }
      reader.addText(events);
      const isUnchanged =
        wasBetweenEvents && !pendingText && chunk.at(-1) === LINE_FEED && startsWithAscii(chunk);
      return isUnchanged ? chunk : encoder.encode(events);
    },
    flushBuffer() {
      const remainingText = pendingText + decoder.decode();
      const feedReader = () => {
        reader.addText(remainingText);
        reader.endInput();
      };
      return isUsageOnly(feedReader) ? EMPTY_BYTES : encoder.encode(remainingText);
    },
  };
}
