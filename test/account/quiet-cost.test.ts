import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { measureBilledOperations } from "../support/billed-operations.ts";
import { interceptObjectCalls } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import { createMetered, parseLimits } from "../support/requests.ts";

// The benchmark case `quiet-priced` runs this test and reads `task.meta`.
it("bills under $6 a million for a priced request every 3 s", async ({ task }) => {
  let accountCallCount = 0;
  const ACCOUNT = interceptObjectCalls(env.ACCOUNT, (invoke) => ++accountCallCount && invoke());
  const gateway = createIsolate({ ACCOUNT });
  const limits = parseLimits("20/10s", "60/60s");
  const customer = await createMetered(gateway.admin, { limits, price: 3, allowance: 150 });
  let maxAccountCalls = 0;
  async function sendRequest() {
    accountCallCount = 0;
    expect(await (await gateway.sendRequest(customer, customer.path)).text()).toBe("ok");
    maxAccountCalls = Math.max(maxAccountCalls, accountCallCount);
  }
  const bill = await measureBilledOperations(sendRequest, {
    intervalSeconds: 3,
    durationSeconds: 300,
  });
  Object.assign(task.meta, bill, { maxAccountCalls });
  expect(maxAccountCalls).toBe(2);
  // One row write each for the hold, the ledger entry and its index entry.
  expect(bill.rows).toBeGreaterThan(3);
  expect(bill.dollars).toBeLessThan(6);
  expect(await customer.listLedger()).toHaveLength(121);
}, 60_000);
