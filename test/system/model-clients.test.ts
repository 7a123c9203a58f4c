/** Runs each provider's official client through the gateway against a mock of that provider. */
import { json } from "node:stream/consumers";
import { createBrotliCompress, createGzip } from "node:zlib";
import Anthropic from "@anthropic-ai/sdk";
import {
  BedrockRuntimeClient,
  ConverseCommand,
  ConverseStreamCommand,
} from "@aws-sdk/client-bedrock-runtime";
import { GoogleGenAI } from "@google/genai";
import { FetchHttpHandler } from "@smithy/fetch-http-handler";
import { Ollama } from "ollama";
import OpenAI from "openai";
import { describe, expect, it } from "vitest";
import { describeEachEntryPoint } from "../support/entry-points.ts";
import {
  getExpectedUsage,
  OUTPUT_TEXT,
  RESPONSE_FORMATS,
  TEXT_CHUNKS,
} from "../support/model-responses.ts";
import { createMetered, createTokenLimit, createUniqueId } from "../support/requests.ts";

const PRICE = {
  per_million: { input_tokens: 3_000_001, cached_input_tokens: 300_000, output_tokens: 15_000_000 },
  models: { "small-*": { per_million: { input_tokens: 100_000, output_tokens: 400_000 } } },
};

/** 401 × 3.000001 + 600 × 0.3 + 77 × 15, and 1,001 × 0.1 + 77 × 0.4, each rounded up. */
const CHARGES = { big: 2539, "small-1": 131 };

const messages = [{ role: "user", content: "Hello" }];
const joinStreamText = async (stream, getChunkText) =>
  (await Array.fromAsync(await stream, getChunkText)).join("");

const createOpenAiClient = (baseURL, apiKey) => new OpenAI({ baseURL, apiKey, maxRetries: 0 });

const CLIENTS = {
  async chat(url, key, model, stream) {
    const response = await createOpenAiClient(url, key).chat.completions.create({
      model,
      messages,
      stream,
    });
    // Reading `choices[0]` would throw on the usage event, which has no choices.
    return stream
      ? joinStreamText(response, (chunk) => chunk.choices[0].delta.content)
      : response.choices[0].message.content;
  },
  async responses(url, key, model, stream) {
    const response = await createOpenAiClient(url, key).responses.create({
      model,
      input: "Hello",
      stream,
    });
    return stream ? joinStreamText(response, (chunk) => chunk.delta ?? "") : response.output_text;
  },
  async messages(baseURL, apiKey, model, stream) {
    const client = new Anthropic({ baseURL, apiKey, maxRetries: 0 });
    const response = await client.messages.create({ model, messages, stream, max_tokens: 100 });
    return stream
      ? joinStreamText(response, (chunk) => chunk.delta?.text ?? "")
      : response.content[0].text;
  },
  async gemini(baseUrl, apiKey, model, stream) {
    const { models } = new GoogleGenAI({
      apiKey,
      httpOptions: { baseUrl },
    });
    const requestBody = { model, contents: "Hello" };
    if (stream)
      return joinStreamText(models.generateContentStream(requestBody), (chunk) => chunk.text);
    return (await models.generateContent(requestBody)).text;
  },
  async interactions(baseUrl, apiKey, model, stream) {
    const { interactions } = new GoogleGenAI({ apiKey, httpOptions: { baseUrl } });
    const response = await interactions.create({ model, input: "Hello", stream });
    if (!stream) return response.steps[0].content[0].text;
    return joinStreamText(response, (event) => {
      // The Interactions client yields an error event instead of throwing.
      if (event.event_type === "error") throw new Error(event.error.message);
      return event.delta?.text ?? "";
    });
  },
  async converse(endpoint, token, modelId, stream) {
    const client = new BedrockRuntimeClient({
      endpoint,
      region: "us-east-1",
      token: { token },
      authSchemePreference: ["httpBearerAuth"],
      defaultsMode: "standard",
      // The default handler needs HTTP/2, which the local runtime does not serve.
      requestHandler: new FetchHttpHandler(),
      maxAttempts: 1,
    });
    const input = { modelId, messages: [{ role: "user", content: [{ text: "Hello" }] }] };
    if (!stream)
      return (await client.send(new ConverseCommand(input))).output.message.content[0].text;
    const response = await client.send(new ConverseStreamCommand(input));
    return joinStreamText(response.stream, (event) => event.contentBlockDelta?.delta.text ?? "");
  },
  async ollama(host, key, model, stream) {
    const client = new Ollama({ host, headers: { Authorization: `Bearer ${key}` } });
    const response = await client.chat({ model, messages, stream });
    return stream
      ? joinStreamText(response, (chunk) => chunk.message.content)
      : response.message.content;
  },
};

const COMPRESSORS = { gzip: createGzip, br: createBrotliCompress };

const createMockProvider = (format, encoding) => async (request, response) => {
  const requestBody = await json(request);
  const isStream = requestBody.stream || /alt=sse|-stream$/.test(request.url);
  response.setHeader(
    "Content-Type",
    isStream ? (format.streamType ?? "text/event-stream") : "application/json",
  );
  const output = COMPRESSORS[encoding]?.() ?? response;
  if (output !== response) output.pipe(response.setHeader("Content-Encoding", encoding));
  const includeUsage = Boolean(requestBody.stream_options?.include_usage);
  for (const chunk of isStream
    ? format.events(TEXT_CHUNKS, includeUsage)
    : [JSON.stringify(format.createBody(OUTPUT_TEXT))]) {
    output.write(chunk);
    output.flush?.();
  }
  output.end();
};

const settings = { API_KEY_FROM: "header:x-api-key, header:x-goog-api-key, bearer" };

describeEachEntryPoint({ settings }, (weir) => {
  async function createFixture(meter, limit = 100_000, balance = 1_000_000) {
    const endpoint = { path: `/${createUniqueId("ai")}/*`, meter };
    const customer = await createMetered(weir.admin, {
      endpoint,
      balance,
      price: PRICE,
      limits: [createTokenLimit(limit)],
    });
    return { customer, url: weir.url + customer.path };
  }

  describe.each(Object.entries(RESPONSE_FORMATS))("%s", (name, format) => {
    it("throws in the client when the stream exhausts the balance", async () => {
      const events = format.events(Array(3).fill("y".repeat(40_000)));
      const originClosed = Promise.withResolvers();
      weir.handle = (_request, response) => {
        response.on("close", originClosed.resolve);
        response.setHeader("Content-Type", format.streamType ?? "text/event-stream");
        for (const event of events.slice(0, 2)) response.write(event);
      };
      const { customer, url } = await createFixture(format.meter, 100_000, 70_000);
      await expect(CLIENTS[name](url, customer.secret, "big", true)).rejects.toThrow(
        name === "gemini" ? /balance|Incomplete JSON/ : /balance/,
      );
      await originClosed.promise;
      await expect.poll(customer.getState).toMatchObject({ charged: 70_000, held: 0, reserved: 0 });
    });

    const cases = [false, true].flatMap((stream) =>
      [
        ["identity", "big"],
        ["gzip", "small-1"],
        ["br", "big"],
      ].map((testCase) => [stream, ...testCase]),
    );
    it.each(cases)("is charged exactly (stream: %s, %s, %s)", async (stream, encoding, model) => {
      weir.handle = createMockProvider(format, encoding);
      const { customer, url } = await createFixture(format.meter);
      expect(await CLIENTS[name](url, customer.secret, model, stream)).toBe(OUTPUT_TEXT);
      await expect
        .poll(customer.getState)
        .toMatchObject({ charged: CHARGES[model], held: 0, tokens: 1078, reserved: 0 });
      expect((await customer.listLedger())[0]).toMatchObject({
        usage: getExpectedUsage(format.meter),
        estimated: false,
        model,
      });
    });
  });

  it("forwards the usage event to a client that set include_usage", async () => {
    weir.handle = createMockProvider(RESPONSE_FORMATS.chat);
    const { customer, url } = await createFixture("openai");
    const requestBody = {
      model: "big",
      messages,
      stream: true,
      stream_options: { include_usage: true },
    };
    const chunks = await Array.fromAsync(
      await createOpenAiClient(url, customer.secret).chat.completions.create(requestBody),
    );
    expect(chunks.at(-1).usage.total_tokens).toBe(1078);
  });

  it("stops the OpenAI client from retrying on a long Retry-After", async () => {
    weir.handle = createMockProvider(RESPONSE_FORMATS.chat);
    const { customer, url } = await createFixture("openai", 1000);
    const client = new OpenAI({ baseURL: url, apiKey: customer.secret });
    const requestCompletion = () => client.chat.completions.create({ model: "big", messages });
    await requestCompletion();
    await expect(requestCompletion()).rejects.toMatchObject({ status: 429 });
  });
});
