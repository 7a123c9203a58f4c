import { expect, it } from "vitest";
import { CounterStore } from "../../src/counter/object/counter-store.ts";

function openStore(rows) {
  return new CounterStore({
    get: (id) => rows.get(id),
    put: (id, row) => rows.set(id, row),
    delete: (id) => rows.delete(id),
  });
}

const createNamedLimits = (prefix, count) =>
  Array.from({ length: count }, (_, index) => ({
    name: prefix + index,
    limit: 1e9,
    window: 86_400_000,
    row: "key/",
  }));

const consumeUnit = (store, limits, clientId, time) =>
  store.decideBatch(
    { clientId, oldestOpenId: 1, messages: [{ id: 1, attempt: 1, limits, costs: [1] }] },
    time,
  );

const getMaxRowSize = (rows) =>
  Math.max(...[...rows.values()].map((row) => JSON.stringify(row).length));

it("bounds the row size and preserves counts when 16 full logs are renamed six times", () => {
  const rows = new Map();
  let store = openStore(rows);
  let time = 0;
  const sizes = ["a", "b", "c", "d", "e", "f", "g"].map((prefix) => {
    const messages = [{ id: 1, attempt: 1, limits: createNamedLimits(prefix, 16), costs: [] }];
    messages[0].outageUses = Array.from({ length: 1200 }, (_, index) => [index - 1200, 1]);
    time += 2000;
    store.decideBatch({ clientId: prefix, oldestOpenId: 1, messages }, time);
    return getMaxRowSize(rows);
  });
  expect(Math.max(...sizes)).toBeLessThan(sizes[0] * 1.1);

  consumeUnit(store, createNamedLimits("a", 16), "back", time);
  store = openStore(rows);
  const getUsedCounts = (prefix) =>
    store.getCounts(createNamedLimits(prefix, 16), time).map((count) => count.used);
  expect([getUsedCounts("a"), getUsedCounts("d"), getUsedCounts("g")]).toEqual(
    [1201, 1200, 1200].map((count) => Array(16).fill(count)),
  );
});

it("deletes an inactive isolate's receipts after one minute", () => {
  const rows = new Map();
  const store = openStore(rows);
  for (let second = 1; second <= 1000; second++)
    consumeUnit(store, createNamedLimits("a", 1), `i${second}.`, second * 1000);
  expect(rows.get("key/").clients).toHaveLength(61);
});
