import { describe, expect, it } from "vitest";
import { SHARED_TERM_MS } from "../../src/limits/lease-size.ts";
import {
  findFalseRejections,
  findIncompleteBackups,
  findOverAdmissions,
  getCountError,
} from "./auditor.ts";
import { createRandomScenario, createTwoWindowLimits, FAULTS } from "./scenarios.ts";
import { runSimulation } from "./simulation.ts";

/** Set SIMULATION_SEEDS=400 for the long run. */
const SEQUENTIAL_SEEDS = Array.from(
  { length: Number(process.env.SIMULATION_SEEDS ?? 14) },
  (_, index) => index + 1,
);
/**
 * In seed 166, a snapshot includes a lease whose return has not been acknowledged yet. In seed 275,
 * an isolate with no more traffic must keep retrying its report through an outage.
 */
const SEEDS = [...new Set([...SEQUENTIAL_SEEDS, 166, 275])];

const getRejectedRequests = ({ requests }) =>
  requests.filter(({ verdict }) => verdict !== "admitted");

describe.each(SEEDS)("seed %i", (seed) => {
  const scenario = createRandomScenario(seed);

  it("without faults, never exceeds a limit or rejects falsely, and bounds latency", async ({
    annotate,
  }) => {
    const simulation = await runSimulation({ ...scenario, outage: seed % 2 ? "closed" : "local" });
    expect([findOverAdmissions(simulation), getCountError(simulation)]).toEqual([[], 0]);
    expect(
      findFalseRejections(simulation, scenario.delayMs[1] + simulation.getLongestQueueMs()).slice(
        0,
        3,
      ),
    ).toEqual([]);
    expect(findIncompleteBackups(simulation)).toEqual([]);
    const maxLatencyMs = SHARED_TERM_MS + 500;
    expect(
      simulation.requests.find((request) => request.respondedAt - request.arrivedAt > maxLatencyMs),
    ).toBeUndefined();
    await annotate(`${simulation.requests.length} requests`);
  });

  it("with faults, never exceeds a limit and counts every admitted request", async ({
    annotate,
  }) => {
    const simulation = await runSimulation({ ...scenario, faults: FAULTS });
    expect([findOverAdmissions(simulation), getCountError(simulation)]).toEqual([[], 0]);
    expect(findIncompleteBackups(simulation)).toEqual([]);
    expect(simulation.requests.some(({ verdict }) => verdict === "admitted")).toBe(true);
    await annotate(`${simulation.requests.length} requests`);
  });

  it("with faults and the local fallback, counts every admitted request", async ({ annotate }) => {
    // Without isolate crashes nothing is forfeited, so the count must be exact for half of the
    // seeds.
    const faults = { ...FAULTS, deaths: seed % 2 ? FAULTS.deaths : 0 };
    const simulation = await runSimulation({ ...scenario, faults, outage: "local" });
    expect(getCountError(simulation)).toBe(0);
    await annotate(`${simulation.requests.length} requests`);
  });
});

describe("the auditor detects an injected bug", () => {
  const createMessageMutator = (applyMutation) => (batch) => ({
    ...batch,
    messages: batch.messages.map(applyMutation),
  });
  const createReturnMutator = (applyMutation) =>
    createMessageMutator((message) => ({
      ...message,
      returns: message.returns?.map(applyMutation),
    }));
  const removeLeases = (counter) => counter.with(3, []);
  const hasOverAdmission = (simulation) => findOverAdmissions(simulation).length > 0;
  const hasDoubleCount = (simulation) => getCountError(simulation) > 0;
  const assignUniqueId = ({ id, attempt, ...message }) => ({
    ...message,
    id: id + attempt / 1000,
    attempt,
  });

  it.each([
    [
      "leases are not stored",
      hasOverAdmission,
      { row: (row) => ({ ...row, counters: row.counters.map(removeLeases) }) },
    ],
    [
      "a lease is consumed after it expires",
      hasOverAdmission,
      {
        response: (response) => ({
          ...response,
          grant: response.grant && { ...response.grant, termMs: 3 * response.grant.termMs },
        }),
      },
    ],
    [
      "uses are logged at the grant time",
      hasOverAdmission,
      {
        batch: createReturnMutator((leaseReturn) => ({
          ...leaseReturn,
          uses: leaseReturn.uses.map(([, cost]) => [0, cost]),
        })),
      },
    ],
    [
      "a renewal omits the carried-over permits",
      hasOverAdmission,
      { batch: createReturnMutator(({ carriedOver, ...rest }) => rest) },
    ],
    [
      "a handoff omits the counts",
      hasOverAdmission,
      {
        handOffCounters: (counters) =>
          counters.map((item) => item && { ...item, counter: item.counter.with(2, []) }),
      },
    ],
    [
      "a delayed RPC commits and is also reported",
      hasDoubleCount,
      { batch: createMessageMutator(assignUniqueId) },
      "local",
    ],
    ["receipts are lost in a restart", hasDoubleCount, { row: ({ clients, ...row }) => row }],
  ])("%s", async (_, isDetected, mutations, outage = "closed") => {
    let wasDetected = false;
    for (let seed = 1; seed <= 40 && !wasDetected; seed++) {
      const faults = { ...FAULTS, deaths: isDetected === hasOverAdmission ? FAULTS.deaths : 0 };
      wasDetected = isDetected(
        await runSimulation({ ...createRandomScenario(seed), faults, mutations, outage }),
      );
    }
    expect(wasDetected).toBe(true);
  });

  it("unused permits are never returned", async () => {
    const simulation = await runSimulation({
      seed: 1,
      limits: createTwoWindowLimits(500, 3000),
      isolates: 4,
      seconds: 20,
      rates: [45],
      delayMs: [10, 10],
      mutations: { batch: createMessageMutator(({ returns, ...message }) => message) },
    });
    expect(findFalseRejections(simulation, 10)).not.toEqual([]);
  });
});

describe.each(["closed", "local"])("with the outage mode %s", (outage) => {
  it.each([true, false])("a burst is not treated as an outage (leases: %s)", async (leases) => {
    const simulation = await runSimulation({
      seed: 1,
      limits: [{ name: "quota", limit: 15_000, window: 600_000 }],
      isolates: 100,
      seconds: 2,
      rates: [100],
      burst: 50_000,
      delayMs: [5, 15],
      outage,
      leases,
    });
    const verdicts = Object.groupBy(simulation.requests, ({ verdict }) => verdict);
    expect([Object.keys(verdicts), verdicts.admitted.length, simulation.counted]).toEqual([
      ["admitted", "refused"],
      15_000,
      15_000,
    ]);
    expect(simulation.getRpcCount() / simulation.requests.length).toBeLessThan(0.05);
  });
});

describe("a client sending at a constant 98% of the limit", () => {
  it.each([
    [createTwoWindowLimits(20, 60), 1, 1, 10],
    [createTwoWindowLimits(500, 3000), 50, 1, 10],
    [createTwoWindowLimits(500, 3000), 50, 8, 10],
    [createTwoWindowLimits(1500, 12_000), 150, 4, 90],
    [[{ name: "second", limit: 300, window: 1000 }], 300, 1, 5],
    [[{ name: "second", limit: 300, window: 1000 }], 300, 2, 60],
  ])("is never rejected (%#)", async (limits, perSecond, isolates, delay) => {
    const scenario = {
      seed: 1,
      limits,
      isolates,
      seconds: 130,
      rates: [perSecond * 0.98],
      isEven: true,
    };
    expect(
      getRejectedRequests(await runSimulation({ ...scenario, delayMs: [delay, delay] })).length,
    ).toBe(0);
  });
});

describe("load on the Counter object stays low", () => {
  const baseScenario = { seed: 1, seconds: 60, delayMs: [8, 12] };

  it("for the agency plan at 100 requests/s over four isolates", async () => {
    const simulation = await runSimulation({
      ...baseScenario,
      limits: createTwoWindowLimits(1500, 12_000),
      isolates: 4,
      rates: [100],
    });
    const { requests } = simulation;
    expect(
      Math.max(simulation.getRpcCount(), simulation.getWriteCount()) / requests.length,
    ).toBeLessThan(0.1);
    expect(requests.filter(({ waited }) => waited).length / requests.length).toBeLessThan(0.01);
  });

  it("for a flood on an exhausted key, with or without leases", async () => {
    for (const leases of [true, false]) {
      const simulation = await runSimulation({
        ...baseScenario,
        seconds: 30,
        limits: createTwoWindowLimits(20, 60),
        isolates: 8,
        rates: [5000],
        leases,
      });
      expect(simulation.getRpcCount() / simulation.requests.length).toBeLessThan(0.01);
    }
  });
});
