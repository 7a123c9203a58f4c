import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startDeployment, startHttpServer } from "../support/deployment.ts";
import { sendRawRequest } from "../support/raw-http.ts";
import {
  countByStatus,
  createIdempotentInit,
  createKey,
  createPrepaidCustomer,
  runConcurrently,
  runSequentially,
  withApiKey,
} from "../support/requests.ts";

const WEBHOOK_SECRET = `whsec_${randomBytes(24).toString("base64")}`;

let weir;
let receiver;
let originHandler;
let originRequestCount;
let onWebhook;

beforeAll(async () => {
  receiver = await startHttpServer((request, response) => onWebhook(request, response));
  weir = await startDeployment({
    isolates: 3,
    settings: { WEBHOOK_URL: receiver.url, WEBHOOK_SECRET, ORIGIN_TIMEOUT_SECONDS: "3" },
    origin(request, response) {
      originRequestCount++;
      originHandler(request, response);
    },
  });
});
afterAll(async () => {
  await weir.stopServer();
  receiver.stopServer();
});

function createPayerWithOrigin(handler, options) {
  originRequestCount = 0;
  originHandler = handler;
  return createPrepaidCustomer(weir.admin, options);
}

/**
 * Creates an origin handler that does not respond. `reached` resolves with its response, for the
 * test to complete.
 */
function createStalledOrigin() {
  const { promise: originReached, resolve } = Promise.withResolvers();
  return { reached: originReached, handler: (_request, response) => resolve(response) };
}

const sendOkResponse = (_request, response) => response.end("ok");

it("admits three of twelve concurrent requests from two keys on a balance of 10", async () => {
  const payer = await createPayerWithOrigin(sendOkResponse);
  const keys = [payer, await createKey(weir.admin, payer.orgId)];
  const responses = await runConcurrently(12, (index) =>
    weir.sendRequest(keys[index % 2], payer.path, {}, index),
  );
  expect(countByStatus(responses)).toEqual({ 200: 3, 402: 9 });
  expect(
    responses
      .filter(({ status }) => status === 402)
      .map((response) => JSON.parse(response.text).amount_needed),
  ).toEqual(Array(9).fill(2));
  expect(await payer.getTotals()).toEqual({ balance: 1, held: 0 });
});

it("enforces a daily cap on concurrent requests", async () => {
  const payer = await createPayerWithOrigin(sendOkResponse, {
    balance: 100,
    key: { daily_cap: 10 },
  });
  expect(
    countByStatus(
      await runConcurrently(12, (index) => weir.sendRequest(payer, payer.path, {}, index)),
    ),
  ).toEqual({
    200: 3,
    402: 9,
  });
  expect(await payer.getTotals()).toEqual({ balance: 91, held: 0 });
});

it("executes and charges ten concurrent requests with one Idempotency-Key once", async () => {
  const payer = await createPayerWithOrigin(sendOkResponse);
  const responses = await runConcurrently(10, (index) =>
    weir.sendRequest(payer, payer.path, createIdempotentInit("one"), index),
  );
  expect(responses.filter(({ status }) => status !== 200 && status !== 409)).toEqual([]);
  expect([originRequestCount, await payer.getTotals()]).toEqual([1, { balance: 7, held: 0 }]);
});

it.each([
  ["gzip", 200, { "content-encoding": "gzip" }, gzipSync("squeezed".repeat(500), { level: 1 })],
  [
    "3 MB of binary",
    201,
    { "content-type": "image/png", "content-length": "3000000" },
    randomBytes(3_000_000),
  ],
  [
    "several cookies",
    200,
    { "set-cookie": ["a=1; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "b=2"] },
    Buffer.from("ok"),
  ],
  ["a 204", 204, { etag: '"1"' }, Buffer.alloc(0)],
])("replays %s byte for byte", async (_, status, headers, body) => {
  const payer = await createPayerWithOrigin((_request, response) =>
    response.writeHead(status, headers).end(body),
  );
  const options = withApiKey(payer, createIdempotentInit("key"));
  options.headers["Accept-Encoding"] = "gzip";
  for (const url of weir.urls) {
    const response = await sendRawRequest(url, payer.path, options);
    expect({ status: response.status, headers: response.headers }).toMatchObject({
      status,
      headers,
    });
    expect(response.bytes.equals(body)).toBe(true);
  }
  expect(originRequestCount).toBe(1);
});

it.each(["before", "after"])(
  "stores the response for a client that reset its socket %s the headers",
  async (resetPhase) => {
    const { reached: originReached, handler } = createStalledOrigin();
    const payer = await createPayerWithOrigin(handler);
    const { body, ...options } = withApiKey(payer, createIdempotentInit("key"));
    const clientRequest = request(weir.url + payer.path, { ...options, agent: false }).on(
      "error",
      () => {},
    );
    clientRequest.end(body);
    const response = await originReached;
    if (resetPhase === "after") {
      response.write("");
      response.flushHeaders();
      (await once(clientRequest, "response"))[0].on("error", () => {});
    }
    clientRequest.socket.resetAndDestroy();
    const retryRequest = () => weir.sendRequest(payer, payer.path, createIdempotentInit("key"), 1);
    expect((await retryRequest()).status).toBe(409);
    response.end("worth the wait");
    await expect
      .poll(async () => (await retryRequest()).text, { timeout: 10_000 })
      .toBe("worth the wait");
    expect([originRequestCount, await payer.getTotals()]).toEqual([1, { balance: 7, held: 0 }]);
  },
);

it("does not re-execute a request after an origin timeout", async () => {
  const payer = await createPayerWithOrigin(() => {});
  const timedOut = await runConcurrently(5, (index) =>
    weir.sendRequest(payer, "/v1/search", createIdempotentInit(`key ${index}`)),
  );
  expect(countByStatus(timedOut)).toEqual({ 504: 5 });
  const retryRequest = await weir.sendRequest(payer, "/v1/search", createIdempotentInit("key 0"));
  expect([JSON.parse(retryRequest.text).code, originRequestCount]).toEqual([
    "idempotency_not_replayable",
    5,
  ]);
});

it("charges a stream at its headers, delivers its first event immediately, and replays it in full", async () => {
  const { reached: originReached, handler } = createStalledOrigin();
  const payer = await createPayerWithOrigin(handler);
  const pendingResponse = fetch(
    weir.url + payer.path,
    withApiKey(payer, createIdempotentInit("key")),
  );
  const response = await originReached;
  response.writeHead(200, { "Content-Type": "text/event-stream" }).write("data: 1\n\n");
  const events = (await pendingResponse).body.pipeThrough(new TextDecoderStream()).values();
  expect((await events.next()).value).toBe("data: 1\n\n");
  expect(await payer.getTotals()).toEqual({ balance: 7, held: 0 });
  response.end("data: 2\n\n");
  expect(await Array.fromAsync(events)).toEqual(["data: 2\n\n"]);
  expect((await weir.sendRequest(payer, payer.path, createIdempotentInit("key"))).text).toBe(
    "data: 1\n\ndata: 2\n\n",
  );
});

it("returns 409 while a stream remains open past the origin timeout", async () => {
  const { reached: originReached, handler } = createStalledOrigin();
  const payer = await createPayerWithOrigin(handler);
  const pendingResponse = fetch(
    weir.url + payer.path,
    withApiKey(payer, createIdempotentInit("key")),
  );
  (await originReached).write("start");
  const streamingResponse = await pendingResponse;
  // When this second request times out, the stream's initial claim would have expired.
  originHandler = () => {};
  expect((await weir.sendRequest(payer, "/v1/search")).status).toBe(504);
  expect((await weir.sendRequest(payer, payer.path, createIdempotentInit("key"))).status).toBe(409);
  (await originReached).end();
  expect(await streamingResponse.text()).toBe("start");
});

it("streams a large upload to the origin with its Content-Length", async () => {
  const { promise: started, resolve } = Promise.withResolvers();
  const payer = await createPayerWithOrigin(async (request, response) => {
    resolve();
    response.end(`${request.headers["content-length"]} ${(await text(request)).length}`);
  });
  const halfBody = Buffer.alloc(5_000_000, "x");
  const headers = { "Idempotency-Key": "key", "Content-Length": 2 * halfBody.length };
  const clientRequest = request(
    weir.url + payer.path,
    withApiKey(payer, { method: "POST", headers }),
  );
  clientRequest.write(halfBody);
  await started;
  clientRequest.end(halfBody);
  expect(await text((await once(clientRequest, "response"))[0])).toBe("10000000 10000000");
});

it("recharges through a signed webhook whose first delivery fails", async () => {
  const payer = await createPayerWithOrigin(sendOkResponse, {
    balance: 4,
    org: { auto_recharge: { threshold: 3, amount: 50 } },
  });
  const { promise: credited, resolve } = Promise.withResolvers();
  const ids = [];
  onWebhook = async (request, response) => {
    const { type, data } = new Webhook(WEBHOOK_SECRET).verify(await text(request), request.headers);
    ids.push(request.headers["webhook-id"]);
    response.writeHead(ids.length === 1 ? 500 : 204).end();
    if (ids.length === 2 && type === "balance.low") resolve(payer.addCredit(data.amount, ids[1]));
  };
  expect(
    countByStatus(await runSequentially(2, () => weir.sendRequest(payer, payer.path))),
  ).toEqual({
    200: 1,
    402: 1,
  });
  expect([(await credited).balance, ids[0]]).toEqual([51, ids[1]]);
});
