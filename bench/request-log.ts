/** The request log's cost in throughput and in dollars, and its read latency. */
import { execFileSync } from "node:child_process";
import { REQUEST_SHARD_COUNT } from "../src/http/request-id.ts";
import { compareContenders, computeRateRatio, LEASE_RETURN_SECONDS } from "./comparison.ts";
import { FREE_LIMITS, HIGH_LIMITS, PRO_LIMITS } from "./limits.ts";
import { measureMedianMs } from "./measure.ts";
import type { BenchmarkCase, BenchmarkResult } from "./results.ts";
import type { SeedData } from "./seed.ts";
import {
  type BenchmarkSetup,
  createAdminClient,
  createServiceSeeder,
  startTestbed,
  type Testbed,
} from "./testbed.ts";
import { QUIET_KEY_COUNT, QUIET_WARM_UP_SECONDS } from "./throughput.ts";
import { LOG_PERIOD_MS } from "./workers/log-entries.ts";
import { runWrk } from "./wrk.ts";

/** The default settings, and a disabled log. */
const createLogContenders = (data: SeedData) =>
  ({
    on: { kind: "weir", data },
    off: { kind: "weir", data, settings: { REQUEST_LOG_RETENTION_DAYS: "0" } },
  }) as const;

const createOverheadCheck = (value: number) => ({
  label: "of the rate with no log",
  value,
  min: 0.95,
});

function createOverheadCase(title: string, data: SeedData, options = {}): BenchmarkCase {
  const contenders = createLogContenders(data);
  return {
    title: `The request log's overhead: ${title}`,
    async runBenchmark(setup, runOptions) {
      const comparison = { contenders, load: { keys: data.keys }, ...options };
      const scores = await compareContenders(setup, comparison, runOptions);
      return { scores, checks: [createOverheadCheck(computeRateRatio(scores.on, scores.off))] };
    },
  };
}

/**
 * Each round has its own runtime and outlasts a lease. In a shared runtime, one contender's lease
 * returns would fall in the other's round.
 */
async function measureQuietOverhead(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const data = { limits: PRO_LIMITS, keys: QUIET_KEY_COUNT };
  const contenders = createLogContenders(data);
  const requestCounts = { on: 0, off: 0 };
  for (const name of ["on", "off", "off", "on"] as const) {
    await using testbed = await startTestbed(setup, { [name]: contenders[name] });
    const [url] = await testbed.getUrls(name);
    await runWrk(url, { keys: data.keys }, QUIET_WARM_UP_SECONDS);
    const { requests, rejected, failed } = await runWrk(
      url,
      { keys: data.keys },
      LEASE_RETURN_SECONDS,
    );
    if (rejected + failed > 0)
      throw new Error(`${name}: ${rejected} requests were rejected and ${failed} failed.`);
    requestCounts[name] += requests;
  }
  return { checks: [createOverheadCheck(requestCounts.on / requestCounts.off)] };
}

function simulateCost(perSecond: number): number {
  const args = [
    "--no-warnings",
    `--import=${import.meta.resolve("./fleet/register-runtime.ts")}`,
    `${import.meta.dirname}/fleet/request-log.ts`,
    String(perSecond),
  ];
  return Number(execFileSync(process.execPath, args, { encoding: "utf8" }));
}

const ENTRY_COUNT = Number(process.env.LOG_ENTRIES ?? 10_000_000);
/** About six days, within the default retention. */
const PERIOD_COUNT = 30;

/** Stores `ENTRY_COUNT` entries, and returns the id of one of the oldest. */
async function seedRequestLog(testbed: Testbed): Promise<string> {
  const startTime = (Math.floor(Date.now() / LOG_PERIOD_MS) - PERIOD_COUNT) * LOG_PERIOD_MS;
  const entriesPerPeriod = Math.ceil(ENTRY_COUNT / PERIOD_COUNT / REQUEST_SHARD_COUNT);
  let oldestId = "";
  for (let shard = 0; shard < REQUEST_SHARD_COUNT; shard++) {
    const runSeedFunction = await createServiceSeeder(testbed, "weir", "request-log", shard);
    oldestId = await runSeedFunction("seedLogPeriod", shard, startTime, entriesPerPeriod);
    for (let periodCount = 1; periodCount < PERIOD_COUNT; periodCount++)
      await runSeedFunction("copyLogPeriod", startTime, periodCount);
  }
  return oldestId;
}

export const REQUEST_LOG_CASES: Record<string, BenchmarkCase> = {
  "log-hot": createOverheadCase("one hot key", {
    limits: HIGH_LIMITS,
    keys: 1,
  }),
  "log-flood": createOverheadCase("a flood", { limits: FREE_LIMITS, keys: 1 }, { isFlood: true }),
  "log-quiet": {
    title: "The request log's overhead: quiet keys",
    runBenchmark: measureQuietOverhead,
  },
  "log-bill": {
    title: "The request log's bill over 5,000 isolates (simulated)",
    runBenchmark: async () => ({
      checks: [
        { label: "dollars a million requests, at 20,000/s", value: simulateCost(20_000), max: 0.1 },
        { label: "dollars a million requests, at 100/s (idle isolates)", value: simulateCost(100) },
      ],
    }),
  },
  "log-read": {
    title: "Reads of a request log with 10 million entries, or LOG_ENTRIES",
    async runBenchmark(setup) {
      await using testbed = await startTestbed(setup, {
        weir: { kind: "weir", data: { limits: [], keys: 1 } },
      });
      const oldestId = await seedRequestLog(testbed);
      const admin = await createAdminClient(testbed, "weir");
      const lookupMs = await measureMedianMs(() => admin.call("getRequest", { id: oldestId }), 5);
      const checks = [{ label: "ms for a lookup by id", value: lookupMs, max: 100 }];
      for (const query of [
        {},
        { org: "org5" },
        { key: "key5" },
        { org: "absent" },
        { status: 429 },
      ]) {
        const value = await measureMedianMs(() => admin.call("listRequests", { query }), 5);
        checks.push({
          label: `ms for the first page of ${JSON.stringify(query)}`,
          value,
          max: 100,
        });
      }
      return { checks };
    },
  },
};
