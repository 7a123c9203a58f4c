import * as fc from "fast-check";
import { expect, it } from "vitest";
import { mergeMinutes, parseMinutes, serializeMinute } from "../../src/usage/object/minutes.ts";
import { createOriginCounts } from "../../src/usage/origin-counts.ts";
import { createUsageRow } from "../support/usage.ts";

const anyMinute = fc.record({
  last_at: fc.integer({ min: 1_800_000_000, max: 1_800_000_299 }),
  units: fc.constantFrom(undefined, {}, { rows: 1, "(other)": 1 }),
  origin: fc.constantFrom(undefined, createOriginCounts().fill(1)),
  latency: fc.constantFrom(undefined, [], [20, 1]),
});

it("merges any cells into one sorted entry for each minute", () => {
  function checkMerge(fieldLists) {
    const cells = fieldLists.map((fields) => serializeMinute(createUsageRow("o", "k", fields)));
    const [firstCells, otherCells] = [cells.slice(0, 6), cells.slice(6)];
    const merged = mergeMinutes([mergeMinutes(firstCells) ?? firstCells.join(), ...otherCells]);
    const byMinute = Map.groupBy(fieldLists, ({ last_at }) => Math.floor(last_at / 60));
    const expected = [...byMinute]
      .sort(([left], [right]) => left - right)
      .map(([minute, items]) => [minute, items.length, items.filter((item) => item.origin).length]);
    const actual =
      merged &&
      parseMinutes(merged).map(({ last_at, admitted, origin }) => [
        Math.floor(last_at / 60),
        admitted,
        origin?.[0] ?? 0,
      ]);
    expect(actual).toEqual(expected.length > 1 ? expected : null);
  }
  fc.assert(fc.property(fc.array(anyMinute, { minLength: 1 }), checkMerge), { seed: 1 });
});
