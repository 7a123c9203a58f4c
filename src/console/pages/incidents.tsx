import { countOriginErrors, createUsageColumns } from "../../api/columns.ts";
import type { UsageLine, UsageQuery, UsageReport } from "../../api/insight.ts";
import { formatCount, formatDateTime } from "../format.ts";
import { getParam, setParams } from "../hash-route.ts";
import { SLOW_POLL_INTERVAL_MS, useQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { downloadCsv } from "../parts/csv-download.ts";
import type { Choices } from "../parts/fields.tsx";
import { Filter } from "../parts/filters.tsx";
import { Card, Heading, QueryBoundary } from "../parts/layout.tsx";
import { LineChart, MAX_LINE_COUNT } from "../parts/line-chart.tsx";
import { Table } from "../parts/table.tsx";
import { assertFiltersApplied } from "../parts/url-text.ts";
import { type Session, useSession } from "../session.ts";
import { getBucketTimes, RANGES } from "../time-range.ts";
import { OrgFilter, TextFilter } from "./admin-filters.tsx";

const INCIDENT_RANGES = {
  "1 hour": RANGES["1 hour"],
  "6 hours": { ...RANGES["1 hour"], stepCount: 360 },
  "24 hours": { ...RANGES["1 hour"], stepCount: 1440 },
  "7 days": RANGES["7 days"],
};
const DIMENSIONS = { endpoint: "Endpoint", origin: "Origin", org: "Organization" };
const RANKINGS = {
  errors: "Most origin errors",
  timeouts: "Most origin timeouts",
  latency: "Highest p95 latency",
  rejections: "Most rejections",
  requests: "Most requests",
};
const RANKED_ROW_COUNT = 20;

type Dimension = keyof typeof DIMENSIONS;
type Totals = UsageReport["totals"];

/** Each returns null if `totals`, which is undefined for an idle interval, has no such value. */
const METRICS = {
  Requests: (totals?: Totals) => (totals ? totals.admitted + totals.refused + totals.denied : 0),
  Rejections: (totals?: Totals) => (totals ? totals.refused + totals.denied : 0),
  "Origin errors": (totals?: Totals) => (totals?.origin ? countOriginErrors(totals.origin) : 0),
  "Origin p95 (ms)": (totals) => totals?.origin?.p95_ms ?? null,
} satisfies Record<string, (totals?: Totals) => number | null>;

/** Returns the URL parameter `name` if it is a key of `options`, or else the first key. */
function getSelectedOption<Key extends string>(name: string, options: Record<Key, unknown>): Key {
  const keys = Object.keys(options) as Key[];
  return keys.find((key) => key === getParam(name)) ?? (keys[0] as Key);
}

/** The first choice is the default, and so has an empty value. */
const createChoices = (labels: [string, string][]): Choices =>
  labels.map(([value, label], index) => [index === 0 ? "" : value, label]);

const getGroupId = (line: UsageLine, dimension: Dimension) =>
  (dimension === "origin" ? line.origin_name : line[dimension]) ?? "";

const getGroupLabel = (line: UsageLine, dimension: Dimension) =>
  line.org_name || getGroupId(line, dimension) || "No valid key";

const formatOptionalCount = (count: number | null | undefined) =>
  typeof count === "number" ? formatCount(count) : "–";

function getSelection() {
  return {
    range: INCIDENT_RANGES[getSelectedOption("range", INCIDENT_RANGES)],
    dimension: getSelectedOption("by", DIMENSIONS),
    top: getSelectedOption("top", RANKINGS),
    filters: { org: getParam("org"), endpoint: getParam("endpoint"), origin: getParam("origin") },
  };
}

async function loadIncident(admin: Session["admin"], selection: ReturnType<typeof getSelection>) {
  const { range, dimension, top, filters } = selection;
  const { by: step, stepSeconds, stepCount } = range;
  const times = getBucketTimes(range);
  const [start = 0] = times;
  const formatTime = (seconds: number) => new Date(seconds * 1000).toISOString();
  const scope = {
    ...filters,
    from: formatTime(start),
    to: formatTime(start + stepCount * stepSeconds),
  };
  async function loadSeries(label: string, filter: Partial<UsageQuery>) {
    const query = { ...scope, ...filter, by: step };
    const lines = await Array.fromAsync(admin.listAll("getUsage", { query }));
    const lineByTime = new Map(lines.map((line) => [Date.parse(line.at ?? "") / 1000, line]));
    return { label, points: times.map((time) => lineByTime.get(time)) };
  }
  const query = { ...scope, by: dimension, top, limit: RANKED_ROW_COUNT };
  const ranking = await admin.call("getUsage", { query });
  // Requests without a valid key have no group id to filter by.
  const chartedGroups = ranking.data.filter((line) => getGroupId(line, dimension));
  const series = await Promise.all([
    loadSeries("All", {}),
    ...chartedGroups
      .slice(0, MAX_LINE_COUNT - 1)
      .map((line) =>
        loadSeries(getGroupLabel(line, dimension), { [dimension]: getGroupId(line, dimension) }),
      ),
  ]);
  return { scope, step, dimension, times, ranking, series };
}

type Incident = Awaited<ReturnType<typeof loadIncident>>;

function IncidentCharts({ times, series, ranking, step }: Incident) {
  return (
    <div class="charts">
      {Object.entries(METRICS).map(([title, getValue]) => {
        // Counts are summed over the points. Percentiles are not additive, so they come from `totals`.
        const values = series[0].points.map(getValue);
        const total = title.endsWith("(ms)")
          ? getValue(ranking.totals)
          : values.reduce<number>((sum, value) => sum + (value ?? 0), 0);
        return (
          <Card key={title} title={title} note={`${formatOptionalCount(total)} overall`}>
            <LineChart
              label={`${title} by ${step}`}
              times={times}
              lines={series.map(({ label, points }) => ({ label, values: points.map(getValue) }))}
              formatValue={formatCount}
            />
          </Card>
        );
      })}
    </div>
  );
}

function IncidentRanking({ ranking, dimension, scope, step }: Incident) {
  const { admin } = useSession();
  async function exportUsage(by: string) {
    assertFiltersApplied();
    return downloadCsv(
      "usage.csv",
      admin.listAll("getUsage", { query: { ...scope, by } }),
      createUsageColumns(by),
    );
  }
  const renderExport = (label: string, by: string) => (
    <Action label={label} title="Export usage" submit="Download" runAction={() => exportUsage(by)}>
      <p>
        The file has every {DIMENSIONS[dimension].toLowerCase()} in this range, and not only the
        worst.
      </p>
    </Action>
  );
  function renderGroup(line: UsageLine) {
    const [id, label] = [getGroupId(line, dimension), getGroupLabel(line, dimension)];
    const selectGroup = () =>
      setParams({ [dimension]: id, by: dimension === "endpoint" ? "org" : undefined });
    return id ? (
      <button type="button" class="link text" onClick={selectGroup}>
        {label}
      </button>
    ) : (
      label
    );
  }
  const createColumn =
    (getValue: (line: UsageLine) => number | null | undefined) => (line: UsageLine) =>
      formatOptionalCount(getValue(line));
  return (
    <Card
      title="Worst first"
      note={`${formatDateTime(ranking.from)} to ${formatDateTime(ranking.to)}`}
      actions={
        <>
          {renderExport("Export totals", dimension)}
          {renderExport(`Export by ${step}`, `${step},${dimension}`)}
        </>
      }
    >
      <Table<UsageLine>
        items={ranking.data}
        empty="None in this range. Try another order, or a longer range."
        columns={{
          [DIMENSIONS[dimension]]: renderGroup,
          ">Requests": createColumn(METRICS.Requests),
          ">Rejections": createColumn(METRICS.Rejections),
          ">5xx": createColumn(({ origin }) => origin?.["5xx"]),
          ">Timed out": createColumn(({ origin }) => origin?.timed_out),
          ">Unreachable": createColumn(({ origin }) => origin && origin.failed - origin.timed_out),
          ">Broken": createColumn(({ origin }) => origin?.broken),
          ">p50 ms": createColumn(({ origin }) => origin?.p50_ms),
          ">p95 ms": createColumn(({ origin }) => origin?.p95_ms),
          ">p99 ms": createColumn(({ origin }) => origin?.p99_ms),
        }}
      />
    </Card>
  );
}

export function Incidents() {
  const { admin } = useSession();
  const selection = getSelection();
  const incidentQuery = useQuery(
    () => loadIncident(admin, selection),
    [selection],
    SLOW_POLL_INTERVAL_MS,
  );
  return (
    <>
      <Heading title="Incidents" note="What is failing, since when, and for whom." />
      <section class="card">
        <div class="filters">
          <Filter name="by" label="Group by" choices={createChoices(Object.entries(DIMENSIONS))} />
          <Filter name="top" label="Order" choices={createChoices(Object.entries(RANKINGS))} />
          <Filter
            name="range"
            label="Last"
            choices={createChoices(Object.keys(INCIDENT_RANGES).map((range) => [range, range]))}
          />
          <OrgFilter />
          <TextFilter name="endpoint" label="Endpoint" />
          <TextFilter name="origin" label="Origin" />
        </div>
      </section>
      <QueryBoundary from={incidentQuery}>
        {(incident) => (
          <>
            <IncidentCharts {...incident} />
            <IncidentRanking {...incident} />
          </>
        )}
      </QueryBoundary>
    </>
  );
}
