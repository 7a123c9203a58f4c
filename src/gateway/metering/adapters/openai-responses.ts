/** The OpenAI Responses API. */
import { createProjection, type JsonObject, type Projection } from "../json-projector.ts";
import type { Adapter, RequestSource } from "./adapter.ts";
import { OUTPUT_FIELDS, toOpenAiRecord, USAGE_PROJECTION } from "./openai-usage.ts";
import {
  coerceCount,
  coerceObject,
  coerceObjects,
  findObject,
  formatServerSentEvent,
} from "./report-fields.ts";
import {
  hasAnyField,
  hasServerTool,
  isReasoningEnabled,
  readBoolean,
  readOption,
  readOutputCap,
  readString,
} from "./request-fields.ts";

const STORED_CONTEXT_FIELDS = ["previous_response_id", "conversation", "prompt"];
const SERVER_TOOL_ITEM_TYPES = new Set<unknown>(["web_search_call", "file_search_call"]);

const RESPONSE_PROJECTION: Projection = {
  service_tier: true,
  usage: USAGE_PROJECTION,
  output: { type: true },
  tool_usage: { web_search: { num_requests: true } },
};

function getOperation({ route, body }: RequestSource) {
  if (route.endsWith("responses/input_tokens")) return "count";
  return route.endsWith("/cancel") && Object.keys(body).length === 0 ? "lookup" : undefined;
}

/** `tool_usage` has the number of billed searches. Without it, each output item counts as one. */
function countServerToolRequests({ output, tool_usage }: JsonObject): number {
  const items = coerceObjects(output).filter(({ type }) => SERVER_TOOL_ITEM_TYPES.has(type));
  const webSearch = findObject(coerceObject(tool_usage).web_search);
  if (!webSearch) return items.length;
  const otherItems = items.filter(({ type }) => type !== "web_search_call");
  return coerceCount(webSearch.num_requests) + otherItems.length;
}

export const openAiResponses: Adapter = {
  routePattern: /(^|\/)responses(\/compact|\/input_tokens|\/[^/]+\/cancel)?$/,
  requestProjection: {
    ...createProjection("model", "input", "max_output_tokens", "background", "service_tier"),
    ...createProjection(...STORED_CONTEXT_FIELDS),
    reasoning: { effort: true },
    tools: { type: true },
  },

  parseRequest(source) {
    const { body } = source;
    return {
      model: readString(body, "model"),
      outputCap: readOutputCap(body, "max_output_tokens"),
      serviceTier: readOption(body, "service_tier"),
      operation: getOperation(source),
      isBackground: readBoolean(body, "background"),
      hasHiddenUsage:
        hasAnyField(body, STORED_CONTEXT_FIELDS) ||
        hasServerTool(body.tools) ||
        isReasoningEnabled(coerceObject(body.reasoning).effort ?? body.reasoning),
    };
  },

  responseProjection: {
    ...RESPONSE_PROJECTION,
    response: RESPONSE_PROJECTION,
    item: { type: true },
  },
  outputFields: OUTPUT_FIELDS,
  significantEventPattern: /"(?:usage"\s*:\s*\{|error"|meta"|response\.(?![\w.]+\.delta"))/,

  findReport(document) {
    const response = findObject(document.response) ?? document;
    const usage = findObject(response.usage);
    if (!usage) return undefined;
    const server_tool_use = { web_search_requests: countServerToolRequests(response) };
    return { server_tool_use, ...usage, service_tier: response.service_tier };
  },
  toRecord: toOpenAiRecord,
  isFinalReport: ({ type }) =>
    type !== "response.created" && type !== "response.queued" && type !== "response.in_progress",
  isDuplicateOutput: ({ type }) =>
    typeof type === "string" && type.startsWith("response.") && !type.endsWith(".delta"),
  revealsHiddenUsage: ({ item }) => coerceObject(item).type === "reasoning",

  // Sends both error formats: the API documents top-level fields, but its clients throw only on
  // `error`.
  formatStreamError: ({ code, message }) =>
    formatServerSentEvent(
      { type: "error", code, message, param: null, error: { type: code, code, message } },
      "error",
    ),
};
