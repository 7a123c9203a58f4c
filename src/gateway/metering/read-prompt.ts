/** Buffers and parses a model request's whole body, and prepares it for forwarding. */
import { toReadableStream } from "../../http/bodies.ts";
import { createValidationError, WeirError } from "../../http/failure.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import type { TokenMeter } from "../../policy/units.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import { decompressBody } from "../proxy/encodings.ts";
import { MAX_BUFFERED_BYTES } from "../proxy/upload.ts";
import { type Allocation, createAllocation, promptPool } from "../proxy/upload-memory.ts";
import { injectIncludeUsage } from "./include-usage.ts";
import { type ModelRequest, ModelRequestReader } from "./model-request.ts";
import { parseMultipartRequest } from "./multipart-request.ts";

/** Bounds how long a slow upload holds its memory allocation. */
const READ_TIMEOUT_MS = 60_000;

function assertPromptSize(byteCount: number | undefined): void {
  if (!byteCount || byteCount <= BOUNDS.promptBytes) return;
  const detail = `A request to a model may have a body of at most ${BOUNDS.promptBytes} bytes, got at least ${byteCount}.`;
  throw new WeirError({ code: "payload_too_large", detail });
}

function createChunkCounter(memory: Allocation, onChunk?: (chunk: Uint8Array) => void) {
  const deadline = Date.now() + READ_TIMEOUT_MS;
  let byteCount = 0;
  return async (chunk: Uint8Array) => {
    byteCount += chunk.byteLength;
    assertPromptSize(byteCount);
    onChunk?.(chunk);
    // The first MAX_BUFFERED_BYTES are counted as read-ahead.
    if (byteCount <= MAX_BUFFERED_BYTES) return;
    if (Date.now() > deadline) {
      const detail = `The upload of a request to a model timed out after ${READ_TIMEOUT_MS / 1000} seconds.`;
      throw new WeirError({ code: "upload_timeout", detail });
    }
    await promptPool.growAllocation(
      memory,
      Math.min(chunk.byteLength, byteCount - MAX_BUFFERED_BYTES),
    );
  };
}

async function decompressChunks(
  chunks: Uint8Array[],
  encoding: string,
  processChunk: (chunk: Uint8Array) => Promise<void>,
): Promise<Uint8Array[]> {
  const stream = decompressBody(toReadableStream(chunks), encoding);
  if (!stream)
    throw createValidationError(
      "Content-Encoding",
      `must be gzip, br or deflate, got "${encoding}"`,
    );
  const decodedChunks: Uint8Array[] = [];
  try {
    for await (const chunk of stream) {
      decodedChunks.push(chunk);
      await processChunk(chunk);
    }
  } catch (error) {
    throw error instanceof WeirError
      ? error
      : createValidationError("body", `is not valid ${encoding}`);
  }
  return decodedChunks;
}

/**
 * `mayIncludeUsage` is false for an origin that rejects `stream_options`. If this throws, the upload
 * can still be forwarded unchanged, as it is in observe mode.
 */
export async function readPrompt(
  context: GatewayRequest,
  meter: TokenMeter,
  mayIncludeUsage: boolean,
): Promise<ModelRequest> {
  const { upload, request, path } = context;
  const reader = new ModelRequestReader(meter, path, request.headers);
  if (!upload) return reader.endInput();
  const isMultipart =
    meter === "openai" && /^multipart\/form-data/i.test(request.headers.get("Content-Type") ?? "");
  assertPromptSize(upload.length);
  const encoding = request.headers.get("Content-Encoding")?.replace(/^identity$/i, "");
  const memory = createAllocation(context.orgId);
  const processChunk = createChunkCounter(
    memory,
    isMultipart ? undefined : (chunk) => reader.addBytes(chunk),
  );
  let chunks = await upload.peekBody(encoding ? createChunkCounter(memory) : processChunk, () =>
    promptPool.releaseAllocation(memory),
  );
  if (encoding) chunks = await decompressChunks(chunks, encoding, processChunk);
  const modelRequest = isMultipart
    ? await parseMultipartRequest(chunks, path, request.headers)
    : reader.endInput();
  modelRequest.needsIncludeUsage &&= mayIncludeUsage;
  if (modelRequest.needsIncludeUsage)
    chunks = injectIncludeUsage(chunks, Boolean(modelRequest.hasStreamOptions));
  upload.replaceBody(chunks);
  return modelRequest;
}
