/** Refunding any request restores the amount that was charged to each source of funds. */
import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { expect, it } from "vitest";
import { createAccountDriver } from "../support/account-driver.ts";
import { advanceClock } from "../support/clock.ts";

const DAY_MS = 86_400_000;
const PRICES = [0, 5];

async function getPermanentBalance(driver) {
  advanceClock(2 * 86_400);
  return (await driver.getBalance()).balance;
}

it("returns a correction to the expiring credit that paid", async () => {
  const driver = createAccountDriver();
  await driver.addCredit(5, Date.now() + DAY_MS);
  const free = await driver.chargeRequest(PRICES);
  await driver.chargeRequest(PRICES);
  await evictDurableObject(driver.getAccount());
  await driver.refundRequest(free);
  expect(await driver.getBalance()).toMatchObject({ expiring_credits: [{ amount: 5 }] });
  expect(await getPermanentBalance(driver)).toBe(0);
});

it.each([
  ["expiring credit", (driver) => driver.addCredit(5, Date.now() + DAY_MS)],
  ["an allowance", (driver) => Object.assign(driver.config, { allowance: 5 })],
])("does not convert %s by refunding a charge that a correction returned", async (_, addFunds) => {
  const driver = createAccountDriver();
  await driver.addCredit(5);
  const free = await driver.chargeRequest(PRICES);
  const paid = await driver.chargeRequest(PRICES);
  await driver.refundRequest(free);
  await addFunds(driver);
  await driver.chargeRequest(PRICES);
  await driver.refundRequest(paid);
  expect(await getPermanentBalance(driver)).toBe(5);
});

it("repays a debt with refunded expiring credit", async () => {
  const driver = createAccountDriver({ planCreditLimit: 10 });
  await driver.addCredit(5, Date.now() + DAY_MS);
  const first = await driver.chargeRequest([5]);
  await driver.chargeRequest([5]);
  await driver.refundRequest(first);
  expect(await getPermanentBalance(driver)).toBe(0);
});

it.each([
  ["a charge that a correction has returned", true],
  ["the free request, which makes the paid one free", false],
])("refunds %s after the period has closed", async (_, isCorrected) => {
  const driver = createAccountDriver();
  await driver.addCredit(5);
  const free = await driver.chargeRequest(PRICES);
  const paid = await driver.chargeRequest(PRICES);
  if (isCorrected) await driver.refundRequest(free);
  advanceClock(31 * 86_400);
  await driver.getBalance();
  await evictDurableObject(driver.getAccount());
  await driver.refundRequest(isCorrected ? paid : free);
  expect(await getPermanentBalance(driver)).toBe(5);
});

it.each([
  [2, "free"],
  [5, "free"],
  [2, "paid"],
])(
  "corrects the total %i periods later, when the %s request is refunded first",
  async (periodCount, first) => {
    const driver = createAccountDriver();
    await driver.addCredit(5);
    const requests = [await driver.chargeRequest(PRICES), await driver.chargeRequest(PRICES)];
    for (let period = 0; period < periodCount; period++) {
      advanceClock(31 * 86_400);
      await driver.chargeRequest(PRICES);
    }
    const closedStatements = (await driver.listStatements()).slice(1);
    for (const request of first === "free" ? requests : requests.toReversed()) {
      await evictDurableObject(driver.getAccount());
      await driver.refundRequest(request);
      expect(await driver.getBalance()).toMatchObject({ balance: 5 });
    }
    expect((await driver.listStatements()).slice(1)).toEqual(closedStatements);
  },
);

it("corrects the period of an archived charge, and not the period of its hold", async () => {
  const driver = createAccountDriver();
  await driver.addCredit(5);
  const free = await driver.reserveRequest(PRICES);
  advanceClock(31 * 86_400);
  await driver.commitHold(free, { charge: free.amount });
  await driver.chargeRequest(PRICES);
  await runInDurableObject(driver.getAccount(), (account) => {
    account.env.LEDGER_ENTRIES_AT_HAND = "1";
  });
  await runDurableObjectAlarm(driver.getAccount());
  await driver.refundRequest(free);
  expect(await driver.getBalance()).toMatchObject({ balance: 5 });
});
