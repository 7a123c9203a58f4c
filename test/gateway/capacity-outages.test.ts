import { env } from "cloudflare:workers";
import { Hono } from "hono";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { MEMBER_TTL_MS, REVOCATION_TIMEOUT_MS } from "../../src/capacity/messages.ts";
import { weir, weirRoutes } from "../../src/index.ts";
import {
  createCappedEndpoint,
  createGateway,
  createStreamingOrigin,
  ORIGIN_METER,
  registerCapacityHooks,
} from "../support/capacity.ts";
import { interceptObjectCalls } from "../support/intercept.ts";

registerCapacityHooks();

const GATEWAY_FACTORIES = {
  proxy: createGateway,
  middleware(handleRequest = () => new Response("ok"), settings = {}) {
    const app = new Hono()
      .route("/", weirRoutes())
      .use(weir())
      .all("*", (c) => handleRequest(c.req.raw));
    return createGateway(undefined, settings, app);
  },
};

/** While `isActive`, reports through the binding `NOTIFIER` fail. */
function createPartition(isActive) {
  const partition = { isActive };
  partition.NOTIFIER = interceptObjectCalls(env.NOTIFIER, (invokeMethod, method) =>
    partition.isActive && method === "exchangeReport"
      ? Promise.reject(new Error("The object is unreachable."))
      : invokeMethod(),
  );
  onTestFinished(() => void Object.assign(partition, { isActive: false }));
  return partition;
}

const skipTime = (ms) =>
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + ms, shouldAdvanceTime: true });

const waitForClose = (socket) =>
  new Promise((resolve) => socket.addEventListener("close", ({ code }) => resolve(code)));

describe.each(Object.entries(GATEWAY_FACTORIES))("through the %s", (_, createEntryPoint) => {
  it.each([
    ["closed", 503],
    ["local", 200],
  ])("with the object down and LIMITER_OUTAGE=%s, responds with %i", async (mode, status) => {
    const { NOTIFIER } = createPartition(true);
    const gateways = [0, 1].map(() =>
      createEntryPoint(undefined, { NOTIFIER, LIMITER_OUTAGE: mode }),
    );
    const { path } = await createCappedEndpoint(gateways[0], { max_concurrent: 5 });
    const customer = await gateways[0].createCustomer({ limits: [] });
    const responses = await Promise.all(
      gateways.map(({ sendRequest }) => sendRequest(customer, path)),
    );
    await Promise.all(responses.map((response) => response.text()));
    expect(responses.map((response) => response.status)).toEqual([status, status]);
  });

  /** Partitions an isolate that holds the only slot. `expectAbort` awaits the request's end. */
  async function expectRevocation({ handleRequest, endpoint, init, expectAbort }) {
    const partition = createPartition(false);
    const partitioned = createEntryPoint(handleRequest, { NOTIFIER: partition.NOTIFIER });
    const connected = createEntryPoint();
    const { path } = await createCappedEndpoint(partitioned, { max_concurrent: 1 }, endpoint);
    const customer = await partitioned.createCustomer({ limits: [] });
    const response = await partitioned.sendRequest(customer, path, init);
    const aborted = expectAbort(response);
    partition.isActive = true;
    skipTime(REVOCATION_TIMEOUT_MS);
    await aborted;
    skipTime(MEMBER_TTL_MS - REVOCATION_TIMEOUT_MS);
    expect(await (await connected.sendRequest(customer, path)).text()).toBe("ok");
  }

  it.each([
    ["stream", {}],
    ["metered stream", ORIGIN_METER],
  ])("aborts a %s before its slot is reassigned", (_name, endpoint) =>
    expectRevocation({
      handleRequest: createStreamingOrigin({ "Content-Type": "text/event-stream" }).handleRequest,
      endpoint,
      expectAbort: (response) => expect(response.text()).rejects.toThrow(),
    }),
  );

  it("closes both ends of a WebSocket before its slot is reassigned", () => {
    const [client, server] = Object.values(new WebSocketPair());
    server.accept();
    return expectRevocation({
      handleRequest: () => new Response(null, { status: 101, webSocket: client }),
      init: { headers: { Upgrade: "websocket" } },
      async expectAbort({ webSocket }) {
        webSocket.accept();
        expect(await Promise.all([webSocket, server].map(waitForClose))).toEqual([1013, 1013]);
      },
    });
  });
});
