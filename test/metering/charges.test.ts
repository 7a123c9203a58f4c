/** Requests to models through the gateway: what is reserved, read and charged. */
import { describe, expect, it } from "vitest";
import { concatChunks } from "../../src/http/bodies.ts";
import { createIsolate } from "../support/isolate.ts";
import { encodeBody } from "../support/model-meter.ts";
import { RESPONSE_FORMATS } from "../support/model-responses.ts";
import {
  createKey,
  createMetered,
  createPostInit,
  createTokenLimit,
  createUniqueId,
} from "../support/requests.ts";

const PRICE = { per_million: { input_tokens: 2e6, cached_input_tokens: 1e6, output_tokens: 10e6 } };
const CHAT_PATH = "/v1/chat/completions";
const CHAT_REQUEST = { model: "m", messages: [{ role: "user", content: "Hello" }] };

async function setUpGateway(createResponse, { endpoint, key, ...terms } = {}) {
  const gateway = createIsolate({}, createResponse);
  const customer = await createMetered(gateway.admin, {
    endpoint: { path: `/${createUniqueId("ai")}/*`, meter: "openai", ...endpoint },
    price: PRICE,
    limits: [createTokenLimit(100_000)],
    ...terms,
  });
  const caller = key ? await createKey(gateway.admin, customer.orgId, key) : customer;
  async function sendRequest(path, init) {
    const response = await gateway.sendRequest(caller, customer.path + path, init);
    const text = Buffer.from(await response.arrayBuffer()).toString();
    await gateway.waitForBackgroundTasks();
    return { status: response.status, text, ...(await customer.getState()) };
  }
  return { customer, sendRequest };
}

const createUsageResponse = (usage) => () => Response.json({ usage });

it("charges the report of a chat request that has another API's options", async () => {
  const { sendRequest } = await setUpGateway(
    createUsageResponse({ prompt_tokens: 9, completion_tokens: 30_000 }),
  );
  const body = { ...CHAT_REQUEST, background: true, max_output_tokens: 1 };
  expect(await sendRequest(CHAT_PATH, createPostInit(body))).toMatchObject({
    tokens: 30_009,
    charged: 300_018,
  });
});

it("charges the report of a background Responses stream", async () => {
  const response = { usage: { input_tokens: 10, output_tokens: 10 } };
  const event = `data: ${JSON.stringify({ type: "response.completed", response })}\n\n`;
  const { sendRequest } = await setUpGateway(() => new Response(event));
  const init = createPostInit({ model: "m", input: "Hi", background: true, stream: true });
  expect(await sendRequest("/v1/responses", init)).toMatchObject({ charged: 120 });
});

it.each([
  ["openai", "/v1/responses/resp_1", {}],
  ["openai", "/v1/responses/resp_1/cancel", { method: "POST" }],
  ["openai", "/v1/chat/completions/chat_1", createPostInit({ metadata: {} })],
  ["gemini", "/v1beta/interactions/1", {}],
])("uses no units for a stored response: %s %s", async (meter, path, init) => {
  const { sendRequest } = await setUpGateway(
    createUsageResponse({ input_tokens: 10, output_tokens: 10, total_input_tokens: 10 }),
    { endpoint: { meter }, price: { models: { m: PRICE } } },
  );
  expect(await sendRequest(path, init)).toMatchObject({ status: 200, tokens: 0, charged: 0 });
});

it("meters a GET that overrides its method", async () => {
  const { sendRequest } = await setUpGateway(createUsageResponse({ prompt_tokens: 10 }));
  const init = { headers: { "X-HTTP-Method-Override": "POST" } };
  expect(await sendRequest(CHAT_PATH, init)).toMatchObject({ charged: 20 });
});

it.each([
  ["openai", "/v1/responses/input_tokens", { input_tokens: 9 }, 0],
  ["anthropic", "/v1/messages/count_tokens", { input_tokens: 9 }, 0],
  ["gemini", "/v1beta/models/m:countTokens", { totalTokens: 9 }, 0],
  ["bedrock", "/model/m/count-tokens", { inputTokens: 9 }, 0],
  ["anthropic", "/v1/messages/count_tokens", { usage: { input_tokens: 9 } }, 18],
])("a token count at %s %s that returns %j costs %i", async (meter, path, body, charged) => {
  const { sendRequest } = await setUpGateway(() => Response.json(body), { endpoint: { meter } });
  expect(await sendRequest(path, createPostInit(CHAT_REQUEST))).toMatchObject({ charged });
});

it("rejects a WebSocket upgrade on a token meter", async () => {
  const { sendRequest } = await setUpGateway();
  expect(await sendRequest("/v1/realtime", { headers: { Upgrade: "websocket" } })).toMatchObject({
    status: 422,
    text: expect.stringContaining("WebSocket"),
  });
});

it("charges a 504 under the client's own server_timeout_minutes", async () => {
  const error = { type: "error", error: { type: "timeout_error" } };
  const { sendRequest } = await setUpGateway(() => Response.json(error, { status: 504 }), {
    endpoint: { meter: "anthropic" },
  });
  const init = createPostInit({ ...CHAT_REQUEST, max_tokens: 100, server_timeout_minutes: 15 });
  expect(await sendRequest("/v1/messages", init)).toMatchObject({ status: 504, charged: 1012 });
});

it("leaves stream_options out with include_usage: false", async () => {
  const { sendRequest } = await setUpGateway(
    async (request) => new Response(await request.text()),
    {
      endpoint: { include_usage: false },
    },
  );
  const init = createPostInit({ ...CHAT_REQUEST, stream: true });
  expect((await sendRequest(CHAT_PATH, init)).text).toBe(init.body);
});

it("names the largest cap that the balance covers in a 402", async () => {
  const { sendRequest } = await setUpGateway(createUsageResponse({}), { balance: 1015 });
  const sendWithCap = (max_tokens) =>
    sendRequest(CHAT_PATH, createPostInit({ ...CHAT_REQUEST, max_tokens }));
  expect(await sendWithCap(101)).toMatchObject({
    status: 402,
    text: expect.stringContaining("max_tokens of 100 or lower"),
  });
  expect((await sendWithCap(100)).status).toBe(200);
});

it("enforces a limit on a new unit", async () => {
  const usage = { input_tokens: 1, output_tokens: 1, server_tool_use: { web_search_requests: 2 } };
  const { sendRequest } = await setUpGateway(createUsageResponse(usage), {
    endpoint: { meter: "anthropic" },
    price: { per_million: { server_tool_requests: 10_000e6 } },
    limits: [createTokenLimit(2, "server_tool_requests")],
  });
  const sendMessage = () => sendRequest("/v1/messages", createPostInit(CHAT_REQUEST));
  expect(await sendMessage()).toMatchObject({ server_tool_requests: 2, charged: 20_000 });
  expect((await sendMessage()).status).toBe(429);
});

describe("a transcription upload", () => {
  function createUpload(...models) {
    const body = new FormData();
    body.append("file", new Blob([new Uint8Array(40_000)]), "speech.mp3");
    for (const model of models) body.append("model", model);
    return { method: "POST", body };
  }
  const PATH = "/v1/audio/transcriptions";
  const usage = { input_tokens: 14, output_tokens: 4, input_token_details: { audio_tokens: 10 } };

  it.each([
    ["tokens", () => Response.json({ text: "Hi", usage }), 10, 68, false],
    ["seconds", () => Response.json({ text: "Hi", usage: { seconds: 3 } }), 30, 70, true],
    ["plain text", () => new Response("y".repeat(40)), 100, 300, true],
  ])("is charged for a response with %s", async (_, createResponse, audio, charged, estimated) => {
    const terms = { price: { models: { m: PRICE } } };
    const { customer, sendRequest } = await setUpGateway(createResponse, terms);
    expect(await sendRequest(PATH, createUpload("m"))).toMatchObject({ charged });
    expect((await customer.listLedger())[0]).toMatchObject({
      usage: { audio_input_tokens: audio },
      estimated,
    });
  });

  it("is rejected if it names two models", async () => {
    const { sendRequest } = await setUpGateway();
    expect((await sendRequest(PATH, createUpload("a", "b"))).status).toBe(422);
  });
});

describe.each(Object.entries(RESPONSE_FORMATS))("a long %s stream", (_, format) => {
  /**
   * 20,000 tokens in 100 events, with chunk boundaries inside events. The reported usage is 77
   * tokens.
   */
  function createStream() {
    const bytes = concatChunks(format.events(Array(100).fill("y".repeat(800))).map(encodeBody));
    let offset = 0;
    const pull = (controller) => {
      controller.enqueue(bytes.slice(offset, offset + 3333));
      offset += 3333;
      if (offset >= bytes.length) controller.close();
    };
    const headers = { "Content-Type": format.streamType ?? "text/event-stream" };
    return new Response(new ReadableStream({ type: "bytes", pull }), { headers });
  }
  async function sendLongRequest(terms) {
    const endpoint = { meter: format.meter, reserve: { output_tokens: 100 } };
    const price = { per_million: { output_tokens: 1e6 } };
    const { sendRequest } = await setUpGateway(createStream, { endpoint, price, ...terms });
    return sendRequest(format.path, createPostInit({ ...CHAT_REQUEST, stream: true }));
  }

  it("extends its reservation, and settles once", async () => {
    const result = await sendLongRequest({});
    expect(result).toMatchObject({ charged: 77, tokens: 1078, held: 0, reserved: 0 });
  });

  it("extends its hold from the allowance, and returns the unused part", async () => {
    const result = await sendLongRequest({ allowance: 50_000, balance: 0 });
    expect(result).toMatchObject({ allowance_left: 50_000 - 77, held: 0 });
  });

  it.each([
    ["an allowance and a balance", { allowance: 500, balance: 300 }, /balance/],
    ["a daily cap", { key: { daily_cap: 300 } }, /daily cap/],
    ["funds", { balance: 300 }, /balance/],
    ["a limit", { limits: [createTokenLimit(300)] }, /limit/],
  ])("ends with an error event when it exhausts %s", async (_, terms, messagePattern) => {
    const { text, charged, held, reserved } = await sendLongRequest(terms);
    expect(text.slice(text.lastIndexOf("yyyy"))).toMatch(messagePattern);
    expect([held, reserved]).toEqual([0, 0]);
    expect(charged).toBeGreaterThan(0);
  });
});
