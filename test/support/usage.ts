import { runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { createEmptyUsageRow } from "../../src/usage/messages.ts";

/** A row of one admitted request, at the current time. */
export const createUsageRow = (orgId, keyId, fields = {}) => ({
  ...createEmptyUsageRow(orgId, keyId, "endpoint", ""),
  admitted: 1,
  last_at: Date.now() / 1000,
  ...fields,
});

/** Returns every table and storage key of the service object `name`, as JSON text. */
export const serializeService = (name) =>
  runInDurableObject(env.NOTIFIER.getByName(name), (_, { storage: { sql, kv } }) => {
    const tables = sql
      .exec("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_cf_*'")
      .toArray();
    const rows = tables.map((table) => sql.exec(`SELECT * FROM ${table.name}`).toArray());
    return JSON.stringify([rows, [...kv.list()]]);
  });

/** Returns the metrics of `endpointId`, by name and remaining labels. */
export async function scrapeMetrics(gateway, endpointId) {
  const response = await gateway.sendRequest({ secret: env.ADMIN_TOKEN }, "/_weir/v1/metrics");
  const label = `endpoint="${endpointId}"`;
  const lines = (await response.text()).split("\n").filter((line) => line.includes(label));
  const samples = lines.map((line) => line.replace(label, "").replace("{,", "{").split(" "));
  return Object.fromEntries(samples.map(([name, value]) => [name, Number(value)]));
}

export const getUsageTotals = async ({ admin }, query) =>
  (await admin.call("getUsage", { query })).totals;

/** A response whose body stays open until `controller` ends it. */
export function createOpenResponse(firstChunk) {
  let controller;
  const body = new ReadableStream({ start: (created) => (controller = created) });
  controller.enqueue(new TextEncoder().encode(firstChunk));
  return { response: new Response(body), controller };
}

/** Returns the lines of every page of a report. */
export const listUsageLines = ({ admin }, query) =>
  Array.fromAsync(admin.listAll("getUsage", { query }));

/** Returns the lines of every page of a report, from the client of a usage `store`. */
export async function listStoreLines(store, query) {
  const pages = [await store.queryReport(query)];
  while (pages.at(-1).next_cursor)
    pages.push(await store.queryReport({ ...query, cursor: pages.at(-1).next_cursor }));
  return pages.flatMap((page) => page.data);
}
