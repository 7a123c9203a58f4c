/** The `usage` object that OpenAI's APIs share, and the variations of compatible servers. */
import { createProjection, type JsonObject, type Projection } from "../json-projector.ts";
import type { UsageRecord } from "../usage-record.ts";
import { coerceCount, coerceObject, coerceString, findObject } from "./report-fields.ts";

const INPUT_DETAILS: Projection = {
  ...createProjection("cached_tokens", "cache_write_tokens", "audio_tokens"),
  cache_write_tokens_details: { ttl_12h_tokens: true },
};
const OUTPUT_DETAILS = createProjection("reasoning_tokens", "audio_tokens");

export const USAGE_PROJECTION: Projection = {
  ...createProjection("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"),
  ...createProjection("total_tokens", "reasoning_tokens", "seconds"),
  ...createProjection("cached_tokens", "num_cached_tokens", "prompt_cache_hit_tokens"),
  prompt_tokens_details: INPUT_DETAILS,
  input_tokens_details: INPUT_DETAILS,
  input_token_details: INPUT_DETAILS,
  completion_tokens_details: OUTPUT_DETAILS,
  output_tokens_details: OUTPUT_DETAILS,
  server_tool_use: { web_search_requests: true },
  server_tool_use_details: { web_search_requests: true },
  billed_units: createProjection("input_tokens", "output_tokens"),
};

export const OUTPUT_FIELDS = new Set([
  "content",
  "text",
  "delta",
  "refusal",
  "arguments",
  "transcript",
  "thinking",
  "reasoning",
  "reasoning_content",
]);

export function toOpenAiRecord(report: JsonObject): UsageRecord {
  // Cohere reports billed usage in a nested object.
  const usage = findObject(report.billed_units) ?? report;
  const inputDetails = coerceObject(
    usage.prompt_tokens_details ?? usage.input_tokens_details ?? usage.input_token_details,
  );
  const outputDetails = coerceObject(
    usage.completion_tokens_details ?? usage.output_tokens_details,
  );
  // Some servers send the field names of both APIs.
  let input = coerceCount(usage.prompt_tokens) || coerceCount(usage.input_tokens);
  let output = coerceCount(usage.completion_tokens) || coerceCount(usage.output_tokens);
  const totalTokens = coerceCount(usage.total_tokens);
  const audioInput = coerceCount(inputDetails.audio_tokens);
  const reasoning =
    coerceCount(outputDetails.reasoning_tokens) || coerceCount(usage.reasoning_tokens);
  // Mistral counts audio outside the input, and xAI counts reasoning outside the output.
  const remainder = totalTokens - input - output;
  if (audioInput > input || remainder === audioInput || remainder === audioInput + reasoning)
    input += audioInput;
  if (totalTokens - input - output === reasoning) output += reasoning;
  const serverTools = coerceObject(usage.server_tool_use_details ?? usage.server_tool_use);
  return {
    counts: {
      input,
      cachedInput:
        coerceCount(inputDetails.cached_tokens) ||
        coerceCount(usage.cached_tokens) ||
        coerceCount(usage.num_cached_tokens) ||
        coerceCount(usage.prompt_cache_hit_tokens),
      cacheWrite: coerceCount(inputDetails.cache_write_tokens),
      cacheWrite1h: coerceCount(
        coerceObject(inputDetails.cache_write_tokens_details).ttl_12h_tokens,
      ),
      audioInput,
      output,
      audioOutput: coerceCount(outputDetails.audio_tokens),
      serverToolRequests: coerceCount(serverTools.web_search_requests),
    },
    totalTokens,
    serviceTier: coerceString(report.service_tier),
  };
}
