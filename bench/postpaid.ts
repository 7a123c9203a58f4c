import { compareContenders, computeRateRatio, type RunOptions } from "./comparison.ts";
import { HIGH_LIMITS } from "./limits.ts";
import type { BenchmarkResult } from "./results.ts";
import { type BenchmarkSetup, createAdminClient, fundAccounts, type Testbed } from "./testbed.ts";

const CONTENDER = {
  kind: "weir",
  data: { limits: HIGH_LIMITS, keys: 1, price: 3 },
} as const;
const TIERS = [{ up_to: 1000, call: 0 }, { up_to: 20_000, call: 3 }, { call: 2 }];

async function configurePlans(testbed: Testbed): Promise<void> {
  await fundAccounts(testbed, "prepaid", "tiered");
  const bodies = { tiered: { prices: { e0: { tiers: TIERS } } }, postpaid: { credit_limit: 1e12 } };
  for (const [name, body] of Object.entries(bodies))
    await (await createAdminClient(testbed, name)).call("patchPlan", { id: "bench", body });
}

export async function benchmarkPostpaid(
  setup: BenchmarkSetup,
  runOptions: RunOptions,
): Promise<BenchmarkResult> {
  const contenders = { prepaid: CONTENDER, tiered: CONTENDER, postpaid: CONTENDER };
  const comparison = { contenders, load: { keys: 1 }, prepareTestbed: configurePlans };
  const scores = await compareContenders(setup, comparison, runOptions);
  const checks = ["tiered", "postpaid"].map((name) => ({
    label: `${name}: of the flat prepaid rate`,
    value: computeRateRatio(scores[name], scores.prepaid),
    min: 0.95,
  }));
  return { scores, checks };
}
