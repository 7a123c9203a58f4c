/** Verifies the counted usage and the charge for each outcome of a metered request. */
import { once } from "node:events";
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { expect, it } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { describeEachEntryPoint } from "../support/entry-points.ts";
import { OUTPUT_TEXT, RESPONSE_FORMATS, TEXT_CHUNKS } from "../support/model-responses.ts";
import {
  countByStatus,
  createConcurrencyLimit,
  createMetered,
  createPostInit,
  createTokenLimit,
  runConcurrently,
  withApiKey,
} from "../support/requests.ts";

/** Estimated at 104 input tokens, so with `max_tokens` it reserves 1,104. */
const PROMPT = {
  model: "m",
  max_tokens: 1000,
  messages: [{ role: "user", content: "x".repeat(400) }],
};
const STREAMING_PROMPT = { ...PROMPT, stream: true };
const MODEL_TERMS = {
  endpoint: { meter: "openai" },
  price: { per_million: { input_tokens: 1_000_000, output_tokens: 2_000_000 } },
  limits: [createTokenLimit(100_000), createConcurrencyLimit(5)],
};
const EXPORT_TERMS = {
  endpoint: { meter: "origin", reserve: { rows: 100 } },
  price: { call: 5, per_million: { rows: 2_000_000 } },
  limits: [createTokenLimit(1000, "rows"), createConcurrencyLimit(5)],
};
const RELEASED_STATE = { held: 0, reserved: 0, slots: 0 };
const REPORTED_STATE = { ...RELEASED_STATE, tokens: 1078, charged: 1155 };

const [FORTY_CHARACTER_EVENT] = RESPONSE_FORMATS.chat.events(["y".repeat(40)]);
const sendJsonResponse = (response) =>
  response.end(JSON.stringify(RESPONSE_FORMATS.chat.createBody(OUTPUT_TEXT)));
const startEventStream = (response) =>
  response.writeHead(200, { "Content-Type": "text/event-stream" });

describeEachEntryPoint({ isolates: 4 }, (weir) => {
  async function createFixture(terms, writeResponse) {
    const originRequests = [];
    weir.handle = async (incoming, response) => {
      const body = await buffer(incoming);
      originRequests.push({
        headers: incoming.headers,
        body,
        response,
        closed: once(response, "close"),
      });
      writeResponse?.(response);
    };
    const customer = await createMetered(weir.admin, terms);
    return {
      customer,
      originRequests,
      sendRequest: (body = PROMPT, headers, requestIndex) =>
        weir.sendRequest(customer, customer.path, createPostInit(body, headers), requestIndex),
      openRequest(body, headers) {
        const options = { ...withApiKey(customer, { method: "POST", headers }), agent: false };
        return request(weir.url + customer.path, options)
          .on("error", () => {})
          .end(JSON.stringify(body));
      },
      waitForState: (state) =>
        expect.poll(customer.getState, { timeout: 5000 }).toMatchObject(state),
      getLastLedgerEntry: async () => (await customer.listLedger())[0],
    };
  }

  async function disconnectAfterFirstChunk(clientRequest) {
    const [response] = await once(clientRequest, "response");
    await once(response, "data");
    clientRequest.socket.resetAndDestroy();
  }

  it("reserves before forwarding, and replaces the reservation with the reported usage", async () => {
    const { sendRequest, originRequests, waitForState } = await createFixture(MODEL_TERMS);
    const pendingResponse = sendRequest();
    await waitForState({ tokens: 1104, slots: 1, held: 2104, charged: 0 });
    await expect.poll(() => originRequests.length).toBe(1);
    sendJsonResponse(originRequests[0].response.setHeader("X-RateLimit-Limit-Tokens", "7"));
    const { headers } = await pendingResponse;
    expect(["limit", "remaining"].map((name) => headers.get(`x-ratelimit-${name}-tokens`))).toEqual(
      ["100000", "98896"],
    );
    expect([headers.get("x-ratelimit-reset-tokens"), headers.get("RateLimit-Limit")]).toEqual([
      expect.stringMatching(/^\d+s$/),
      null,
    ]);
    await waitForState(REPORTED_STATE);
  });

  it("counts usage above the reservation in full, and caps the charge at the balance", async () => {
    const { sendRequest, waitForState, getLastLedgerEntry } = await createFixture(
      { ...MODEL_TERMS, balance: 200 },
      sendJsonResponse,
    );
    await sendRequest({ ...PROMPT, max_tokens: 1 });
    await waitForState({ ...REPORTED_STATE, charged: 200 });
    expect((await getLastLedgerEntry()).uncollected).toBe(955);
  });

  it("estimates the usage of a successful response with no usage report", async () => {
    const { sendRequest, waitForState, getLastLedgerEntry } = await createFixture(
      MODEL_TERMS,
      (response) => startEventStream(response).end(FORTY_CHARACTER_EVENT),
    );
    await sendRequest(STREAMING_PROMPT);
    await waitForState({ ...RELEASED_STATE, tokens: 114, charged: 124 });
    expect((await getLastLedgerEntry()).estimated).toBe(true);
    expect(JSON.stringify(weir.logs)).toContain("usage_estimated");
  });

  it("cancels a stream when the client disconnects, and charges for the delivered output", async () => {
    const { openRequest, originRequests, waitForState } = await createFixture(
      MODEL_TERMS,
      (response) => startEventStream(response).write(FORTY_CHARACTER_EVENT),
    );
    await disconnectAfterFirstChunk(openRequest(STREAMING_PROMPT));
    await waitForState({ ...RELEASED_STATE, tokens: 114, charged: 124 });
    await originRequests[0].closed;
  });

  it("keeps reading after a disconnect for the report of a request with hidden usage", async () => {
    const { openRequest, originRequests, waitForState, getLastLedgerEntry } = await createFixture(
      MODEL_TERMS,
      (response) => startEventStream(response).write(FORTY_CHARACTER_EVENT),
    );
    const body = { model: "m", input: "Go on", previous_response_id: "resp_1", stream: true };
    await disconnectAfterFirstChunk(openRequest(body));
    await waitForState({ slots: 0, charged: 0 });
    const response = { usage: { input_tokens: 320_000, output_tokens: 100 } };
    originRequests[0].response.end(
      `data: ${JSON.stringify({ type: "response.completed", response })}\n\n`,
    );
    await waitForState({ ...RELEASED_STATE, tokens: 320_100, charged: 320_200 });
    expect((await getLastLedgerEntry()).estimated).toBe(false);
  });

  it("releases the slot when the client closes before the first event of a silent stream", async () => {
    const { customer, openRequest, originRequests } = await createFixture(MODEL_TERMS, (response) =>
      startEventStream(response).flushHeaders(),
    );
    const clientRequest = openRequest(STREAMING_PROMPT);
    await expect.poll(() => originRequests.length).toBe(1);
    clientRequest.destroy();
    await expect.poll(customer.getState, { timeout: 10_000 }).toMatchObject(RELEASED_STATE);
  });

  it("charges for the input when the client disconnects before the response headers", async () => {
    const { openRequest, originRequests, waitForState } = await createFixture(MODEL_TERMS);
    const clientRequest = openRequest(PROMPT);
    await expect.poll(() => originRequests.length).toBe(1);
    clientRequest.socket.resetAndDestroy();
    await waitForState({ ...RELEASED_STATE, tokens: 104, charged: 104 });
  });

  it("completes an idempotent request after the client disconnects, and replays it without a charge", async () => {
    const terms = { ...MODEL_TERMS, limits: [createTokenLimit(1200), createConcurrencyLimit(5)] };
    const [first, ...rest] = RESPONSE_FORMATS.chat.events(TEXT_CHUNKS);
    const { openRequest, sendRequest, originRequests, waitForState } = await createFixture(
      terms,
      (response) => startEventStream(response).write(first),
    );
    const idempotencyHeaders = { "Idempotency-Key": "key" };
    await disconnectAfterFirstChunk(openRequest(STREAMING_PROMPT, idempotencyHeaders));
    await waitForState({ slots: 0, tokens: 1104 });
    originRequests[0].response.end(rest.join(""));
    await waitForState(REPORTED_STATE);
    expect((await sendRequest(STREAMING_PROMPT, idempotencyHeaders)).text).toBe(
      RESPONSE_FORMATS.chat.events(TEXT_CHUNKS, false).join(""),
    );
    expect([(await sendRequest(STREAMING_PROMPT)).status, originRequests.length]).toEqual([429, 1]);
    await waitForState(REPORTED_STATE);
  });

  it.each([
    ["an error status", (response) => response.writeHead(500).end("{}"), 0],
    [
      "an error status with a report",
      (response) => sendJsonResponse(response.writeHead(400)),
      1078,
    ],
    ["no response", (response) => response.destroy(), 0],
    [
      "a broken stream",
      (response) =>
        startEventStream(response).write(FORTY_CHARACTER_EVENT, () =>
          setTimeout(() => response.destroy(), 50),
        ),
      114,
    ],
    [
      "an error event",
      (response) =>
        startEventStream(response).end(`${FORTY_CHARACTER_EVENT}data: {"error":{}}\n\n`),
      114,
    ],
  ])("charges nothing for %s", async (_, writeResponse, tokens) => {
    const { sendRequest, waitForState } = await createFixture(MODEL_TERMS, writeResponse);
    await sendRequest(STREAMING_PROMPT).catch(() => {});
    await waitForState({ ...RELEASED_STATE, tokens, charged: 0 });
  });

  it("charges a background request its reserved amount", async () => {
    const { sendRequest, waitForState } = await createFixture(MODEL_TERMS, (response) =>
      response.end('{"usage":null}'),
    );
    await sendRequest({ ...PROMPT, background: true });
    await waitForState({ ...RELEASED_STATE, tokens: 1104, charged: 2104 });
  });

  it.each([
    ["rows=12, credits=3", { rows: 12, charged: 29 }],
    ["rows=twelve", { rows: 100, charged: 205 }],
  ])("parses Weir-Usage: %s", async (usage, state) => {
    const { sendRequest, waitForState } = await createFixture(EXPORT_TERMS, (response) =>
      response.setHeader("Weir-Usage", usage).end(),
    );
    expect((await sendRequest()).headers.has("Weir-Usage")).toBe(false);
    await waitForState({ ...RELEASED_STATE, ...state });
  });

  it.each([
    ["a 202", EXPORT_TERMS, (response) => response.writeHead(202).end("{}"), 65],
    [
      "Weir-Usage: later",
      EXPORT_TERMS,
      (response) => response.setHeader("Weir-Usage", "later").end("x"),
      65,
    ],
    [
      "a free 202",
      { ...EXPORT_TERMS, price: undefined },
      (response) => response.writeHead(202).end(),
      0,
    ],
  ])(
    "keeps the reservation of %s until it is settled",
    async (_, terms, writeResponse, charged) => {
      const { customer, sendRequest, originRequests, waitForState } = await createFixture(
        terms,
        writeResponse,
      );
      await sendRequest();
      await waitForState({ rows: 100, slots: 0, charged: 0 });
      await runConcurrently(2, () =>
        customer.settleHold(originRequests[0].headers["weir-hold-id"], { usage: { rows: 30 } }),
      );
      await waitForState({ ...RELEASED_STATE, rows: 30, charged });
    },
  );

  it("releases the token reservation when the balance is insufficient", async () => {
    const { sendRequest, waitForState } = await createFixture({
      ...MODEL_TERMS,
      balance: 10,
    });
    expect((await sendRequest()).status).toBe(402);
    await waitForState({ ...RELEASED_STATE, tokens: 0 });
  });

  it("rejects a model with no price, and names it in the error", async () => {
    const { sendRequest } = await createFixture(
      { ...MODEL_TERMS, price: { models: { "a*": 5 } } },
      sendJsonResponse,
    );
    expect(JSON.parse((await sendRequest()).text)).toMatchObject({
      status: 422,
      detail: expect.stringContaining('"m"'),
    });
    expect((await sendRequest({ ...PROMPT, model: "A1" })).status).toBe(200);
  });

  it("forwards large and compressed prompts in full, and rejects one over 16 MiB", async () => {
    const { customer, sendRequest, originRequests } = await createFixture(
      { ...MODEL_TERMS, price: undefined, limits: [] },
      sendJsonResponse,
    );
    const createLargePrompt = (megabytes) => ({
      ...PROMPT,
      input: "é".repeat(megabytes * 500_000),
    });
    const sendGzippedRequest = (body) =>
      weir.sendRequest(customer, customer.path, {
        method: "POST",
        headers: { "Content-Encoding": "gzip" },
        body: gzipSync(JSON.stringify(body)),
      });
    expect(
      countByStatus([
        ...(await runConcurrently(4, () => sendRequest(createLargePrompt(10)))),
        await sendGzippedRequest(createLargePrompt(10)),
      ]),
    ).toEqual({
      200: 5,
    });
    expect(
      originRequests.filter(({ body }) => String(body) === JSON.stringify(createLargePrompt(10))),
    ).toHaveLength(5);
    expect(
      countByStatus([
        await sendRequest(createLargePrompt(17)),
        await sendGzippedRequest(createLargePrompt(17)),
      ]),
    ).toEqual({ 413: 2 });
  });

  it.each([
    ["a token limit", { limits: [createTokenLimit(7 * 1104 + 500)] }, { 200: 7, 429: 193 }],
    ["a balance", { limits: [], balance: 9 * 2104 + 500 }, { 200: 9, 402: 191 }],
    ["a cap of 5", { limits: [createConcurrencyLimit(5)] }, { 200: 5, 429: 195 }],
  ])("enforces %s on 200 concurrent streams over four isolates", async (_, terms, statuses) => {
    const { sendRequest, originRequests, waitForState } = await createFixture(
      { ...MODEL_TERMS, ...terms },
      (response) => startEventStream(response).write(":\n\n"),
    );
    const completedResponses = [];
    const pendingResponses = runConcurrently(200, async (requestIndex) => {
      const response = await sendRequest(STREAMING_PROMPT, {}, requestIndex);
      completedResponses.push(response);
      return response;
    });
    await expect
      .poll(() => completedResponses.length + originRequests.length, { timeout: 30_000 })
      .toBe(200);
    if (statuses[429])
      expect(new Set(completedResponses.map(({ headers }) => headers.get("Retry-After")))).toEqual(
        new Set(["1"]),
      );
    for (const { response } of originRequests)
      response.end(RESPONSE_FORMATS.chat.events(TEXT_CHUNKS).join(""));
    expect(countByStatus(await pendingResponses)).toEqual(statuses);
    await waitForState({ held: 0, reserved: 0, charged: statuses[200] * 1155 });
  });

  it("admits sequential requests under a concurrency limit of 1", async () => {
    const { sendRequest } = await createFixture(
      { limits: [createConcurrencyLimit(1)] },
      sendJsonResponse,
    );
    for (let requestIndex = 0; requestIndex < 30; requestIndex++)
      expect((await sendRequest(PROMPT, {}, requestIndex)).status).toBe(200);
  });

  it("holds a WebSocket's concurrency slot until it closes", async () => {
    const webSocketServer = new WebSocketServer({ server: weir.origin.server });
    webSocketServer.on("connection", (socket) =>
      socket.on("message", (data, binary) => socket.send(data, { binary })),
    );
    const { customer, sendRequest, waitForState } = await createFixture(
      { limits: [createConcurrencyLimit(1)] },
      sendJsonResponse,
    );
    const socket = new WebSocket(
      weir.url.replace("http", "ws") + customer.path,
      withApiKey(customer),
    );
    await once(socket, "open");
    socket.send(Buffer.of(1, 2));
    expect([await once(socket, "message"), (await sendRequest()).status]).toEqual([
      [Buffer.of(1, 2), true],
      429,
    ]);
    socket.close(4001);
    expect((await once(socket, "close"))[0]).toBe(4001);
    await waitForState({ slots: 0 });
    webSocketServer.close();
  });
});
