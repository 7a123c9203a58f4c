import { expect, it } from "vitest";
import {
  findFalseRejections,
  findOverAdmissions,
  getCountError,
  getSoftCountErrors,
} from "./auditor.ts";
import { FAULTS } from "./scenarios.ts";
import { runSimulation } from "./simulation.ts";

const USERS = [0, 1, 2, 3, 4];
const createSubjectLimit = (level, index, limit) => ({
  name: `${level}${index}`,
  owner: `~${level}_${index}`,
  limit,
  window: 5000,
});

/** Five users on two addresses share a key and an organization with a budget that takes leases. */
const createScenario = (seed) => ({
  seed,
  limits: [
    { name: "key", limit: 330, window: 10_000 },
    { name: "org", owner: "", limit: 600, window: 20_000 },
    { name: "soft", owner: "", limit: 20, window: 3_600_000, isSoft: true },
    ...USERS.map((user) => createSubjectLimit("user", user, 30)),
    ...[0, 1].map((address) => createSubjectLimit("ip", address, 75)),
  ],
  endpoints: [
    { costs: [1], only: ["key", "org", "soft"] },
    ...USERS.map((user) => ({
      costs: [user + 1],
      only: ["key", "org", "soft", `user${user}`, `ip${user % 2}`],
    })),
  ],
  isolates: [1, 3, 8][seed % 3],
  seconds: 60,
  rates: [3, 15, 60, 8, 30],
  delayMs: [5, 15],
  hibernations: 10,
});

const auditCounts = (simulation) => [
  findOverAdmissions(simulation),
  getCountError(simulation),
  getSoftCountErrors(simulation),
];

it.each([1, 2, 3])("seed %i: levels never exceed a limit or reject falsely", async (seed) => {
  const simulation = await runSimulation(createScenario(seed));
  expect(auditCounts(simulation)).toEqual([[], 0, [0]]);
  expect(findFalseRejections(simulation, 15 + simulation.getLongestQueueMs()).slice(0, 3)).toEqual(
    [],
  );
  expect(simulation.requests.some(({ verdict }) => verdict === "refused")).toBe(true);
  expect(simulation.softCounts[0]).toBeGreaterThan(20);
});

it.each([1, 2, 3, 4, 5, 6])(
  "seed %i: levels stay within their limits under faults",
  async (seed) => {
    const simulation = await runSimulation({ ...createScenario(seed), faults: FAULTS, edits: 4 });
    expect(auditCounts(simulation)).toEqual([[], 0, [0]]);
  },
);

it.each([1, 2, 3])("seed %i: each refund is applied once under faults", async (seed) => {
  const faults = { ...FAULTS, deaths: 0 };
  const simulation = await runSimulation({ ...createScenario(seed), faults, refundFraction: 0.3 });
  expect(auditCounts(simulation)).toEqual([[], 0, [0]]);
  expect(simulation.requests.some(({ verdict }) => verdict === "refunded")).toBe(true);
});
