import { env } from "cloudflare:workers";
import { expect, it, vi } from "vitest";
import { parseAccountRef } from "../../src/database/account-config.ts";
import { getEntryExpiry, getWindowStart } from "../../src/limits/window.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  countByStatus,
  createMetered,
  createUniqueId,
  getRetryAfter,
  runSequentially,
} from "../support/requests.ts";

const setDate = (time) => vi.setSystemTime(new Date(time));
const MONTHLY_LIMITS = [{ name: "monthly", limit: 1, period: "month", per: "org" }];

async function createFixture(terms, origin) {
  const gateway = createIsolate({ HOLD_EXPIRY_SECONDS: "7200" }, origin);
  const customer = await createMetered(gateway.admin, { balance: 10, ...terms });
  const sendRequest = async () => {
    const response = await gateway.sendRequest(customer, customer.path);
    await response.arrayBuffer();
    await gateway.waitForBackgroundTasks();
    return response;
  };
  const patchOrg = (body) => gateway.admin.call("patchOrg", { id: customer.orgId, body });
  return { gateway, customer, sendRequest, patchOrg };
}

it.each([
  ["2103-01-31T09:00:00Z", "2103-02-28T09:00:00Z"],
  ["2103-02-28T09:00:00Z", "2103-03-31T09:00:00Z"],
  ["2104-01-31T09:00:00Z", "2104-02-29T09:00:00Z"],
  ["2104-04-30T09:00:00Z", "2104-05-31T09:00:00Z"],
])("a billing month anchored on the 31st starts at %s and ends at %s", async (start, end) => {
  setDate(start);
  const org = { billing_anchor: "2099-12-31T09:00:00Z" };
  const { customer, sendRequest } = await createFixture({
    limits: MONTHLY_LIMITS,
    allowance: 5,
    price: 3,
    org,
  });
  await sendRequest();
  setDate(Date.parse(end) - 600_000);
  const rejection = await sendRequest();
  expect([
    rejection.status,
    getRetryAfter(rejection),
    rejection.headers.get("X-Should-Retry"),
  ]).toEqual([429, 600, "false"]);
  expect(await customer.getState()).toMatchObject({ allowance_left: 2, balance: 10 });
  setDate(end);
  expect(await customer.getState()).toMatchObject({ allowance_left: 5, monthly: 0 });
  expect((await sendRequest()).status).toBe(200);
});

it("spends the allowance before the balance, and splits one charge across both", async () => {
  const { gateway, customer, sendRequest } = await createFixture({
    allowance: 5,
    price: 3,
    balance: 2,
  });
  expect((await runSequentially(3, sendRequest)).map(({ status }) => status)).toEqual([
    200, 200, 402,
  ]);
  expect((await customer.listLedger()).slice(0, 2)).toMatchObject([
    { amount: -1, allowance: 2 },
    { amount: 0, allowance: 3 },
  ]);
  const callerStatus = await (await gateway.sendRequest(customer, "/_weir/me")).json();
  expect(callerStatus).toMatchObject({ balance: 1, held: 0, allowance_left: 0 });
});

it("deducts previous spend from the new plan's allowance", async () => {
  setDate("2105-03-10");
  const { gateway, customer, sendRequest, patchOrg } = await createFixture({
    allowance: 7,
    price: 3,
  });
  await runSequentially(2, sendRequest);
  for (const [allowance, allowance_left] of [
    [20, 14],
    [4, 0],
    [7, 1],
  ]) {
    const { id } = await gateway.admin.call("putPlan", {
      id: createUniqueId("plan"),
      body: { limits: [], allowance },
    });
    await patchOrg({ plan: id });
    expect(await customer.getState()).toMatchObject({ allowance_left, balance: 10 });
  }
});

it("charges a hold that spans a month boundary to the month in which it was created", async () => {
  setDate("2105-03-31T23:30:00Z");
  const { gateway, customer, sendRequest } = await createFixture(
    { allowance: 5, price: 8 },
    () => new Response("", { status: 202 }),
  );
  await sendRequest();
  expect(await customer.getState()).toMatchObject({ allowance_left: 0, held: 3 });
  setDate("2105-04-01T00:10:00Z");
  expect(await customer.getState()).toMatchObject({ allowance_left: 5, held: 3 });
  await customer.settleHold(gateway.originRequests[0].headers.get("Weir-Hold-Id"), { amount: 6 });
  expect(await customer.getState()).toMatchObject({ allowance_left: 5, held: 0, balance: 9 });
});

it("grants no additional quota or allowance when billing_anchor changes", async () => {
  setDate("2105-03-10");
  const { customer, sendRequest, patchOrg } = await createFixture({
    limits: MONTHLY_LIMITS,
    allowance: 5,
    price: 3,
  });
  await sendRequest();
  await patchOrg({ billing_anchor: "2105-03-12" });
  // SQLite uses the real clock, so set `moved_at` to the fake time.
  await env.DB.prepare("UPDATE anchor_moves SET moved_at = '2105-03-10T00:00:00Z' WHERE org_id = ?")
    .bind(customer.orgId)
    .run();
  for (const day of ["2105-03-11", "2105-03-13", "2105-03-31"]) {
    setDate(day);
    expect([(await sendRequest()).status, (await customer.getState()).allowance_left]).toEqual([
      429, 2,
    ]);
  }
  setDate("2105-04-12");
  expect(countByStatus(await runSequentially(2, sendRequest))).toEqual({ 200: 1, 429: 1 });
});

it.each([
  ["a correction", { "03-10": "2105-03-16", "03-11": "2105-03-15" }, "2105-04-15"],
  ["setting and clearing", { "03-10": "2105-03-16", "03-11": null }, "2105-04-01"],
  [
    "four edits",
    { "03-10": "2105-03-20", "03-11": "2105-03-18", "03-12": null, "03-13": "2105-03-05" },
    "2105-04-05",
  ],
])(
  "renews the quota and allowance after %s as after the last edit alone",
  async (_, edits, end) => {
    setDate("2105-03-10");
    const { customer, sendRequest, patchOrg } = await createFixture({
      limits: MONTHLY_LIMITS,
      allowance: 5,
      price: 3,
    });
    await sendRequest();
    for (const [day, billing_anchor] of Object.entries(edits)) {
      await patchOrg({ billing_anchor });
      // D1 uses the real clock.
      await env.DB.prepare(
        "UPDATE anchor_moves SET moved_at = ? WHERE org_id = ? AND moved_at < '2100'",
      )
        .bind(`2105-${day}T00:00:00Z`, customer.orgId)
        .run();
    }
    setDate(Date.parse(end) - 600_000);
    const rejection = await sendRequest();
    expect([rejection.status, getRetryAfter(rejection)]).toEqual([429, 600]);
    expect(await customer.getState()).toMatchObject({ allowance_left: 2 });
    setDate(end);
    expect(await customer.getState()).toMatchObject({ allowance_left: 5, monthly: 0 });
    expect(countByStatus(await runSequentially(2, sendRequest))).toEqual({ 200: 1, 429: 1 });
  },
);

it.each([
  ["replaces an anchor that has not started a month", "2105-03-31", "2105-03-01", "2105-04-15"],
  ["replaces it after the month's original end too", "2105-04-05", "2105-04-01", "2105-05-15"],
  ["follows an anchor that has started a month", "2105-04-16", "2105-04-16", "2105-06-15"],
])("a second edit %s", (_, editDate, start, end) => {
  const editTime = Date.parse(editDate);
  const moves = [
    [Date.parse("2105-03-10"), null],
    [editTime, Date.parse("2105-03-16")],
  ];
  const row = { anchor: Date.parse("2105-03-15"), anchor_moves: JSON.stringify(moves) };
  const { months } = parseAccountRef(row).owner;
  expect([getWindowStart(months, editTime), getEntryExpiry(months, editTime)]).toEqual(
    [start, end].map(Date.parse),
  );
});
