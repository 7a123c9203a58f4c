import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { CounterState } from "../../src/limits/counter-state.ts";
import { decideMessage } from "../../src/limits/decide.ts";
import { requireRejection } from "../../src/limits/rejection.ts";
import { MAX_ENTRIES } from "../../src/limits/sliding-log.ts";

function createLimiter(limits) {
  const counters = new Map(limits.map((limit) => [limit, new CounterState()]));
  const pairs = [...counters].map(([limit, counter]) => ({ limit, counter }));
  function consumeUnits(cost, now) {
    const { snapshots, rejected } = decideMessage(
      { limits, costs: [cost] },
      "a.",
      pairs,
      now,
    ).response;
    return { snapshots, rejection: rejected && requireRejection(limits, rejected.forecasts, cost) };
  }
  return { consumeUnits, counters };
}

/** Reference model: sums the cost of the `admitted` requests after `startTime`. */
const sumCostSince = (admitted, startTime) =>
  admitted.reduce((sum, { at, cost }) => (at > startTime ? sum + cost : sum), 0);

const isWithinLimits = (admitted, limits, cost, now, windowScale = 1) =>
  limits.every(
    ({ limit, window }) => sumCostSince(admitted, now - window * windowScale) + cost <= limit,
  );

const createLimitsArbitrary = (limitRange, secondsRange) =>
  fc
    .array(fc.tuple(fc.integer(limitRange), fc.integer(secondsRange)), {
      minLength: 1,
      maxLength: 3,
    })
    .map((pairs) =>
      pairs.map(([limit, windowSeconds], index) => ({
        name: `l${index}`,
        limit,
        window: windowSeconds * 1000,
        row: "",
      })),
    );

const createRequestsArbitrary = (gapMs, lengthRange) =>
  fc.array(
    fc.record({
      gap: fc.oneof(fc.constant(0), fc.nat(gapMs)),
      cost: fc.integer({ min: 1, max: 3 }),
    }),
    lengthRange,
  );

describe("compared with a reference list of timestamps", () => {
  it("matches its decisions, counts and retry delays exactly while logs are small", async () => {
    const smallLimits = createLimitsArbitrary({ min: 3, max: 30 }, { min: 1, max: 60 });
    const property = fc.property(
      smallLimits,
      createRequestsArbitrary(2500, { minLength: 50, maxLength: 200 }),
      (limits, requests) => {
        const { consumeUnits } = createLimiter(limits);
        const admitted = [];
        let now = 1_000_000;
        for (const { gap: gapMs, cost } of requests) {
          now += gapMs;
          const { rejection, snapshots } = consumeUnits(cost, now);
          expect(rejection === undefined).toBe(isWithinLimits(admitted, limits, cost, now));
          if (rejection) {
            expect(isWithinLimits(admitted, limits, cost, now + rejection.retryMs)).toBe(true);
            expect(isWithinLimits(admitted, limits, cost, now + rejection.retryMs - 1)).toBe(false);
          } else admitted.push({ at: now, cost });
          expect(snapshots.map((snapshot) => snapshot.used)).toEqual(
            limits.map(({ window }) => sumCostSince(admitted, now - window)),
          );
        }
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 100 });
  });

  it("never over-admits, and rejects for at most 0.1% of the window too long, once log entries are merged", async () => {
    const largeLimits = createLimitsArbitrary({ min: 3000, max: 4500 }, { min: 20, max: 40 });
    const property = fc.property(
      largeLimits,
      createRequestsArbitrary(24, { minLength: 7000, maxLength: 7000 }),
      (limits, requests) => {
        const { consumeUnits, counters } = createLimiter(limits);
        const admitted = [];
        let now = 1_000_000;
        let rejectionCount = 0;
        for (const { gap: gapMs, cost } of requests) {
          now += gapMs;
          if (consumeUnits(cost, now).rejection) {
            rejectionCount++;
            expect(isWithinLimits(admitted, limits, cost, now, 1.001)).toBe(false);
          } else {
            expect(isWithinLimits(admitted, limits, cost, now)).toBe(true);
            admitted.push({ at: now, cost });
          }
        }
        expect(rejectionCount).toBeGreaterThan(0);
        for (const { log } of counters.values())
          expect(log.getEntries().length).toBeLessThanOrEqual(MAX_ENTRIES);
      },
    );
    await fc.assert(property, { seed: 2, numRuns: 4, endOnFailure: true });
  });
});

describe("a constant-rate client at 98% of the limit", () => {
  it.each([
    [20, 10],
    [1500, 10],
    [5000, 1],
    [3000, 86_400],
  ])("is never rejected under %i per %i s", (limit, seconds) => {
    const { consumeUnits } = createLimiter([{ name: "l", limit, window: seconds * 1000, row: "" }]);
    const gapMs = (seconds * 1000) / (limit * 0.98);
    const times = Array.from({ length: limit * 3 }, (_, index) => Math.floor(index * gapMs));
    expect(times.filter((now) => consumeUnits(1, now).rejection)).toEqual([]);
  });
});

it.each([[1000], [31 * 86_400_000], ["month"]])(
  "bounds the log size for any limit, in window %s",
  (window) => {
    const { consumeUnits, counters } = createLimiter([{ name: "l", limit: 1e12, window, row: "" }]);
    const [{ log }] = counters.values();
    const gapMs = window === 1000 ? 1 : 400_000;
    let maxEntryCount = 0;
    for (let index = 0; index < 10_000; index++) {
      consumeUnits(1, index * gapMs);
      maxEntryCount = Math.max(maxEntryCount, log.getEntries().length);
    }
    expect(maxEntryCount).toBe(MAX_ENTRIES);
  },
);
