import { createRandom } from "../support/random.ts";

export const FAULTS = {
  loss: 0.003,
  stalls: 0.005,
  errors: 0.02,
  restarts: 20,
  outages: 1,
  deaths: 6,
  closedChannels: 3,
  silentChannels: 0.15,
};

export const createTwoWindowLimits = (burst, sustained) => [
  { name: "sustained", limit: sustained, window: 60_000 },
  { name: "burst", limit: burst, window: 10_000 },
];

/**
 * Traffic that alternates between idle, near the limit and far above it, on a plan generated from
 * `seed`.
 */
export function createRandomScenario(seed) {
  const { nextInteger, pickItem, nextBoolean } = createRandom(seed);
  const perSecond = pickItem([1, 5, 5, 50, 200, 1000]);
  const createLimit = (name, seconds, rateFraction) => ({
    name,
    limit: Math.ceil(perSecond * seconds * rateFraction),
    window: seconds * 1000,
  });
  const limits = [
    createLimit("short", pickItem([1, 2, 10]), 1),
    nextBoolean(0.7)
      ? createLimit("long", 20, 0.9)
      : { ...createLimit("long", 15, 1), window: "day" },
    { ...createLimit("endpoint", 5, 0.5), row: "endpoint" },
  ];
  const endpoints = [
    { costs: pickItem([[1], [1, 1, 2, 5]]), only: ["short", "long"] },
    { costs: [3], only: ["short", "long"] },
    { costs: [1, 1, 1, 1, 1, 1, 2, 20] },
  ].slice(0, nextInteger(1, 3));
  const minDelayMs = pickItem([0, 5, 40]);
  return {
    seed,
    limits,
    endpoints,
    isolates: pickItem([1, 1, 2, 4, 8, 20]),
    requestsPerIsolate: pickItem([undefined, undefined, 1, 4, 30, 1000]),
    seconds: perSecond > 5 ? 40 : 150,
    rates: Array.from(
      { length: 10 },
      () => perSecond * pickItem([0.05, 0.3, 0.3, 0.6, 0.95, 1.5, 5]),
    ),
    delayMs: [minDelayMs, minDelayMs + nextInteger(0, 20)],
    edits: pickItem([0, 0, 4]),
    moves: pickItem([0, 0, 1, 2]),
    resets: pickItem([0, 0, 2]),
    revocations: pickItem([0, 1]),
    backups: pickItem([0, 3]),
    hibernations: 20,
    leases: nextBoolean(0.9),
  };
}
