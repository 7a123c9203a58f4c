import { runDurableObjectAlarm } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { getUsageStore } from "../../src/usage/object/collector.ts";
import { advanceClock, setClock } from "../support/clock.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { createEndpoint, createMetered } from "../support/requests.ts";
import { createUsageRow, listUsageLines, scrapeMetrics } from "../support/usage.ts";

it("keeps usage under the origin that served it, after its endpoint is rerouted", async () => {
  const createResponse = async () => new Response("ok", { headers: { "Weir-Usage": "rows=2" } });
  const ORIGIN_BACKUP = { fetch: createResponse };
  const gateway = createIsolate({ ORIGIN_BACKUP }, createResponse);
  const terms = { meter: "origin", reserve: { rows: 5 } };
  const payer = await createMetered(gateway.admin, { endpoint: terms, price: 3 });
  const { endpointId: id, orgId: org, path } = payer;
  const from = new Date().toISOString();
  for (const origin of [undefined, "backup", "backup"]) {
    await gateway.admin.call("putEndpoint", { id, body: { path, ...terms, origin } });
    await (await gateway.sendRequest(payer, path)).text();
    await gateway.waitForBackgroundTasks();
    await runDurableObjectAlarm(getAccountStub(payer));
    advanceClock(60);
  }
  await gateway.admin.call("putEndpoint", { id, body: { path, ...terms, origin: "unused" } });

  const createTotals = (count) => ({
    admitted: count,
    spend: 3 * count,
    units: { rows: 2 * count },
    origin: { "2xx": count },
  });
  const expectedLines = [
    { origin_name: "backup", ...createTotals(2) },
    { origin_name: "default", ...createTotals(1) },
  ];
  expect(await listUsageLines(gateway, { by: "minute,origin" })).toMatchObject(
    ["default", "backup", "backup"].map((origin_name) => ({ origin_name, ...createTotals(1) })),
  );
  // After three days, only hourly rows are read.
  for (const days of [0, 3]) {
    setClock(days * 86_400 + 180);
    for (const filter of [{}, { org }, { endpoint: id }, { top: "spend" }]) {
      const query = { by: "origin", from, limit: 1, ...filter };
      expect(await listUsageLines(gateway, query)).toMatchObject(expectedLines);
    }
    expect(await listUsageLines(gateway, { by: "endpoint", from })).toMatchObject([
      { endpoint: id, ...createTotals(3) },
    ]);
    expect(await listUsageLines(gateway, { by: "endpoint", origin: "backup", from })).toMatchObject(
      [{ endpoint: id, ...createTotals(2) }],
    );
  }
  await (await gateway.sendRequest(payer, path)).text();
  expect(await scrapeMetrics(gateway, id)).toMatchObject({ 'weir_units_total{unit="rows"}': 6 });
});

it("reports a row of 0.2.0, which has no origin, under its endpoint's current origin", async () => {
  setClock(10 * 86_400);
  const gateway = createIsolate();
  const { id } = await createEndpoint(gateway.admin, { origin: "files" });
  const rows = [id, "deleted"].map((endpoint) => createUsageRow("org", "key", { endpoint }));
  await getUsageStore(env.NOTIFIER).addBatches([{ sender: "test", position: 1, rows }]);

  expect(await listUsageLines(gateway, { by: "origin,endpoint" })).toMatchObject([
    { origin_name: "default", endpoint: "deleted" },
    { origin_name: "files", endpoint: id },
  ]);
});
