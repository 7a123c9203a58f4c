import { describe, expect, it } from "vitest";
import {
  findFalseRejections,
  findInexactHeaders,
  findOverAdmissions,
  getCountError,
} from "./auditor.ts";
import { createTwoWindowLimits } from "./scenarios.ts";
import { runSimulation } from "./simulation.ts";

const ONE_WAY_MS = 10;
const FREE = createTwoWindowLimits(20, 60);
const STARTER = createTwoWindowLimits(120, 600);
const PAYG = [
  { name: "minute", limit: 20, window: 60_000 },
  { name: "daily", limit: 1000, window: 86_400_000 },
];
/** Each plan at 98% of its rate. */
const PLANS = [
  ["free", FREE, 0.98],
  ["payg", PAYG, 0.98 / 3],
  ["starter", STARTER, 9.8],
];

const runClient = (limits, perSecond, overrides) =>
  runSimulation({
    seed: 1,
    limits,
    isolates: 1,
    seconds: 300,
    rates: [perSecond],
    isEven: true,
    hibernations: 30,
    delayMs: [ONE_WAY_MS, ONE_WAY_MS],
    ...overrides,
  });

const getRequestFraction = ({ requests }, predicate) =>
  requests.filter(predicate).length / requests.length;
const getMaxLatencyMs = ({ requests }) =>
  Math.max(...requests.map(({ arrivedAt, respondedAt }) => respondedAt - arrivedAt));
const isRejected = ({ verdict }) => verdict !== "admitted";

describe.each(PLANS)("one client on %s", (_, limits, perSecond) => {
  it("on one isolate, rarely waits for or writes to the object", async () => {
    const simulation = await runClient(limits, perSecond);
    const { requests } = simulation;
    expect(getRequestFraction(simulation, ({ waited }) => waited)).toBeLessThan(0.05);
    expect(
      Math.max(simulation.getRpcCount(), simulation.getWriteCount()) / requests.length,
    ).toBeLessThan(0.25);
  });

  it.each([1, 2, 3, 5, 20, 10_000])(
    "that changes isolate every %i requests gets exact headers, at most one extra round trip",
    async (requestsPerIsolate) => {
      const simulation = await runClient(limits, perSecond, { isolates: 3, requestsPerIsolate });
      expect(getRequestFraction(simulation, isRejected)).toBe(0);
      expect([findInexactHeaders(simulation), getCountError(simulation)]).toEqual([[], 0]);
      expect(simulation.getRpcCount() / simulation.requests.length).toBeLessThanOrEqual(1.2);
      expect(getMaxLatencyMs(simulation)).toBeLessThanOrEqual(4 * ONE_WAY_MS + 2);
    },
  );

  it("at twice the limit is rejected exactly, with less than one RPC a request", async () => {
    const simulation = await runClient(limits, 2.03 * perSecond);
    expect(findOverAdmissions(simulation)).toEqual([]);
    expect(findFalseRejections(simulation, ONE_WAY_MS)).toEqual([]);
    expect(simulation.getRpcCount() / simulation.requests.length).toBeLessThan(1);
  });
});

it("keeps leases for two endpoints that share a nearly exhausted limit", async () => {
  const limits = [...FREE, { name: "endpoint", limit: 100, window: 60_000, row: "endpoint" }];
  const endpoints = [{ costs: [1], only: ["burst", "sustained"] }, { costs: [1] }];
  const simulation = await runClient(limits, 0.98, { endpoints });
  expect([getRequestFraction(simulation, isRejected), findInexactHeaders(simulation)]).toEqual([
    0,
    [],
  ]);
  expect(getRequestFraction(simulation, ({ waited }) => waited)).toBeLessThan(0.2);
});

it("detects a skipped recall", async () => {
  const overrides = { isolates: 2, requestsPerIsolate: 20, mutations: { skipsRecall: true } };
  const simulation = await runClient(FREE, 0.98, overrides);
  expect(findInexactHeaders(simulation)).not.toEqual([]);
  expect(findFalseRejections(simulation, ONE_WAY_MS)).not.toEqual([]);
});
