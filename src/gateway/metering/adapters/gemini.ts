/** Gemini's `generateContent` and embedding methods, on the Gemini API and on Vertex AI. */
import { createProjection, type JsonObject } from "../json-projector.ts";
import { type UsageRecord, ZERO_COUNTS } from "../usage-record.ts";
import type { Adapter } from "./adapter.ts";
import {
  coerceCount,
  coerceObject,
  coerceObjects,
  coerceString,
  findObject,
  sumFields,
  sumItems,
} from "./report-fields.ts";
import {
  hasAnyField,
  readChoiceCount,
  readHeaderOption,
  readModelFromPath,
  readObject,
  readOption,
  readOutputCap,
} from "./request-fields.ts";

const MODEL_PATTERN = /\b(?:tuned)?models\/([^/:]+)/g;

// The API accepts each field in camelCase and in snake_case.
const OUTPUT_CAP_FIELDS = ["maxOutputTokens", "max_output_tokens"];
const CHOICE_FIELDS = ["candidateCount", "candidate_count"];
const THINKING_FIELDS = ["thinkingConfig", "thinking_config"];
const SPEECH_FIELDS = ["speechConfig", "speech_config"];
const CACHE_FIELDS = ["cachedContent", "cached_content"];
const FUNCTION_FIELDS = ["functionDeclarations", "function_declarations"];

const CONFIG_PROJECTION = createProjection(
  ...OUTPUT_CAP_FIELDS,
  ...CHOICE_FIELDS,
  ...THINKING_FIELDS,
  ...SPEECH_FIELDS,
);
const MODALITY_PROJECTION = createProjection("modality", "tokenCount");

const countAudioTokens = (details: unknown) =>
  sumItems(details, "tokenCount", ({ modality }) => modality === "AUDIO");

function countSearchQueries(candidates: unknown): number {
  return coerceObjects(candidates).reduce((sum, { groundingMetadata }) => {
    const queries = coerceObject(groundingMetadata).webSearchQueries;
    return sum + (Array.isArray(queries) ? queries.length : 0);
  }, 0);
}

/** Vertex AI reports the tier as a traffic type, such as `ON_DEMAND_PRIORITY`. */
function getServiceTier({ serviceTier, trafficType }: JsonObject): string | undefined {
  if (trafficType === "ON_DEMAND") return coerceString(serviceTier) ?? "standard";
  return (
    coerceString(serviceTier) ?? coerceString(trafficType)?.replace("ON_DEMAND_", "").toLowerCase()
  );
}

const toRecord = (usage: JsonObject): UsageRecord => ({
  counts: {
    ...ZERO_COUNTS,
    input: sumFields(usage, "promptTokenCount", "toolUsePromptTokenCount"),
    cachedInput: coerceCount(usage.cachedContentTokenCount),
    audioInput: Math.max(
      0,
      countAudioTokens(usage.promptTokensDetails) - countAudioTokens(usage.cacheTokensDetails),
    ),
    output: sumFields(usage, "candidatesTokenCount", "thoughtsTokenCount"),
    audioOutput: countAudioTokens(usage.candidatesTokensDetails),
    serverToolRequests: coerceCount(usage.searchQueryCount),
  },
  totalTokens: coerceCount(usage.totalTokenCount),
  serviceTier: getServiceTier(usage),
});

export const gemini: Adapter = {
  requestProjection: {
    ...createProjection("serviceTier", "service_tier", ...CACHE_FIELDS),
    generationConfig: CONFIG_PROJECTION,
    generation_config: CONFIG_PROJECTION,
    tools: createProjection(...FUNCTION_FIELDS),
  },

  parseRequest({ body, path, route, headers }) {
    const config = {
      ...readObject(body, "generationConfig"),
      ...readObject(body, "generation_config"),
    };
    return {
      model: readModelFromPath(path, MODEL_PATTERN),
      outputCap: readOutputCap(config, ...OUTPUT_CAP_FIELDS),
      choiceCount: readChoiceCount(config, ...CHOICE_FIELDS),
      serviceTier:
        readOption(body, "serviceTier") ??
        readOption(body, "service_tier") ??
        readHeaderOption(headers, "X-Vertex-AI-LLM-Shared-Request-Type"),
      operation: /:(count|compute)tokens$/.test(route) ? "count" : undefined,
      hasHiddenUsage:
        hasAnyField(body, CACHE_FIELDS) ||
        hasAnyField(config, THINKING_FIELDS) ||
        coerceObjects(body.tools).some((tool) => !hasAnyField(tool, FUNCTION_FIELDS)),
      hasAudioOutput: hasAnyField(config, SPEECH_FIELDS),
    };
  },

  responseProjection: {
    usageMetadata: {
      ...createProjection("promptTokenCount", "toolUsePromptTokenCount", "cachedContentTokenCount"),
      ...createProjection("candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount"),
      ...createProjection("serviceTier", "trafficType"),
      promptTokensDetails: MODALITY_PROJECTION,
      cacheTokensDetails: MODALITY_PROJECTION,
      candidatesTokensDetails: MODALITY_PROJECTION,
    },
    candidates: { finishReason: true, groundingMetadata: { webSearchQueries: {} } },
    predictions: { embeddings: { statistics: { token_count: true } } },
  },
  outputFields: new Set(["text"]),

  findReport({ usageMetadata, candidates, predictions }) {
    if (predictions) {
      // Vertex AI's `predict` reports each embedding separately.
      const statistics = coerceObjects(predictions).map(
        (item) => coerceObject(item.embeddings).statistics,
      );
      return { promptTokenCount: sumItems(statistics, "token_count") };
    }
    const usage = findObject(usageMetadata);
    return usage && { ...usage, searchQueryCount: countSearchQueries(candidates) };
  },
  toRecord,
  isFinalReport: ({ candidates }) => coerceObjects(candidates).every((item) => item.finishReason),

  // The error has no `data:` prefix, even in an event stream. The official clients expect that.
  formatStreamError: ({ status, message }) =>
    JSON.stringify({
      error: { code: status, message, status: status < 500 ? "RESOURCE_EXHAUSTED" : "UNAVAILABLE" },
    }),
};
