/** Builds benchmark cases that apply the same load to each contender in alternating rounds. */
import {
  type Comparison,
  compareContenders,
  computeRateRatio,
  type Metrics,
  type RunOptions,
} from "./comparison.ts";
import type { BenchmarkCase, Check } from "./results.ts";
import type { SeedData } from "./seed.ts";
import type { Contender } from "./testbed.ts";

export const createContenders = (data: SeedData, ...kinds: Contender["kind"][]) =>
  Object.fromEntries(kinds.map((kind) => [kind, { kind, data }]));

export function createComparisonCase(
  title: string,
  comparison: Comparison,
  createChecks: (scores: Record<string, Metrics>) => Check[],
  fixedRunOptions?: RunOptions,
): BenchmarkCase {
  return {
    title,
    async runBenchmark(setup, runOptions) {
      const scores = await compareContenders(setup, comparison, fixedRunOptions ?? runOptions);
      return { scores, checks: createChecks(scores) };
    },
  };
}

export const createPeerRatioCheck = (
  { weir, peer }: Record<string, Metrics>,
  min?: number,
): Check => ({
  label: "times the peer",
  value: computeRateRatio(weir, peer),
  min,
});

export const createCeilingRatioCheck = (
  { weir, ceiling }: Record<string, Metrics>,
  min: number,
): Check => ({
  label: "of the ceiling",
  value: computeRateRatio(weir, ceiling),
  min,
});
