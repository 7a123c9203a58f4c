/** A chart reads usage by minute and an export by day. Both must agree with their sources. */
import { runDurableObjectAlarm } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { recordLatency } from "../../src/usage/latency-sketch.ts";
import { sendUsage } from "../../src/usage/object/collector.ts";
import { createOriginCounts, recordOriginResponse } from "../../src/usage/origin-counts.ts";
import { START_TIME_MS, setClock } from "../support/clock.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { createRandom } from "../support/random.ts";
import { createMetered } from "../support/requests.ts";
import { createUsageRow, getUsageTotals, listUsageLines } from "../support/usage.ts";

const formatMinute = (minute) => new Date(START_TIME_MS + minute * 60_000).toISOString();
const sumValues = (values) => values.reduce((total, value) => total + value, 0);

it("has the ledger's spend by minute and by day, for ranges that cut hours and midnight", async () => {
  const { nextInteger } = createRandom(1);
  const createResponse = () =>
    new Response(null, { headers: { "Weir-Usage": `rows=${nextInteger(1, 99)}` } });
  const gateway = createIsolate({}, createResponse);
  const payer = await createMetered(gateway.admin, {
    endpoint: { meter: "origin", reserve: { rows: 100 } },
    price: { per_million: { rows: 1e6 } },
    allowance: 500,
  });
  // Minute 720 is midnight.
  for (let minute = 630; minute < 810; minute += 7) {
    setClock(minute * 60 + nextInteger(0, 59));
    await gateway.sendRequest(payer, payer.path);
    await gateway.waitForBackgroundTasks();
  }
  await runDurableObjectAlarm(getAccountStub(payer));
  const charges = (await payer.listLedger()).filter(({ kind }) => kind === "charge");

  for (const range of [
    [600, 840],
    [651, 799],
    [715, 729],
  ]) {
    const [from, to] = range.map(formatMinute);
    const inRange = charges.filter(({ at }) => at >= from && at < to);
    const spend = sumValues(inRange.map(({ allowance, amount }) => allowance - amount));
    expect(spend).toBeGreaterThan(0);
    for (const by of ["minute", "minute,origin", "day,endpoint", "day,org,key,endpoint"]) {
      const lines = await listUsageLines(gateway, { by, from, to, limit: 5 });
      const sums = ["admitted", "spend"].map((name) => sumValues(lines.map((line) => line[name])));
      expect(sums, `${by} ${range}`).toEqual([inRange.length, spend]);
    }
  }
});

it("reports percentiles of skewed latencies within 5%, merged over keys and hours", async () => {
  setClock(10 * 86_400);
  const { nextFloat } = createRandom(1);
  const samples = [];
  const rows = Array.from({ length: 180 }, (_, minute) => {
    const [origin, latency] = [createOriginCounts(), []];
    for (let index = 0; index < 50; index++) {
      samples.push(Math.round(40 / (1 - nextFloat()) ** 1.2));
      recordOriginResponse(origin, 200, samples.at(-1));
      recordLatency(latency, samples.at(-1));
    }
    const last_at = Date.now() / 1000 - minute * 60;
    return createUsageRow("skewed", `key${minute % 4}`, { origin, latency, last_at });
  });
  await sendUsage(env.NOTIFIER, { sender: "test", position: 1, rows });
  samples.sort((left, right) => left - right);

  const from = formatMinute(10 * 1440 - 179);
  for (const query of [{}, { org: "skewed" }, { endpoint: "endpoint", from }]) {
    const { origin } = await getUsageTotals(createIsolate(), query);
    for (const percent of [50, 95, 99]) {
      const exactMs = samples[(samples.length * percent) / 100 - 1];
      expect(Math.abs(origin[`p${percent}_ms`] / exactMs - 1)).toBeLessThan(0.05);
    }
  }
});
