import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { expect, it } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { createKey, createMetered } from "../support/requests.ts";

const DAY_SECONDS = 86_400;

/** Each request reserves 30,000 of a daily cap of 100,000, and a row costs 10. */
async function createCappedCustomer(settings = {}) {
  const gateway = createIsolate(settings, ({ headers }) => {
    const rowCount = headers.get("X-Rows");
    return rowCount
      ? new Response("ok", { headers: { "Weir-Usage": `rows=${rowCount}` } })
      : new Response("queued", { status: 202 });
  });
  const customer = await createMetered(gateway.admin, {
    endpoint: { meter: "origin", reserve: { rows: 3000 } },
    price: { per_million: { rows: 10_000_000 } },
  });
  const key = await createKey(gateway.admin, customer.orgId, { daily_cap: 100_000 });
  async function sendRequest(headers = {}) {
    const response = await gateway.sendRequest(key, customer.path, { headers });
    await response.text();
    return response.status;
  }
  return {
    customer,
    useRows: (rowCount) => sendRequest({ "X-Rows": String(rowCount) }),
    async startJob() {
      expect(await sendRequest()).toBe(202);
      return gateway.originRequests.at(-1).headers.get("Weir-Hold-Id");
    },
    getLastEntry: async () => (await customer.listLedger())[0],
  };
}

it("charges a request up to the daily cap, and records the rest as uncollected", async () => {
  const { useRows, getLastEntry } = await createCappedCustomer();
  expect(await useRows(24_003)).toBe(200);
  expect(await getLastEntry()).toMatchObject({ amount: -100_000, uncollected: 140_030 });
  expect(await useRows(1)).toBe(402);
});

it("leaves the key's other open holds their part of the cap", async () => {
  const { customer, useRows, startJob, getLastEntry } = await createCappedCustomer();
  const holdId = await startJob();
  await useRows(24_003);
  expect(await getLastEntry()).toMatchObject({ amount: -70_000, uncollected: 170_030 });
  await customer.settleHold(holdId, { usage: { rows: 5000 } });
  expect(await getLastEntry()).toMatchObject({ amount: -30_000, uncollected: 20_000 });
});

it("settles a job against the cap of the day on which it was held", async () => {
  const { customer, useRows, startJob, getLastEntry } = await createCappedCustomer({
    HOLD_EXPIRY_SECONDS: String(5 * DAY_SECONDS),
  });
  const holdId = await startJob();
  await useRows(6000);
  advanceClock(3 * DAY_SECONDS);
  await runDurableObjectAlarm(getAccountStub(customer));
  await evictDurableObject(getAccountStub(customer));
  await customer.settleHold(holdId, { usage: { rows: 9000 } });
  expect(await getLastEntry()).toMatchObject({ amount: -40_000, uncollected: 50_000 });

  advanceClock(DAY_SECONDS);
  await runDurableObjectAlarm(getAccountStub(customer));
  const rows = await runInDurableObject(getAccountStub(customer), (_, { storage }) =>
    storage.sql.exec("SELECT * FROM daily_spend").toArray(),
  );
  expect(rows).toEqual([]);
});

it.each([0, 2])(
  "caps the settlement of an expired job %i days later, and accepts its repeat",
  async (dayCount) => {
    const { customer, useRows, startJob, getLastEntry } = await createCappedCustomer({
      HOLD_EXPIRY_SECONDS: "60",
    });
    const holdId = await startJob();
    advanceClock(61);
    await useRows(9000);
    advanceClock(dayCount * DAY_SECONDS);
    await runDurableObjectAlarm(getAccountStub(customer));
    for (let attempt = 0; attempt < 2; attempt++) {
      expect(await customer.settleHold(holdId, { usage: { rows: 2500 } })).toMatchObject({
        charged: 10_000,
      });
    }
    expect(await getLastEntry()).toMatchObject({ amount: -10_000, uncollected: 15_000 });
    await expect(customer.settleHold(holdId, { usage: { rows: 2000 } })).rejects.toThrow(
      "already settled",
    );
    expect(await customer.getState()).toMatchObject({ charged: 100_000 });
  },
);

it.each([
  ["an open", 0],
  ["an open", 2],
  ["an expired", 2],
])("caps %s job of 0.2.0 that is settled %i days later", async (state, dayCount) => {
  const { customer, useRows, startJob, getLastEntry } = await createCappedCustomer({
    HOLD_EXPIRY_SECONDS: state === "an open" ? String(5 * DAY_SECONDS) : "60",
  });
  const holdId = await startJob();
  await useRows(6000);
  // 0.2.0 stored no cap with a hold, and deleted the totals of past days.
  await runInDurableObject(getAccountStub(customer), (_, { storage }) => {
    storage.sql.exec("UPDATE holds SET details = json_remove(details, '$.dailyCap')");
  });
  advanceClock(dayCount * DAY_SECONDS);
  await runDurableObjectAlarm(getAccountStub(customer));
  await customer.settleHold(holdId, { usage: { rows: 9000 } });
  expect(await getLastEntry()).toMatchObject({ amount: -40_000, uncollected: 50_000 });
});
