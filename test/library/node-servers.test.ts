/** The Express and Fastify middleware, in real servers, against a gateway in workerd. */
import { once } from "node:events";
import express from "express";
import Fastify from "fastify";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import {
  createExpressMiddleware,
  createFastifyHook,
  getAdmission,
} from "../../src/client/index.ts";
import { startDeployment, startHttpServer } from "../support/deployment.ts";
import {
  countByStatus,
  createMetered,
  createPrepaidCustomer,
  parseLimits,
  runConcurrently,
  withApiKey,
} from "../support/requests.ts";

let weir, token;

beforeAll(async () => {
  weir = await startDeployment();
  ({ secret: token } = await weir.admin.call("createToken", {
    body: { name: "app", role: "service" },
  }));
});

afterAll(() => weir.stopServer());

/** `handleRequest` receives the framework's request and Node's response, and returns a status. */
const SERVERS = {
  Express: (options, handleRequest) =>
    startHttpServer(
      express()
        .use(createExpressMiddleware(options))
        .use(async (request, response) =>
          response.status(await handleRequest(request, response)).send("ok"),
        ),
    ),
  async Fastify(options, handleRequest) {
    const app = Fastify({ forceCloseConnections: true })
      .addHook("onRequest", createFastifyHook(options))
      .all("/*", async (request, reply) =>
        reply.code(await handleRequest(request, reply.raw)).send("ok"),
      );
    return { url: await app.listen({ host: "127.0.0.1", port: 0 }), stopServer: () => app.close() };
  },
};

describe.each(Object.entries(SERVERS))("%s", (_, startServer) => {
  async function startApp(options = {}, handleRequest = () => 200) {
    const [requests, errors] = [[], []];
    const recordError = (error) => errors.push(error);
    const { url, stopServer } = await startServer(
      { url: weir.url, token, onError: recordError, ...options },
      (...args) => requests.push(args[0]) && handleRequest(...args),
    );
    onTestFinished(stopServer);
    const sendRequest = (customer, init = {}) =>
      fetch(url + (customer.path ?? "/v1/things"), withApiKey(customer, init));
    return { url, requests, errors, sendRequest };
  }

  const expectBalance = ({ orgId: id }, balance) =>
    expect
      .poll(() => weir.admin.call("getBalance", { id }), { timeout: 10_000 })
      .toEqual({ balance, held: 0 });

  it("admits exactly the limit, and rejects as the proxy does", async () => {
    const { sendRequest, requests } = await startApp();
    const customer = await weir.createCustomer({ limits: parseLimits("5/600s") });
    const responses = await runConcurrently(12, () =>
      sendRequest(customer, { headers: { "Weir-Org-Id": "other" } }),
    );
    expect([countByStatus(responses), requests.length]).toEqual([{ 200: 5, 429: 7 }, 5]);
    expect(responses.map(({ headers }) => headers.get("RateLimit-Limit"))).toEqual(
      Array(12).fill("5"),
    );
    expect([getAdmission(requests[0]).caller.org, requests[0].headers["weir-org-id"]]).toEqual([
      customer.orgId,
      undefined,
    ]);
    for (const key of [customer.secret, "unknown"]) {
      const init = { headers: { "X-API-Key": key } };
      const [actual, expected] = [
        await sendRequest(customer, init),
        await weir.sendRequest(customer, "/v1/things", init),
      ];
      // The `/check` request omits the name of the header that contained the key.
      const expectedText = expected.text.replaceAll(
        "key in `X-API-Key: KEY`",
        "key in the request",
      );
      expect([actual.status, actual.headers.get("Content-Type"), await actual.json()]).toEqual([
        expected.status,
        expected.headers.get("Content-Type"),
        { ...JSON.parse(expectedText), request_id: actual.headers.get("X-Request-Id") },
      ]);
    }
  });

  it("charges once when responses are lost, and nothing for a handler's failure", async () => {
    const attemptedUrls = new Set();
    const dropFirstResponses = async (request) => {
      const response = await fetch(request);
      if (attemptedUrls.has(request.url)) return response;
      attemptedUrls.add(request.url);
      throw new Error("Network connection lost.");
    };
    const statuses = [200, 500];
    const { sendRequest, errors } = await startApp(
      { fetch: dropFirstResponses, maxRetries: 2 },
      () => statuses.shift(),
    );
    const payer = await createPrepaidCustomer(weir.admin, { balance: 10, price: 3 });
    for (const status of [200, 500]) {
      expect([(await sendRequest(payer)).status, errors]).toEqual([status, []]);
      await expectBalance(payer, 7);
    }
    expect([attemptedUrls.size, errors]).toEqual([2, []]);
  });

  it.each([
    [200, 7],
    [500, 10],
  ])("settles by the handler's %i after the client disconnects", async (status, balance) => {
    const controller = new AbortController();
    const { sendRequest } = await startApp({}, async (_, response) => {
      controller.abort();
      await once(response, "close");
      return status;
    });
    const payer = await createPrepaidCustomer(weir.admin, { balance: 10, price: 3 });
    await expect(sendRequest(payer, { signal: controller.signal })).rejects.toThrow("aborted");
    await expectBalance(payer, balance);
  });

  it("charges the reported usage", async () => {
    const { sendRequest } = await startApp(
      {},
      (request) => getAdmission(request).reportUsage({ rows: 4 }) ?? 200,
    );
    const customer = await createMetered(weir.admin, {
      endpoint: { meter: "origin", reserve: { rows: 100 } },
      price: { per_million: { rows: 1_000_000 } },
    });
    await sendRequest(customer);
    await expect.poll(customer.getState).toMatchObject({ charged: 4, held: 0 });
  });

  it("uses getKey and classify, and runs no handler if classify throws", async () => {
    const { url, requests } = await startApp({
      getKey: ({ headers }) => headers["x-key"],
      classify: ({ headers }) =>
        headers["x-cost"] ? { cost: Number(headers["x-cost"]) } : Promise.reject(),
    });
    const { secret } = await weir.createCustomer({ limits: parseLimits("5/600s") });
    const { headers } = await fetch(`${url}/a`, { headers: { "X-Key": secret, "X-Cost": "3" } });
    const { status } = await fetch(`${url}/a`, { headers: { "X-Key": secret } });
    expect([headers.get("RateLimit-Remaining"), status, requests.length]).toEqual(["2", 500, 1]);
  });

  const stallResponse = () => new Promise(() => {});

  it.each([
    ["a timeout", 503, { fetch: stallResponse, timeoutMs: 20 }],
    ["a 502", 503, { fetch: () => new Response(null, { status: 502 }) }],
    ["a 200 from another server", 503, { fetch: () => Response.json({ allowed: true }) }],
    ["a timeout with outage open", 200, { fetch: stallResponse, timeoutMs: 20, outage: "open" }],
    ["an invalid token with outage open", 503, { token: "invalid", outage: "open" }],
  ])("on %s, responds with %i", async (_, status, options) => {
    const { sendRequest, requests, errors } = await startApp(options);
    const response = await sendRequest(await weir.createCustomer("free"));
    expect([response.status, requests.length, errors.length]).toEqual([
      status,
      status === 200 ? 1 : 0,
      1,
    ]);
  });
});
