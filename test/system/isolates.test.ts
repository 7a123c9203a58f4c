import { setTimeout } from "node:timers/promises";
import ky from "ky";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startDeployment } from "../support/deployment.ts";
import {
  countByStatus,
  createEndpoint,
  createKey,
  parseLimits,
  runConcurrently,
  runSequentially,
  withApiKey,
} from "../support/requests.ts";

let weir;

beforeAll(async () => {
  weir = await startDeployment({ isolates: 4 });
});
afterAll(() => weir.stopServer());

/**
 * Sends `requestCount` requests over 64 connections, distributed across the isolates and `keys`.
 */
async function sendBurst(keys, requestCount, path) {
  let nextIndex = 0;
  const responses = [];
  await runConcurrently(64, async () => {
    while (nextIndex < requestCount) {
      const requestIndex = nextIndex++;
      responses.push(
        await weir.sendRequest(
          keys[Math.floor(requestIndex / 4) % keys.length],
          path,
          {},
          requestIndex,
        ),
      );
    }
  });
  return countByStatus(responses);
}

// The default plans' burst limits, with windows long enough not to expire on a slow machine.
it.each([20, 120, 500, 1500])("a burst over four isolates admits exactly %i", async (limit) => {
  const customer = await weir.createCustomer({
    limits: parseLimits(`${limit}/600s`, `${limit * 3}/3600s`),
  });
  expect(await sendBurst([customer], limit + 100)).toEqual({ 200: limit, 429: 100 });
});

it("rejects no request of a burst equal to the limit", async () => {
  expect(
    await sendBurst([await weir.createCustomer({ limits: parseLimits("700/600s") })], 700),
  ).toEqual({
    200: 700,
  });
});

it("admits exactly an organization's limit across its keys, weighted by cost", async () => {
  const { path } = await createEndpoint(weir.admin, { cost: 3 });
  const first = await weir.createCustomer({
    limits: [{ name: "org", limit: 1000, window_seconds: 600, per: "org" }],
  });
  const keys = [first, ...(await runSequentially(9, () => createKey(weir.admin, first.orgId)))];
  expect(await sendBurst(keys, 400, path)).toEqual({ 200: 333, 429: 67 });
});

it("admits the first retry of a client that waits for Retry-After", async () => {
  const customer = await weir.createCustomer({ limits: parseLimits("4/1s", "6/3s") });
  const retries = await runSequentially(20, async (index) => {
    let retryCount = 0;
    // ky throws if its single retry is also rejected.
    await ky(`${weir.urls[index % 4]}/v1/things`, {
      ...withApiKey(customer),
      retry: { limit: 1, statusCodes: [429], delay: () => 0 },
      hooks: { beforeRetry: [() => void retryCount++] },
    }).text();
    return retryCount;
  });
  expect(retries).toContain(1);
});

it.each([
  ["one isolate", 100],
  ["a new isolate every 5 requests", 5],
  ["a new isolate on each request", 1],
])("RateLimit-Remaining decreases by one for a client on %s", async (_, requestsPerIsolate) => {
  const customer = await weir.createCustomer({ limits: parseLimits("30/100s") });
  const remaining = await runSequentially(20, async (index) => {
    await setTimeout(90);
    const isolateIndex = Math.floor(index / requestsPerIsolate);
    const { headers } = await weir.sendRequest(customer, undefined, {}, isolateIndex);
    return Number(headers.get("RateLimit-Remaining"));
  });
  expect(remaining).toEqual(remaining.map((_, index) => 29 - index));
  expect(await sendBurst([customer], 40)).toEqual({ 200: 10, 429: 30 });
});
