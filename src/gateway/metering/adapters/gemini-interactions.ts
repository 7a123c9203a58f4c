/** The Gemini Interactions API. */
import { createProjection, type JsonObject, type Projection } from "../json-projector.ts";
import { type UsageRecord, ZERO_COUNTS } from "../usage-record.ts";
import type { Adapter } from "./adapter.ts";
import {
  coerceCount,
  coerceObject,
  coerceString,
  findObject,
  formatServerSentEvent,
  sumFields,
  sumItems,
} from "./report-fields.ts";
import {
  hasAnyField,
  hasServerTool,
  readBoolean,
  readObject,
  readOption,
  readOutputCap,
  readString,
} from "./request-fields.ts";

const HIDDEN_USAGE_FIELDS = [
  "previous_interaction_id",
  "continuation_token",
  "cached_content",
  "agent",
];

const MODALITY_PROJECTION = createProjection("modality", "tokens");
const USAGE_PROJECTION: Projection = {
  ...createProjection("total_input_tokens", "total_tool_use_tokens", "total_cached_tokens"),
  ...createProjection("total_output_tokens", "total_thought_tokens", "total_tokens"),
  input_tokens_by_modality: MODALITY_PROJECTION,
  cached_tokens_by_modality: MODALITY_PROJECTION,
  output_tokens_by_modality: MODALITY_PROJECTION,
  grounding_tool_count: { count: true },
};
const INTERACTION_PROJECTION: Projection = {
  usage: USAGE_PROJECTION,
  service_tier: true,
  status: true,
};

const countAudioTokens = (details: unknown) =>
  sumItems(details, "tokens", ({ modality }) => modality === "audio");

const toRecord = (usage: JsonObject): UsageRecord => ({
  counts: {
    ...ZERO_COUNTS,
    input: sumFields(usage, "total_input_tokens", "total_tool_use_tokens"),
    cachedInput: coerceCount(usage.total_cached_tokens),
    audioInput: Math.max(
      0,
      countAudioTokens(usage.input_tokens_by_modality) -
        countAudioTokens(usage.cached_tokens_by_modality),
    ),
    output: sumFields(usage, "total_output_tokens", "total_thought_tokens"),
    audioOutput: countAudioTokens(usage.output_tokens_by_modality),
    serverToolRequests: sumItems(usage.grounding_tool_count, "count"),
  },
  totalTokens: coerceCount(usage.total_tokens),
  serviceTier: coerceString(usage.service_tier),
});

export const geminiInteractions: Adapter = {
  routePattern: /(^|\/)interactions(\/[^/]+[/:]cancel)?$/,
  requestProjection: {
    ...createProjection("model", "input", "background", "service_tier", ...HIDDEN_USAGE_FIELDS),
    generation_config: createProjection("max_output_tokens", "thinking_level", "speech_config"),
    tools: { type: true },
  },

  parseRequest({ body, route }) {
    const config = readObject(body, "generation_config");
    return {
      model: readString(body, "agent") ?? readString(body, "model"),
      outputCap: readOutputCap(config, "max_output_tokens"),
      serviceTier: readOption(body, "service_tier"),
      operation: route.endsWith("cancel") && Object.keys(body).length === 0 ? "lookup" : undefined,
      isBackground: readBoolean(body, "background"),
      hasHiddenUsage:
        hasAnyField(body, HIDDEN_USAGE_FIELDS) ||
        hasServerTool(body.tools) ||
        Boolean(config.thinking_level),
      hasAudioOutput: Boolean(config.speech_config),
    };
  },

  responseProjection: {
    ...INTERACTION_PROJECTION,
    event_type: true,
    interaction: INTERACTION_PROJECTION,
    metadata: { total_usage: USAGE_PROJECTION },
    step: { type: true },
  },
  outputFields: new Set(["text", "arguments"]),

  findReport(document) {
    const interaction = findObject(document.interaction) ?? document;
    const usage = findObject(interaction.usage ?? coerceObject(document.metadata).total_usage);
    return usage && { ...usage, service_tier: interaction.service_tier };
  },
  toRecord,
  isFinalReport: ({ event_type, status }) =>
    event_type
      ? event_type === "interaction.completed" || event_type === "interaction.complete"
      : status !== "in_progress" && status !== "queued",
  isDuplicateOutput: ({ interaction }) => interaction !== undefined,
  revealsHiddenUsage: ({ step }) => coerceObject(step).type === "thought",

  formatStreamError: ({ code, message }) =>
    formatServerSentEvent({ event_type: "error", error: { code, message } }, "error"),
};
