import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { expect, it } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { createIdempotentInit, createPrepaidCustomer } from "../support/requests.ts";

/** Overrides bindings of the payer's Account object, which an isolate's settings do not reach. */
const overrideAccountEnv = (payer, createOverrides) =>
  runInDurableObject(getAccountStub(payer), (account) => {
    Object.assign(account.env, createOverrides(account.env));
  });

async function archiveCharges(payer) {
  await overrideAccountEnv(payer, () => ({ LEDGER_ENTRIES_AT_HAND: "1" }));
  await payer.addCredit(1);
  await runDurableObjectAlarm(getAccountStub(payer));
  const localCharges = await runInDurableObject(getAccountStub(payer), (_, { storage }) =>
    storage.sql.exec("SELECT id FROM ledger WHERE kind = 'charge'").toArray(),
  );
  expect(localCharges).toEqual([]);
}

const getHoldId = (gateway) => gateway.originRequests[0].headers.get("Weir-Hold-Id");
const listAmounts = async (payer) =>
  (await payer.listLedger()).map(({ amount }) => amount).reverse();

it("refunds a response that aborts after its charge was archived", async () => {
  let controller;
  const gateway = createIsolate({}, () => {
    const body = new ReadableStream({ start: (created) => (controller = created) });
    controller.enqueue(new TextEncoder().encode("first part"));
    return new Response(body);
  });
  const payer = await createPrepaidCustomer(gateway.admin);
  const reading = (await gateway.sendRequest(payer, payer.path)).text().catch(() => {});
  await archiveCharges(payer);
  controller.error(new Error("The origin disconnected."));
  await reading;
  await gateway.waitForBackgroundTasks();
  expect(await listAmounts(payer)).toEqual([10, -3, 1, 3]);
  expect(await payer.settleHold(getHoldId(gateway), 3)).toMatchObject({ status: "released" });
  expect(await payer.getTotals()).toMatchObject({ balance: 11, held: 0 });
});

it.each([
  ["a request", 200],
  ["a job, 31 days later", 202],
])("treats a settlement of the archived charge of %s as a repeat", async (_, status) => {
  const gateway = createIsolate({}, () => new Response(null, { status }));
  const payer = await createPrepaidCustomer(gateway.admin);
  await gateway.sendRequest(payer, payer.path);
  const holdId = getHoldId(gateway);
  await payer.settleHold(holdId, 3);
  advanceClock(31 * 86_400);
  await archiveCharges(payer);
  expect(await payer.settleHold(holdId, 3)).toMatchObject({ status: "settled", charged: 3 });
  await expect(payer.settleHold(holdId, 2)).rejects.toThrow("already settled");
  await expect(payer.settleHold(`${holdId}0`, 3)).rejects.toThrow("no such hold");
  expect(await listAmounts(payer)).toEqual([10, -3, 1]);
});

it("charges an expired job once when it is settled after other entries were archived", async () => {
  const gateway = createIsolate({}, () => new Response(null, { status: 202 }));
  const payer = await createPrepaidCustomer(gateway.admin);
  await gateway.sendRequest(payer, payer.path);
  advanceClock(2 * 86_400);
  await archiveCharges(payer);
  await payer.settleHold(getHoldId(gateway), 2);
  await archiveCharges(payer);
  await payer.settleHold(getHoldId(gateway), 2);
  expect(await listAmounts(payer)).toEqual([10, 1, -2, 1]);
});

it("does not charge the rerun of a request whose charge was archived", async () => {
  const gateway = createIsolate({ ORIGIN_DEDUPLICATES: "true" }, () => {
    // A response above the size limit is charged, but is not stored for a replay.
    const body = new Uint8Array(9 * 1024 * 1024);
    return new Response(body, { headers: { "Content-Length": String(body.length) } });
  });
  const payer = await createPrepaidCustomer(gateway.admin);
  await (await gateway.sendRequest(payer, payer.path, createIdempotentInit("once"))).arrayBuffer();
  await archiveCharges(payer);
  await (await gateway.sendRequest(payer, payer.path, createIdempotentInit("once"))).arrayBuffer();
  expect([gateway.originRequests.length, await listAmounts(payer)]).toEqual([2, [10, -3, 1]]);
});

it.each([false, true])(
  "does not reopen a charged hold on restart (archived: %s)",
  async (isArchived) => {
    const gateway = createIsolate();
    const payer = await createPrepaidCustomer(gateway.admin);
    await (await gateway.sendRequest(payer, payer.path)).text();
    if (isArchived) await archiveCharges(payer);
    await evictDurableObject(getAccountStub(payer));
    const me = await (await gateway.sendRequest(payer, "/_weir/me")).json();
    expect(me).toMatchObject({ balance: isArchived ? 8 : 7, held: 0, spent_today: 3 });
  },
);

it("fails only the operation that needs an unavailable archive", async () => {
  const gateway = createIsolate();
  const payer = await createPrepaidCustomer(gateway.admin);
  const response = await gateway.sendRequest(payer, payer.path);
  await response.text();
  await archiveCharges(payer);
  await overrideAccountEnv(payer, () => ({ NOTIFIER: {} }));
  const hold = { id: getHoldId(gateway), charge: 0, refund: true };
  const operations = [
    { commit: { requestId: response.headers.get("X-Request-Id"), hold } },
    { findResponse: "unknown" },
  ];
  const owner = { id: payer.orgId, recharge: null, openingBalance: null };
  expect(await getAccountStub(payer).applyV2(owner, operations, 1)).toEqual([
    { error: expect.any(String) },
    { hasResponse: false },
  ]);
});
