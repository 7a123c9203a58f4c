/** Amazon Bedrock's InvokeModel routes. Bodies differ by model, but Bedrock adds its own counts. */
import { createProjection, type JsonObject } from "../json-projector.ts";
import type { Adapter } from "./adapter.ts";
import { bedrockConverse, MODEL_PATTERN } from "./bedrock-converse.ts";
import { coerceObject, findObject } from "./report-fields.ts";
import { readHeaderOption, readModelFromPath, readOutputCap } from "./request-fields.ts";

const METRICS_FIELD = "amazon-bedrock-invocationMetrics";
const OUTPUT_CAP_FIELDS = ["max_tokens", "max_completion_tokens", "max_gen_len"];

const decoder = new TextDecoder();

/** Each stream event wraps the model's event, base64-encoded, in `bytes`. */
function unwrapEvent(document: JsonObject): JsonObject {
  if (typeof document.bytes !== "string") return document;
  try {
    const bytes = Uint8Array.fromBase64(document.bytes);
    return coerceObject(JSON.parse(decoder.decode(bytes)));
  } catch {
    return document;
  }
}

export const bedrockInvoke: Adapter = {
  routePattern: /\/invoke(-with-response-stream)?$/,
  requestProjection: createProjection(...OUTPUT_CAP_FIELDS, "thinking"),
  parseRequest: ({ body, path, headers }) => ({
    model: readModelFromPath(path, MODEL_PATTERN),
    outputCap: readOutputCap(body, ...OUTPUT_CAP_FIELDS),
    serviceTier: readHeaderOption(headers, "X-Amzn-Bedrock-Service-Tier"),
    speed: readHeaderOption(headers, "X-Amzn-Bedrock-PerformanceConfig-Latency"),
    hasHiddenUsage: Boolean(body.thinking),
  }),

  responseProjection: {},
  outputFields: new Set([
    "text",
    "thinking",
    "partial_json",
    "content",
    "generation",
    "outputText",
  ]),

  unwrapEvent,
  findReport(document) {
    const metrics = findObject(document[METRICS_FIELD]);
    return (
      metrics && {
        inputTokens: metrics.inputTokenCount,
        outputTokens: metrics.outputTokenCount,
        cacheReadInputTokens: metrics.cacheReadInputTokenCount,
        cacheWriteInputTokens: metrics.cacheWriteInputTokenCount,
      }
    );
  },
  findHeaderReport(headers) {
    const readCount = (name: string) => Number(headers[`x-amzn-bedrock-${name}-token-count`] ?? 0);
    return {
      inputTokens: readCount("input"),
      outputTokens: readCount("output"),
      cacheReadInputTokens: readCount("cache-read-input"),
      cacheWriteInputTokens: readCount("cache-write-input"),
      serviceTier: headers["x-amzn-bedrock-service-tier"],
      latency: headers["x-amzn-bedrock-performanceconfig-latency"],
    };
  },
  toRecord: bedrockConverse.toRecord,
  formatStreamError: bedrockConverse.formatStreamError,
};
