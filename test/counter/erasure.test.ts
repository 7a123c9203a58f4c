/** Messages that reach a Counter after its organization has been erased. */
import { runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { describe, expect, it } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { interceptObjectCalls } from "../support/intercept.ts";
import { createIsolate, getCounterStub, getCounterUsage } from "../support/isolate.ts";
import { createKey, getStatuses, runSequentially } from "../support/requests.ts";
import { eraseOrg, findInStores, runDueAlarms } from "../support/stores.ts";

const KEY_LIMIT = { name: "key", limit: 2, period: "month" };
const ORG_LIMIT = { name: "org", limit: 2, period: "month", per: "org" };

/** Creates an isolate whose Counter RPCs are delayed from `pauseRpcs` until `resumeRpcs`. */
function createPausableIsolate(origin) {
  const [rpcStarted, resumed] = [Promise.withResolvers(), Promise.withResolvers()];
  let isPaused = false;
  const COUNTER = interceptObjectCalls(env.COUNTER, async (invoke) => {
    if (isPaused) {
      rpcStarted.resolve();
      await resumed.promise;
    }
    return invoke();
  });
  const pauseRpcs = () => {
    isPaused = true;
    return rpcStarted.promise;
  };
  const gateway = createIsolate({ COUNTER }, origin);
  return { gateway, pauseRpcs, resumeRpcs: resumed.resolve };
}

describe.each([
  ["key", [KEY_LIMIT]],
  ["organization", [KEY_LIMIT, ORG_LIMIT]],
])("the Counter of an erased %s", (_, limits) => {
  it("rejects an in-flight request, and stores nothing", async () => {
    const { gateway, pauseRpcs, resumeRpcs } = createPausableIsolate();
    const customer = await gateway.createCustomer({ limits });
    const rpcStarted = pauseRpcs();
    const response = gateway.sendRequest(customer);
    await rpcStarted;
    await eraseOrg(createIsolate(), customer.orgId);
    resumeRpcs();
    expect((await response).status).toBe(503);
    await gateway.waitForBackgroundTasks();
    expect(await findInStores([customer.orgId, customer.keyId])).toEqual([]);
  });

  it("stores nothing for a late refund, also after its tombstone has expired", async () => {
    const originResponse = Promise.withResolvers();
    const gateway = createIsolate({}, () => originResponse.promise);
    const customer = await gateway.createCustomer({
      limits: limits.map((limit) => ({ ...limit, refund_on: ["5xx"] })),
    });
    const response = gateway.sendRequest(customer);
    await expect.poll(() => gateway.originRequests).toHaveLength(1);
    await eraseOrg(createIsolate(), customer.orgId);
    advanceClock(3600);
    await runDueAlarms();
    originResponse.resolve(new Response(null, { status: 500 }));
    await response;
    await gateway.waitForBackgroundTasks();
    expect(await findInStores([customer.orgId, customer.keyId])).toEqual([]);
    const listKeys = (_, { storage }) => [...storage.kv.list()];
    expect(await runInDurableObject(getCounterStub(customer), listKeys)).toEqual([]);
  });
});

it("counts no late request against a new organization with the same id", async () => {
  const { gateway: staleGateway, pauseRpcs, resumeRpcs } = createPausableIsolate();
  const gateway = createIsolate();
  const customer = await gateway.createCustomer({ limits: [ORG_LIMIT] });
  const rpcStarted = pauseRpcs();
  const lateResponse = staleGateway.sendRequest(customer);
  await rpcStarted;
  await eraseOrg(gateway, customer.orgId);
  await gateway.admin.call("putOrg", { id: customer.orgId, body: { plan: customer.planId } });
  const newKey = await createKey(gateway.admin, customer.orgId);
  await gateway.sendRequest(newKey);
  resumeRpcs();
  await lateResponse;
  expect(await getCounterUsage(gateway, customer)).toEqual([1]);
  const responses = await runSequentially(2, () => staleGateway.sendRequest(newKey));
  expect(getStatuses(responses)).toEqual([200, 429]);
});
