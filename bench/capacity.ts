/** Benchmark cases for origin capacity. */
import { createServer } from "node:http";
import { listenOnLoopback } from "../src/cli/local/listen.ts";
import { simulateLargeFleet } from "../test/simulation/capacity-simulation.ts";
import * as auditor from "../test/support/origin-auditor.ts";
import { createLoggingOrigin, runContention } from "../test/support/origin-contention.ts";
import { createCustomer } from "../test/support/requests.ts";
import { compareContenders, computeRateRatio } from "./comparison.ts";
import { HIGH_LIMITS } from "./limits.ts";
import type { BenchmarkCase, Check } from "./results.ts";
import { type BenchmarkSetup, createAdminClient, startTestbed } from "./testbed.ts";

const SERVICE_MS = 200;
const WARM_UP_MS = 2000;
const MAXIMA = [
  ["max_concurrent", 20, auditor.getPeakConcurrency, auditor.getMeanConcurrency],
  ["max_requests_per_second", 100, auditor.getPeakRate, auditor.getMeanRate],
] as const;

async function measureContention(
  setup: BenchmarkSetup,
  isolates: number,
  [field, maximum, getPeak, getMean]: (typeof MAXIMA)[number],
  seconds: number,
): Promise<Check[]> {
  const { log, handleRequest } = createLoggingOrigin(SERVICE_MS);
  await using server = createServer(handleRequest);
  const settings = { ORIGIN_URL: await listenOnLoopback(server) };
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data: { limits: [], keys: 0 }, isolates, settings },
  });
  const admin = await createAdminClient(testbed, "weir");
  await admin.call("putOrigin", { id: "default", body: { [field]: maximum } });
  const createClient = async (weight: number, connections: number, delayMs = 0) => {
    const customer = await createCustomer(admin, { limits: [], weight });
    return { ...customer, id: customer.orgId, weight, connections, delayMs };
  };
  const backlogged = [await createClient(1, 80), await createClient(3, 60)];
  const occasional = await createClient(1, 1, 700);
  const urls = await testbed.getUrls("weir");
  const from = performance.now() + WARM_UP_MS;
  const period = [from, from + 1000 * seconds];
  await runContention(urls, [...backlogged, occasional], () => performance.now() > period[1]);
  const occasionalLog = auditor.filterByOrg(log, occasional.id).slice(1);
  const checks = [
    { label: "peak", value: getPeak(log), max: maximum },
    { label: "utilization", value: getMean(log, period) / maximum, min: 0.9 },
    {
      label: "share error",
      value: auditor.getMaxShareError(log, backlogged, period, getMean),
      max: 0.1,
    },
    {
      label: "service times that an occasional caller waits (p90)",
      value: auditor.getQueueTimePercentile(occasionalLog, 0.9) / SERVICE_MS,
      max: 1.25,
    },
  ];
  return checks.map((check) => ({
    ...check,
    label: `${check.label}, ${field}, ${isolates} isolates`,
  }));
}

export const CAPACITY_CASES: Record<string, BenchmarkCase> = {
  capacity: {
    title: "Two floods and an occasional caller share a slow origin",
    async runBenchmark(setup, { seconds }) {
      const checks: Check[] = [];
      for (const isolates of [1, 8])
        for (const maximum of MAXIMA)
          checks.push(...(await measureContention(setup, isolates, maximum, 2 * seconds)));
      return { checks };
    },
  },
  "capacity-fleet": {
    title: "200 simulated isolates send 20,000 requests a second to one origin",
    async runBenchmark() {
      const checks: Check[] = [];
      for (const maxConcurrent of [4000, 1600]) {
        const { callsPerSecond } = await simulateLargeFleet(maxConcurrent, 10_000);
        const label = `object calls a second, max_concurrent ${maxConcurrent}`;
        checks.push({ label, value: callsPerSecond, max: 500 });
      }
      return { checks };
    },
  },
  "capacity-unreached": {
    title: "One hot key, with a capacity that is not reached",
    async runBenchmark(setup, runOptions) {
      const data = { limits: HIGH_LIMITS, keys: 1 };
      const body = { max_concurrent: 10_000, max_requests_per_second: 1_000_000 };
      const scores = await compareContenders(
        setup,
        {
          contenders: { none: { kind: "weir", data }, capped: { kind: "weir", data } },
          load: { keys: 1 },
          async prepareTestbed(testbed) {
            const admin = await createAdminClient(testbed, "capped");
            await admin.call("putOrigin", { id: "default", body });
          },
        },
        runOptions,
      );
      const value = computeRateRatio(scores.capped, scores.none);
      return { scores, checks: [{ label: "of the rate with no capacity", value, min: 0.9 }] };
    },
  },
};
