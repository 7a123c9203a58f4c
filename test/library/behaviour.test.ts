import { once } from "node:events";
import { request } from "node:http";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { WebSocket } from "ws";
import {
  createLocalWorkerOptions,
  getWorkerUrl,
  startRuntime,
} from "../../src/cli/local/runtime.ts";
import { bundleTestWorker } from "../support/bundle.ts";
import { createTempDirectory, ORIGIN_SECRET, startDeployment } from "../support/deployment.ts";
import { sendRawRequest } from "../support/raw-http.ts";
import {
  countByStatus,
  createIdempotentInit,
  createPrepaidCustomer,
  parseRateLimitHeaders,
  runConcurrently,
  runSequentially,
  withApiKey,
} from "../support/requests.ts";

const settings = { ORIGIN_TIMEOUT_SECONDS: "2", CORS_ORIGINS: "*" };

async function createOriginWorker() {
  const { script } = await bundleTestWorker("test/support/workers/origin.ts");
  return {
    ...createLocalWorkerOptions({ name: "origin", script, variables: {} }),
    durableObjects: {},
  };
}

const DEPLOYMENT_MODES = {
  async "the proxy"() {
    const origin = await startRuntime(await createTempDirectory(), [await createOriginWorker()], {
      onLog() {},
    });
    const weir = await startDeployment({
      settings: { ...settings, ORIGIN_URL: await getWorkerUrl(origin, "origin") },
    });
    return { ...weir, stopServer: () => Promise.all([weir.stopServer(), origin.dispose()]) };
  },
  "a service binding": async () =>
    startDeployment({
      settings: { ...settings, ORIGIN_URL: "" },
      originWorker: await createOriginWorker(),
    }),
  "the middleware": async () =>
    startDeployment({
      settings,
      script: (await bundleTestWorker("test/support/workers/app.ts")).script,
    }),
};

describe.each(Object.keys(DEPLOYMENT_MODES))("%s", (deploymentMode) => {
  let weir;
  let createFundedCustomer;

  beforeAll(async () => {
    weir = await DEPLOYMENT_MODES[deploymentMode]();
    const endpoint = await weir.admin.call("putEndpoint", {
      id: "all",
      body: { path: "/v1/*", scope: "api" },
    });
    createFundedCustomer = () => createPrepaidCustomer(weir.admin, { balance: 100, endpoint });
  });
  afterAll(() => weir.stopServer());

  it("rejects an unknown key, a missing scope and a zero balance, with CORS headers", async () => {
    const unfundedCustomer = await createFundedCustomer();
    await unfundedCustomer.addCredit(-100);
    const callers = [
      { secret: "unknown" },
      await weir.createCustomer("free", { key: { scopes: [] } }),
      unfundedCustomer,
    ];
    const responses = await runSequentially(3, (index) =>
      weir.sendRequest(callers[index], "/v1/echo", {
        headers: { Origin: "https://app.example.com" },
      }),
    );
    expect(
      responses.map(({ status, headers }) => [status, headers.get("Access-Control-Allow-Origin")]),
    ).toEqual([
      [401, "*"],
      [403, "*"],
      [402, "*"],
    ]);
  });

  it("accepts a GET with Content-Length: 0", async () => {
    const init = withApiKey(await createFundedCustomer(), { headers: { "Content-Length": 0 } });
    expect((await sendRawRequest(weir.url, "/v1/echo", init)).status).toBe(200);
  });

  it("neither charges nor stores a request whose chunked upload was aborted", async () => {
    const customer = await createFundedCustomer();
    const { body, ...options } = withApiKey(
      customer,
      createIdempotentInit("key", "x".repeat(2_000_000)),
    );
    const clientRequest = request(`${weir.url}/v1/echo`, { ...options, agent: false });
    clientRequest.on("error", () => {}).write(body.slice(0, 1_000_000));
    await expect.poll(customer.getTotals).toEqual({ balance: 100, held: 3 });
    clientRequest.destroy();
    await expect.poll(customer.getTotals).toEqual({ balance: 100, held: 0 });
    const retry = await weir.sendRequest(customer, "/v1/echo", createIdempotentInit("key", body));
    expect(JSON.parse(retry.text).body).toHaveLength(body.length);
  });

  it("admits exactly the limit", async () => {
    const customer = await weir.createCustomer({
      limits: [{ name: "hour", limit: 100, window_seconds: 3600 }],
    });
    expect(
      countByStatus(await runConcurrently(120, () => weir.sendRequest(customer, "/v1/echo"))),
    ).toEqual({
      200: 100,
      429: 20,
    });
  });

  it("sends identity headers to the origin, and strips the key and forged headers", async () => {
    const customer = await weir.createCustomer("free");
    const init = {
      method: "PUT",
      body: "hello",
      headers: { "Weir-Org-Id": "forged", "Weir-Hold-Id": "forged" },
    };
    const response = await weir.sendRequest(customer, "/v1/echo?a=%20", init);
    expect(response.text).not.toMatch(/forged|authorization/);
    expect(JSON.parse(response.text)).toMatchObject({
      url: expect.stringMatching(/\/v1\/echo\?a=%20$/),
      body: "hello",
      headers: {
        "weir-org-id": customer.orgId,
        "weir-origin-secret": ORIGIN_SECRET,
        "x-request-id": response.headers.get("X-Request-Id"),
      },
    });
  });

  it("replaces the origin's rate limit headers, preserves its cookies, and charges its Weir-Charge", async () => {
    const customer = await createFundedCustomer();
    const response = await weir.sendRequest(customer, "/v1/status/404?Weir-Charge=2");
    expect([
      response.status,
      parseRateLimitHeaders(response).limit,
      response.headers.has("Weir-Charge"),
    ]).toEqual([404, 10_000, false]);
    expect(response.headers.getSetCookie()).toEqual(["a=1", "b=2"]);
    await weir.sendRequest(customer, "/v1/status/202");
    expect(await customer.getTotals()).toEqual({ balance: 98, held: 3 });
  });

  it.each([10, 1_000_000])(
    "executes and charges an idempotent request of %i bytes once",
    async (size) => {
      const customer = await createFundedCustomer();
      const [first, second] = await runSequentially(2, () =>
        weir.sendRequest(customer, "/v1/echo", createIdempotentInit("key", "x".repeat(size))),
      );
      expect([
        second.text === first.text,
        JSON.parse(second.text).body.length,
        (await customer.getTotals()).balance,
      ]).toEqual([true, size, 97]);
    },
  );

  it.each(["manual", "automatic"])("forwards and replays a body with %s gzip", async (mode) => {
    const customer = await createFundedCustomer();
    const inits = [{}, createIdempotentInit("key"), createIdempotentInit("key")];
    expect(
      await runSequentially(
        3,
        async (index) => (await weir.sendRequest(customer, `/v1/gzip/${mode}`, inits[index])).text,
      ),
    ).toEqual(Array(3).fill("squeezed"));
  });

  it("times out on a stalled origin, charges nothing, and does not re-execute the request", async () => {
    const customer = await createFundedCustomer();
    const responses = await runSequentially(2, () =>
      weir.sendRequest(customer, "/v1/stall", createIdempotentInit("key")),
    );
    expect([...responses.map(({ status }) => status), await customer.getTotals()]).toEqual([
      504,
      422,
      { balance: 100, held: 0 },
    ]);
  });

  it("proxies a WebSocket and charges for it", async () => {
    const customer = await createFundedCustomer();
    const socket = new WebSocket(`${weir.url}/v1/socket`, withApiKey(customer));
    await once(socket, "open");
    socket.send("hello");
    expect([
      String((await once(socket, "message"))[0]),
      (await customer.getTotals()).balance,
    ]).toEqual(["heard hello", 97]);
    socket.terminate();
  });
});
