import type { UsageLine } from "../../api/insight.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { formatCount } from "../format.ts";
import { createHref, getParam, setParams } from "../hash-route.ts";
import { SLOW_POLL_INTERVAL_MS, useQuery } from "../loading.ts";
import { Card, Gauge, Heading, QueryBoundary } from "../parts/layout.tsx";
import { Table } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { formatRange, getRangeStart, getSelectedRange, type TimeRange } from "../time-range.ts";
import { KeyLink, OrgLink } from "./links.tsx";
import { LimitRequests } from "./portal-actions.tsx";
import { Traffic } from "./traffic.tsx";

const DEFAULT_ROW_COUNT = 8;

type RejectionMetric = "refused" | "would_refuse";

/** Shows the keys and limits that caused an organization's rejections. */
function RejectionCauses({
  org,
  top,
  range,
}: {
  org: string;
  top: RejectionMetric;
  range: TimeRange;
}) {
  const { admin } = useSession();
  const query = { org, top, by: "key,reason", from: getRangeStart(range), limit: 2 };
  const { value } = useQuery(
    () => admin.call("getUsage", { query }),
    [query],
    SLOW_POLL_INTERVAL_MS,
  );
  return (
    <div class="items">
      {value?.data.map((line) => (
        <div key={`${line.key} ${line.reason}`}>
          {line.reason} <KeyLink org={org} id={line.key} name={line.key_name} />
        </div>
      ))}
      {value?.next_cursor && (
        <a href={createHref(["usage"], { org, top, range, by: "org,key,reason" })}>and more</a>
      )}
    </div>
  );
}

function RejectionRanking({
  top,
  range,
  empty,
}: {
  top: RejectionMetric;
  range: TimeRange;
  empty: string;
}) {
  const { admin } = useSession();
  const rankingQuery = { top, by: "org", reason: "*" };
  const query = { ...rankingQuery, from: getRangeStart(range), limit: DEFAULT_ROW_COUNT };
  return (
    <QueryBoundary
      from={useQuery(() => admin.call("getUsage", { query }), [query], SLOW_POLL_INTERVAL_MS)}
    >
      {({ data, next_cursor }) => (
        <>
          <Table<UsageLine>
            items={data}
            empty={empty}
            columns={{
              Customer: (line) => <OrgLink {...line} />,
              "Limit and key": ({ org }) =>
                org && <RejectionCauses key={org} {...{ org, top, range }} />,
              ">Requests": (line) => formatCount(line[top]),
            }}
          />
          {next_cursor && (
            <a href={createHref(["usage"], { ...rankingQuery, range })}>There are more. See all</a>
          )}
        </>
      )}
    </QueryBoundary>
  );
}

export function Overview() {
  const { admin, formatAmount } = useSession();
  const range = getSelectedRange("1 hour");
  const rowCount = Math.min(Number(getParam("shown")) || DEFAULT_ROW_COUNT, BOUNDS.pageSize - 1);
  const watchlist = useQuery(
    () => admin.call("getWatchlist", { query: { limit: rowCount + 1 } }),
    [rowCount],
    SLOW_POLL_INTERVAL_MS,
  );
  const renderShowMore = (items: unknown[]) =>
    items.length > rowCount && (
      <button
        type="button"
        class="link text"
        onClick={() => setParams({ shown: String(rowCount * 4) })}
      >
        There are more than {rowCount}. Show more
      </button>
    );
  return (
    <>
      <Heading title="Overview" />
      <Traffic range={range} />
      <LimitRequests />
      <div class="pair">
        <Card title="Most throttled" note={`Rejected by a limit in the last ${formatRange(range)}`}>
          <RejectionRanking
            top="refused"
            range={range}
            empty="Nobody has been throttled. Choose a longer range to look further back."
          />
        </Card>
        <Card title="Nearest a limit" note="Peak utilization in this hour and the previous one">
          <QueryBoundary from={watchlist}>
            {({ near_limit }) => (
              <>
                <Table
                  items={near_limit.slice(0, rowCount)}
                  columns={{
                    Customer: (line) => <OrgLink {...line} />,
                    Limit: (line) => line.limit,
                    ">Peak": ({ share, limit }) => (
                      <span class="peak">
                        <Gauge share={share} label={limit} />{" "}
                        <span>{Math.floor(share * 100)}%</span>
                      </span>
                    ),
                  }}
                  empty="Nobody has used half of a limit."
                />
                {renderShowMore(near_limit)}
              </>
            )}
          </QueryBoundary>
        </Card>
        <Card
          title="Low balances"
          note="Below their recharge threshold, or ten times their highest request price. Excludes plans with an allowance"
        >
          <QueryBoundary from={watchlist}>
            {({ low_balance }) => (
              <>
                <Table
                  items={low_balance.slice(0, rowCount)}
                  columns={{
                    Customer: (line) => <OrgLink {...line} />,
                    ">Available": (line) => formatAmount(line.balance - line.held),
                  }}
                  empty="No balance is low. To charge for requests, give a plan prices."
                />
                {renderShowMore(low_balance)}
              </>
            )}
          </QueryBoundary>
        </Card>
        <Card title="Would have been rejected" note="By shadow limits, or in observe mode">
          <RejectionRanking
            top="would_refuse"
            range={range}
            empty="Nothing so far. To try a tighter limit safely, add it to a plan in shadow mode."
          />
        </Card>
      </div>
    </>
  );
}
