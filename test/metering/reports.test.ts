/** Tests how each adapter parses each usage report format, and how the result is reconciled. */
import { describe, expect, it } from "vitest";
import { encodeException } from "../../src/gateway/metering/framing/aws-event-stream.ts";
import { computeCharge } from "../../src/policy/prices.ts";
import { createModelMeter, encodeBody } from "../support/model-meter.ts";

const RATE = { per_million: { input_tokens: 2e6, cached_input_tokens: 1e6, output_tokens: 10e6 } };

const ROUTES = {
  chat: ["openai", "/v1/chat/completions"],
  responses: ["openai", "/v1/responses"],
  embeddings: ["openai", "/v1/embeddings"],
  anthropic: ["anthropic", "/v1/messages"],
  gemini: ["gemini", "/v1beta/models/m:generateContent"],
  geminiChat: ["gemini", "/v1beta/openai/chat/completions"],
  interactions: ["gemini", "/v1beta/interactions"],
  converse: ["bedrock", "/model/m/converse"],
  invoke: ["bedrock", "/model/m/invoke"],
  ollama: ["ollama", "/api/generate"],
};

/** The estimate of this prompt is 1,000 tokens. */
const PROMPT = { text: "x".repeat(3996) };

/** An array in `response` is sent as server-sent events. */
function measureResponse(route, response, { request = {}, headers = {} } = {}) {
  const meter = createModelMeter(...ROUTES[route], { ...request, body: PROMPT });
  const reader = meter.createReader(headers);
  const events = Array.isArray(response) && response.map((data) => `data: ${JSON.stringify(data)}`);
  reader.addBytes(encodeBody(events ? events.join("\n\n") : response));
  reader.endInput();
  const measured = meter.measureUsage(true);
  return {
    ...measured,
    charge: computeCharge(RATE, measured.usage),
    hasFailed: meter.hasFailed(true),
  };
}

const createChatUsage = (prompt_tokens, completion_tokens, otherFields) => ({
  usage: { prompt_tokens, completion_tokens, ...otherFields },
});
const createMessageUsage = (input_tokens, output_tokens, otherFields) => ({
  input_tokens,
  output_tokens,
  ...otherFields,
});
const createGeminiChunk = (usageMetadata, finishReason) => ({
  candidates: [{ content: { parts: [{ text: "y".repeat(120) }] }, finishReason }],
  usageMetadata,
});
const CHAT_TEXT = { choices: [{ delta: { content: "y".repeat(40) } }] };

// biome-ignore format: one case a row
describe.each([
  ["a total that includes reasoning", "chat", createChatUsage(10, 5, { total_tokens: 515, completion_tokens_details: { reasoning_tokens: 500 } }), 5070, false],
  ["a total above its parts", "geminiChat", createChatUsage(10, 5, { total_tokens: 515 }), 5070, true],
  ["a total below its parts", "chat", createChatUsage(10, 5, { total_tokens: 12 }), 70, true],
  ["only a total", "embeddings", { usage: { total_tokens: 8 } }, 16, false],
  ["input of 0", "chat", createChatUsage(0, 5), 2050, true],
  ["input of null", "chat", createChatUsage(null, 5), 2050, true],
  ["output of 0 after text", "chat", [CHAT_TEXT, createChatUsage(10, 0)], 120, true],
  ["no report", "chat", [CHAT_TEXT], 2100, true],
  ["counts of the wrong type", "chat", createChatUsage("9", 1.5), 2000, true],
  ["usage under choices[0]", "chat", [{ choices: [createChatUsage(300, 200)] }], 2600, false],
  ["usage under choices[0] of a JSON body", "chat", { choices: [createChatUsage(300, 200)] }, 2600, false],
  ["usage under x_groq", "chat", [CHAT_TEXT, { x_groq: createChatUsage(300, 200) }], 2600, false],
  ["num_cached_tokens", "chat", createChatUsage(100, 1, { num_cached_tokens: 60 }), 150, false],
  ["prompt_cache_hit_tokens", "chat", createChatUsage(100, 1, { prompt_cache_hit_tokens: 60 }), 150, false],
  ["billed_units", "embeddings", { meta: { billed_units: { input_tokens: 4 } } }, 8, false],
  ["a compaction iteration", "anthropic", { usage: createMessageUsage(100, 10, { iterations: [createMessageUsage(60_000, 400, { type: "compaction" })] }) }, 124_300, false],
  ["a compaction that message_start describes", "anthropic", [
    { type: "message_start", message: { usage: createMessageUsage(5, 1, { cache_read_input_tokens: 500 }) } },
    { usage: createMessageUsage(100, 10, { cache_read_input_tokens: 0, iterations: [createMessageUsage(5, 40, { type: "compaction", cache_read_input_tokens: 500 }), createMessageUsage(100, 10, { type: "message" })] }) },
  ], 1210, false],
  ["zeros in the last event", "anthropic", [
    { type: "message_start", message: { usage: createMessageUsage(1000, 1, { cache_read_input_tokens: 4000 }) } },
    { type: "message_delta", usage: createMessageUsage(0, 20, { cache_read_input_tokens: 0 }) },
  ], 6200, false],
  ["thoughts and no candidates count", "gemini", createGeminiChunk({ promptTokenCount: 100, thoughtsTokenCount: 50, totalTokenCount: 150 }, "STOP"), 700, false],
  ["a final report that overrides a previous count", "gemini", [
    createGeminiChunk({ promptTokenCount: 100, candidatesTokenCount: 9, totalTokenCount: 109 }),
    createGeminiChunk({ promptTokenCount: 100, thoughtsTokenCount: 50, totalTokenCount: 150 }, "STOP"),
  ], 700, false],
  ["Vertex AI embeddings", "gemini", { predictions: [3, 4].map((token_count) => ({ embeddings: { statistics: { token_count } } })) }, 14, false],
  ["a total without the cache", "converse", { usage: { inputTokens: 3, outputTokens: 2, cacheReadInputTokens: 50, totalTokens: 5 } }, 76, false],
  ["invocation metrics", "invoke", [{ bytes: btoa('{"amazon-bedrock-invocationMetrics":{"inputTokenCount":7,"outputTokenCount":3}}') }], 44, false],
  ["no prompt_eval_count", "ollama", { response: "y", done: true, eval_count: 3 }, 2030, true],
])("%s", (_, route, response, charge, isEstimated) => {
  it(`costs ${charge}, estimated: ${isEstimated}`, () => {
    expect(measureResponse(route, response)).toMatchObject({ charge, isEstimated });
  });
});

// biome-ignore format: one case a row
it.each([
  ["chat", { service_tier: "priority", ...createChatUsage(64, 9, { total_tokens: 73, prompt_tokens_details: { audio_tokens: 44 }, completion_tokens_details: { audio_tokens: 6 } }) },
    { usage: { input_tokens: 64, audio_input_tokens: 44, audio_output_tokens: 6 }, record: { serviceTier: "priority" } }],
  ["chat", createChatUsage(4, 9, { total_tokens: 388, prompt_tokens_details: { audio_tokens: 375 } }),
    { usage: { input_tokens: 379, audio_input_tokens: 375, output_tokens: 9 } }],
  ["responses", { service_tier: "flex", output: [{ type: "web_search_call" }, { type: "message" }], usage: createMessageUsage(5, 1) },
    { usage: { server_tool_requests: 1 }, record: { serviceTier: "flex" } }],
  ["anthropic", { usage: createMessageUsage(1, 1, { speed: "fast", cache_read_input_tokens: 7, cache_creation_input_tokens: 30, cache_creation: { ephemeral_1h_input_tokens: 20 }, server_tool_use: { web_search_requests: 2 } }) },
    { usage: { uncached_input_tokens: 31, cache_write_tokens: 30, cache_write_1h_tokens: 20, server_tool_requests: 2 }, record: { speed: "fast" } }],
  ["anthropic", { usage: createMessageUsage(10, 1, { iterations: [createMessageUsage(10, 1, { type: "message" }), createMessageUsage(25, 2, { type: "advisor_message", model: "big" })] }) },
    { usage: { tokens: 38 }, record: { secondaryModels: [{ model: "big", counts: { input: 25, output: 2 } }] } }],
  ["anthropic", { usage: createMessageUsage(12, 5, { iterations: [createMessageUsage(10, 1, { type: "message", model: "a" }), createMessageUsage(12, 5, { type: "fallback_message", model: "b" })] }) },
    { usage: { tokens: 28 }, record: { secondaryModels: [{ model: "b", counts: { input: 12, output: 5 } }] } }],
  ["gemini", { candidates: [{ groundingMetadata: { webSearchQueries: ["a", "b"] } }], usageMetadata: { promptTokenCount: 50, trafficType: "ON_DEMAND_PRIORITY", promptTokensDetails: [{ modality: "AUDIO", tokenCount: 40 }] } },
    { usage: { audio_input_tokens: 40, server_tool_requests: 2 }, record: { serviceTier: "priority" } }],
  ["interactions", { service_tier: "flex", usage: { total_input_tokens: 9, total_output_tokens: 8, output_tokens_by_modality: [{ modality: "audio", tokens: 8 }], grounding_tool_count: [{ count: 3 }] } },
    { usage: { audio_output_tokens: 8, server_tool_requests: 3 }, record: { serviceTier: "flex" } }],
  ["converse", { serviceTier: { type: "flex" }, performanceConfig: { latency: "optimized" }, usage: { inputTokens: 3, cacheWriteInputTokens: 9, cacheDetails: [{ ttl: "1h", inputTokens: 4 }, { ttl: "5m", inputTokens: 5 }] } },
    { usage: { cache_write_tokens: 9, cache_write_1h_tokens: 4 }, record: { serviceTier: "flex", speed: "optimized" } }],
])("reads the units, tier and models of a %s report (%#)", (route, response, expected) => {
  expect(measureResponse(route, response)).toMatchObject({ ...expected, isEstimated: false });
});

it("reads Bedrock's count headers", () => {
  const headers = {
    "x-amzn-bedrock-input-token-count": "7",
    "x-amzn-bedrock-output-token-count": "3",
  };
  expect(measureResponse("invoke", { generation: "Hello" }, { headers })).toMatchObject({
    charge: 44,
    isEstimated: false,
  });
});

it("treats a Bedrock exception as a failure", () => {
  const headers = { "content-type": "application/vnd.amazon.eventstream" };
  const exception = encodeException("modelStreamErrorException", "The model failed.");
  expect(measureResponse("converse", exception, { headers }).hasFailed).toBe(true);
});

it.each([
  ["timeout_error", { server_timeout_minutes: 15 }, false],
  ["timeout_error", {}, true],
  ["overloaded_error", { server_timeout_minutes: 15 }, true],
  ["invalid_request_error", {}, false],
])("after output, %s with %j is free: %s", (type, request, hasFailed) => {
  const events = [{ delta: { text: "Hello" } }, { type: "error", error: { type } }];
  expect(measureResponse("anthropic", events, { request }).hasFailed).toBe(hasFailed);
});

it("prices each token once, at the most specific unit that has a price", () => {
  const usage = {
    input_tokens: 1000,
    cached_input_tokens: 400,
    uncached_input_tokens: 600,
    cache_write_tokens: 300,
    cache_write_1h_tokens: 100,
    audio_input_tokens: 50,
    output_tokens: 20,
    audio_output_tokens: 5,
  };
  const charges = [
    { input_tokens: 1e6, cache_write_1h_tokens: 10e6 },
    { input_tokens: 1e6, cache_write_tokens: 2e6, cache_write_1h_tokens: 10e6 },
    { input_tokens: 1e6, uncached_input_tokens: 2e6, audio_input_tokens: 10e6 },
    { output_tokens: 1e6, audio_output_tokens: 10e6 },
  ].map((per_million) => computeCharge({ per_million }, usage));
  expect(charges).toEqual([900 + 1000, 700 + 400 + 1000, 400 + 1100 + 500, 15 + 50]);
});
