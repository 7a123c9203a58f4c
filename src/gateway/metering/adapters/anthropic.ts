/** The Anthropic Messages API. */
import { createProjection, type JsonObject, type Projection } from "../json-projector.ts";
import { sumCounts, type TokenCounts, type UsageRecord, ZERO_COUNTS } from "../usage-record.ts";
import type { Adapter } from "./adapter.ts";
import {
  coerceCount,
  coerceObject,
  coerceObjects,
  coerceString,
  findObject,
  formatServerSentEvent,
  sumFields,
} from "./report-fields.ts";
import {
  hasAnyField,
  hasServerTool,
  isReasoningEnabled,
  readOption,
  readOutputCap,
  readString,
} from "./request-fields.ts";

const INPUT_FIELDS = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
const SERVER_TOOL_FIELDS = ["web_search_requests", "web_fetch_requests"];
const HIDDEN_USAGE_FIELDS = ["context_management", "mcp_servers", "container", "fallbacks"];

const COUNTS_PROJECTION: Projection = {
  ...createProjection(...INPUT_FIELDS, "output_tokens"),
  cache_creation: { ephemeral_1h_input_tokens: true },
};
const USAGE_PROJECTION: Projection = {
  ...COUNTS_PROJECTION,
  ...createProjection("service_tier", "speed"),
  server_tool_use: createProjection(...SERVER_TOOL_FIELDS),
  iterations: { ...COUNTS_PROJECTION, type: true, model: true },
};

const toCounts = (usage: JsonObject): TokenCounts => ({
  ...ZERO_COUNTS,
  input: sumFields(usage, ...INPUT_FIELDS),
  cachedInput: coerceCount(usage.cache_read_input_tokens),
  cacheWrite: coerceCount(usage.cache_creation_input_tokens),
  cacheWrite1h: coerceCount(coerceObject(usage.cache_creation).ephemeral_1h_input_tokens),
  output: coerceCount(usage.output_tokens),
});

const isMessageIteration = ({ type }: JsonObject) =>
  type === "message" || type === "fallback_message";

function listSecondaryModels(iterations: JsonObject[]) {
  const fallbackModel = iterations.find(({ type }) => type === "fallback_message")?.model;
  return iterations.flatMap((iteration) => {
    const model = coerceString(iteration.model);
    const isSecondary = iteration.type === "advisor_message" || model === fallbackModel;
    return model && isSecondary ? [{ model, counts: toCounts(iteration) }] : [];
  });
}

/** The top-level counts exclude compaction and advisor iterations, and attempts that were declined. */
function toRecord(usage: JsonObject): UsageRecord {
  const iterations = coerceObjects(usage.iterations);
  const topLevel = toCounts(usage);
  const messages = sumCounts(iterations.filter(isMessageIteration).map(toCounts));
  // In a stream, top-level fields from `message_start` may describe a compaction iteration.
  const listsAllMessages = messages.input > 0 && messages.output >= topLevel.output;
  const otherIterations = iterations.filter((iteration) => !isMessageIteration(iteration));
  const counts = sumCounts([
    listsAllMessages ? messages : topLevel,
    ...otherIterations.map(toCounts),
  ]);
  counts.serverToolRequests = sumFields(coerceObject(usage.server_tool_use), ...SERVER_TOOL_FIELDS);
  return {
    counts,
    secondaryModels: listSecondaryModels(iterations),
    serviceTier: coerceString(usage.service_tier),
    speed: coerceString(usage.speed),
  };
}

export const anthropic: Adapter = {
  routePattern: /(^|\/)v1\/messages(\/count_tokens)?$/,
  requestProjection: {
    ...createProjection("model", "max_tokens", "service_tier", "speed", "server_timeout_minutes"),
    ...createProjection(...HIDDEN_USAGE_FIELDS),
    thinking: { type: true },
    tools: { type: true },
  },

  parseRequest: ({ body, route }) => ({
    model: readString(body, "model"),
    outputCap: readOutputCap(body, "max_tokens"),
    serviceTier: readOption(body, "service_tier"),
    speed: readOption(body, "speed"),
    operation: /(^|\/)count_tokens$/.test(route) ? "count" : undefined,
    hasHiddenUsage:
      hasAnyField(body, HIDDEN_USAGE_FIELDS) ||
      hasServerTool(body.tools) ||
      isReasoningEnabled(coerceObject(body.thinking).type),
    hasServerTimeout: Boolean(body.server_timeout_minutes),
  }),

  responseProjection: {
    usage: USAGE_PROJECTION,
    message: { usage: USAGE_PROJECTION },
    content_block: { type: true },
    delta: { stop_reason: true },
    stop_reason: true,
  },
  outputFields: new Set(["text", "thinking", "partial_json", "content"]),
  significantEventPattern: /"(?:usage|error|content_block)"/,

  findReport: ({ usage, message }) => findObject(usage ?? coerceObject(message).usage),
  toRecord,
  isFinalReport: ({ delta, stop_reason }) =>
    Boolean(coerceObject(delta).stop_reason ?? stop_reason),
  revealsHiddenUsage: ({ content_block }) =>
    content_block !== undefined && String(coerceObject(content_block).type).endsWith("thinking"),

  formatStreamError({ status, message }) {
    const type = { 402: "billing_error", 429: "rate_limit_error" }[status] ?? "api_error";
    return formatServerSentEvent({ type: "error", error: { type, message } }, "error");
  },
};
