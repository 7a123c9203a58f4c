import { listDurableObjectIds } from "cloudflare:test";
import { env } from "cloudflare:workers";
import * as fc from "fast-check";
import { expect, it, vi } from "vitest";
import { generateSecret } from "../../src/runtime/secrets.ts";
import { setClock } from "../support/clock.ts";
import { interceptQueries } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  countByStatus,
  createEndpoint,
  runConcurrently,
  runSequentially,
  withClientAddress,
} from "../support/requests.ts";

function createLookupCountingIsolate() {
  const stats = { lookups: 0 };
  const DB = interceptQueries(env.DB, (invoke, sql) => {
    if (/JOIN orgs.*WHERE sha256 IN/s.test(sql)) stats.lookups++;
    return invoke();
  });
  return [createIsolate({ DB }), stats];
}

it("bounds the queries caused by a flood of unknown keys, while valid keys keep working", async () => {
  const [gateway, stats] = createLookupCountingIsolate();
  const [cachedCustomer, uncachedCustomer] = await runSequentially(2, () =>
    gateway.createCustomer("pro"),
  );
  const sendRequest = (customer, address = "192.0.2.1") =>
    gateway.sendRequest(customer, "/v1/things", withClientAddress(address));
  await sendRequest(cachedCustomer);
  const initialObjectCount = (await listDurableObjectIds(env.COUNTER)).length;
  stats.lookups = 0;
  expect(
    countByStatus(await runConcurrently(1000, () => sendRequest({ secret: generateSecret() }))),
  ).toEqual({
    401: 100,
    503: 900,
  });
  expect(stats.lookups).toBeLessThan(20);
  expect(await listDurableObjectIds(env.COUNTER)).toHaveLength(initialObjectCount);
  expect([
    (await sendRequest(cachedCustomer)).status,
    (await sendRequest(uncachedCustomer)).status,
    (await sendRequest(uncachedCustomer, "192.0.2.2")).status,
  ]).toEqual([200, 503, 200]);
  setClock(10);
  expect((await sendRequest({ secret: generateSecret() })).status).toBe(401);
});

it("bounds lookups for a flood from 200 addresses", async () => {
  const [gateway, stats] = createLookupCountingIsolate();
  await runSequentially(2000, (index) =>
    gateway.sendRequest(
      { secret: `invalid ${index}` },
      "/v1/things",
      withClientAddress(`192.0.2.${index % 200}`),
    ),
  );
  expect(stats.lookups).toBe(1000);
});

it("bounds lookups for a flood with a distinct address per request", async () => {
  const [gateway, stats] = createLookupCountingIsolate();
  const responses = await runSequentially(6000, (index) =>
    gateway.sendRequest(
      { secret: `invalid ${index}` },
      "/v1/things",
      withClientAddress(`198.18.${index >> 8}.${index & 255}`),
    ),
  );
  expect([stats.lookups, countByStatus(responses)]).toEqual([2000, { 401: 2000, 503: 4000 }]);
});

it("does not treat an unverified key as anonymous", async () => {
  const gateway = createIsolate();
  const { path } = await createEndpoint(gateway.admin, { public_plan: "pro" });
  const customer = await gateway.createCustomer("pro");
  await runConcurrently(100, () =>
    gateway.sendRequest({ secret: generateSecret() }, "/v1/things", withClientAddress("192.0.2.9")),
  );
  expect((await gateway.sendRequest(customer, path, withClientAddress("192.0.2.9"))).status).toBe(
    503,
  );
});

it("batches concurrent lookups of valid keys from one address", async () => {
  const [gateway, stats] = createLookupCountingIsolate();
  const customers = await runSequentially(150, () => gateway.createCustomer("free"));
  expect(
    countByStatus(
      await runConcurrently(300, (index) => gateway.sendRequest(customers[index % 150])),
    ),
  ).toEqual({
    200: 300,
  });
  expect(stats.lookups).toBeLessThan(20);
});

it("throttles invalid admin tokens without blocking an already authenticated client", async () => {
  const gateway = createIsolate();
  const compareSpy = vi.spyOn(crypto.subtle, "timingSafeEqual");
  const getStatus = async (secret, address) =>
    (await gateway.sendRequest({ secret }, "/_weir/v1/whoami", withClientAddress(address))).status;
  expect(await getStatus(env.ADMIN_TOKEN, "192.0.2.1")).toBe(200);
  expect(compareSpy).toHaveBeenCalledOnce();
  for (const address of ["192.0.2.1", "192.0.2.2"]) {
    expect(await runSequentially(21, (index) => getStatus(`invalid ${index}`, address))).toEqual([
      ...Array(20).fill(401),
      429,
    ]);
  }
  expect([
    await getStatus(env.ADMIN_TOKEN, "192.0.2.1"),
    await getStatus(env.ADMIN_TOKEN, "192.0.2.2"),
  ]).toEqual([200, 429]);
});

it("never returns a 5xx for an arbitrary policy", async () => {
  const gateway = createIsolate();
  const withArbitraryJson = (...typicalValues) =>
    fc.oneof(
      { weight: 8, arbitrary: fc.constantFrom(...typicalValues) },
      fc.jsonValue({ maxDepth: 1 }),
    );
  const ids = fc.constantFrom("a", "b", "constructor", "toString", "__proto__", "1", "");
  const createRecordArbitrary = (shape) =>
    fc.record(shape, { requiredKeys: Object.keys(shape).slice(0, 3) });
  const endpoint = createRecordArbitrary({
    path: withArbitraryJson("/a", "/A/", "/:x", "/*", "/%zz", "/\ud800", "/%2a"),
    method: withArbitraryJson("get", null),
    cost: withArbitraryJson(1, 9),
    public_plan: ids,
  });
  const limit = createRecordArbitrary({
    name: ids,
    limit: withArbitraryJson(1, 5),
    window_seconds: withArbitraryJson(1, 60),
    endpoint: withArbitraryJson("*", "a", "b"),
    mode: withArbitraryJson("shadow"),
    per: withArbitraryJson("org"),
  });
  const plan = createRecordArbitrary({
    limits: fc.array(limit, { maxLength: 2 }),
    prices: fc.dictionary(ids, withArbitraryJson(0, 1), { maxKeys: 1 }),
  });
  const createDictionaryArbitrary = (item) => fc.dictionary(ids, item, { maxKeys: 2 });
  const statuses = new Set();
  const property = fc.asyncProperty(
    createDictionaryArbitrary(endpoint),
    createDictionaryArbitrary(plan),
    async (endpoints, plans) => {
      const init = { method: "POST", body: JSON.stringify({ endpoints, plans }) };
      statuses.add(
        (await gateway.sendRequest({ secret: env.ADMIN_TOKEN }, "/_weir/v1/policy", init)).status,
      );
      statuses.add((await gateway.fetch("/unlisted/path/here")).status);
      expect(Math.max(...statuses)).toBeLessThan(500);
    },
  );
  await fc.assert(property, { seed: 7, numRuns: 400 });
  expect([...statuses]).toEqual(expect.arrayContaining([200, 422]));
});
