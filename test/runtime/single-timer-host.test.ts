import * as fc from "fast-check";
import { afterEach, expect, it, vi } from "vitest";
import { SingleTimerHost } from "../../src/runtime/single-timer-host.ts";

afterEach(() => vi.useRealTimers());

const TIMER = fc.record({
  startsAfterMs: fc.nat(50),
  durationMs: fc.integer({ min: 1, max: 100 }),
  isCancelled: fc.boolean(),
});

it("fires each timer that is not cancelled once, at its due time", () => {
  vi.useRealTimers();
  vi.useFakeTimers({ toFake: ["Date", "setTimeout"] });
  const checkTimers = (timers) => {
    const host = new SingleTimerHost({ waitUntil() {} });
    const firedTimes = timers.map(() => []);
    const expectedTimes = timers.map(({ startsAfterMs, durationMs, isCancelled }, index) => {
      vi.advanceTimersByTime(startsAfterMs);
      const cancelTimer = host.setTimer(durationMs, () => firedTimes[index].push(Date.now()));
      if (isCancelled) cancelTimer();
      return isCancelled ? [] : [Date.now() + durationMs];
    });
    vi.runAllTimers();
    expect(firedTimes).toEqual(expectedTimes);
  };
  fc.assert(fc.property(fc.array(TIMER), checkTimers), { seed: 1 });
});
