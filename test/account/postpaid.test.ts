import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { expect, it, vi } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import {
  countByStatus,
  createMetered,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

const DAY_SECONDS = 86_400;
const FREE_THEN_PAID = { tiers: [{ up_to: 2, call: 0 }, { call: 5 }] };

async function createFixture(terms, status = 200) {
  const gateway = createIsolate(
    { HOLD_EXPIRY_SECONDS: String(5 * DAY_SECONDS) },
    () => new Response(null, { status }),
  );
  const customer = await createMetered(gateway.admin, { balance: 0, price: 3, ...terms });
  const callAdmin = (operation, body) =>
    gateway.admin.call(operation, { id: customer.orgId, body });
  return {
    gateway,
    customer,
    callAdmin,
    sendRequest: () => gateway.sendRequest(customer, customer.path),
    getHoldId: (index) => gateway.originRequests[index].headers.get("Weir-Hold-Id"),
    listAmounts: async () => (await customer.listLedger()).map(({ amount }) => amount).reverse(),
    addExpiringCredit(amount, dayCount) {
      const expires_at = new Date(Date.now() + dayCount * DAY_SECONDS * 1000).toISOString();
      return callAdmin("addCredit", { amount, reference: expires_at, expires_at });
    },
  };
}

it.each([
  [undefined, 3],
  [6, 2],
  [0, undefined],
])(
  "stops a burst at the plan's credit limit, or the organization's of %s",
  async (credit_limit, admittedCount) => {
    const { gateway, customer, sendRequest } = await createFixture({
      credit_limit: 10,
      org: { credit_limit },
    });
    expect(countByStatus(await runConcurrently(8, sendRequest))[200]).toBe(admittedCount);
    await evictDurableObject(getAccountStub(customer));
    const me = await (await gateway.sendRequest(customer, "/_weir/me")).json();
    expect([me.balance, me.credit_limit ?? 0]).toEqual([
      0 - 3 * (admittedCount ?? 0),
      credit_limit ?? 10,
    ]);
  },
);

it("charges open holds and accepts a payment after the credit limit is lowered", async () => {
  const { customer, callAdmin, sendRequest, getHoldId } = await createFixture(
    { credit_limit: 10 },
    202,
  );
  await sendRequest();
  await callAdmin("patchOrg", { credit_limit: 0 });
  expect(await customer.settleHold(getHoldId(0), { amount: 3 })).toMatchObject({ charged: 3 });
  expect(await callAdmin("addCredit", { amount: 1, reference: "part" })).toMatchObject({
    balance: -2,
  });
  advanceClock(6);
  expect((await sendRequest()).status).toBe(402);
});

it("serves a free tier with no balance, and charges a burst across the boundary exactly", async () => {
  const free = await createFixture({ price: FREE_THEN_PAID });
  expect(countByStatus(await runConcurrently(5, free.sendRequest))).toEqual({ 200: 2, 402: 3 });
  const paid = await createFixture({ price: FREE_THEN_PAID, balance: 15 });
  expect(countByStatus(await runConcurrently(8, paid.sendRequest))).toEqual({ 200: 5, 402: 3 });
  expect(await paid.listAmounts()).toEqual([15, 0, 0, -5, -5, -5]);
});

it("keeps the paid tier's price on hold when a later job is settled first", async () => {
  const { customer, callAdmin, sendRequest, getHoldId, listAmounts } = await createFixture(
    { price: FREE_THEN_PAID, balance: 5 },
    202,
  );
  await runSequentially(3, sendRequest);
  for (const index of [2, 1]) {
    await customer.settleHold(getHoldId(index), { amount: 5 });
    expect(await callAdmin("getBalance")).toEqual({ balance: 5, held: 5 });
  }
  await customer.settleHold(getHoldId(0), { amount: 5 });
  expect(await listAmounts()).toEqual([5, 0, 0, -5]);
});

it.each([
  [{ price: { tiers: [{ up_to: 2, call: 1 }] } }, "none on the last"],
  [{ price: { ...FREE_THEN_PAID, call: 1 } }, "both tiers and call"],
  [{ price: FREE_THEN_PAID, endpoint: { meter: "openai" } }, "has a meter"],
])("rejects the invalid tiers of %j", async (terms, message) => {
  await expect(createFixture(terms)).rejects.toThrow(message);
});

it("spends the allowance, then the earliest credit, and expires the rest from an alarm", async () => {
  const { customer, callAdmin, sendRequest, addExpiringCredit, listAmounts } = await createFixture({
    allowance: 2,
    balance: 100,
  });
  await addExpiringCredit(20, 2);
  await addExpiringCredit(10, 1);
  await runSequentially(2, sendRequest);
  expect((await callAdmin("getBalance")).expiring_credits.map(({ amount }) => amount)).toEqual([
    6, 20,
  ]);
  await evictDurableObject(getAccountStub(customer));
  advanceClock(3 * DAY_SECONDS);
  await runDurableObjectAlarm(getAccountStub(customer));
  expect(await listAmounts()).toEqual([100, 20, 10, -1, -3, -6, -20]);
  await expect(addExpiringCredit(1, 0)).rejects.toThrow("must be in the future");
});

it("expires credit that is on hold only when its hold ends", async () => {
  const { customer, sendRequest, getHoldId, addExpiringCredit, listAmounts } = await createFixture(
    {},
    202,
  );
  await addExpiringCredit(10, 1);
  await sendRequest();
  advanceClock(2 * DAY_SECONDS);
  await customer.settleHold(getHoldId(0), { amount: 2 });
  expect(await listAmounts()).toEqual([10, -7, -2, -1]);
});

it("does not expire the part of a credit that repaid a debt", async () => {
  const { sendRequest, addExpiringCredit, listAmounts } = await createFixture({ credit_limit: 10 });
  await sendRequest();
  await addExpiringCredit(10, 1);
  advanceClock(DAY_SECONDS);
  expect(await listAmounts()).toEqual([-3, 10, -7]);
});

it("sends statement.closed from an alarm for each period with a charge or an amount due", async () => {
  const webhooks = [];
  vi.spyOn(globalThis, "fetch").mockImplementation(async (_, { body }) => {
    webhooks.push(JSON.parse(body));
    return new Response();
  });
  const { customer, callAdmin, sendRequest } = await createFixture({ credit_limit: 10 });
  const account = getAccountStub(customer);
  async function runAlarmsUntil(time) {
    const getAlarm = () => runInDurableObject(account, (_, { storage }) => storage.getAlarm());
    for (let dueAt = await getAlarm(); dueAt && dueAt <= time; dueAt = await getAlarm()) {
      vi.setSystemTime(dueAt);
      await runDurableObjectAlarm(account);
    }
  }
  await runSequentially(2, sendRequest);
  await runAlarmsUntil(Date.UTC(2100, 2, 2));
  await callAdmin("addCredit", { amount: 6, reference: "payment" });
  await runAlarmsUntil(Date.UTC(2101, 0));
  expect(webhooks).toMatchObject([
    {
      type: "statement.closed",
      timestamp: "2100-02-01T00:00:00.000Z",
      data: {
        org: customer.orgId,
        statement: {
          id: 1,
          total: 6,
          amount_due: 6,
          carried_over: 0,
          lines: [{ requests: 2, amount: 6 }],
        },
      },
    },
    { data: { statement: { id: 2, total: 0, amount_due: 6, carried_over: 6 } } },
  ]);
  const { data } = await callAdmin("listStatements");
  expect(data.map(({ id, status }) => `${id} ${status}`)).toEqual([
    "4 open",
    "3 closed",
    "2 closed",
    "1 closed",
  ]);
});

it("rebuilds the statements of a ledger that has none", async () => {
  const { customer, callAdmin, sendRequest } = await createFixture({ balance: 100 });
  await runSequentially(3, () => sendRequest().then(() => advanceClock(40 * DAY_SECONDS)));
  const expected = await callAdmin("listStatements");
  await runInDurableObject(getAccountStub(customer), (_, { storage }) => {
    storage.kv.delete("statement");
    storage.sql.exec("DELETE FROM statements");
  });
  await evictDurableObject(getAccountStub(customer));
  expect(expected.data).toHaveLength(4);
  expect(await callAdmin("listStatements")).toEqual(expected);
});
