/** Makes an OpenAI stream report its usage, by setting `stream_options.include_usage`. */
import { none } from "stream-chain/defs.js";
import type { Token } from "stream-json/core/parser.js";
import { stringer } from "stream-json/core/stringer.js";
import { createTokenizer } from "./json-projector.ts";

const OPENING_BRACE = 0x7b;

const encoder = new TextEncoder();

const createKeyTokens = (value: string): Token[] => [
  { name: "startKey" },
  { name: "stringChunk", value },
  { name: "endKey" },
];

const OPTIONS_START: Token[] = [
  { name: "startObject" },
  ...createKeyTokens("include_usage"),
  { name: "trueValue", value: true },
];

/**
 * Returns a token filter that sets `include_usage` and keeps every other option. The body has been
 * validated: `stream_options` is an object or null, and `include_usage` is a boolean or null.
 */
function createOptionsFilter(): (token: Token) => Token[] {
  let depth = 0;
  let isInOptions = false;
  let pendingKey: string | undefined;
  let skipsValue = false;
  return (token) => {
    if (token.name === "startObject" || token.name === "startArray") depth++;
    if (token.name === "endObject" || token.name === "endArray") depth--;
    if (token.name === "startKey" && depth <= (isInOptions ? 2 : 1)) pendingKey = "";
    if (pendingKey !== undefined) {
      if (token.name === "stringChunk") pendingKey += token.value;
      if (token.name !== "endKey") return [];
      const key = pendingKey;
      pendingKey = undefined;
      if (depth === 1) isInOptions = key === "stream_options";
      skipsValue = depth === 2 && key === "include_usage";
      return skipsValue ? [] : createKeyTokens(key);
    }
    if (skipsValue) {
      skipsValue = false;
      return [];
    }
    if (isInOptions && depth === 2 && token.name === "startObject") return OPTIONS_START;
    if (isInOptions && depth === 1 && token.name === "nullValue")
      return [...OPTIONS_START, { name: "endObject" }];
    return [token];
  };
}

/**
 * Removes each item of `chunks` once it is processed, so that the body is never in memory twice.
 */
function rewriteOptions(chunks: Uint8Array[]): Uint8Array[] {
  const [decoder, tokenize] = [new TextDecoder(), createTokenizer()];
  const [filterToken, serializeToken] = [createOptionsFilter(), stringer()];
  const rewrittenChunks: Uint8Array[] = [];
  for (let chunk = chunks.shift(); chunk; chunk = chunks.shift()) {
    let text = "";
    for (const token of tokenize(decoder.decode(chunk, { stream: true })).flatMap(filterToken)) {
      const serialized = serializeToken(token);
      if (serialized !== none) text += serialized;
    }
    rewrittenChunks.push(encoder.encode(text));
  }
  return rewrittenChunks;
}

/**
 * `chunks` contain a non-empty JSON object. If `hasStreamOptions` is false, the existing bytes are
 * preserved.
 */
export function injectIncludeUsage(chunks: Uint8Array[], hasStreamOptions: boolean): Uint8Array[] {
  if (hasStreamOptions) return rewriteOptions(chunks);
  const firstChunkIndex = chunks.findIndex((chunk) => chunk.includes(OPENING_BRACE));
  const firstChunk = chunks[firstChunkIndex] as Uint8Array;
  return [
    encoder.encode('{"stream_options":{"include_usage":true},'),
    firstChunk.subarray(firstChunk.indexOf(OPENING_BRACE) + 1),
    ...chunks.slice(firstChunkIndex + 1),
  ];
}
