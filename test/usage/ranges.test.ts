import { expect, it, vi } from "vitest";
import { UsageReportQuery } from "../../src/usage/object/usage-report.ts";
import { setClock } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";

const formatTime = (time) => `2100-01-15T${time}Z`;

it.each([
  ["hour", (org) => ({ org }), "13:00:00", [2, 3]],
  ["minute of an organization", (org) => ({ org }), "13:20:00", [3, 2]],
  ["minute", () => ({}), "13:20:00", [3, 2]],
])(
  "splits usage kept by the %s between adjacent ranges",
  async (name, createFilter, split, expected) => {
    // The cases share a store, so each uses its own day.
    const day = 4 * ["hour", "minute of an organization", "minute"].indexOf(name);
    const toTime = (time) => formatTime(time).replace("-15T", `-${15 + day}T`);
    const gateway = createIsolate();
    const customer = await gateway.createCustomer("free");
    for (const minute of [10, 50, 70, 80.25, 110]) {
      setClock(day * 86_400 + minute * 60);
      await gateway.sendRequest(customer);
    }
    // Three days later, the per-minute values have expired and only hourly totals remain.
    if (name === "hour") setClock(3 * 86_400);
    const getReport = (from, to) =>
      gateway.admin.call("getUsage", {
        query: { ...createFilter(customer.orgId), from: toTime(from), to: to && toTime(to) },
      });
    expect(await getReport("12:00:00", "13:20:30")).toMatchObject({
      from: toTime("12:00:00"),
      to: toTime(split),
      totals: { admitted: expected[0] },
    });
    expect(await getReport("13:20:30", "14:00:00")).toMatchObject({
      from: toTime(split),
      to: toTime("14:00:00"),
      totals: { admitted: expected[1] },
    });
    expect((await getReport("13:20:30")).totals.admitted).toBe(expected[1]);
    expect((await getReport("12:00:00", "14:00:00")).totals.admitted).toBe(5);
  },
);

it("keeps the default range of the first page on later pages", async () => {
  setClock(15 * 86_400);
  const gateway = createIsolate();
  for (const _ of [1, 2]) await gateway.sendRequest(await gateway.createCustomer("free"));
  const query = { by: "org", limit: 1 };
  const { from, to, next_cursor: cursor } = await gateway.admin.call("getUsage", { query });
  setClock(17 * 86_400);
  expect(await gateway.admin.call("getUsage", { query: { ...query, cursor } })).toMatchObject({
    from,
    to,
    data: [{ admitted: 1 }],
  });
});

it("reads only the stored days for a range of minutes that ends in the year 9999", async () => {
  setClock(20 * 86_400);
  const gateway = createIsolate();
  const customer = await gateway.createCustomer("free");
  await gateway.sendRequest(customer);
  const { readMinuteCells } = UsageReportQuery.prototype;
  let hourCount = 0;
  vi.spyOn(UsageReportQuery.prototype, "readMinuteCells").mockImplementation(function (...args) {
    if (++hourCount > 24) throw new Error(`Read ${hourCount} hours, expected at most 24.`);
    return readMinuteCells.apply(this, args);
  });

  const range = { from: new Date().toISOString(), to: "9999-01-01T00:00:00Z" };
  const query = { org: customer.orgId, by: "minute", ...range };
  expect((await gateway.admin.call("getUsage", { query })).data).toMatchObject([{ admitted: 1 }]);
});
