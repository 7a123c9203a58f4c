import { evictDurableObject, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import * as fc from "fast-check";
import { expect, it } from "vitest";
import { UsageRecorder } from "../../src/usage/client/recorder.ts";
import { createEmptyUsageRow } from "../../src/usage/messages.ts";
import { sendUsage } from "../../src/usage/object/collector.ts";
import { UsageMigration } from "../../src/usage/object/usage-migration.ts";
import { advanceClock, START_TIME_MS, setClock } from "../support/clock.ts";
import { interceptQueries } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import { createRandom } from "../support/random.ts";

const HOUR_SECONDS = 3600;
const toIsoString = (seconds) => new Date(seconds * 1000).toISOString();
const getUsageStoreStub = () => env.NOTIFIER.getByName("(usage)");

it("renumbers every grouping completely across pages", async () => {
  const { nextInteger } = createRandom(1);
  const from = START_TIME_MS / 1000 - 100 * HOUR_SECONDS;
  const rows = Array.from({ length: 400 }, () => {
    const org = `o${nextInteger(1, 12)}`;
    const row = createEmptyUsageRow(
      org,
      `${org}-k${nextInteger(1, 3)}`,
      `e${nextInteger(1, 2)}`,
      ["", "limit"][nextInteger(0, 1)],
    );
    return {
      ...row,
      admitted: nextInteger(1, 9),
      units: { rows: 2 },
      last_at: from + nextInteger(0, 70 * HOUR_SECONDS),
    };
  });
  for (const _ of [1, 2]) await sendUsage(env.NOTIFIER, { sender: "test", position: 1, rows });
  await evictDurableObject(getUsageStoreStub());
  await sendUsage(env.NOTIFIER, { sender: "test", position: 1, rows });
  const { admin } = createIsolate();
  const checkGrouping = async (groups, step, org, limit) => {
    const bucketSeconds = { hour: HOUR_SECONDS, day: 24 * HOUR_SECONDS }[step];
    const getGroupKey = (reportRow) =>
      [step && reportRow.at, ...groups.map((group) => reportRow[group])].join();
    const expected = {};
    for (const row of rows.filter(({ org_id }) => !org || org_id === org)) {
      const groupKey = getGroupKey({
        ...row,
        org: row.org_id,
        key: row.key_id,
        at: step && toIsoString(row.last_at - (row.last_at % bucketSeconds)).replace(".000", ""),
      });
      expected[groupKey] = [
        (expected[groupKey]?.[0] ?? 0) + row.admitted,
        (expected[groupKey]?.[1] ?? 0) + 2,
      ];
    }
    const by = [...groups, ...(step ? [step] : [])].join() || undefined;
    const reportRows = await Array.fromAsync(
      admin.listAll("getUsage", {
        query: {
          from: toIsoString(from),
          to: toIsoString(from + 80 * HOUR_SECONDS),
          by,
          org,
          limit,
        },
      }),
    );
    expect(
      reportRows
        .map((reportRow) => [getGroupKey(reportRow), [reportRow.admitted, reportRow.units.rows]])
        .sort(),
    ).toEqual(Object.entries(expected).sort());
  };
  const groups = fc.shuffledSubarray(["org", "key", "endpoint", "reason"]);
  await fc.assert(
    fc.asyncProperty(
      groups,
      fc.constantFrom(undefined, "day", "hour"),
      fc.constantFrom(undefined, undefined, "o3"),
      fc.constantFrom(3, 7, 40),
      checkGrouping,
    ),
    { seed: 2, numRuns: 30 },
  );
});

it("migrates legacy usage exactly once despite lost D1 responses", async () => {
  const hour = START_TIME_MS / 1000;
  await env.DB.prepare(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 5000)
    INSERT INTO usage SELECT ?1 - n % 5 * 3600, 'old', 'k' || n, 'e', '', 1, 0, 0, 0, 2, 0, '', ?1 - n % 5 * 3600 FROM numbers`)
    .bind(hour)
    .run();
  await sendUsage(env.NOTIFIER, { sender: "opens the store", position: 1, rows: [] });
  await runInDurableObject(getUsageStoreStub(), async (_, { storage }) => {
    for (const failingQueryNumber of [2, 3, 3]) {
      let queryCount = 0;
      const failingDatabase = interceptQueries(env.DB, async (invoke) => {
        const result = await invoke();
        if (++queryCount === failingQueryNumber) throw new Error("lost");
        return result;
      });
      await expect(
        new UsageMigration(failingDatabase, storage).migrateSince(0, 1000),
      ).rejects.toThrow("lost");
    }
  });
  const { totals } = await createIsolate().admin.call("getUsage", { query: { org: "old" } });
  expect([
    totals.admitted,
    totals.spend,
    await env.DB.prepare("SELECT * FROM usage").first(),
  ]).toEqual([5000, 10_000, null]);
});

it("reports no previous usage for an organization that reuses a deleted id", async () => {
  setClock(0);
  const [gateway, delayedIsolate] = [createIsolate(), createIsolate()];
  const customer = await gateway.createCustomer("free");
  await Promise.all([gateway.sendRequest(customer), delayedIsolate.sendRequest(customer)]);
  await gateway.admin.call("revokeKey", { id: customer.keyId });
  await gateway.admin.call("deleteOrg", { id: customer.orgId });
  advanceClock(1);
  await gateway.admin.call("putOrg", { id: customer.orgId, body: { plan: "free" } });
  await gateway.sendRequest(
    await gateway.admin.call("createKey", { id: customer.orgId, body: {} }),
  );
  await delayedIsolate.waitForBackgroundTasks();
  expect(
    (await gateway.admin.call("getUsage", { query: { org: customer.orgId } })).totals.admitted,
  ).toBe(1);
});

it("loses no usage when an isolate exceeds its buffer limit between two flushes", async () => {
  const [usageRecorder, backgroundTasks] = [new UsageRecorder(env.NOTIFIER), []];
  const background = { waitUntil: (task) => backgroundTasks.push(task) };
  for (let key = 0; key < 40_000; key++) {
    usageRecorder.getRow(background, "many", `key${key}`, "e", "").admitted++;
    // The first task is the scheduled flush, which is not yet due.
    if (backgroundTasks.length > 1) await backgroundTasks.pop();
  }
  await usageRecorder.flushUsage();
  expect(
    (await createIsolate().admin.call("getUsage", { query: { org: "many" } })).totals.admitted,
  ).toBe(40_000);
});
