import { expect, it } from "vitest";
import { createAccountDriver } from "../support/account-driver.ts";
import { advanceClock } from "../support/clock.ts";

/** Sends 100 operations from each of `clientCount` clients, and returns the last `lingerMs`. */
async function sendBatches({ config, getAccount }, clientCount) {
  const operations = Array(100).fill({ findResponse: "key" });
  let results;
  for (let clientId = 0; clientId < clientCount; clientId++)
    results = await getAccount().applyV2(config, operations, 1, clientId);
  return results[0].lingerMs;
}

it("returns a delay only while many clients overload the object", async () => {
  const driver = createAccountDriver();
  expect(await sendBatches(driver, 4)).toBeUndefined();
  expect(await sendBatches(driver, 30)).toBeGreaterThan(0);
  advanceClock(3);
  expect(await sendBatches(driver, 1)).toBeUndefined();
});
