import { env } from "cloudflare:workers";
import { expect, it, vi } from "vitest";
import { MAX_QUEUE_LENGTH } from "../../src/capacity/client/fair-queue.ts";
import {
  createBlockedOrigin,
  createCappedEndpoint,
  createGateway,
  createStreamingOrigin,
  getOriginName,
  ORIGIN_METER,
  registerCapacityHooks,
  SINGLE_SLOT,
} from "../support/capacity.ts";
import { getCounterUsage } from "../support/isolate.ts";
import { createEndpoint, parseLimits, runConcurrently } from "../support/requests.ts";
import { createBackup, restoreCopy } from "../support/stores.ts";

registerCapacityHooks();

it("does not count, charge or store a request that it sheds", async () => {
  const origin = createBlockedOrigin();
  const [first, second] = [createGateway(origin.handleRequest), createGateway()];
  const { id, path } = await createCappedEndpoint(first, {
    max_concurrent: 1,
    queue_timeout_seconds: 0,
  });
  const holder = await first.createCustomer({ limits: [] });
  const payer = await first.createCustomer({ limits: parseLimits("5/60s"), prices: { [id]: 7 } });
  await first.admin.call("addCredit", { id: payer.orgId, body: { amount: 100, reference: "a" } });
  const running = first.sendRequest(holder, path);
  await origin.started;
  const init = { method: "POST", headers: { "Idempotency-Key": "once" }, body: "{}" };
  const shed = await second.sendRequest(payer, path, init);
  expect([shed.status, shed.headers.has("Retry-After")]).toEqual([503, true]);
  expect(await shed.text()).toContain("origin_overloaded");
  await vi.waitFor(async () => expect((await getCounterUsage(second, payer))[0] ?? 0).toBe(0));
  const getBalance = () => first.admin.call("getBalance", { id: payer.orgId });
  expect(await getBalance()).toMatchObject({ balance: 100, held: 0 });

  origin.finishResponse();
  await (await running).text();
  const retry = await first.sendRequest(payer, path, init);
  expect([retry.status, await retry.text()]).toEqual([200, "ok"]);
  expect(await getBalance()).toMatchObject({ balance: 93 });
  const metrics = await (
    await second.fetch("/_weir/v1/metrics", {
      headers: { Authorization: `Bearer ${env.ADMIN_TOKEN}` },
    })
  ).text();
  expect(metrics).toContain('reason="origin_overloaded"} 1');
  expect(metrics).toContain(`weir_origin_utilization{origin="${getOriginName()}"}`);
});

it("rejects a request over its limits without queueing it", async () => {
  const origin = createBlockedOrigin();
  const [first, second] = [createGateway(origin.handleRequest), createGateway()];
  const { path } = await createCappedEndpoint(first, {
    max_concurrent: 1,
    queue_timeout_seconds: 60,
  });
  const customer = await first.createCustomerWithLimits("1/60s");
  const running = first.sendRequest(customer, path);
  await origin.started;
  expect((await second.sendRequest(customer, path)).status).toBe(429);
  expect((await second.sendRequest({ secret: "invalid" }, path)).status).toBe(401);
  origin.finishResponse();
  await (await running).text();
});

it("sheds a request after its queue timeout, and records the queue time of one that starts", async () => {
  const origin = createBlockedOrigin();
  const [first, second] = [createGateway(origin.handleRequest), createGateway()];
  const capacity = { max_concurrent: 1, queue_timeout_seconds: 0.1 };
  const { path } = await createCappedEndpoint(first, capacity);
  const [holder, waiter] = await runConcurrently(2, () => first.createCustomer({ limits: [] }));
  const running = first.sendRequest(holder, path);
  await origin.started;
  expect(await (await second.sendRequest(waiter, path)).text()).toContain("origin_overloaded");

  await second.admin.call("putOrigin", { id: getOriginName(), body: { max_concurrent: 1 } });
  const queued = second.sendRequest(waiter, path);
  await scheduler.wait(50);
  origin.finishResponse();
  expect([await (await running).text(), await (await queued).text()]).toEqual(["ok", "ok"]);
  const getUsage = (query) =>
    second.admin.call("getUsage", { query: { org: waiter.orgId, ...query } });
  expect((await getUsage()).totals.units.origin_queue_ms).toBeGreaterThan(0);
  expect((await getUsage({ by: "reason" })).data).toContainEqual(
    expect.objectContaining({ reason: "origin_overloaded", denied: 1 }),
  );
});

it("sheds from the longest queue once an isolate's queue is full", async () => {
  const origin = createBlockedOrigin();
  const [first, second] = [createGateway(origin.handleRequest), createGateway()];
  const { path } = await createCappedEndpoint(first, {
    max_concurrent: 1,
    queue_timeout_seconds: 60,
  });
  const [noisy, quiet] = await runConcurrently(2, () => first.createCustomer({ limits: [] }));
  const running = first.sendRequest(noisy, path);
  await origin.started;
  const controller = new AbortController();
  const flood = Array.from({ length: MAX_QUEUE_LENGTH + 1 }, () =>
    second.sendRequest(noisy, path, { signal: controller.signal }),
  );
  const shedResponses = [];
  for (const pendingResponse of flood)
    pendingResponse.then((response) => shedResponses.push(response));
  const waitForShedCount = (count) =>
    vi.waitFor(() => expect(shedResponses).toHaveLength(count), { timeout: 10_000 });
  await waitForShedCount(1);
  const queued = second.sendRequest(quiet, path);
  await waitForShedCount(2);
  expect(shedResponses.map(({ status }) => status)).toEqual([503, 503]);
  controller.abort();
  await Promise.all(flood);
  origin.finishResponse();
  expect([await (await running).text(), await (await queued).text()]).toEqual(["ok", "ok"]);
});

it.each([
  [{ max_concurrent: 100 }, "closed", true],
  [{ max_concurrent: 100 }, "local", false],
  [{ max_requests_per_second: 100 }, "closed", false],
])(
  "with %j and LIMITER_OUTAGE=%s, passes a revocation signal: %s",
  async (capacity, mode, expected) => {
    const signals = [];
    const binding = {
      fetch: async (_url, { signal }) => signals.push(signal) && new Response("ok"),
    };
    const gateway = createGateway(undefined, {
      [`ORIGIN_${getOriginName().toUpperCase()}`]: binding,
      LIMITER_OUTAGE: mode,
    });
    const { path } = await createCappedEndpoint(gateway, capacity);
    const customer = await gateway.createCustomer({ limits: [] });
    // A request with a background task, such as the first, also has a disconnect signal.
    for (let index = 0; index < 5; index++)
      await (await gateway.sendRequest(customer, path)).text();
    expect(signals.every(Boolean)).toBe(expected);
  },
);

it("holds a slot until a WebSocket closes", async () => {
  const otherGateway = createGateway();
  const gateway = createGateway(() => {
    const [client, server] = Object.values(new WebSocketPair());
    server.accept();
    return new Response(null, { status: 101, webSocket: client });
  });
  const { path } = await createCappedEndpoint(gateway, {
    max_concurrent: 1,
    queue_timeout_seconds: 0,
  });
  const customer = await gateway.createCustomer({ limits: [] });
  const { webSocket } = await gateway.sendRequest(customer, path, {
    headers: { Upgrade: "websocket" },
  });
  webSocket.accept();
  expect((await otherGateway.sendRequest(customer, path)).status).toBe(503);
  webSocket.close();
  await vi.waitFor(async () =>
    expect(await (await otherGateway.sendRequest(customer, path)).text()).toBe("ok"),
  );
});

it("holds a slot after a timeout, until the origin responds", async () => {
  const origin = createBlockedOrigin();
  const gateway = createGateway(origin.handleRequest);
  const capacity = { max_concurrent: 1, queue_timeout_seconds: 0 };
  const { path } = await createCappedEndpoint(gateway, capacity, { timeout_seconds: 0.1 });
  const customer = await gateway.createCustomer({ limits: [] });
  expect((await gateway.sendRequest(customer, path)).status).toBe(504);
  expect((await gateway.sendRequest(customer, path)).status).toBe(503);
  origin.finishResponse();
  await vi.waitFor(async () =>
    expect(await (await gateway.sendRequest(customer, path)).text()).toBe("ok"),
  );
});

const encodeText = (text) => new TextEncoder().encode(text);

it.each([
  ["a short Content-Length", { "Content-Length": "4" }, "cd"],
  ["a long JSON body", { "Content-Type": "application/json" }, "c".repeat(100_000)],
  ["an event stream", { "Content-Type": "text/event-stream" }, "cd"],
])("holds a slot until the end of a delayed body with %s", async (_name, headers, suffix) => {
  const { handleRequest, writer } = createStreamingOrigin(headers);
  const gateway = createGateway(handleRequest);
  const { path } = await createCappedEndpoint(gateway, SINGLE_SLOT);
  const customer = await gateway.createCustomer({ limits: [] });
  void writer.write(encodeText("ab"));
  const pendingText = (await gateway.sendRequest(customer, path)).text();
  expect((await gateway.sendRequest(customer, path)).status).toBe(503);
  await writer.write(encodeText(suffix));
  void writer.close().catch(() => {});
  expect(await pendingText).toBe(`ab${suffix}`);
  await vi.waitFor(async () =>
    expect(await (await gateway.sendRequest(customer, path)).text()).toBe("ok"),
  );
});

it.each([0, 10, 100_000])(
  "forwards a JSON response of %i bytes and releases its slot",
  async (byteCount) => {
    const body = "1".repeat(byteCount);
    const gateway = createGateway(
      () => new Response(body, { headers: { "Content-Type": "application/json" } }),
    );
    const { path } = await createCappedEndpoint(gateway, { max_concurrent: 1 });
    const customer = await gateway.createCustomer({ limits: [] });
    for (let index = 0; index < 3; index++)
      expect(await (await gateway.sendRequest(customer, path)).text()).toBe(body);
  },
);

it("holds a slot until a metered stream ends, and applies the capacity only to proxied requests", async () => {
  const { handleRequest, writer } = createStreamingOrigin({ "Content-Type": "text/event-stream" });
  const gateway = createGateway(handleRequest);
  const { path } = await createCappedEndpoint(gateway, SINGLE_SLOT, ORIGIN_METER);
  const plain = await createEndpoint(gateway.admin, { origin: getOriginName() });
  const customer = await gateway.createCustomer({ limits: [] });
  void writer.write(encodeText("data: a\n\n"));
  const pendingText = (await gateway.sendRequest(customer, path)).text();
  const preflightHeaders = {
    Origin: "https://app.example",
    "Access-Control-Request-Method": "GET",
  };
  const sendPreflight = () =>
    gateway.fetch(plain.path, { method: "OPTIONS", headers: preflightHeaders });
  const token = await gateway.admin.call("createToken", { body: { name: "app", role: "service" } });
  const sendForwardAuth = (method, headers) =>
    gateway.fetch("/_weir/v1/forward-auth", {
      headers: {
        "Weir-Service-Token": token.secret,
        "X-Forwarded-Method": method,
        "X-Forwarded-Uri": plain.path,
        ...headers,
      },
    });
  const keyHeaders = { Authorization: `Bearer ${customer.secret}` };
  expect((await gateway.sendRequest(customer, path)).status).toBe(503);
  expect((await sendPreflight()).status).toBe(503);
  expect((await sendForwardAuth("GET", keyHeaders)).status).toBe(200);
  expect((await sendForwardAuth("OPTIONS", preflightHeaders)).status).toBe(200);
  expect(
    await gateway.admin.call("check", {
      body: { method: "GET", path: plain.path, key: customer.secret },
    }),
  ).toMatchObject({ allowed: true });
  await writer.close();
  expect(await pendingText).toBe("data: a\n\n");
  await vi.waitFor(async () => expect((await sendPreflight()).status).toBe(200));
  expect(await (await gateway.sendRequest(customer, path)).text()).toBe("ok");
});

it("rejects a user with a cached rejection without queueing", async () => {
  const { handleRequest, writer } = createStreamingOrigin({});
  const gateway = createGateway(handleRequest);
  const { path } = await createCappedEndpoint(gateway, SINGLE_SLOT);
  const uncapped = await createEndpoint(gateway.admin, { origin: "uncapped" });
  const customer = await gateway.createCustomer({
    limits: [{ ...parseLimits("1/60s")[0], per: "user" }],
  });
  const sendAsUser = (userId, target) =>
    gateway.sendRequest(customer, target, { headers: { "X-End-User-Id": userId } });
  const pendingText = (await sendAsUser("first", path)).text();
  expect((await sendAsUser("first", uncapped.path)).status).toBe(429);
  expect((await sendAsUser("first", path)).status).toBe(429);
  expect((await sendAsUser("second", path)).status).toBe(503);
  await writer.close();
  await pendingText;
});

it("validates capacities, and keeps them and weights through export, backup and restore", async () => {
  const { admin } = createGateway();
  const putOrigin = (id, body) => admin.call("putOrigin", { id, body });
  await expect(putOrigin("default", {})).rejects.toThrow("max_concurrent");
  await expect(putOrigin("Files", { max_concurrent: 1 })).rejects.toThrow("id");
  const origins = { default: { max_requests_per_second: 200, queue_timeout_seconds: 0 } };
  await admin.call("applyPolicy", {
    body: { origins, plans: { heavy: { limits: [], weight: 4 } } },
  });
  const copy = await restoreCopy(await createBackup(admin));
  expect(await copy.admin.call("getPolicy", {})).toMatchObject({
    origins,
    plans: { heavy: { weight: 4 } },
  });
});
