import { describe, expect, it } from "vitest";
import { createBudget } from "../../src/limits/budget.ts";
import { SLOTS } from "../../src/limits/messages.ts";
import { createRandom } from "../support/random.ts";
import { getPeakTotal } from "./auditor.ts";
import { FAULTS } from "./scenarios.ts";
import { runSimulation } from "./simulation.ts";

const SEEDS = Array.from(
  { length: Number(process.env.SIMULATION_SEEDS ?? 8) },
  (_, index) => index + 1,
);
const WINDOW_MS = 10_000;

async function runMeteredScenario(seed, overrides) {
  const { pickItem, nextInteger } = createRandom(seed);
  const [tokens, slots] = pickItem([
    [5000, 1000],
    [1e6, 5],
    [20_000, 30],
  ]);
  const limits = [
    { name: "tokens", limit: tokens, window: WINDOW_MS, unit: "tokens", row: "m" },
    { name: "slots", limit: slots, window: 1, unit: SLOTS, row: "m" },
    { name: "all", limit: 1e12, window: 3_600_000, unit: "tokens", row: "m" },
  ];
  const simulation = await runSimulation({
    seed,
    limits: [],
    // A few requests last more than twice the reservation TTL.
    metered: {
      budget: createBudget("0", limits),
      estimates: [10, 100, 400],
      durationsMs: [...Array(150).fill(800), 100_000],
    },
    isolates: pickItem([2, 8, 30]),
    seconds: 40,
    rates: [20, 200, 5, 400],
    delayMs: [nextInteger(0, 20), 40],
    ...overrides,
  });
  const admitted = simulation.requests.filter(({ verdict }) => verdict === "admitted");
  const ended = admitted.filter(({ endedAt }) => endedAt);
  const [object] = simulation.objects;
  const counts = object.store.getCounts(limits, object.getTime() + 15_000);
  return {
    admitted: admitted.length,
    peakTokenRatio:
      getPeakTotal(ended.map(({ endedAt, used }) => [endedAt, endedAt + WINDOW_MS, used])) / tokens,
    peakSlotRatio:
      getPeakTotal(
        admitted.map(({ startedAt, endedAt, isolate }) => [
          startedAt,
          endedAt ?? isolate.diedAt,
          1,
        ]),
      ) / slots,
    stillReserved: counts.map(({ leased }) => leased),
    usedSlots: counts[1].used,
    excess: counts[2].used - ended.reduce((sum, { used }) => sum + used, 0),
  };
}

const NO_RESERVATIONS = { stillReserved: [0, 0, 0], usedSlots: 0 };

describe.each(SEEDS)("seed %i", (seed) => {
  it.each([
    ["without faults", {}],
    ["with faults but no isolate crashes", { ...FAULTS, deaths: 0 }],
    ["with faults", FAULTS],
  ])("%s exceeds no limit and leaves nothing reserved", async (_, faults) => {
    const result = await runMeteredScenario(seed, { faults });
    expect(result).toMatchObject(NO_RESERVATIONS);
    expect(result.admitted).toBeGreaterThan(50);
    expect(Math.max(result.peakTokenRatio, result.peakSlotRatio)).toBeLessThanOrEqual(1);
    // A crashed isolate's requests are counted at their reserved amounts.
    if (faults.deaths) expect(result.excess).toBeGreaterThanOrEqual(0);
    else expect(result.excess).toBe(0);
  });
});

it.each([
  [
    "reserve nothing",
    ({ reserve, ...message }) => ({
      ...message,
      reserve: {
        ...reserve,
        requests: reserve.requests.map(() => ({ amounts: [1, 0, 1], usedSoFar: [1, 0, 1] })),
      },
    }),
  ],
  [
    "are not renewed",
    (message) => ({ ...message, updates: message.updates?.filter((update) => update.used) }),
  ],
])("detects requests that %s", async (_, mutateMessage) => {
  const mutations = {
    batch: (batch) => ({ ...batch, messages: batch.messages.map(mutateMessage) }),
  };
  const results = await Promise.all(
    [1, 2, 3].map((seed) => runMeteredScenario(seed, { mutations, seconds: 80 })),
  );
  expect(
    results.some(
      ({ peakTokenRatio, peakSlotRatio }) => Math.max(peakTokenRatio, peakSlotRatio) > 1,
    ),
  ).toBe(true);
});
