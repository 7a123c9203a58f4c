/** OpenAI Chat Completions and legacy Completions, and compatible servers. */
import { createProjection, type JsonObject } from "../json-projector.ts";
import type { Adapter } from "./adapter.ts";
import { OUTPUT_FIELDS, toOpenAiRecord, USAGE_PROJECTION } from "./openai-usage.ts";
import { coerceObject, coerceObjects, findObject, formatServerSentEvent } from "./report-fields.ts";
import {
  hasAnyField,
  hasServerTool,
  isReasoningEnabled,
  readBoolean,
  readChoiceCount,
  readObject,
  readOption,
  readOutputCap,
  readString,
} from "./request-fields.ts";

const OUTPUT_CAP_FIELDS = ["max_tokens", "max_completion_tokens"];
const HIDDEN_USAGE_FIELDS = ["web_search_options", "search_parameters", "plugins", "prediction"];

/** Moonshot reports under the first choice, and Groq under `x_groq`. */
const findUsage = ({ usage, choices, x_groq }: JsonObject) =>
  findObject(usage) ??
  findObject(coerceObject(x_groq).usage) ??
  (Array.isArray(choices) ? findObject(coerceObject(choices[0]).usage) : undefined);

export const openAiChat: Adapter = {
  routePattern: /(^|\/)completions$|(^|\/)chat\/completions\/[^/]+$/,
  requestProjection: {
    ...createProjection("model", "messages", "prompt", "stream", "n", "best_of", "audio"),
    ...createProjection("service_tier", "reasoning_effort", ...OUTPUT_CAP_FIELDS),
    ...createProjection(...HIDDEN_USAGE_FIELDS),
    reasoning: { effort: true },
    thinking: { type: true },
    tools: { type: true },
    stream_options: { include_usage: true },
  },

  parseRequest({ body, route }) {
    const includesUsage = readBoolean(readObject(body, "stream_options"), "include_usage");
    const isMetadataUpdate =
      /completions\/[^/]+$/.test(route) && !("messages" in body || "prompt" in body);
    return {
      model: readString(body, "model"),
      outputCap: readOutputCap(body, ...OUTPUT_CAP_FIELDS),
      choiceCount: readChoiceCount(body, "n", "best_of"),
      serviceTier: readOption(body, "service_tier"),
      operation: isMetadataUpdate ? "lookup" : undefined,
      hasHiddenUsage:
        hasAnyField(body, HIDDEN_USAGE_FIELDS) ||
        hasServerTool(body.tools) ||
        isReasoningEnabled(body.reasoning_effort) ||
        isReasoningEnabled(coerceObject(body.reasoning).effort ?? body.reasoning) ||
        isReasoningEnabled(coerceObject(body.thinking).type),
      hasAudioOutput: Boolean(body.audio),
      needsIncludeUsage: readBoolean(body, "stream") && !includesUsage,
    };
  },

  responseProjection: {
    service_tier: true,
    usage: USAGE_PROJECTION,
    x_groq: { usage: USAGE_PROJECTION },
    choices: { finish_reason: true, usage: USAGE_PROJECTION },
  },
  outputFields: OUTPUT_FIELDS,
  significantEventPattern: /"(?:usage"\s*:\s*\{|error")/,

  findReport(document) {
    const usage = findUsage(document);
    return usage && { ...usage, service_tier: document.service_tier };
  },
  toRecord: toOpenAiRecord,
  // With `continuous_usage_stats`, every event has a report.
  isFinalReport: ({ choices }) => coerceObjects(choices).every((choice) => choice.finish_reason),

  formatStreamError: ({ code, message }) =>
    formatServerSentEvent({ error: { message, type: code, param: null, code } }),
};
