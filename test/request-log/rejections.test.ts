/** Every kind of rejection and origin failure can be found by its id, from each entry point. */
import { env } from "cloudflare:workers";
import { Hono } from "hono";
import { expect, it, vi } from "vitest";
import { weir } from "../../src/index.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createConcurrencyLimit,
  createCustomer,
  createEndpoint,
  createIdempotentInit,
  createPrepaidCustomer,
  parseLimits,
  withClientAddress,
} from "../support/requests.ts";

const MAX_WRITE_DELAY_MS = 15_000;
const getId = (response) => response.headers.get("X-Request-Id");

async function createCaller(admin, { plan = "free", endpoint, ...options }) {
  const { path } = await createEndpoint(admin, endpoint);
  return { ...(await createCustomer(admin, plan, options)), path };
}

/** By error code, a function that creates a caller whose second request is rejected with it. */
const CREATE_REJECTED_CALLER = {
  unauthorized: async () => ({ secret: "wrong-secret", path: "/things" }),
  rate_limited: (admin) => createCaller(admin, { plan: { limits: parseLimits("1/60s") } }),
  cost_exceeds_limit: (admin) => createCaller(admin, { endpoint: { cost: 1000 } }),
  insufficient_scope: (admin) =>
    createCaller(admin, { endpoint: { scope: "write" }, key: { scopes: [] } }),
  org_suspended: (admin) => createCaller(admin, { org: { status: "suspended" } }),
  org_provisioning: (admin) => createCaller(admin, { org: { status: "provisioning" } }),
  address_not_allowed: (admin) => createCaller(admin, { key: { allowed_ips: ["192.0.2.1"] } }),
  validation_error: (admin) => createCaller(admin, { endpoint: { require_idempotency_key: true } }),
  insufficient_balance: (admin) => createPrepaidCustomer(admin, { balance: 0 }),
  key_daily_cap_reached: (admin) => createPrepaidCustomer(admin, { key: { daily_cap: 4 } }),
  not_found: async (admin) => ({ ...(await createPrepaidCustomer(admin)), path: "/unlisted" }),
};

/**
 * Each entry point's function sends a POST for `caller`, and returns the request id and the
 * response status.
 */
const SEND_REQUEST = {
  async proxy(gateway, caller) {
    const init = { method: "POST", ...withClientAddress("203.0.113.7") };
    const response = await gateway.sendRequest(caller, caller.path, init);
    await response.text();
    return { id: getId(response), status: response.status };
  },
  middleware: (gateway, caller) => SEND_REQUEST.proxy(gateway, caller),
  async check({ admin }, { secret, path }) {
    const body = { key: secret, method: "POST", path, ip: "203.0.113.7" };
    const { request_id, status } = await admin.call("check", { body });
    return { id: request_id, status };
  },
};

const createGateway = (entryPoint, handleRequest = () => new Response("ok")) =>
  entryPoint === "middleware"
    ? createIsolate({}, undefined, new Hono().use(weir()).all("*", handleRequest))
    : createIsolate({}, handleRequest);

it.each(Object.keys(SEND_REQUEST))("finds each kind of rejection by %s", async (entryPoint) => {
  const { admin } = createIsolate();
  for (const [code, createRejectedCaller] of Object.entries(CREATE_REJECTED_CALLER)) {
    const caller = await createRejectedCaller(admin);
    const gateway = createGateway(entryPoint);
    await SEND_REQUEST[entryPoint](gateway, caller);
    const { id, status } = await SEND_REQUEST[entryPoint](gateway, caller);
    await gateway.waitForBackgroundTasks();

    const entry = await admin.call("getRequest", { id });
    expect(entry, code).toMatchObject({ status, code, org: caller.orgId ?? null });
  }
});

it.each(["proxy", "middleware"])("finds conflicts and timeouts by %s", async (entryPoint) => {
  vi.spyOn(console, "error").mockImplementation(() => {});
  const { admin } = createIsolate();
  const limits = [createConcurrencyLimit(1)];
  const [caller, singleSlotCaller, timeoutCaller] = [
    await createCaller(admin, {}),
    await createCaller(admin, { plan: { limits } }),
    await createCaller(admin, { endpoint: { timeout_seconds: 0.05 } }),
  ];
  const originResponded = Promise.withResolvers();
  let runningCount = 0;
  const gateway = createGateway(entryPoint, async () => {
    runningCount++;
    await originResponded.promise;
    return new Response(null, { status: 204 });
  });
  const sendRequest = (sender, init) => gateway.sendRequest(sender, sender.path, init);
  const running = [sendRequest(caller, createIdempotentInit("key")), sendRequest(singleSlotCaller)];
  await expect.poll(() => runningCount, { timeout: 10_000 }).toBe(2);
  const responses = [
    await sendRequest(caller, createIdempotentInit("key")),
    await sendRequest(singleSlotCaller),
    await sendRequest(timeoutCaller),
  ];
  originResponded.resolve();
  await Promise.all(running);
  for (const body of ["{}", "[]"])
    responses.push(await sendRequest(caller, createIdempotentInit("key", body)));
  await gateway.waitForBackgroundTasks();

  const entries = responses.map((response) => admin.call("getRequest", { id: getId(response) }));
  expect(await Promise.all(entries)).toMatchObject([
    { code: "idempotency_in_progress" },
    { code: "rate_limited", limit: "slots" },
    { code: "origin_timeout", status: 504 },
    { code: null, replayed: true },
    { code: "idempotency_key_reused" },
  ]);
});

it("finds a request to /forward-auth", async () => {
  const gateway = createIsolate();
  const { secret, keyId } = await gateway.createCustomer("free");
  const headers = {
    "Weir-Service-Token": env.ADMIN_TOKEN,
    "X-Forwarded-Method": "GET",
    "X-Forwarded-Uri": "/things?query",
    "X-API-Key": secret,
  };
  const id = getId(await gateway.fetch("/_weir/v1/forward-auth", { headers }));
  await gateway.waitForBackgroundTasks();

  const entry = await createIsolate().admin.call("getRequest", { id });
  expect(entry).toMatchObject({ key: keyId, path: "/things", code: null });
});

it("stores an entry with no further traffic, using only timers of under 15 s", async () => {
  const gateway = createIsolate();
  const customer = await gateway.createCustomer("free");
  const delaysMs = [];
  const deferTimer = scheduler.wait.getMockImplementation();
  scheduler.wait.mockImplementation((ms) => {
    delaysMs.push(ms);
    return deferTimer(ms);
  });
  const id = getId(await gateway.sendRequest(customer));
  await gateway.waitForBackgroundTasks();

  expect(Math.max(...delaysMs)).toBeLessThan(MAX_WRITE_DELAY_MS);
  expect(await createIsolate().admin.call("getRequest", { id })).toMatchObject({ status: 200 });
});
