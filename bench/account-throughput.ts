/** Measures the maximum priced requests per second of one organization's Account object. */
import { simulateAccountLoad } from "../test/simulation/account-load.ts";
import type { BenchmarkResult, Check } from "./results.ts";
import { type BenchmarkSetup, fundAccounts, startTestbed } from "./testbed.ts";

/**
 * A rate is sustainable if no request fails and the p99 of both round trips together is below this
 * value.
 */
const MAX_WAIT_MS = 1000;
const RATES = [500, 1000, 2000, 4000, 8000, 12_000, 16_000];

/**
 * Returns the ms per operation of the real object, on batches of reserves and commits sent from
 * inside workerd.
 */
async function measureOperationMs(setup: BenchmarkSetup): Promise<number> {
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data: { limits: [], keys: 1 } },
  });
  await fundAccounts(testbed, "weir");
  const runOperations = async () =>
    (await fetch(await testbed.getStatsUrl("weir"), { method: "PATCH" })).json();
  await runOperations();
  const startedAt = performance.now();
  const operationCount = await runOperations();
  return (performance.now() - startedAt) / operationCount;
}

export async function measureAccountThroughput(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const operationMs = await measureOperationMs(setup);
  const checks: Check[] = [{ label: "ms for each reserve or commit", value: operationMs }];
  for (const isolates of [10, 50, 100, 200]) {
    let perSecond = 0;
    for (const rate of RATES) {
      const load = await simulateAccountLoad({ perSecond: rate, isolates, operationMs });
      if (load.failed > 0 || load.p99LatencyMs > MAX_WAIT_MS) break;
      perSecond = rate;
    }
    checks.push({
      label: `calls a second over ${isolates} isolates`,
      value: perSecond,
      min: 4000,
    });
  }
  return { checks };
}
