import { env } from "cloudflare:workers";
import { beforeAll, expect, it, vi } from "vitest";
import { getUsageStore, sendUsage } from "../../src/usage/object/collector.ts";
import { MIGRATIONS } from "../../src/usage/object/table.ts";
import { START_TIME_MS } from "../support/clock.ts";
import { restoreObject } from "../support/fixtures.ts";
import { createIsolate } from "../support/isolate.ts";
import { createMetered, createPostInit } from "../support/requests.ts";
import {
  createUsageRow,
  getUsageTotals,
  scrapeMetrics,
  serializeService,
} from "../support/usage.ts";

const store = getUsageStore(env.NOTIFIER);

beforeAll(() => {
  // What 0.2.0 wrote for 600 reports of 9e15 input and output tokens, and for a late report of a deleted organization.
  const seconds = START_TIME_MS / 1000;
  const units = { input_tokens: 600 * 9e15, output_tokens: 600 * 9e15, tokens: 1200 * 9e15 };
  const createJournalRow = (org, rowUnits) => [
    org,
    `${org}-key`,
    "old",
    "",
    600,
    0,
    0,
    0,
    0,
    0,
    "",
    seconds,
    rowUnits,
    null,
  ];
  const rows = [
    createJournalRow("overflowed", units),
    createJournalRow("overflowed-too", units),
    createJournalRow("gone", null),
  ];
  return restoreObject({
    binding: "NOTIFIER",
    name: "(usage)",
    kv: { format: 1, service: "usage" },
    sql: [
      MIGRATIONS[0],
      `INSERT INTO journal VALUES (1, '[]', '${JSON.stringify(rows)}')`,
      `INSERT INTO renames VALUES ('gone', 'deleted-1', ${seconds})`,
    ],
  });
});

it("reports, dumps and erases a format 1 store whose sums overflow 64 bits", async () => {
  const gateway = createIsolate();
  const expected = { admitted: 1800, units: { input_tokens: Number.MAX_SAFE_INTEGER } };
  expect(await getUsageTotals(gateway, { by: "org" })).toMatchObject(expected);
  const rows = [
    createUsageRow("overflowed", "overflowed-key", {
      endpoint: "old",
      units: { input_tokens: 9e18 },
    }),
  ];
  await sendUsage(env.NOTIFIER, { sender: "overflow", position: 1, rows });
  for (const org of ["overflowed", "overflowed-too"]) await store.anonymizeOrg(org, "erased-1");
  expect(await getUsageTotals(gateway, { org: "erased-1" })).toMatchObject({
    ...expected,
    admitted: 1201,
  });
  expect((await getUsageTotals(gateway, { org: "deleted-1" })).admitted).toBe(600);
  expect((await store.dumpRows(undefined, 1e6)).rows).toHaveLength(7);
  expect(await serializeService("(usage)")).not.toMatch(/overflowed|gone/);
});

it.each([
  [1e9, false],
  [1e9 + 1, true],
  [9e15, true],
  [1e30, true],
])("given a report of %d tokens, estimating is %s", async (tokenCount, isEstimated) => {
  const usage = { prompt_tokens: 5, completion_tokens: tokenCount };
  const choices = [{ message: { content: "x".repeat(40) } }];
  const gateway = createIsolate({}, () => Response.json({ choices, usage }));
  const price = { per_million: { output_tokens: 1 } };
  const customer = await createMetered(gateway.admin, { endpoint: { meter: "openai" }, price });
  const warn = vi.spyOn(console, "warn").mockImplementation(() => {});
  await (
    await gateway.sendRequest(customer, customer.path, createPostInit({ model: "m", messages: [] }))
  ).text();
  await gateway.waitForBackgroundTasks();
  const units = { output_tokens: isEstimated ? 10 : tokenCount };
  expect((await customer.listLedger())[0]).toMatchObject({ estimated: isEstimated, usage: units });
  expect(await getUsageTotals(gateway, { org: customer.orgId })).toMatchObject({ units });
  expect(String(warn.mock.calls).includes("usage_estimated")).toBe(isEstimated);
});

function createUnitRow(org, endpoint, unitCount) {
  const units = Array.from({ length: unitCount }, (_, index) => [`${org}_${index}`, 1]);
  return createUsageRow(org, "key", { endpoint, units: Object.fromEntries(units) });
}

it("limits one organization's unit names, and keeps another's", async () => {
  const gateway = createIsolate();
  const rows = [createUnitRow("noisy", "shared", 1000), createUnitRow("quiet", "shared", 1)];
  await sendUsage(env.NOTIFIER, { sender: "names", position: 1, rows });
  const query = { endpoint: "shared", by: "org", limit: 1 };
  const { units } = await getUsageTotals(gateway, query);
  expect([Object.keys(units).length, units["(other)"], units.quiet_0]).toEqual([66, 936, 1]);
  expect(await Array.fromAsync(gateway.admin.listAll("getUsage", { query }))).toHaveLength(2);
});

it("limits the unit names of a shared row, and no counter decreases", async () => {
  const gateway = createIsolate();
  for (const position of [1, 2]) {
    const orgs = Array.from({ length: 20 }, (_, index) => `org${index}`);
    if (position === 2) orgs.reverse();
    const rows = orgs.map((org) => createUnitRow(org, "wide", 50));
    await sendUsage(env.NOTIFIER, { sender: "wide", position, rows });
    const beforeCompaction = await scrapeMetrics(gateway, "wide");
    await getUsageTotals(gateway, {});
    expect(await scrapeMetrics(gateway, "wide")).toEqual(beforeCompaction);
    expect(beforeCompaction['weir_units_total{unit="(other)"}']).toBe(position * (1000 - 512));
  }
});
