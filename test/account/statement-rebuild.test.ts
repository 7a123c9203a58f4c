/** A ledger written by 0.2.0 has no statements, and may have archives. */
import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { expect, it } from "vitest";
import { createAccountDriver } from "../support/account-driver.ts";
import { advanceClock } from "../support/clock.ts";
import { mockNetwork } from "../support/history.ts";

const MONTH_SECONDS = 31 * 86_400;

/** Charges two requests in each of three months, archives them, and deletes the statements. */
async function createArchivedLedger() {
  const receiver = mockNetwork();
  const driver = createAccountDriver();
  await driver.addCredit(100);
  for (const elapsedSeconds of [0, MONTH_SECONDS, MONTH_SECONDS]) {
    advanceClock(elapsedSeconds);
    for (const price of [3, 4]) await driver.chargeRequest([price]);
  }
  const expected = await driver.listStatements();
  await runInDurableObject(driver.getAccount(), ({ env }) => {
    env.LEDGER_ENTRIES_AT_HAND = "1";
  });
  await runDurableObjectAlarm(driver.getAccount());
  await runInDurableObject(driver.getAccount(), (_, { storage }) => {
    expect(storage.kv.get("archivedTo")).toBe(6);
    storage.kv.delete("statement");
    storage.sql.exec("DELETE FROM statements; DELETE FROM outbox");
  });
  await evictDurableObject(driver.getAccount());
  receiver.webhooks.length = 0;
  return { driver, expected, receiver };
}

it("includes archived entries in the statements", async () => {
  const { driver, expected } = await createArchivedLedger();
  expect(expected.map(({ first_entry }) => first_entry)).toEqual([6, 4, 1]);
  expect(await driver.listStatements()).toEqual(expected);
});

it("prices no tier until the period's archived charges are counted", async () => {
  const { driver } = await createArchivedLedger();
  expect((await driver.reserveRequest([0, 0, 9])).step).toBe("reject");
  await runDurableObjectAlarm(driver.getAccount());
  await driver.chargeRequest([0, 0, 9]);
  expect((await driver.getBalance()).balance).toBe(70);
});

it("sends the whole statement of a period that ends during the rebuild", async () => {
  const { driver, receiver } = await createArchivedLedger();
  await driver.chargeRequest([5]);
  await evictDurableObject(driver.getAccount());
  advanceClock(MONTH_SECONDS);
  await runDurableObjectAlarm(driver.getAccount());
  expect(receiver.webhooks.map(({ data }) => data.statement)).toMatchObject([
    { id: 3, total: 12, first_entry: 6, last_entry: 8 },
  ]);
});
