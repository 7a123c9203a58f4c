import { beforeEach, expect, it } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { mockNetwork, respondAsOrigin, SETTINGS, signJwt } from "../support/history.ts";
import { createIsolate, getCounterStub } from "../support/isolate.ts";
import { waitForLease } from "../support/leases.ts";
import { createRandom } from "../support/random.ts";
import {
  createIdempotentInit,
  createPrepaidCustomer,
  getStatuses,
  parseLimits,
  runSequentially,
} from "../support/requests.ts";
import {
  createBackup,
  eraseOrg,
  findInStores,
  resetStores,
  restoreCopy,
  runDueAlarms,
} from "../support/stores.ts";
import { runOperations } from "./history-operations.ts";
import { createWorld } from "./history-world.ts";

beforeEach(resetStores);

/** Returns an isolate whose origin starts a response immediately and ends it on `finish()`. */
function createStreamingIsolate() {
  const { promise, resolve: finish } = Promise.withResolvers();
  const gateway = createIsolate(SETTINGS, () => {
    const body = new ReadableStream({
      async start(controller) {
        controller.enqueue(new TextEncoder().encode("first chunk"));
        await promise;
        controller.close();
      },
    });
    return new Response(body);
  });
  return { gateway, finish };
}

it.each(["org-alpha", "org-beta"])(
  "leaves no id of %s in any store, after an erasure under traffic",
  async (id) => {
    mockNetwork();
    const world = await createWorld();
    const { admin } = world.gateway;
    await runOperations(world, createRandom(4), 25);
    await admin.call("addCredit", { id, body: { amount: 100, reference: "for the streams" } });
    advanceClock(8 * 86_400);
    const credentials = world.credentials.filter(({ org }) => org === id);
    const streaming = createStreamingIsolate();
    const streams = await runSequentially(3, (index) =>
      streaming.gateway.sendRequest(
        credentials[index],
        index === 0 ? "/work" : "/report",
        createIdempotentInit(`stream ${index}`),
      ),
    );
    expect(getStatuses(streams)).toEqual([200, 200, 200]);
    const keyIds = streaming.gateway.originRequests.map(({ headers }) =>
      headers.get("Weir-Key-Id"),
    );
    const identifiers = [id, ...keyIds];
    expect(keyIds).toEqual([
      credentials[0].keyId,
      credentials[1].keyId,
      expect.stringMatching(/^jwt_/),
    ]);

    const busy = createIsolate(SETTINGS, respondAsOrigin);
    let isErased = false;
    const traffic = credentials.map(async (credential) => {
      while (!isErased) {
        await (await busy.sendRequest(credential, "/work")).text();
        // A cached rejection does no I/O, so the loop must yield.
        await scheduler.wait(10);
      }
    });
    await busy.sendRequest(credentials[0], "/free");
    expect(await findInStores(identifiers)).toEqual(
      expect.arrayContaining(["DB keys", "ACCOUNT owner", "NOTIFIER objects"]),
    );
    await eraseOrg(world.gateway, id).finally(() => {
      isErased = true;
    });
    await Promise.all(traffic);
    streaming.finish();
    await Promise.allSettled(streams.map((response) => response.text()));
    await Promise.all(
      [busy, streaming.gateway, world.gateway].map((gateway) => gateway.waitForBackgroundTasks()),
    );
    expect(await findInStores(identifiers)).toEqual([]);

    advanceClock(3600);
    await runDueAlarms();
    expect(await findInStores(identifiers)).toEqual([]);
    expect((await busy.sendRequest(credentials[0], "/free")).status).toBe(401);
  },
);

it("stores nothing when an isolate returns its lease after the erasure", async () => {
  const holder = createIsolate();
  const customer = await holder.createCustomer("agency");
  await runSequentially(30, () => holder.sendRequest(customer));
  await waitForLease(getCounterStub(customer));
  const gateway = createIsolate();
  await eraseOrg(gateway, customer.orgId);
  await holder.waitForBackgroundTasks();
  expect(await findInStores([customer.orgId, customer.keyId])).toEqual([]);
});

it("stores nothing when a lease on counts that have moved is returned during the erasure", async () => {
  const holder = createIsolate();
  const limits = parseLimits("1000/60s");
  const orgLimit = { name: "shared", limit: 1000, window_seconds: 60, per: "org" };
  const customer = await holder.createCustomer({ limits: [...limits, orgLimit] });
  await holder.sendRequest(customer);
  await holder.admin.call("putPlan", { id: customer.planId, body: { limits } });
  await runSequentially(30, () => holder.sendRequest(customer));
  await waitForLease(getCounterStub(customer));
  await eraseOrg(createIsolate(), customer.orgId);
  await holder.waitForBackgroundTasks();
  expect(await findInStores([customer.orgId, customer.keyId])).toEqual([]);
});

it("does not credit the old opening balance to a new organization with the same id", async () => {
  const { gateway, finish } = createStreamingIsolate();
  const { admin } = gateway;
  const { planId: plan, path } = await createPrepaidCustomer(admin);
  const id = "imported";
  await admin.call("importCustomers", { body: { rows: [{ org: id, plan, balance: 500 }] } });
  const stream = await gateway.sendRequest(
    await admin.call("createKey", { id, body: {} }),
    path,
    createIdempotentInit("stream"),
  );
  const alias = await eraseOrg(gateway, id);
  finish();
  await stream.text().catch(() => {});
  await gateway.waitForBackgroundTasks();

  await admin.call("putOrg", { id, body: { plan } });
  expect(await admin.call("getBalance", { id })).toEqual({ balance: 0, held: 0 });
  expect(await admin.call("getBalance", { id: alias })).toEqual({ balance: 497, held: 0 });
  await admin.call("addCredit", { id, body: { amount: 10, reference: "new" } });
  expect(
    (await gateway.sendRequest(await admin.call("createKey", { id, body: {} }), path)).status,
  ).toBe(200);
  expect(await admin.call("getBalance", { id })).toEqual({ balance: 7, held: 0 });
});

it("gives a JWT subject fresh counts each time its organization is erased and created again", async () => {
  mockNetwork();
  const gateway = createIsolate(SETTINGS);
  const { orgId: id, planId: plan } = await gateway.createCustomer({
    limits: parseLimits("2/600s"),
  });
  const credential = { secret: await signJwt(id, "subject") };
  for (let generation = 0; generation < 3; generation++) {
    expect(getStatuses(await runSequentially(3, () => gateway.sendRequest(credential)))).toEqual([
      200, 200, 429,
    ]);
    await eraseOrg(gateway, id);
    await gateway.admin.call("putOrg", { id, body: { plan } });
    advanceClock(5);
  }
});

it.each([
  ["while its Account is being read", ({ cursor }) => cursor?.includes("position")],
  ["after its objects have been read", ({ section }) => section === "key_secrets"],
])(
  "completes a backup when an organization is erased %s, and restores nothing of it",
  async (_, isErasureDue) => {
    const gateway = createIsolate({}, respondAsOrigin);
    const [erased, kept] = await runSequentially(2, () => createPrepaidCustomer(gateway.admin));
    await (
      await gateway.sendRequest(
        erased,
        `${erased.path}?bytes=300000`,
        createIdempotentInit("large"),
      )
    ).text();
    await gateway.waitForBackgroundTasks();
    let alias;
    const path = await createBackup({
      async call(name, input) {
        if (!alias && isErasureDue(input.query ?? {}))
          alias = await eraseOrg(gateway, erased.orgId);
        return gateway.admin.call(name, input);
      },
    });
    expect(alias).toMatch(/^erased-/);

    const copy = await restoreCopy(path);
    expect(await findInStores([erased.orgId, erased.keyId])).toEqual([]);
    expect(await copy.admin.call("getBalance", { id: kept.orgId })).toEqual({
      balance: 10,
      held: 0,
    });
  },
);
