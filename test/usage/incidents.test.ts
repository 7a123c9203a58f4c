import { runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { createServiceClient } from "../../src/runtime/services.ts";
import { recordLatency } from "../../src/usage/latency-sketch.ts";
import { UsageAggregator } from "../../src/usage/object/totals.ts";
import { UsageStore } from "../../src/usage/object/usage-store.ts";
import { createOriginCounts, recordOriginResponse } from "../../src/usage/origin-counts.ts";
import { advanceClock, START_TIME_MS, setClock } from "../support/clock.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { createRandom } from "../support/random.ts";
import { createEndpoint, createPrepaidCustomer } from "../support/requests.ts";
import {
  createOpenResponse,
  createUsageRow,
  getUsageTotals,
  listStoreLines,
  listUsageLines,
  scrapeMetrics,
} from "../support/usage.ts";

const START_SECONDS = START_TIME_MS / 1000;
const formatTime = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");

const sumField = (items, field) => items.reduce((total, item) => total + item[field], 0);

it("matches an independent sum for any range of minutes, across pages and after a restore", async () => {
  setClock(0);
  const [source, copy] = ["minutes", "minutes-copy"].map((name) =>
    createServiceClient(env.NOTIFIER, UsageStore, name),
  );
  const { nextInteger } = createRandom(7);
  const rows = Array.from({ length: 3000 }, () =>
    createUsageRow(`org${nextInteger(1, 4)}`, `key${nextInteger(1, 2)}`, {
      endpoint: `endpoint${nextInteger(1, 3)}`,
      admitted: nextInteger(1, 9),
      last_at: START_SECONDS - nextInteger(1, 4 * 3600),
    }),
  );
  for (const position of [1, 2, 3]) {
    await source.addBatches([
      { sender: "test", position, rows: rows.slice(position * 1000 - 1000, position * 1000) },
    ]);
    await source.queryReport({ limit: 1 });
  }
  await copy.loadRows((await source.dumpRows(undefined, 1e8)).rows);
  const steps = { minute: 60, hour: 3600, day: 86_400 };
  for (const [fromMinute, toMinute] of [
    [-200, -17],
    [-75, -50],
    [-40, -39],
  ]) {
    const [from, to] = [fromMinute, toMinute].map((minute) => START_SECONDS + minute * 60);
    for (const [step, seconds] of Object.entries(steps)) {
      const expected = {};
      for (const { last_at, org_id, endpoint, admitted } of rows) {
        const id = `${formatTime(last_at - (last_at % seconds))} ${org_id} ${endpoint}`;
        if (last_at >= from && last_at < to) expected[id] = (expected[id] ?? 0) + admitted;
      }
      const limit = step === "minute" ? 400 : 7;
      const query = {
        by: `${step},org,endpoint`,
        from: formatTime(from),
        to: formatTime(to),
        limit,
      };
      const lines = await listStoreLines(copy, query);
      expect(
        lines.map((line) => [`${line.at} ${line.org} ${line.endpoint}`, line.admitted]),
      ).toEqual(Object.entries(expected).sort());
      expect((await copy.queryReport(query)).totals.admitted).toBe(sumField(lines, "admitted"));
    }
  }
});

it("pages through more keys than one scan keeps, in a range that starts inside an hour", async () => {
  const store = createServiceClient(env.NOTIFIER, UsageStore, "many-keys");
  const rows = Array.from({ length: 2500 }, (_, index) =>
    createUsageRow(`org${index % 3}`, `key${index}`, { last_at: START_SECONDS - 60 }),
  );
  await store.addBatches([{ sender: "test", position: 1, rows }]);
  const lines = await listStoreLines(store, {
    by: "key",
    from: formatTime(START_SECONDS - 120),
    limit: 300,
  });
  expect(lines.map(({ key }) => key).sort()).toEqual(rows.map(({ key_id }) => key_id).sort());
});

it("estimates percentiles from the coarse buckets while a line has rows with no sketch", async () => {
  const store = createServiceClient(env.NOTIFIER, UsageStore, "no-sketch");
  const [slowCounts, fastCounts, latency] = [createOriginCounts(), createOriginCounts(), []];
  recordOriginResponse(slowCounts, 200, 900);
  recordOriginResponse(fastCounts, 200, 2);
  recordLatency(latency, 2);
  // 0.2.0 omits the last two origin counts and the latency sketch.
  const fieldLists = [{ origin: slowCounts.slice(0, -2) }, { origin: fastCounts, latency }];
  const rows = fieldLists.map((fields) => createUsageRow("org", "key", fields));
  await store.addBatches([{ sender: "test", position: 1, rows }]);
  expect(await listStoreLines(store, { by: "minute,org", limit: 1 })).toMatchObject([
    { origin: { "2xx": 2, broken: 0, p50_ms: 2, p99_ms: 992 } },
  ]);
});

it("writes as many rows for an hour of minutes as for one minute", async () => {
  setClock(0);
  await createServiceClient(env.NOTIFIER, UsageStore).queryReport({ limit: 1 });
  await runInDurableObject(env.NOTIFIER.getByName("(usage)"), (_, { storage: { sql } }) => {
    const aggregator = new UsageAggregator(sql);
    for (let minute = 0; minute < 60; minute++)
      aggregator.addRow(
        createUsageRow("steady", "key", { last_at: START_SECONDS - 1 - minute * 60 }),
      );
    aggregator.flushTotals();
    expect(sql.exec("SELECT level FROM usage WHERE org_id = 'steady'").toArray()).toHaveLength(2);
  });
});

it("ranks endpoints, origins and organizations by errors, timeouts and latency", async () => {
  setClock(10 * 86_400);
  function handleRequest(url) {
    const { status, ms } = Object.fromEntries(new URL(url).searchParams);
    advanceClock(ms / 1000);
    return new Response(null, { status: Number(status) });
  }
  const ORIGIN_FILES = { fetch: async (url) => handleRequest(url) };
  const gateway = createIsolate({ ORIGIN_FILES }, ({ url }) => handleRequest(url));
  const customer = await gateway.createCustomerWithLimits("1000/600s");
  const slow = await createEndpoint(gateway.admin, { origin: "files" });
  const failing = await createEndpoint(gateway.admin);
  for (const status of [200, 524])
    await gateway.sendRequest(customer, `${slow.path}?status=${status}&ms=10500`);
  for (const status of [500, 522])
    await gateway.sendRequest(customer, `${failing.path}?status=${status}&ms=5`);
  for (const secondsAgo of [3600, 600]) {
    const from = formatTime(START_SECONDS + 10 * 86_400 - secondsAgo);
    const listRanking = async (by, top, field = by) =>
      (await listUsageLines(gateway, { by, top, from, limit: 1 })).map((line) => line[field]);
    expect(await listRanking("endpoint", "errors")).toEqual([failing.id, slow.id]);
    expect(await listRanking("endpoint", "timeouts")).toEqual([slow.id]);
    expect(await listRanking("origin", "latency", "origin_name")).toEqual(["files", "default"]);
    expect(await listRanking("org", "requests")).toEqual([customer.orgId]);
  }
  expect(await listUsageLines(gateway, { by: "minute", origin: "files" })).toMatchObject([
    { origin: { "2xx": 1, failed: 1, timed_out: 1, p50_ms: 10_496, p99_ms: 10_496 } },
  ]);
  expect(await scrapeMetrics(gateway, slow.id)).toMatchObject({
    "weir_origin_timeouts_total{}": 1,
  });
  await expect(listUsageLines(gateway, { by: "key", top: "errors" })).rejects.toThrow(
    "grouping by key",
  );
});

it("counts an aborted stream as broken, and has the ledger's spend in its minutes", async () => {
  setClock(20 * 86_400);
  const streams = [1, 2, 3].map(() => createOpenResponse("first part"));
  const responses = streams.map(({ response }) => response);
  const gateway = createIsolate({}, () => responses.shift());
  const payer = await createPrepaidCustomer(gateway.admin);
  for (const [index, { controller }] of streams.entries()) {
    const reading = (await gateway.sendRequest(payer, payer.path)).text().catch(() => {});
    if (index === 1) controller.error(new Error("The origin disconnected."));
    else controller.close();
    await reading;
    await gateway.waitForBackgroundTasks();
    advanceClock(60);
  }
  await runDurableObjectAlarm(getAccountStub(payer));
  const lines = await listUsageLines(gateway, { by: "minute", org: payer.orgId });
  expect(lines.map(({ origin, spend }) => [origin["2xx"], origin.broken, spend])).toEqual([
    [1, 0, 3],
    [0, 1, 0],
    [1, 0, 3],
  ]);
  const entries = (await payer.listLedger()).filter((entry) => entry.key);
  expect(sumField(lines, "spend")).toBe(-sumField(entries, "amount"));
});

it("keeps minutes through the next day, and then only their hour", async () => {
  const gateway = createIsolate();
  setClock(30 * 86_400);
  const customer = await gateway.createCustomer("free");
  for (const _ of [1, 2]) {
    await gateway.sendRequest(customer);
    advanceClock(60);
  }
  const query = { org: customer.orgId, from: formatTime(START_SECONDS + 30 * 86_400) };
  await getUsageTotals(gateway, query);
  const store = env.NOTIFIER.getByName("(usage)");
  setClock(31.49 * 86_400);
  await runDurableObjectAlarm(store);
  expect(await listUsageLines(gateway, { ...query, by: "minute" })).toHaveLength(2);
  setClock(33 * 86_400);
  await runDurableObjectAlarm(store);
  await expect(listUsageLines(gateway, { ...query, by: "minute" })).rejects.toThrow("or later");
  expect(await listUsageLines(gateway, { ...query, by: "hour" })).toMatchObject([{ admitted: 2 }]);
  await runInDurableObject(store, (_, { storage: { sql } }) => {
    expect(sql.exec("SELECT 1 FROM usage WHERE minutes IS NOT NULL").toArray()).toEqual([]);
  });
});
