import { evictDurableObject, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { describe, expect, it } from "vitest";
import { ChannelPool, MAX_CHANNELS } from "../../src/counter/client/channel-pool.ts";
import { advanceClock } from "../support/clock.ts";
import { FAULTS } from "../support/faults.ts";
import { interceptObjectCalls } from "../support/intercept.ts";
import {
  createCountingIsolate,
  createIsolate,
  getCounterStub,
  getCounterUsage,
} from "../support/isolate.ts";
import { acquireLease, listLeaseIds, waitForLease } from "../support/leases.ts";
import {
  countByStatus,
  createMetered,
  createTokenLimit,
  getRetryAfter,
  parseRateLimitHeaders,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

async function createLeasedCustomer(...limitSpecs) {
  const gateway = createCountingIsolate();
  const customer = await gateway.createCustomerWithLimits(...limitSpecs);
  await acquireLease(gateway, customer);
  gateway.counterCallCount = 0;
  return { gateway, customer };
}

const getRemaining = async (gateway, customer) =>
  parseRateLimitHeaders(await gateway.sendRequest(customer)).remaining;

describe("under an exclusive lease", () => {
  it("admits and rejects with exact headers and no RPC", async () => {
    const { gateway, customer } = await createLeasedCustomer("6/10s");
    const responses = await runSequentially(
      5,
      () => advanceClock(1) && gateway.sendRequest(customer),
    );
    expect(responses.map((response) => parseRateLimitHeaders(response).remaining)).toEqual([
      3, 2, 1, 0, 0,
    ]);
    expect([responses[4].status, getRetryAfter(responses[4])]).toEqual([429, 5]);
    advanceClock(5);
    expect([await getRemaining(gateway, customer), gateway.counterCallCount]).toEqual([1, 0]);
  });

  it.each([
    ["running", () => {}],
    ["hibernated", evictDurableObject],
  ])(
    "a burst on another isolate gets all remaining permits from a %s object",
    async (_, prepareObject) => {
      const { gateway, customer } = await createLeasedCustomer("20/60s");
      await runSequentially(3, () => gateway.sendRequest(customer));
      await prepareObject(getCounterStub(customer));
      const otherGateway = createIsolate();
      expect(
        countByStatus(await runConcurrently(30, () => otherGateway.sendRequest(customer))),
      ).toEqual({
        200: 15,
        429: 15,
      });
    },
  );

  it("an admin on another isolate reads and resets the exact count", async () => {
    const { gateway, customer } = await createLeasedCustomer("20/60s");
    await runSequentially(3, () => gateway.sendRequest(customer));
    const otherGateway = createIsolate();
    expect(await getCounterUsage(otherGateway, customer)).toEqual([5]);
    await runSequentially(2, () => gateway.sendRequest(customer));
    await acquireLease(gateway, customer);
    advanceClock(1);
    await otherGateway.admin.call("resetCounters", { id: customer.orgId, body: {} });
    expect(await getRemaining(gateway, customer)).toBe(19);
  });

  it("a revocation and a lower limit are live within 5 s", async () => {
    const { gateway, customer } = await createLeasedCustomer("20/60s");
    const { admin } = createIsolate();
    const limits = [{ name: "limit0", limit: 3, window_seconds: 60 }];
    await admin.call("putPlan", { id: customer.planId, body: { limits } });
    advanceClock(5);
    expect(countByStatus(await runSequentially(3, () => gateway.sendRequest(customer)))).toEqual({
      200: 1,
      429: 2,
    });
    await admin.call("revokeKey", { id: customer.keyId });
    advanceClock(5);
    expect((await gateway.sendRequest(customer)).status).toBe(401);
  });

  it("a lengthened window counts the requests of the lease", async () => {
    const { gateway, customer } = await createLeasedCustomer("8/10s");
    await runSequentially(3, () => gateway.sendRequest(customer));
    const limits = [{ name: "limit0", limit: 8, window_seconds: 100 }];
    await gateway.admin.call("putPlan", { id: customer.planId, body: { limits } });
    await gateway.sendRequest(customer);
    advanceClock(15);
    expect(countByStatus(await runSequentially(5, () => gateway.sendRequest(customer)))).toEqual({
      200: 2,
      429: 3,
    });
  });

  it("a closed channel makes the holder report its uses", async () => {
    const { gateway, customer } = await createLeasedCustomer("20/60s");
    await gateway.sendRequest(customer);
    await runInDurableObject(getCounterStub(customer), (_, state) =>
      state.getWebSockets()[0].close(),
    );
    while ((await listLeaseIds(getCounterStub(customer))).length > 0) await scheduler.wait(1);
    expect(await getCounterUsage(createIsolate(), customer)).toEqual([3]);
  });

  it("a holder that never reports forfeits only its lease", async () => {
    let isDead = false;
    const COUNTER = interceptObjectCalls(env.COUNTER, (invoke) =>
      isDead ? FAULTS.stall() : invoke(),
    );
    const gateway = createIsolate({ COUNTER });
    const customer = await gateway.createCustomer({
      limits: [{ name: "monthly", limit: 1000, period: "month" }],
    });
    await acquireLease(gateway, customer);
    isDead = true;
    advanceClock(30);
    const remaining = await getRemaining(createIsolate(), customer);
    expect([remaining < 997, remaining >= 947]).toEqual([true, true]);
  });
});

describe("a limit on units under an exclusive lease", () => {
  async function createMeteredCustomer(origin) {
    const rpcMethods = [];
    const COUNTER = interceptObjectCalls(
      env.COUNTER,
      (invoke, method) => rpcMethods.push(method) && invoke(),
    );
    const gateway = createIsolate(
      { COUNTER },
      (request) => origin(request) ?? new Response("ok", { headers: { "Weir-Usage": "rows=3" } }),
    );
    const customer = await createMetered(gateway.admin, {
      endpoint: { meter: "origin", reserve: { rows: 10 } },
      limits: [createTokenLimit(100_000, "rows")],
    });
    const sendRequest = (init) => gateway.sendRequest(customer, customer.path, init);
    await runSequentially(2, () => sendRequest());
    await waitForLease(env.COUNTER.getByName(`org/${customer.orgId}`));
    rpcMethods.length = 0;
    return { gateway, customer, rpcMethods, sendRequest };
  }

  it("is reserved and settled with no RPC", async () => {
    const { customer, rpcMethods, sendRequest } = await createMeteredCustomer(() => undefined);
    const responses = await runSequentially(3, () => sendRequest());
    const remaining = responses.map(({ headers }) => headers.get("x-ratelimit-remaining-rows"));
    expect([remaining, rpcMethods]).toEqual([["99984", "99981", "99978"], []]);
    expect(await customer.getState()).toMatchObject({ rows: 15, reserved: 0 });
  });

  it("keeps a job's reservation until its origin settles it", async () => {
    const { gateway, customer, sendRequest } = await createMeteredCustomer(({ method }) =>
      method === "POST" ? new Response(null, { status: 202 }) : undefined,
    );
    await sendRequest({ method: "POST" });
    await customer.settleHold(gateway.originRequests.at(-1).headers.get("Weir-Hold-Id"), {
      usage: { rows: 7 },
    });
    await gateway.waitForBackgroundTasks();
    expect(await customer.getState()).toMatchObject({ rows: 13, reserved: 0 });
  });
});

it("decides by RPC if no channel can be opened", async () => {
  const COUNTER = interceptObjectCalls(env.COUNTER, (invoke, method) =>
    method === "fetch" ? FAULTS.error() : invoke(),
  );
  const gateway = createIsolate({ COUNTER });
  const customer = await gateway.createCustomerWithLimits("5/60s");
  expect(countByStatus(await runSequentially(7, () => gateway.sendRequest(customer)))).toEqual({
    200: 5,
    429: 2,
  });
});

it("bounds an isolate's channels, and reuses those of terminated requests", () => {
  const pool = new ChannelPool();
  const owners = Array.from({ length: MAX_CHANNELS + 1 }, () => ({}));
  expect(owners.filter((owner) => pool.tryAcquireChannel(owner, 0))).toHaveLength(MAX_CHANNELS);
  expect([pool.tryAcquireChannel(owners[0], 1), pool.tryAcquireChannel({}, 29_999)]).toEqual([
    true,
    false,
  ]);
  expect(pool.tryAcquireChannel({}, 30_000)).toBe(true);
});
