/** How throughput depends on the size and kind of the configuration. */
import { compareContenders, computeRateRatio } from "./comparison.ts";
import { createComparisonCase } from "./comparison-case.ts";
import { startIssuer } from "./jwt.ts";
import { FREE_LIMITS, HIGH_LIMITS, PRO_LIMITS } from "./limits.ts";
import type { BenchmarkCase } from "./results.ts";
import { createBurstAndSustainedLimits } from "./seed.ts";

const VERY_HIGH_LIMITS = createBurstAndSustainedLimits(50_000_000, 300_000_000);

/** Three times the capacity of an isolate's key cache. */
const UNCACHED_KEY_COUNT = 30_000;
const EXHAUSTED_ORG_DATA = {
  limits: FREE_LIMITS.map((limit) => ({ ...limit, per: "org" as const })),
  isOneOrg: true,
};

export const CONFIGURATION_CASES: Record<string, BenchmarkCase> = {
  costs: createComparisonCase(
    "One hot key on 50 endpoints, with costs from 1 to 50",
    {
      contenders: {
        fixed: { kind: "weir", data: { limits: VERY_HIGH_LIMITS, keys: 1, endpoints: 50 } },
        varying: {
          kind: "weir",
          data: { limits: VERY_HIGH_LIMITS, keys: 1, endpoints: 50, maxCost: 50 },
        },
      },
      load: { keys: 1, paths: 50 },
    },
    ({ fixed, varying }) => [
      { label: "of the rate with one cost", value: computeRateRatio(varying, fixed), min: 0.9 },
    ],
  ),
  uncached: createComparisonCase(
    "A flood from more keys than the caches hold, under one exhausted limit",
    {
      contenders: {
        few: { kind: "weir", data: { ...EXHAUSTED_ORG_DATA, keys: 1000 } },
        many: {
          kind: "weir",
          data: { ...EXHAUSTED_ORG_DATA, keys: UNCACHED_KEY_COUNT },
          load: { keys: UNCACHED_KEY_COUNT },
        },
      },
      load: { keys: 1000 },
      isFlood: true,
      warmUpSeconds: 2,
    },
    ({ few, many }) => [
      { label: "times slower than with 1,000 keys", value: computeRateRatio(few, many), max: 2 },
    ],
  ),
  size: createComparisonCase(
    "Large configurations, 300 keys in use",
    {
      contenders: {
        endpoints: {
          kind: "weir",
          data: { limits: PRO_LIMITS, keys: 1000, endpoints: 1000 },
          load: { paths: 1000 },
        },
        small: { kind: "weir", data: { limits: PRO_LIMITS, keys: 1000 } },
        keys: { kind: "weir", data: { limits: PRO_LIMITS, keys: 100_000 } },
      },
      load: { keys: 300, paths: 10 },
      warmUpSeconds: 2,
    },
    ({ small, endpoints, keys }) => [
      {
        label: "with 1,000 endpoints, of the rate with 10",
        value: computeRateRatio(endpoints, small),
        min: 0.9,
      },
      {
        label: "with 100,000 keys, of the rate with 1,000",
        value: computeRateRatio(keys, small),
        min: 0.9,
      },
    ],
  ),
  patterns: createComparisonCase(
    "Paths with text beside a parameter, such as /:id.pdf",
    {
      contenders: {
        many: {
          kind: "weir",
          data: { limits: HIGH_LIMITS, keys: 1, endpoints: 1000, suffix: ".pdf" },
          load: { paths: 1000, suffix: ".pdf" },
        },
        few: { kind: "weir", data: { limits: HIGH_LIMITS, keys: 1 } },
      },
      load: { keys: 1, paths: 10 },
    },
    ({ many, few }) => [
      {
        label: "with 1,000 of them, of the rate with 10 plain ones",
        value: computeRateRatio(many, few),
        min: 0.9,
      },
    ],
  ),
  jwt: {
    title: "A warm JWT",
    async runBenchmark(setup, runOptions) {
      const { token, settings } = await startIssuer();
      const key = { kind: "weir", data: { limits: HIGH_LIMITS, keys: 1 } } as const;
      const contenders = { key, jwt: { ...key, settings, load: { token } } };
      const scores = await compareContenders(setup, { contenders, load: { keys: 1 } }, runOptions);
      return {
        scores,
        checks: [
          {
            label: "of the rate with a key",
            value: computeRateRatio(scores.jwt, scores.key),
            min: 0.9,
          },
        ],
      };
    },
  },
};
