import { env } from "cloudflare:workers";
import { Hono } from "hono";
import { describe, expect, it } from "vitest";
import { gateway, weir } from "../../src/index.ts";
import { limiter } from "../../src/limiter.ts";
import { createTestGateway, resetWeir } from "../../src/testing/index.ts";
import { getStatuses, runSequentially } from "../support/requests.ts";

Object.assign(env, { WEIR_TEST_MIGRATIONS: env.MIGRATIONS });

const policy = {
  endpoints: { work: { path: "/work" } },
  plans: {
    small: { limits: [{ name: "minute", limit: 2, window_seconds: 60 }], prices: { work: 3 } },
  },
};

describe.each([
  ["the gateway", gateway()],
  ["the middleware", new Hono().use(weir()).get("*", (c) => c.text("ok"))],
])("%s", (_, app) => {
  it.each([1, 2])("gives the same result in identical test %i", async () => {
    const testGateway = await createTestGateway(app, { policy });
    const key = { secret: "the-same-key-in-every-test" };
    const customer = await testGateway.createCustomer({ plan: "small", balance: 100, key });
    const sendRequests = async (count) =>
      getStatuses(await runSequentially(count, () => customer.fetch("/work")));
    expect(await sendRequests(3)).toEqual([200, 200, 429]);
    await testGateway.advanceTime(61);
    expect(await sendRequests(3)).toEqual([200, 200, 429]);
    await testGateway.flush();
    const { admin } = testGateway;
    expect((await admin.call("getUsage", { query: {} })).totals).toMatchObject({
      admitted: 4,
      refused: 2,
    });
    expect(await admin.call("getBalance", { id: "org-1" })).toMatchObject({ balance: 88, held: 0 });
    // Leaves a cached rejection and unwritten usage for the next test.
    expect(await sendRequests(1)).toEqual([429]);
  });
});

const takePermit = limiter({ limits: [{ limit: 1, window_seconds: 60 }] });

it.each([1, 2])("resets the standalone limiter in identical test %i", async () => {
  await resetWeir();
  const verdicts = await runSequentially(3, () => takePermit("acme"));
  expect(verdicts.map(({ admitted }) => admitted)).toEqual([true, false, false]);
});

it("clears the caches of requests that the test sends with its own env", async () => {
  const app = gateway();
  const headers = { Authorization: "Bearer the-same-key-in-every-test" };
  const context = { waitUntil() {} };
  const getOwnStatus = async () =>
    (await app.request("/_weir/me", { headers }, env, context)).status;
  const testGateway = await createTestGateway(app);
  await testGateway.createCustomer({ plan: "free", key: { secret: "the-same-key-in-every-test" } });
  expect(await getOwnStatus()).toBe(200);
  await resetWeir();
  expect(await getOwnStatus()).toBe(401);
});

it("expires a job's hold when the clock passes its deadline", async () => {
  const acceptJob = () => new Response(null, { status: 202 });
  const { admin, createCustomer, advanceTime, flush } = await createTestGateway(gateway(), {
    policy,
    origin: acceptJob,
  });
  const customer = await createCustomer({ plan: "small", balance: 10 });
  await customer.fetch("/work");
  await flush();
  expect(await admin.call("getBalance", { id: customer.orgId })).toMatchObject({ held: 3 });
  await advanceTime(8 * 86_400);
  expect(await admin.call("getBalance", { id: customer.orgId })).toMatchObject({ held: 0 });
  await expect(advanceTime(-1)).rejects.toThrow("seconds must be");
});
