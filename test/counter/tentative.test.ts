/** An idle isolate counts its first request under a stale configuration, and may cancel it. */
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { interceptObjectCalls, interceptQueries } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import { createKey } from "../support/requests.ts";

/** Long enough for another isolate's RPC to reach the Counter first. */
const CHANGE_LOG_DELAY_MS = 150;

/**
 * Sends a request that takes an organization's last permit tentatively. Resolves once it is
 * counted, while its isolate is still reading the change log.
 */
async function takeLastPermitTentatively({ isKeyRevoked }) {
  const counted = Promise.withResolvers();
  let isIdle = false;
  const idleGateway = createIsolate({
    COUNTER: interceptObjectCalls(env.COUNTER, (invoke) =>
      invoke().finally(() => isIdle && counted.resolve()),
    ),
    DB: interceptQueries(env.DB, async (invoke) => {
      if (isIdle) await counted.promise.then(() => scheduler.wait(CHANGE_LOG_DELAY_MS));
      return invoke();
    }),
  });
  const gateway = createIsolate();
  const customer = await gateway.createCustomer({
    limits: [{ name: "org", limit: 3, period: "month", per: "org" }],
  });
  const otherKey = await createKey(gateway.admin, customer.orgId);
  await idleGateway.sendRequest(customer);
  if (isKeyRevoked) await gateway.admin.call("revokeKey", { id: customer.keyId });
  advanceClock(60);
  await gateway.sendRequest(otherKey);
  isIdle = true;
  const tentativeResponse = idleGateway.sendRequest(customer);
  await counted.promise;
  return { gateway, idleGateway, otherKey, tentativeResponse };
}

it.each([
  ["gateway", true, [200, 401]],
  ["idleGateway", true, [200, 401]],
  ["gateway", false, [429, 200]],
  ["idleGateway", false, [429, 200]],
])(
  "a request on %s gets the last permit only if the tentative count is cancelled (%s)",
  async (isolateName, isKeyRevoked, expectedStatuses) => {
    const fixture = await takeLastPermitTentatively({ isKeyRevoked });
    const response = await fixture[isolateName].sendRequest(fixture.otherKey);
    expect([response.status, (await fixture.tentativeResponse).status]).toEqual(expectedStatuses);
  },
);
