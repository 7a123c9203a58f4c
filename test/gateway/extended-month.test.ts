import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { setClock } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";
import { getRetryAfter, parseLimits, parseRateLimitHeaders } from "../support/requests.ts";

const DAY_SECONDS = 86_400;
const QUOTA = { name: "monthly", limit: 2, period: "month" };

/** The clock starts on 15 January. The anchor edit extends that month to 28 February, 44 days later. */
async function createCustomerInExtendedMonth() {
  const gateway = createIsolate({ LEASES: "false" });
  const customer = await gateway.createCustomerWithLimits(QUOTA);
  await gateway.admin.call("patchOrg", {
    id: customer.orgId,
    body: { billing_anchor: "2100-01-28T12:00:00Z" },
  });
  // D1 does not follow the fake clock.
  await env.DB.prepare("UPDATE anchor_moves SET moved_at = ? WHERE org_id = ?")
    .bind(new Date().toISOString(), customer.orgId)
    .run();
  return { gateway, customer };
}

it("reports the end of a billing month that is longer than 31 days", async () => {
  const { gateway, customer } = await createCustomerInExtendedMonth();
  expect(parseRateLimitHeaders(await gateway.sendRequest(customer)).reset).toBe(44 * DAY_SECONDS);
  await gateway.sendRequest(customer);
  const rejected = await gateway.sendRequest(customer);
  expect(getRetryAfter(rejected)).toBe(44 * DAY_SECONDS);
  expect(parseRateLimitHeaders(rejected).reset).toBe(44 * DAY_SECONDS);
});

it("hands off the counts of a key that is idle for 40 days of one billing month", async () => {
  const { gateway, customer } = await createCustomerInExtendedMonth();
  await gateway.sendRequest(customer);
  await gateway.sendRequest(customer);
  const limits = parseLimits(QUOTA, { name: "all", limit: 100, window_seconds: 60, per: "org" });
  await gateway.admin.call("putPlan", { id: customer.planId, body: { limits } });
  // Another customer's request loads the edit, which timestamps the edit with the fake clock.
  await gateway.sendRequest(await gateway.createCustomer(customer.planId));
  setClock(40 * DAY_SECONDS);
  expect((await gateway.sendRequest(customer)).status).toBe(429);
  setClock(44 * DAY_SECONDS);
  expect((await gateway.sendRequest(customer)).status).toBe(200);
});
