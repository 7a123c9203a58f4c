/** Throughput of requests that reserve money or tokens. */
import { computeRateRatio } from "./comparison.ts";
import { createComparisonCase, createContenders } from "./comparison-case.ts";
import { HIGH_LIMITS } from "./limits.ts";
import type { BenchmarkCase } from "./results.ts";
import { fundAccounts } from "./testbed.ts";

const TOKEN_LIMIT = { name: "tokens", limit: 1e12, window_seconds: 60, unit: "tokens" };
const PRICED_CONTENDER = {
  kind: "weir",
  data: { limits: HIGH_LIMITS, keys: 1, price: 3 },
} as const;
const IDEMPOTENT_CONTENDER = { ...PRICED_CONTENDER, load: { isIdempotent: true } };

export const RESERVATION_CASES: Record<string, BenchmarkCase> = {
  priced: createComparisonCase(
    "Priced requests from one organization, with and without an Idempotency-Key",
    {
      contenders: {
        priced: PRICED_CONTENDER,
        keyed: IDEMPOTENT_CONTENDER,
        aged: IDEMPOTENT_CONTENDER,
        ...createContenders({ limits: HIGH_LIMITS, keys: 1 }, "peer"),
      },
      load: { keys: 1 },
      async prepareTestbed(testbed) {
        await fundAccounts(testbed, "priced", "keyed", "aged");
        const seedResponse = await fetch(await testbed.getStatsUrl("aged"), { method: "PUT" });
        if (!seedResponse.ok)
          throw new Error(
            `Seeding the ledger of "aged" failed with status ${seedResponse.status}.`,
          );
      },
    },
    ({ priced, keyed, aged, peer }) => [
      { label: "times the peer, priced", value: computeRateRatio(priced, peer), min: 1.3 },
      { label: "times the peer, priced and keyed", value: computeRateRatio(keyed, peer), min: 1.5 },
      { label: "object calls a request", value: Math.max(priced.calls, keyed.calls), max: 0.5 },
      { label: "rows a priced request", value: priced.rows, max: 3 },
      { label: "rows a keyed request", value: keyed.rows, max: 6 },
      {
        label: "of the keyed rate with a million ledger entries",
        value: computeRateRatio(aged, keyed),
        min: 0.9,
      },
    ],
  ),
  tokens: createComparisonCase(
    "One hot key with a token limit, and short responses",
    {
      contenders: {
        weir: {
          kind: "weir",
          data: { limits: [...HIGH_LIMITS, TOKEN_LIMIT], keys: 1, meter: "openai" },
        },
        ...createContenders({ limits: HIGH_LIMITS, keys: 1 }, "peer"),
      },
      load: { keys: 1, body: '{"model":"m","input":"weir"}' },
    },
    ({ weir, peer }) => [
      { label: "times the peer's plain limiter", value: computeRateRatio(weir, peer) },
      { label: "Counter calls a request", value: weir.calls, max: 0.2 },
    ],
  ),
};
