import { expect, it } from "vitest";
import { formatMoney } from "../../src/api/money.ts";
import { mergeEdits } from "../../src/console/merge.ts";

const [burst, daily] = [
  { name: "burst", limit: 20, window_seconds: 10 },
  { name: "daily", limit: 900, period: "day" },
];

it.each([{ endpoint: "*" }, { limit: 40 }])(
  "keeps the remote limit unmodified when the local edit %o conflicts with it",
  (localChange) => {
    const remoteLimit = { ...burst, window_seconds: 60 };
    expect(
      mergeEdits(
        { limits: [burst, daily] },
        { limits: [{ ...burst, ...localChange }], allowance: 5 },
        { limits: [remoteLimit, daily] },
        formatMoney,
      ),
    ).toEqual({
      merged: { limits: [remoteLimit], allowance: 5 },
      conflicts: [expect.stringContaining("limit burst: yours was")],
    });
  },
);

it("keeps the removal of a plan's last price when the other edit adds a price", () => {
  const [base, added] = [{ prices: { search: 5 } }, { prices: { search: 5, export: 7 } }];
  const expected = { merged: { prices: { export: 7 } }, conflicts: [] };
  expect(mergeEdits(base, {}, added, formatMoney)).toEqual(expected);
  expect(mergeEdits(base, added, {}, formatMoney)).toEqual(expected);
});

it("reports conflicting amounts in currency units", () => {
  const createPlan = (amount) => ({ prices: { search: amount }, allowance: amount });
  expect(mergeEdits(...[1e6, 2.5e6, 3e6].map(createPlan), formatMoney).conflicts).toEqual([
    "price of search: yours was 2.50",
    "allowance: yours was 2.50",
  ]);
});

it("merges the limits of a key that had none", () => {
  const versions = [null, [burst], [daily]].map((limits) => ({ limits }));
  expect(mergeEdits(...versions, formatMoney).merged).toEqual({ limits: [daily, burst] });
});
