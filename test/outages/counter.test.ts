import { evictDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { describe, expect, it, vi } from "vitest";
import { setClock } from "../support/clock.ts";
import { createFaultInjector, FAULTS } from "../support/faults.ts";
import { interceptObjectCalls } from "../support/intercept.ts";
import { createIsolate, getCounterStub, getCounterUsage } from "../support/isolate.ts";
import { acquireLease } from "../support/leases.ts";
import {
  countByStatus,
  parseRateLimitHeaders,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

const LOCAL_FALLBACK_SETTINGS = { LIMITER_OUTAGE: "local" };

/**
 * Creates isolates with fault injection on their Counter calls, and a customer that has used 3 of
 * `limit`.
 */
async function createFaultFixture(settings, limit = 10, isolateCount = 1) {
  const errorSpy = vi.spyOn(console, "error").mockImplementation(() => {});
  const counter = createFaultInjector(
    (_, [batch]) => batch.messages?.[0].limits[0].limit === limit,
  );
  const gateways = Array.from({ length: isolateCount }, () =>
    createIsolate({ COUNTER: interceptObjectCalls(env.COUNTER, counter.interceptor), ...settings }),
  );
  const [gateway] = gateways;
  const customer = await gateway.createCustomerWithLimits(`${limit}/60s`);
  await runSequentially(3, (index) => gateways[index % isolateCount].sendRequest(customer));
  // Return the lease that those requests acquired, so that the next one needs the object.
  await Promise.all(gateways.map((gateway) => gateway.waitForBackgroundTasks()));
  return { gateway, gateways, customer, counter, errorSpy };
}

describe.each([
  ["error", 2],
  ["stall", 1],
])("Counter fault: %s", (kind, expectedCallCount) => {
  it("returns 503 by default, opens the circuit, and recovers automatically", async () => {
    const { gateway, customer, counter, errorSpy } = await createFaultFixture();
    counter.fault = FAULTS[kind];
    const responses = await runSequentially(5, () => gateway.sendRequest(customer));
    expect([
      countByStatus(responses),
      responses[0].headers.has("Retry-After"),
      counter.broken,
    ]).toEqual([{ 503: 5 }, true, expectedCallCount]);
    expect(JSON.parse(errorSpy.mock.calls[0][0])).toMatchObject({
      event: "counter_unavailable",
      request_id: responses[0].headers.get("X-Request-Id"),
    });
    expect(
      parseRateLimitHeaders(await gateway.sendRequest(await gateway.createCustomer("free")))
        .remaining,
    ).toBe(59);
    counter.fault = undefined;
    setClock(2);
    expect(parseRateLimitHeaders(await gateway.sendRequest(customer)).remaining).toBe(6);
  });

  it("with `local`, admits up to the last known remaining count, and reports the usage on recovery", async () => {
    const { gateway, customer, counter } = await createFaultFixture(LOCAL_FALLBACK_SETTINGS);
    counter.fault = FAULTS[kind];
    const responses = await runSequentially(20, () => gateway.sendRequest(customer));
    expect([
      countByStatus(responses),
      parseRateLimitHeaders(responses[0]).remaining,
      counter.broken,
    ]).toEqual([{ 200: 7, 429: 13 }, 6, expectedCallCount]);
    counter.fault = undefined;
    setClock(2);
    await gateway.waitForBackgroundTasks();
    expect((await createIsolate().sendRequest(customer)).status).toBe(429);
    setClock(60);
    expect(parseRateLimitHeaders(await gateway.sendRequest(customer)).remaining).toBe(9);
  });
});

it.each([[{}], [LOCAL_FALLBACK_SETTINGS]])(
  "an overloaded Counter returns 503 without a retry (%o)",
  async (settings) => {
    const { gateway, customer, counter } = await createFaultFixture(settings);
    counter.fault = FAULTS.overload;
    expect([
      countByStatus(await runSequentially(5, () => gateway.sendRequest(customer))),
      counter.broken,
    ]).toEqual([{ 503: 5 }, 1]);
  },
);

it("admits nothing past a limit of 30 on three isolates while the Counter is unavailable", async () => {
  const { gateways, customer, counter } = await createFaultFixture({}, 30, 3);
  counter.fault = FAULTS.error;
  expect(
    countByStatus(await runSequentially(90, (index) => gateways[index % 3].sendRequest(customer))),
  ).toEqual({ 503: 90 });
});

it("continues to consume an open lease while the Counter is unavailable", async () => {
  const { gateway, customer, counter } = await createFaultFixture({}, 1000);
  await acquireLease(gateway, customer);
  counter.fault = FAULTS.error;
  expect((await gateway.sendRequest(customer)).status).toBe(200);
});

describe.each([
  ["closed", { 503: 60 }, 3],
  ["local", { 200: 60 }, 63],
])("with `%s`, the counts of 60 requests match their responses", (outageMode, statuses, used) => {
  async function sendRequestsUnderFault(fault) {
    const settings = { LIMITER_OUTAGE: outageMode, LEASES: "false" };
    const { gateway, customer, counter } = await createFaultFixture(settings, 100);
    counter.fault = fault;
    expect(countByStatus(await runConcurrently(60, () => gateway.sendRequest(customer)))).toEqual(
      statuses,
    );
    counter.fault = undefined;
    return async () => {
      setClock(6);
      await evictDurableObject(getCounterStub(customer));
      await gateway.waitForBackgroundTasks();
      return () => getCounterUsage(gateway, customer);
    };
  }

  it("when the Counter commits them but its responses time out", async () => {
    const recoverCounter = await sendRequestsUnderFault((invoke) => invoke().then(FAULTS.stall));
    expect(await (await recoverCounter())()).toEqual([used]);
  });

  it("when they reach the Counter only after they were cancelled", async () => {
    const delayedCalls = [];
    const recoverCounter = await sendRequestsUnderFault(
      (invoke) => delayedCalls.push(invoke) && FAULTS.error(),
    );
    const readCounts = await recoverCounter();
    for (const invoke of delayedCalls) await invoke();
    expect(await readCounts()).toEqual([used]);
  });
});

it.each([
  ["before it commits", () => FAULTS.error()],
  [
    "after it commits",
    (invoke, stub) =>
      invoke()
        .then(() => evictDurableObject(stub))
        .then(FAULTS.error),
  ],
])("a Counter reset %s is transparent to clients", async (_, resetCounter) => {
  const { gateway, customer, counter, errorSpy } = await createFaultFixture();
  counter.fault = (invoke) => {
    counter.fault = undefined;
    return resetCounter(invoke, getCounterStub(customer));
  };
  expect(countByStatus(await runSequentially(10, () => gateway.sendRequest(customer)))).toEqual({
    200: 7,
    429: 3,
  });
  expect([counter.broken, errorSpy.mock.calls]).toEqual([1, []]);
});
