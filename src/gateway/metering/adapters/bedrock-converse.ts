/** Amazon Bedrock's Converse, ConverseStream and CountTokens. */
import { encodeException } from "../framing/aws-event-stream.ts";
import { createProjection, type JsonObject } from "../json-projector.ts";
import { type UsageRecord, ZERO_COUNTS } from "../usage-record.ts";
import type { Adapter } from "./adapter.ts";
import {
  coerceCount,
  coerceObject,
  coerceString,
  findObject,
  sumFields,
  sumItems,
} from "./report-fields.ts";
import {
  hasAnyField,
  readModelFromPath,
  readObject,
  readOption,
  readOutputCap,
} from "./request-fields.ts";

/** A model may be an ARN, which contains slashes. */
export const MODEL_PATTERN = /(?:^|\/)model\/(.+)\/[^/]+$/g;

const INPUT_FIELDS = ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"];
const REASONING_FIELDS = ["thinking", "reasoning_config", "reasoningConfig", "reasoning_effort"];

function toRecord(usage: JsonObject): UsageRecord {
  const totalTokens = coerceCount(usage.totalTokens);
  const excludesCache = totalTokens === sumFields(usage, "inputTokens", "outputTokens");
  return {
    counts: {
      ...ZERO_COUNTS,
      input: sumFields(usage, ...INPUT_FIELDS),
      cachedInput: coerceCount(usage.cacheReadInputTokens),
      cacheWrite: coerceCount(usage.cacheWriteInputTokens),
      cacheWrite1h: sumItems(usage.cacheDetails, "inputTokens", ({ ttl }) => ttl === "1h"),
      output: coerceCount(usage.outputTokens),
    },
    totalTokens: excludesCache ? 0 : totalTokens,
    serviceTier: coerceString(usage.serviceTier),
    speed: coerceString(usage.latency),
  };
}

export const bedrockConverse: Adapter = {
  requestProjection: {
    inferenceConfig: { maxTokens: true },
    serviceTier: { type: true },
    performanceConfig: { latency: true },
    promptVariables: true,
    additionalModelRequestFields: createProjection(...REASONING_FIELDS),
  },

  parseRequest: ({ body, path, route }) => ({
    model: readModelFromPath(path, MODEL_PATTERN),
    outputCap: readOutputCap(readObject(body, "inferenceConfig"), "maxTokens"),
    serviceTier: readOption(readObject(body, "serviceTier"), "type", "serviceTier.type"),
    speed: readOption(
      readObject(body, "performanceConfig"),
      "latency",
      "performanceConfig.latency",
    ),
    operation: route.endsWith("/count-tokens") ? "count" : undefined,
    hasHiddenUsage:
      Boolean(body.promptVariables) ||
      hasAnyField(coerceObject(body.additionalModelRequestFields), REASONING_FIELDS),
  }),

  responseProjection: {
    usage: {
      ...createProjection(...INPUT_FIELDS, "outputTokens", "totalTokens"),
      cacheDetails: createProjection("ttl", "inputTokens"),
    },
    serviceTier: { type: true },
    performanceConfig: { latency: true },
  },
  outputFields: new Set(["text", "input"]),

  findReport(document) {
    const usage = findObject(document.usage);
    if (!usage) return undefined;
    const { latency } = coerceObject(document.performanceConfig);
    return { ...usage, serviceTier: coerceObject(document.serviceTier).type, latency };
  },
  toRecord,

  formatStreamError: ({ status, message }) =>
    encodeException(status < 500 ? "throttlingException" : "serviceUnavailableException", message),
};
