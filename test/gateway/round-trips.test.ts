import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { interceptObjectCalls, interceptQueries } from "../support/intercept.ts";
import { createIsolate, getCounterUsage } from "../support/isolate.ts";
import {
  countByStatus,
  createEndpoint,
  createKey,
  parseLimits,
  runConcurrently,
} from "../support/requests.ts";

/**
 * Creates a gateway whose origin responds with the number of sequential storage round trips that
 * preceded it.
 */
function createTracingIsolate() {
  const trace = { depth: 0, queries: [] };
  const traceCall = async (invoke, sql) => {
    const depth = trace.depth + 1;
    trace.queries.push(sql);
    const result = await invoke();
    trace.depth = Math.max(trace.depth, depth);
    return result;
  };
  const gateway = createIsolate(
    {
      DB: interceptQueries(env.DB, traceCall),
      COUNTER: interceptObjectCalls(env.COUNTER, traceCall),
    },
    () => new Response(String(trace.depth)),
  );
  async function countRoundTrips(customer) {
    await gateway.waitForBackgroundTasks();
    Object.assign(trace, { depth: 0, queries: [] });
    const response = await gateway.sendRequest(customer);
    return response.ok ? Number(await response.text()) : response.status;
  }
  return { gateway, countRoundTrips, trace };
}

it("makes two round trips on a new isolate or a new key, and one after an idle period", async () => {
  const [otherIsolate, { countRoundTrips }] = [createIsolate(), createTracingIsolate()];
  const customer = await otherIsolate.createCustomer("free");
  const first = await countRoundTrips(customer);
  const second = await countRoundTrips(await createKey(otherIsolate.admin, customer.orgId));
  advanceClock(60);
  expect([first, second, await countRoundTrips(customer)]).toEqual([2, 2, 1]);
});

it.each([
  ["a revocation", ({ keyId: id }) => ["revokeKey", { id }], 401, 1],
  [
    "a lower limit",
    ({ planId: id }) => ["putPlan", { id, body: { limits: parseLimits("1/600s") } }],
    429,
    1,
  ],
  [
    "a higher limit",
    ({ planId: id }) => ["putPlan", { id, body: { limits: parseLimits("9/600s") } }],
    200,
    2,
  ],
])(
  "rolls back a tentative count when the change log reports %s",
  async (_, createEdit, status, used) => {
    const [otherIsolate, gateway] = [createIsolate(), createIsolate()];
    const customer = await otherIsolate.createCustomerWithLimits("5/600s");
    await gateway.sendRequest(customer);
    await otherIsolate.admin.call(...createEdit(customer));
    advanceClock(60);
    expect((await gateway.sendRequest(customer)).status).toBe(status);
    await gateway.waitForBackgroundTasks();
    const { data } = await otherIsolate.admin.call("getCounters", {
      id: customer.orgId,
      query: { key: customer.keyId },
    });
    expect(data[0].used).toBe(used);
  },
);

it.each([
  ["org", "key"],
  ["key", "org"],
])(
  "admits a burst up to the limit on an idle isolate, after a move from %s to %s",
  async (previousLevel, level) => {
    const createPlan = (spec, per) => ({
      limits: parseLimits(spec, { name: per, limit: 50, period: "day", per }),
    });
    const [otherIsolate, gateway] = [createIsolate(), createIsolate()];
    const customer = await otherIsolate.createCustomer(createPlan("30/60s", previousLevel));
    await gateway.sendRequest(customer);
    const body = createPlan("10/60s", level);
    await otherIsolate.admin.call("putPlan", { id: customer.planId, body });
    advanceClock(61);
    const responses = await runConcurrently(30, () => gateway.sendRequest(customer));
    expect(countByStatus(responses)).toEqual({ 200: 10, 429: 20 });
  },
);

it("keeps keys cached when a price changes, and reloads only that plan", async () => {
  const [otherIsolate, { countRoundTrips, trace }] = [createIsolate(), createTracingIsolate()];
  const endpoints = Object.fromEntries(
    Array.from({ length: 600 }, (_, index) => [`p${index}`, { path: `/p${index}` }]),
  );
  const createPlanBody = (price) => ({
    limits: [],
    prices: Object.fromEntries(Object.keys(endpoints).map((id) => [id, id === "p0" ? price : 1])),
  });
  await otherIsolate.admin.call("applyPolicy", {
    body: { endpoints, plans: { wide: createPlanBody(1) } },
  });
  const customer = await otherIsolate.createCustomer("free");
  await countRoundTrips(customer);
  await otherIsolate.admin.call("putPlan", { id: "wide", body: createPlanBody(2) });
  advanceClock(5);
  await countRoundTrips(customer);
  expect(trace.queries.join()).toContain("FROM prices WHERE plan_id IN");
  expect(trace.queries.join()).not.toContain("sha256");
});

it("reads through config replicas while D1 is overloaded, and still propagates edits", async () => {
  const [otherIsolate, { gateway, countRoundTrips, trace }] = [
    createIsolate(),
    createTracingIsolate(),
  ];
  const customers = await runConcurrently(6, () =>
    otherIsolate.createCustomerWithLimits("100/600s"),
  );
  await env.DB.prepare("UPDATE load SET busy_until = ?")
    .bind(Date.now() + 60_000)
    .run();
  await countRoundTrips(customers[0]);
  trace.queries = [];
  expect(
    countByStatus(await runConcurrently(6, (index) => gateway.sendRequest(customers[index]))),
  ).toEqual({ 200: 6 });
  await otherIsolate.admin.call("revokeKey", { id: customers[1].keyId });
  const { path } = await createEndpoint(otherIsolate.admin, { cost: 7 });
  advanceClock(5);
  expect([
    (await gateway.sendRequest(customers[1])).status,
    (await gateway.sendRequest(customers[2], path)).status,
  ]).toEqual([401, 200]);
  expect(trace.queries.filter((query) => !["decideBatchV2", "fetch"].includes(query))).toEqual([]);
  advanceClock(2);
  await gateway.sendRequest(customers[2], path);
  await gateway.waitForBackgroundTasks();
  expect(await (await gateway.sendRequest(customers[2], "/_weir/me")).json()).toMatchObject({
    limits: [{ used: 15 }],
  });
  await env.DB.prepare("UPDATE load SET busy_until = 0").run();
});

it("rolls back a tentative count when the endpoint's origin is not configured", async () => {
  const gateway = createIsolate();
  const customer = await gateway.createCustomerWithLimits("5/600s");
  const { path } = await createEndpoint(gateway.admin, { origin: "unset" });
  await gateway.sendRequest(customer);
  advanceClock(60);
  expect((await gateway.sendRequest(customer, path)).status).toBe(500);
  await gateway.waitForBackgroundTasks();
  expect(await getCounterUsage(gateway, customer)).toEqual([1]);
});
