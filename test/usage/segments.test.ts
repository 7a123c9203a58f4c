import { evictDurableObject, runDurableObjectAlarm } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it, vi } from "vitest";
import { createServiceClient } from "../../src/runtime/services.ts";
import { getUsageStore, sendUsage } from "../../src/usage/object/collector.ts";
import { UsageSegment } from "../../src/usage/object/segment.ts";
import { UsageStore } from "../../src/usage/object/usage-store.ts";
import { createOriginCounts, recordOriginResponse } from "../../src/usage/origin-counts.ts";
import { START_TIME_MS, setClock } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";
import { createRandom } from "../support/random.ts";
import {
  createUsageRow,
  getUsageTotals,
  listStoreLines,
  scrapeMetrics,
  serializeService,
} from "../support/usage.ts";

const store = getUsageStore(env.NOTIFIER);
const from = new Date(START_TIME_MS - 10 * 86_400_000).toISOString();
const SEGMENT_NAMES = ["(usage)", "(usage-segment)1", "(usage-segment)2"];
const runStoreAlarm = () => runDurableObjectAlarm(env.NOTIFIER.getByName("(usage)"));

/** Makes a segment report 95% of 10 GB once it has any dated row. */
function mockSegmentSize() {
  vi.spyOn(UsageSegment.prototype, "getByteCount").mockImplementation(function () {
    return this.hasDaysIn([0, Number.MAX_SAFE_INTEGER]) ? 9_500_000_000 : 0;
  });
}

function createRows(seed) {
  const { nextInteger } = createRandom(seed);
  return Array.from({ length: 60 }, () => {
    const org = `org${nextInteger(1, 5)}`;
    const origin = createOriginCounts();
    recordOriginResponse(origin, 200, nextInteger(1, 500));
    const counts = nextInteger(0, 2)
      ? { admitted: nextInteger(1, 9), origin, units: { rows: nextInteger(1, 9) }, refunds: 1 }
      : { admitted: 0, refused: nextInteger(1, 9), reason: "limit" };
    const last_at = START_TIME_MS / 1000 - nextInteger(0, 3) * 40_000;
    const peak = { peak: nextInteger(5000, 9999) / 10_000, peak_limit: "limit" };
    return createUsageRow(org, `${org}-key${nextInteger(1, 2)}`, { ...counts, ...peak, last_at });
  });
}

async function dumpRows(source, maxBytes) {
  const pages = [await source.dumpRows(undefined, maxBytes)];
  while (pages.at(-1).next) pages.push(await source.dumpRows(pages.at(-1).next, maxBytes));
  return pages.flatMap((page) => page.rows);
}

const readReport = async (source, query) => [
  (await source.queryReport(query)).totals,
  await listStoreLines(source, query),
];

it("continues in other objects when full, and behaves like a single object", async () => {
  const reference = createServiceClient(env.NOTIFIER, UsageStore, "reference");
  const batches = [1, 2, 3].map((position) => ({
    sender: "test",
    position,
    rows: createRows(position),
  }));
  await reference.addBatches(batches);
  const expectedRows = await dumpRows(reference, 1e7);
  mockSegmentSize();
  // The first transfer is applied, and its acknowledgement is lost.
  const { appendEntries } = UsageSegment.prototype;
  vi.spyOn(UsageSegment.prototype, "appendEntries").mockImplementationOnce(function (...args) {
    appendEntries.apply(this, args);
    throw new Error("Network connection lost.");
  });
  for (const batch of batches) {
    await sendUsage(env.NOTIFIER, batch);
    await runStoreAlarm();
    await evictDurableObject(env.NOTIFIER.getByName("(usage)"));
    await runStoreAlarm();
  }
  for (const name of SEGMENT_NAMES) expect(await serializeService(name)).toContain("org1-key1");

  for (const by of [undefined, "hour,org", "origin", "day,key,reason", "org,reason", "endpoint"]) {
    for (const filter of [
      {},
      { top: "admitted" },
      { top: "refused" },
      { top: "requests" },
      { org: "org2" },
    ]) {
      const query = { from, by, limit: 7, ...filter };
      expect(await readReport(store, query)).toEqual(await readReport(reference, query));
    }
  }
  expect(await store.listOrgsNearLimit(3)).toEqual(await reference.listOrgsNearLimit(3));
  expect(await store.getAllTimeTotals()).toEqual(await reference.getAllTimeTotals());
  expect(await dumpRows(store, 3000)).toEqual(expectedRows);

  for (const source of [store, reference]) await source.anonymizeOrg("org1", "erased-1");
  expect(await dumpRows(store, 1e7)).toEqual(await dumpRows(reference, 1e7));
  for (const name of SEGMENT_NAMES) expect(await serializeService(name)).not.toContain("org1");

  const metrics = await scrapeMetrics(createIsolate(), "endpoint");
  setClock(100 * 86_400);
  await runStoreAlarm();
  for (const name of SEGMENT_NAMES) expect(await serializeService(name)).not.toContain("org2");
  expect(await scrapeMetrics(createIsolate(), "endpoint")).toEqual(metrics);

  // A restore fills one segment with each page, and repeats each page.
  for (const start of [0, 0, 1, 1].map((half) => half * 60))
    await store.loadRows(expectedRows.slice(start, start ? undefined : 60));
  expect(await dumpRows(store, 3000)).toEqual(expectedRows);
  const admitted = batches.flatMap(({ rows }) => rows).reduce((sum, row) => sum + row.admitted, 0);
  expect((await getUsageTotals(createIsolate(), { from })).admitted).toBe(admitted);
});

it("loads rows of backup format 1, and rejects rows of any other length", async () => {
  const [source, copy] = ["source", "copy"].map((name) =>
    createServiceClient(env.NOTIFIER, UsageStore, name),
  );
  await source.addBatches([{ sender: "test", position: 1, rows: [createUsageRow("org", "key")] }]);
  const rows = await dumpRows(source, 1e7);
  await copy.loadRows(rows.map((row) => row.slice(0, -5)));
  expect(await dumpRows(copy, 1e7)).toEqual(rows);
  await expect(copy.loadRows([[0, 1]])).rejects.toThrow("usage row of 2 cells");
});

it("ranks by the sum over all segments, across more groups than one scan page holds", async () => {
  setClock(200 * 86_400);
  await runStoreAlarm();
  mockSegmentSize();
  const many = Array.from({ length: 5100 }, (_, index) => createUsageRow(`a${index}`, "key"));
  const createRow = (org, admitted) => createUsageRow(org, "key", { admitted });
  const rowLists = [
    [...many, createRow("b", 5), createRow("split", 4)],
    [createRow("c", 6), createRow("split", 4)],
  ];
  for (const [index, rows] of rowLists.entries()) {
    await sendUsage(env.NOTIFIER, { sender: "ranking", position: index + 1, rows });
    await runStoreAlarm();
  }
  expect(await serializeService("(usage-segment)1")).toContain("split");
  const { data } = await store.queryReport({ by: "org", top: "admitted", limit: 4 });
  expect(data.map(({ org, admitted }) => `${org} ${admitted}`)).toEqual([
    "split 8",
    "c 6",
    "b 5",
    "a0 1",
  ]);
});
