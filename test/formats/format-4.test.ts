/**
 * What 0.3.0 stores beyond the fixture of format 3: D1 up to migration 0016, a Counter's forwarding
 * record and end-user rows, usage format 3 in two segments, the request log, the object index and the
 * tombstones of an erasure. Add a new fixture for a later format; never edit this one.
 */
import { env } from "cloudflare:workers";
import { beforeEach, expect, it, vi } from "vitest";
import { sendUsage } from "../../src/usage/object/collector.ts";
import { restoreDatabase, restoreObject } from "../support/fixtures.ts";
import { mockNetwork, SETTINGS, signJwt } from "../support/history.ts";
import { createIsolate } from "../support/isolate.ts";
import { createPortalClient } from "../support/portal.ts";
import { parseRateLimitHeaders } from "../support/requests.ts";
import { createBackup, resetStores, restoreBackupText, restoreCopy } from "../support/stores.ts";
import { createUsageRow } from "../support/usage.ts";
import backupText from "./backup-2-format-4.txt?raw";
import fixture from "./format-4.json";

const id = "hooli";
const key = { secret: "fixture-key-of-hooli" };
const { keyId, secondKey, sessionToken, requestIds, alias } = fixture.issued;

beforeEach(() => {
  vi.setSystemTime(fixture.savedAt);
  mockNetwork();
});

async function loadStorage() {
  await resetStores();
  await restoreDatabase(fixture);
  await Promise.all(fixture.objects.map(restoreObject));
  return createIsolate({ ...SETTINGS, DB: env.EMPTY_DB });
}

async function getRemainingQuota(gateway, credential) {
  const response = await gateway.sendRequest(credential, "/v4/lookup");
  await gateway.waitForBackgroundTasks();
  return parseRateLimitHeaders(response).remaining;
}

it.each([
  ["the storage", loadStorage],
  [
    "a new backup of the storage",
    async () => restoreCopy(await createBackup((await loadStorage()).admin), SETTINGS),
  ],
  ["the stored backup", () => restoreBackupText(backupText, SETTINGS)],
])("preserves the policy, keys, counts, money and usage in %s", async (_, loadGateway) => {
  const gateway = await loadGateway();
  const { admin } = gateway;
  expect(await admin.call("getPolicy", {})).toMatchObject({
    endpoints: {
      chat: {
        meter: "ollama",
        include_usage: false,
        scope: ["chat", "write"],
        require_idempotency_key: true,
      },
    },
    plans: {
      after: {
        limits: [{ name: "quota" }, { per: "user", mode: "soft", refund_on: ["5xx"] }],
        weight: 2,
        max_keys: 3,
        credit_limit: 50,
      },
    },
    origins: { files: { max_concurrent: 4, max_requests_per_second: 8 } },
  });
  expect((await admin.call("listTokens", {})).data).toMatchObject([{ role: "service" }]);
  expect((await admin.call("listLimitRequests", {})).data).toMatchObject([{ requested: 100 }]);
  const rotatedPrefix = secondKey.secret.slice(0, 11);
  expect((await admin.call("listKeys", { query: { q: rotatedPrefix } })).data).toMatchObject([
    { id: secondKey.id, limits: [{ name: "own" }] },
  ]);
  const body = { limits: [{ name: "own", limit: 3, period: "day" }] };
  expect(await admin.call("createKey", { id, body, idempotencyKey: "second key" })).toMatchObject(
    secondKey,
  );
  const { token } = await admin.call("createPortalSession", { id, body: {} });
  expect(await createPortalClient(gateway, token).call("getKey", { id: keyId })).toMatchObject({
    daily_cap: 30,
    operator_bounds: { daily_cap: 40 },
  });

  const counters = await admin.call("getCounters", { id, query: { key: keyId, user: "user-1" } });
  expect(counters.data).toMatchObject([
    { name: "quota", limit: 20, used: 3 },
    { name: "user", used: 1 },
  ]);
  expect(await (await gateway.sendRequest(key, "/_weir/me")).json()).toMatchObject({
    balance: 94,
    spent_today: 6,
  });
  expect((await admin.call("listStatements", { id })).data).toMatchObject([{ total: 6 }]);
  expect((await admin.call("getUsage", { query: { org: id, by: "minute" } })).totals).toMatchObject(
    {
      admitted: 3,
      spend: 6,
      origin: { "2xx": 3 },
    },
  );
  // Only the object index lists this subject's Counter.
  expect(await getRemainingQuota(gateway, { secret: await signJwt("umbrella", "subject") })).toBe(
    8,
  );
});

it("preserves a portal session, log entries in a block and a batch, and an erasure's alias", async () => {
  const gateway = await loadStorage();
  const { admin } = gateway;
  const session = await createPortalClient(gateway, sessionToken).call("getSession", {});
  expect(session.org.id).toBe(id);
  for (const requestId of requestIds) {
    expect(await admin.call("getRequest", { id: requestId })).toMatchObject({
      org: id,
      key: keyId,
      path: "/v4/lookup",
      status: 200,
      charge: 2,
    });
  }
  expect((await admin.call("listRequests", { query: { org: id } })).data).toHaveLength(3);

  const lateRow = createUsageRow("erased-org", "key", {
    admitted: 1,
    last_at: fixture.savedAt / 1000,
  });
  await sendUsage(env.NOTIFIER, { sender: "late", position: 1, rows: [lateRow] });
  expect((await admin.call("getUsage", { query: { org: alias } })).totals.admitted).toBe(2);
  await gateway.waitForBackgroundTasks();
});

it("forwards a request under the previous plan to the Counter that has the counts", async () => {
  const gateway = await loadStorage();
  // This is the configuration of an isolate that has not seen the move.
  await env.EMPTY_DB.exec("UPDATE orgs SET plan_id = 'before'; DELETE FROM org_counter_moves");
  expect(await getRemainingQuota(gateway, key)).toBe(16);
});
