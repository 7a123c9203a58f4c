import type { PortalResult } from "../../api/portal-operations.ts";
import { formatCount, formatUsage } from "../format.ts";
import { getParam } from "../hash-route.ts";
import { SLOW_POLL_INTERVAL_MS, usePagedQuery, useQuery } from "../loading.ts";
import { Chart } from "../parts/chart.tsx";
import { useAmountFormatter } from "../parts/currency.ts";
import { toChoices } from "../parts/fields.tsx";
import { Filter } from "../parts/filters.tsx";
import { Card, Heading, QueryBoundary, Stat } from "../parts/layout.tsx";
import { PagedTable } from "../parts/table.tsx";
import {
  getRangeStart,
  getSelectedRange,
  RANGES,
  type TimeRange,
  toSeries,
} from "../time-range.ts";
import { usePortalSession } from "./session.ts";

function Traffic({ range }: { range: TimeRange }) {
  const { client } = usePortalSession();
  const formatAmount = useAmountFormatter();
  async function loadTraffic() {
    const query = { by: RANGES[range].by, from: getRangeStart(range), limit: 1000 };
    const { data, totals } = await client.call("getUsage", { query });
    return { totals, series: toSeries(range, data) };
  }
  return (
    <Card title="Traffic">
      <QueryBoundary from={useQuery(loadTraffic, [range], SLOW_POLL_INTERVAL_MS)}>
        {({ totals, series }) => (
          <>
            <dl class="stats">
              <Stat label="Admitted" value={formatCount(totals.admitted)} />
              <Stat label="Rejected by a limit" value={formatCount(totals.refused)} />
              <Stat label="Denied otherwise" value={formatCount(totals.denied)} />
              <Stat label="Spend" value={formatAmount(totals.spend)} />
            </dl>
            <Chart
              series={series}
              label={`Admitted and rejected requests over the last ${range}`}
            />
          </>
        )}
      </QueryBoundary>
    </Card>
  );
}

function Breakdown({ range }: { range: TimeRange }) {
  const { client } = usePortalSession();
  const formatAmount = useAmountFormatter();
  const by = getParam("by") === "key" ? "key" : "endpoint";
  const pages = usePagedQuery(
    "page",
    (cursor) =>
      client.call("getUsage", { query: { by, from: getRangeStart(range), cursor, limit: 25 } }),
    [by, range],
    SLOW_POLL_INTERVAL_MS,
  );
  return (
    <Card
      title="Breakdown"
      actions={
        <Filter
          name="by"
          label="Group by"
          choices={[
            ["", "Endpoint"],
            ["key", "Key"],
          ]}
        />
      }
    >
      <PagedTable<PortalResult<"getUsage">["data"][number]>
        pages={pages}
        empty="No requests in this range."
        columns={{
          [by === "key" ? "Key" : "Endpoint"]: (line) => (
            <span>{line.endpoint ?? (line.key_name || line.key)}</span>
          ),
          ">Admitted": (line) => formatCount(line.admitted),
          ">Rejected": (line) => formatCount(line.refused),
          ">Denied": (line) => formatCount(line.denied),
          ">Spend": (line) => formatAmount(line.spend),
          ...(pages.value?.totals.units && { Units: (line) => formatUsage(line.units) }),
        }}
      />
    </Card>
  );
}

export function UsagePage() {
  const range = getSelectedRange("24 hours");
  return (
    <>
      <Heading
        title="Usage"
        actions={
          <Filter
            name="range"
            label="Last"
            choices={[["", "24 hours"], ...toChoices(["7 days", "30 days"])]}
          />
        }
      />
      <Traffic range={range} />
      <Breakdown range={range} />
    </>
  );
}
