import * as fc from "fast-check";
import { expect, it } from "vitest";
import { injectIncludeUsage } from "../../src/gateway/metering/include-usage.ts";
import { concatChunks } from "../../src/http/bodies.ts";
import { encodeBody, parseModelRequest } from "../support/model-meter.ts";

const parseRequest = (body, meter = "openai", path = "/v1/chat/completions") =>
  parseModelRequest(meter, path, body);

const createChatBody = (content) => ({ messages: [{ role: "user", content }] });
const BASE64 = "QUJD".repeat(100_000);

it("estimates one token per four characters, and a fixed token count per file", () => {
  const estimateInputTokens = (...args) => parseRequest(...args).inputCounts.input;
  expect(estimateInputTokens(createChatBody("x".repeat(4000)))).toBe(1004);
  const files = [
    { image_url: { url: `data:image/png;base64,${BASE64}` } },
    { source: { type: "base64", data: BASE64 } },
    { inlineData: { data: BASE64 } },
  ];
  for (const file of files)
    expect(estimateInputTokens(createChatBody([file]))).toBeCloseTo(1510, -1.5);
  expect(
    estimateInputTokens(createChatBody([{ source: { data: "a plain document ".repeat(1000) } }])),
  ).toBeGreaterThan(4250);
  expect(estimateInputTokens({ input: [1, 2, 3] })).toBe(3);
});

it("reserves at least one token for each Chinese character", () => {
  const { input } = parseRequest(createChatBody("堰堤".repeat(2000))).inputCounts;
  expect(input).toBeGreaterThanOrEqual(4000);
});

const CHAT = ["openai", "/v1/chat/completions"];
const RESPONSES = ["openai", "/v1/responses"];
const MESSAGES = ["anthropic", "/v1/messages"];
const GEMINI = ["gemini", "/v1beta/models/m:generateContent"];
const CONVERSE = ["bedrock", "/model/m/converse"];

it.each([
  [{ max_tokens: 10, max_completion_tokens: 30, n: 2 }, CHAT, 30, 2],
  [{ max_output_tokens: 7, max_tokens: 9 }, RESPONSES, 7, 1],
  [{ max_output_tokens: 7 }, CHAT, undefined, 1],
  [{ max_tokens: -1 }, CHAT, undefined, 1],
  [{ max_tokens: null, prompt: ["a", "b", "c"], best_of: 2 }, CHAT, undefined, 6],
  [{ max_tokens: 5, tools: [{ max_tokens: 1 }] }, MESSAGES, 5, 1],
  [{ generationConfig: { maxOutputTokens: 9, candidateCount: 3 } }, GEMINI, 9, 3],
  [{ generation_config: { max_output_tokens: 8 } }, GEMINI, 8, 1],
  [{ generation_config: { max_output_tokens: 6 } }, ["gemini", "/v1beta/interactions"], 6, 1],
  [{ inferenceConfig: { maxTokens: 4 } }, CONVERSE, 4, 1],
  [{ options: { num_predict: 3 } }, ["ollama", "/api/chat"], 3, 1],
])("extracts the output cap and the choice count from %j", (body, route, cap, choiceCount) => {
  const request = parseRequest(body, ...route);
  expect([request.outputCap?.value, request.choiceCount]).toEqual([cap, choiceCount]);
});

it.each([
  [{ service_tier: "priority" }, CHAT, "serviceTier", "service_tier"],
  [{ service_tier: "priority" }, RESPONSES, "serviceTier", "service_tier"],
  [{ speed: "priority" }, MESSAGES, "speed", "speed"],
  [{ serviceTier: "priority" }, GEMINI, "serviceTier", "serviceTier"],
  [{ serviceTier: { type: "priority" } }, CONVERSE, "serviceTier", "serviceTier.type"],
])("extracts the requested tier or speed from %j", (body, route, option, field) => {
  expect(parseRequest(body, ...route)[option]).toEqual({ field, value: "priority" });
});

it.each([
  [{ previous_response_id: "resp_1" }, RESPONSES, true],
  [{ input: [{ content: [{ file_id: "file_1" }] }] }, RESPONSES, true],
  [{ tools: [{ type: "web_search" }] }, RESPONSES, true],
  [{ reasoning_effort: "high" }, CHAT, true],
  [{ thinking: { type: "adaptive" } }, MESSAGES, true],
  [{ contents: [{ parts: [{ fileData: { fileUri: "files/1" } }] }] }, GEMINI, true],
  [{ previous_response_id: null, reasoning: { effort: "none" } }, RESPONSES, false],
  [{ tools: [{ type: "function" }] }, CHAT, false],
  [{ thinking: { type: "disabled" } }, MESSAGES, false],
])("detects usage that cannot be estimated in %j", (body, route, expected) => {
  expect(parseRequest(body, ...route).hasHiddenUsage).toBe(expected);
});

it("extracts a Bedrock model that is an ARN", () => {
  const path = "/model/arn%3Aaws%3Abedrock%3A%3Afoundation-model%2Fbig-v1%3A0/converse";
  expect(parseRequest({}, "bedrock", path).model).toBe(
    "arn:aws:bedrock::foundation-model/big-v1:0",
  );
});

it("extracts Gemini's model from a mixed-case, percent-encoded path", () => {
  const path = "/v1beta/models/Big%2Dmodel%3AgenerateContent";
  expect(parseRequest({ model: "small" }, "gemini", path).model).toBe("big-model");
});

it.each([
  ['{"model":"small","model":"big"}', "model must appear only once"],
  ['{"model":"small","mod\\u0065l":"big"}', "model must appear only once"],
  ['{"Model":"big"}', "Model must be spelled model"],
  ['{"max_to\u212Aens":1}', "must be spelled max_tokens"],
  ['{"stream_options":{"include_usage":true,"include_usage":false}}', "must appear only once"],
  ['{"max_tokens":"100000"}', "max_tokens must be an integer"],
  ['{"n":-1}', "n must be 0 or more"],
  ['{"n":[8]}', "n must be an integer"],
  ['{"stream":"true"}', "stream must be true or false"],
  ['{"model":["big"]}', "model must be a string"],
  ['{"model":"a"}{"model":"b"}', "valid JSON"],
  ['{"model":"a"', "valid JSON"],
  ['[{"model":"a"}]', "a JSON object"],
  ["[{}]", "a JSON object"],
  [Uint8Array.of(0x7b, 0x22, 0xff, 0x22, 0x3a, 0x31, 0x7d), "UTF-8"],
])("rejects %s", (body, message) => expect(() => parseRequest(body)).toThrow(message));

it("sets include_usage and preserves the rest of the body", async () => {
  const options = fc.constantFrom(
    undefined,
    null,
    {},
    { include_usage: false, include_obfuscation: false },
    { vendor: { include_usage: false, levels: [1, null] }, include_usage: null, last: null },
  );
  const checkUsageRequested = (content, stream_options, chunkSize) => {
    const body = {
      ...createChatBody(content),
      stream_options,
      tools: { stream_options: 1 },
      stream: true,
    };
    const bytes = encodeBody(` ${JSON.stringify(body)}`);
    const chunks = Array.from({ length: Math.ceil(bytes.length / chunkSize) }, (_, index) =>
      bytes.slice(index * chunkSize, (index + 1) * chunkSize),
    );
    const sent = concatChunks(injectIncludeUsage(chunks, parseRequest(body).hasStreamOptions));
    expect(JSON.parse(new TextDecoder().decode(sent))).toEqual(
      JSON.parse(
        JSON.stringify({ ...body, stream_options: { ...stream_options, include_usage: true } }),
      ),
    );
    expect(parseRequest(sent).needsIncludeUsage).toBe(false);
  };
  await fc.assert(
    fc.property(fc.jsonValue(), options, fc.integer({ min: 1, max: 50 }), checkUsageRequested),
    {
      seed: 1,
    },
  );
});
