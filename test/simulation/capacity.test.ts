import { describe, expect, it } from "vitest";
import {
  filterByOrg,
  getMaxShareError,
  getMeanConcurrency,
  getMeanRate,
  getPeakConcurrency,
  getPeakRate,
  getQueueTimePercentile,
} from "../support/origin-auditor.ts";
import { BACKLOGGED_ORGS, simulateCapacity, simulateLargeFleet } from "./capacity-simulation.ts";

const STEADY_PERIOD = [3000, 20_000];

describe.each([1, 3, 8])("over %i isolates", (isolateCount) => {
  const orgs = [...BACKLOGGED_ORGS, { id: "occasional", perSecond: 1 }];

  it.each([
    ["maxConcurrent", 10, getPeakConcurrency, getMeanConcurrency],
    ["maxPerSecond", 100, getPeakRate, getMeanRate],
  ])("shares %s by weight", async (field, maximum, getPeak, getMean) => {
    const { originLog } = await simulateCapacity({ isolateCount, [field]: maximum, orgs });
    expect(getPeak(originLog)).toBeLessThanOrEqual(maximum);
    expect(getMean(originLog, STEADY_PERIOD)).toBeGreaterThan(0.9 * maximum);
    expect(getMaxShareError(originLog, BACKLOGGED_ORGS, STEADY_PERIOD, getMean)).toBeLessThan(0.1);
    expect(getQueueTimePercentile(filterByOrg(originLog, "occasional"), 0.5)).toBeLessThan(100);
  });
});

describe("with two floods over 8 isolates", () => {
  async function simulateFloods(options, connectionCounts) {
    const floods = [
      { id: "light", connections: connectionCounts[0] },
      { id: "heavy", weight: 3, connections: connectionCounts[1] },
    ];
    const { originLog } = await simulateCapacity({
      isolateCount: 8,
      isRoundRobin: true,
      serviceMs: [200, 204],
      orgs: [...floods, { id: "occasional", connections: 1, delayMs: 700 }],
      ...options,
    });
    return { originLog, floods };
  }

  it("uses 90% of a rate, and starts an occasional caller within one service time", async () => {
    const { originLog, floods } = await simulateFloods({ maxPerSecond: 100 }, [80, 60]);
    expect(getPeakRate(originLog)).toBeLessThanOrEqual(100);
    expect(getMeanRate(originLog, STEADY_PERIOD)).toBeGreaterThan(90);
    expect(getMaxShareError(originLog, floods, STEADY_PERIOD, getMeanRate)).toBeLessThan(0.1);
    expect(getQueueTimePercentile(filterByOrg(originLog, "occasional"), 0.9)).toBeLessThan(200);
  });

  it.each([
    ["maxConcurrent", 4, getMeanConcurrency],
    ["maxPerSecond", 5, getMeanRate],
  ])("shares %s %i, which is under one unit per isolate", async (field, maximum, getMean) => {
    const options = { [field]: maximum, queueTimeoutMs: 30_000 };
    const { originLog, floods } = await simulateFloods(options, [8, 6]);
    expect(getMean(originLog, STEADY_PERIOD)).toBeGreaterThan(0.9 * maximum);
    expect(getMaxShareError(originLog, floods, STEADY_PERIOD, getMean)).toBeLessThan(0.1);
  });
});

it.each([30, 60])(
  "calls the object at most 500 times a second for %i backlogged isolates",
  async (isolateCount) => {
    const { callTimes } = await simulateCapacity({
      isolateCount,
      maxConcurrent: 100,
      durationMs: 3000,
      orgs: [{ id: "a", connections: 400 }],
    });
    expect(callTimes.filter((time) => time >= 2000 && time < 3000).length).toBeLessThanOrEqual(500);
  },
);

it.each([1, 8])(
  "keeps the rate when new connections delay requests from %i isolates",
  async (isolateCount) => {
    const { originLog } = await simulateCapacity({
      isolateCount,
      maxPerSecond: 100,
      connectMs: 150,
      durationMs: 4000,
      orgs: [{ id: "a", connections: 140 }],
    });
    expect(getPeakRate(originLog)).toBeLessThanOrEqual(100);
  },
);

it("does not overcorrect after one flood has taken the initial burst", async () => {
  const orgs = [
    { id: "first", connections: 80 },
    { id: "second", weight: 3, connections: 60, startMs: 100 },
  ];
  const { originLog } = await simulateCapacity({
    isolateCount: 1,
    maxPerSecond: 100,
    serviceMs: [200, 204],
    durationMs: 8000,
    orgs,
  });
  expect(getMaxShareError(originLog, orgs, [2000, 8000], getMeanRate)).toBeLessThan(0.05);
});

it("starves no organization when there are more organizations than slots", async () => {
  const orgs = Array.from({ length: 20 }, (_, index) => ({
    id: `org${index}`,
    weight: index % 2 ? 4 : 1,
    connections: 6,
  }));
  const { originLog } = await simulateCapacity({
    isolateCount: 8,
    maxConcurrent: 10,
    queueTimeoutMs: 60_000,
    orgs,
  });
  expect(getMaxShareError(originLog, orgs, [5000, 20_000])).toBeLessThan(0.1);
});

it("shares time at the origin, so that slower requests buy no larger share", async () => {
  const orgs = [
    { id: "slow", connections: 30, serviceMs: [400, 600] },
    { id: "fast", connections: 30, serviceMs: [40, 60] },
  ];
  const { originLog } = await simulateCapacity({ isolateCount: 2, maxConcurrent: 10, orgs });
  expect(getMaxShareError(originLog, orgs, STEADY_PERIOD)).toBeLessThan(0.1);
});

it("sheds from the longest queue when the queue is full", async () => {
  const { originLog, shedLog } = await simulateCapacity({
    isolateCount: 1,
    maxConcurrent: 5,
    durationMs: 2000,
    orgs: [
      { id: "flood", perSecond: 2000 },
      { id: "quiet", perSecond: 5 },
    ],
  });
  expect(filterByOrg(originLog, "quiet")).toHaveLength(10);
  const overflowed = shedLog.filter(({ arrivedAt, shedAt }) => arrivedAt === shedAt);
  expect(overflowed.length).toBeGreaterThan(2800);
});

it("with no queue timeout, sheds nothing while the origin has room", async () => {
  const { shedLog } = await simulateCapacity({
    isolateCount: 8,
    maxConcurrent: 6,
    queueTimeoutMs: 0,
    orgs: [{ id: "a", connections: 2 }],
  });
  expect(shedLog).toEqual([]);
});

it.each([1, 2, 3, 4, 5, 6])(
  "keeps both maxima and leaks nothing under faults (seed %i)",
  async (seed) => {
    const { originLog, finalLoad } = await simulateCapacity({
      seed,
      isolateCount: 5,
      maxConcurrent: 10,
      maxPerSecond: seed % 2 ? 60 : 200,
      durationMs: 35_000,
      orgs: [
        { id: "a", perSecond: 100 },
        { id: "b", perSecond: 40 },
      ],
      faults: {
        untilMs: 12_000,
        loss: 0.03,
        delay: 0.01,
        restart: 0.01,
        crash: 0.001,
        disconnect: 0.1,
        reject: 0.1,
        stream: 0.005,
      },
    });
    expect(getPeakConcurrency(originLog)).toBeLessThanOrEqual(10);
    expect(getPeakRate(originLog)).toBeLessThanOrEqual(seed % 2 ? 60 : 200);
    const recoveredPeriod = [30_000, 35_000];
    const utilization = Math.max(
      getMeanConcurrency(originLog, recoveredPeriod) / 10,
      getMeanRate(originLog, recoveredPeriod) / 60 / (seed % 2 ? 1 : Infinity),
    );
    expect(utilization).toBeGreaterThan(0.85);
    expect(finalLoad).toMatchObject({ running: 0, queued: 0 });
  },
);

it.each([
  ["closed", false],
  ["local", true],
])("with the object down and LIMITER_OUTAGE=%s, serves: %s", async (outage, isServed) => {
  const { originLog, shedLog } = await simulateCapacity({
    isolateCount: 3,
    maxConcurrent: 9,
    outage,
    orgs: [{ id: "a", perSecond: 40 }],
    faults: { downMs: [2000, 12_000] },
  });
  expect(getMeanRate(originLog, [7000, 12_000]) > 0).toBe(isServed);
  expect(shedLog.some(({ reason }) => reason === "unavailable")).toBe(!isServed);
  expect(getMeanRate(originLog, [16_000, 20_000])).toBeGreaterThan(30);
});

it.each([
  ["long streams", [40_000, 40_000]],
  ["short requests", [400, 600]],
])("keeps max_concurrent when an isolate with %s is partitioned", async (_name, serviceMs) => {
  const { originLog } = await simulateCapacity({
    isolateCount: 2,
    maxConcurrent: 4,
    durationMs: 30_000,
    orgs: [
      { id: "partitioned", connections: 2, isolates: 1, serviceMs },
      { id: "other", connections: 12, serviceMs: [400, 600] },
    ],
    faults: { partitionMs: [3000, 24_000] },
  });
  expect(getPeakConcurrency(originLog)).toBe(4);
  expect(getMeanConcurrency(originLog, [20_000, 24_000])).toBeGreaterThan(3.5);
});

it("calls the object at most 500 times a second for 200 isolates and 20,000 requests", async () => {
  const { callsPerSecond, originLog } = await simulateLargeFleet(4000, 4000);
  expect(callsPerSecond).toBeLessThanOrEqual(500);
  const warmLog = originLog.filter(({ arrivedAt }) => arrivedAt >= 3000);
  expect(getQueueTimePercentile(warmLog, 0.99)).toBeLessThan(100);
});
