import { expect, it, vi } from "vitest";
import { CountCache } from "../../src/counter/client/count-cache.ts";
import { CounterLimiter, MAX_TOTAL_COUNTS } from "../../src/counter/client/counter-limiter.ts";
import { createBudget } from "../../src/limits/budget.ts";

const ORG_COUNT = 100;

it("drops an organization's cached counts once all organizations together exceed the bound", () => {
  const limiter = new CounterLimiter("isolate", { leases: true, outage: "closed" });
  const getCount = vi.spyOn(CountCache.prototype, "getCount");
  /** Returns the cache that stores the count of a new key. */
  function addKey(keyIndex, orgIndex) {
    const limits = [{ name: "minute", limit: 10, window: 60_000, row: `key${keyIndex}` }];
    limiter.findCachedRejection(createBudget(`org${orgIndex}`, limits), 1, 0);
    return getCount.mock.contexts.at(-1);
  }
  const firstCache = addKey(0, ORG_COUNT);
  expect(addKey(1, ORG_COUNT)).toBe(firstCache);
  for (let index = 0; index < MAX_TOTAL_COUNTS; index++) addKey(index, index % ORG_COUNT);
  expect(addKey(2, ORG_COUNT)).not.toBe(firstCache);
});
