import { expect, it } from "vitest";
import { parseTimeCell, parseTimestamp } from "../../src/cli/files/times.ts";

it.each([
  "2030-01-31T13:00:00Z",
  "2030-01-31T13",
  "20300131T1400+0100",
  "20300131130000",
  "2030-01-31T14:00[Europe/Paris]",
  "2030-01-30T24:00-13:00",
  "2030-01-31 13:00:00 +0000 UTC",
  "[31/Jan/2030:14:00:00 +0100]",
  "Thu, 31 Jan 2030 13:00:00 GMT",
  "31 Jan 30 08:00 EST",
  "Thu, 31 Jan 2030 14:00:00 +0100 (CET)",
  "January 31, 2030, 1:00 PM",
  "31-JAN-2030 13:00",
  "31.01.2030 13:00",
  "1896094800",
  "1896094800000000000",
  "47514.541666666667",
])("parses %s identically in a log and in a customer file", (text) => {
  const expected = "2030-01-31T13:00:00.000Z";
  expect([parseTimestamp(text), parseTimeCell(text)]).toEqual([Date.parse(expected), expected]);
});

it.each(["2030", "13:00", "2030-02-30", "2030-01-31 24:01", "31 Jax 2030", "Fri, 31 Jan 2030"])(
  "rejects %s",
  (text) => {
    expect(parseTimestamp(text)).toBeNaN();
    expect(() => parseTimeCell(text)).toThrow("must be a date");
  },
);

it("accepts a date with no time of day in a customer file, but not in a log", () => {
  expect([parseTimeCell("01/01/2030"), parseTimestamp("01/01/2030")]).toEqual([
    "2030-01-01T00:00:00.000Z",
    Number.NaN,
  ]);
});
