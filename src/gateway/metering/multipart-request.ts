/** Parses a multipart request to a model, such as an audio file to transcribe. */
import { createValidationError } from "../../http/failure.ts";
import { openAiUpload } from "./adapters/openai-upload.ts";
import type { JsonObject } from "./json-projector.ts";
import { type ModelRequest, TOKENS_PER_FILE, toRoute, validateFieldName } from "./model-request.ts";
import { getTextWeight, toTokenCount } from "./token-estimator.ts";
import { ZERO_COUNTS } from "./usage-record.ts";

/**
 * Assumes 10 tokens per second at 32 kbit/s. Most recordings have a higher bit rate, so it
 * overestimates.
 */
const AUDIO_BYTES_PER_TOKEN = 400;

const HYPHEN = 0x2d;

async function parseForm(chunks: Uint8Array[], headers: Headers): Promise<FormData> {
  // An origin that ignores Content-Type could parse a preamble as JSON, with another model in it.
  if (chunks.find((chunk) => chunk.length > 0)?.[0] !== HYPHEN)
    throw createValidationError("body", "must start with its multipart boundary");
  const contentType = { "Content-Type": headers.get("Content-Type") ?? "" };
  try {
    return await new Response(new Blob(chunks), { headers: contentType }).formData();
  } catch {
    throw createValidationError("body", "must be valid multipart/form-data");
  }
}

export async function parseMultipartRequest(
  chunks: Uint8Array[],
  path: string,
  headers: Headers,
): Promise<ModelRequest> {
  const { requestProjection } = openAiUpload;
  const body: JsonObject = {};
  const seenNames = new Set<string>();
  const inputCounts = { ...ZERO_COUNTS };
  for (const [field, value] of await parseForm(chunks, headers)) {
    const isOption = Object.hasOwn(requestProjection, field);
    // Other fields, such as `include[]`, may repeat.
    validateFieldName(field, requestProjection, isOption ? seenNames : new Set());
    if (isOption) body[field] = value;
    else if (typeof value === "string") inputCounts.input += toTokenCount(getTextWeight(value));
    else if (field !== "file") inputCounts.input += TOKENS_PER_FILE;
    else inputCounts.audioInput += Math.ceil(value.size / AUDIO_BYTES_PER_TOKEN);
  }
  inputCounts.input += inputCounts.audioInput;
  const options = openAiUpload.parseRequest({ body, path, route: toRoute(path), headers });
  return { ...options, adapter: openAiUpload, inputCounts };
}
