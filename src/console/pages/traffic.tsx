import { countOriginErrors } from "../../api/columns.ts";
import { formatCount } from "../format.ts";
import { setParams } from "../hash-route.ts";
import { SLOW_POLL_INTERVAL_MS, useQuery } from "../loading.ts";
import { Chart } from "../parts/chart.tsx";
import { Card, Empty, QueryBoundary, Stat } from "../parts/layout.tsx";
import { useSession } from "../session.ts";
import { formatRange, getRangeStart, RANGES, type TimeRange, toSeries } from "../time-range.ts";

export function Traffic({ org, range }: { org?: string; range: TimeRange }) {
  const { admin, formatAmount } = useSession();
  const loadTraffic = async () => {
    const query = { org, by: RANGES[range].by, from: getRangeStart(range), limit: 1000 };
    const { data, totals } = await admin.call("getUsage", { query });
    return { totals, series: toSeries(range, data), isEmpty: data.length === 0 };
  };
  const ranges = Object.keys(RANGES) as TimeRange[];
  const picker = (
    <fieldset class="segments" aria-label="Time range">
      {ranges.map((rangeOption) => (
        <button
          key={rangeOption}
          type="button"
          aria-pressed={rangeOption === range}
          onClick={() => setParams({ range: rangeOption })}
        >
          {rangeOption}
        </button>
      ))}
    </fieldset>
  );
  return (
    <Card title="Traffic" actions={picker}>
      <QueryBoundary from={useQuery(loadTraffic, [org, range], SLOW_POLL_INTERVAL_MS)}>
        {({ totals, series, isEmpty }) =>
          isEmpty ? (
            <Empty>
              No traffic in the last {formatRange(range)}. Requests appear here within seconds. On a
              local demo, run <code>npm run weir -- traffic</code>.
            </Empty>
          ) : (
            <>
              <dl class="stats">
                <Stat label="Admitted" value={formatCount(totals.admitted)} />
                <Stat
                  label="Rejected by a limit"
                  value={formatCount(totals.refused)}
                  tone={totals.refused ? "bad" : "plain"}
                />
                <Stat label="Denied otherwise" value={formatCount(totals.denied)} />
                <Stat label="Spend" value={formatAmount(totals.spend)} />
                {Object.entries(totals.units ?? {}).map(
                  ([unit, amount]) =>
                    amount > 0 && (
                      <Stat
                        key={unit}
                        label={unit.replaceAll("_", " ")}
                        value={formatCount(amount)}
                      />
                    ),
                )}
                {totals.origin && (
                  <>
                    <Stat
                      label="Origin errors"
                      value={formatCount(countOriginErrors(totals.origin))}
                      tone={countOriginErrors(totals.origin) ? "bad" : "plain"}
                    />
                    <Stat label="Origin p95" value={`${formatCount(totals.origin.p95_ms)} ms`} />
                  </>
                )}
              </dl>
              <Chart
                series={series}
                label={`Admitted and rejected requests over the last ${formatRange(range)}`}
              />
            </>
          )
        }
      </QueryBoundary>
    </Card>
  );
}
