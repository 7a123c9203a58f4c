import type { ComponentChildren } from "preact";
import { createUsageColumns, hasOriginStats } from "../../api/columns.ts";
import type { UsageLine, UsageQuery } from "../../api/insight.ts";
import { formatCount, formatDateTime, formatUsage } from "../format.ts";
import { getParam } from "../hash-route.ts";
import { SLOW_POLL_INTERVAL_MS, usePagedQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { downloadCsv } from "../parts/csv-download.ts";
import { type Choices, toChoices } from "../parts/fields.tsx";
import { DayFilters, Filter, getSelectedDateRange } from "../parts/filters.tsx";
import { Heading } from "../parts/layout.tsx";
import { PagedTable } from "../parts/table.tsx";
import { assertFiltersApplied } from "../parts/url-text.ts";
import { useSession } from "../session.ts";
import { getRangeStart, getSelectedRange } from "../time-range.ts";
import { KeyFilter, OrgFilter, TextFilter } from "./admin-filters.tsx";
import { KeyLink, OrgLink } from "./links.tsx";

const GROUPINGS: Choices = [
  ["", "Endpoint"],
  ["origin", "Origin"],
  ["org", "Organization"],
  ["org,endpoint", "Organization and endpoint"],
  ["org,key", "Key"],
  ["org,reason", "Organization and reason"],
  ["org,key,reason", "Key and reason"],
  ["hour", "Hour"],
  ["day", "Day"],
  ["hour,endpoint", "Hour and endpoint"],
  ["day,endpoint", "Day and endpoint"],
  ["day,origin", "Day and origin"],
  ["day,org", "Day and organization"],
];

const SORT_ORDERS: Choices = [
  ["", "Name or time"],
  ["admitted", "Most admitted"],
  ["refused", "Most rejected"],
  ["denied", "Most denied"],
  ["would_refuse", "Most that would be rejected"],
  ["spend", "Most spent"],
  ["errors", "Most origin errors"],
  ["timeouts", "Most origin timeouts"],
  ["latency", "Highest p95 latency"],
];

const ORIGIN_FAILURE_RANKINGS = { origin_timeout: "timeouts", origin_unavailable: "errors" };

const PLAN_SCAN_PAGE_SIZE = 200;

type CellRenderers = Record<string, (line: UsageLine) => ComponentChildren>;

const GROUP_CELLS: Record<string, CellRenderers> = {
  org: { Organization: (line) => <OrgLink {...line} />, Plan: (line) => line.org_plan },
  key: { Key: (line) => <KeyLink org={line.org ?? ""} id={line.key} name={line.key_name} /> },
  origin: { Origin: (line) => line.origin_name },
  endpoint: { Endpoint: (line) => line.endpoint },
  reason: { Reason: (line) => line.reason || "admitted" },
  minute: { Minute: (line) => formatDateTime(line.at ?? "") },
  hour: { Hour: (line) => formatDateTime(line.at ?? "") },
  day: { "Day (UTC)": (line) => line.at?.slice(0, 10) },
};

const ORIGIN_CELLS: CellRenderers = {
  ">4xx": ({ origin }) => origin && formatCount(origin["4xx"]),
  ">5xx": ({ origin }) => origin && formatCount(origin["5xx"]),
  ">Failed": ({ origin }) =>
    origin && formatCount(origin.failed - origin.timed_out + origin.broken),
  ">Timed out": ({ origin }) => origin && formatCount(origin.timed_out),
  ">p50/95/99 ms": ({ origin }) =>
    origin && [origin.p50_ms, origin.p95_ms, origin.p99_ms].map(formatCount).join(" / "),
};

export function UsagePage() {
  const { admin, formatAmount } = useSession();
  const [plan, reason, days] = [getParam("plan"), getParam("reason"), getSelectedDateRange()];
  const groups = (getParam("by") ?? "endpoint").split(",");
  // Usage is not stored by plan, so the plan filter needs lines by organization.
  const by = (plan && !groups.includes("org") ? ["org", ...groups] : groups).join();
  const isOnPlan = (line: UsageLine) => !plan || line.org_plan === plan;
  const isOriginFailure = reason === "origin_timeout" || reason === "origin_unavailable";
  const defaultOrder =
    isOriginFailure && hasOriginStats(by) ? ORIGIN_FAILURE_RANKINGS[reason] : undefined;
  const query = {
    by,
    top: (getParam("top") ?? defaultOrder) as UsageQuery["top"],
    org: getParam("org"),
    key: getParam("key"),
    endpoint: getParam("endpoint"),
    reason: isOriginFailure ? undefined : reason,
    to: days.to,
    from: days.from ?? getRangeStart(getSelectedRange("24 hours"), days.to),
  };
  async function loadPage(firstCursor?: string) {
    const limit = plan ? PLAN_SCAN_PAGE_SIZE : 25;
    for (let cursor = firstCursor; ; ) {
      const page = await admin.call("getUsage", { query: { ...query, cursor, limit } });
      const data = page.data.filter(isOnPlan);
      if (data.length > 0 || !page.next_cursor) return { ...page, data };
      cursor = page.next_cursor;
    }
  }
  const pages = usePagedQuery("page", loadPage, [query, plan], SLOW_POLL_INTERVAL_MS);
  const totals = pages.isStale ? undefined : pages.value?.totals;

  async function exportUsage() {
    assertFiltersApplied();
    async function* listMatchingLines() {
      for await (const line of admin.listAll("getUsage", { query })) if (isOnPlan(line)) yield line;
    }
    return downloadCsv("usage.csv", listMatchingLines(), createUsageColumns(by));
  }

  const exportAction = (
    <Action label="Export CSV" title="Export usage" submit="Download" runAction={exportUsage}>
      <p>The file has every line of this report, and not only this page.</p>
    </Action>
  );
  const totalsText =
    totals &&
    `Total: ${formatCount(totals.admitted)} admitted, ${formatCount(totals.refused)} rejected, ${formatAmount(totals.spend)} spent.`;
  return (
    <>
      <Heading
        title="Usage"
        note={plan ? `Organizations now on the plan ${plan}.` : (totalsText ?? "…")}
        actions={exportAction}
      />
      <section class="card">
        <div class="filters">
          <Filter name="by" label="Group by" choices={GROUPINGS} />
          <Filter name="top" label="Order" choices={SORT_ORDERS} />
          <Filter
            name="range"
            label="Last"
            choices={[["", "24 hours"], ...toChoices(["1 hour", "7 days", "30 days"])]}
          />
          <DayFilters />
          <TextFilter name="plan" label="Plan" />
          <OrgFilter />
          <KeyFilter />
          <TextFilter name="endpoint" label="Endpoint" />
          <TextFilter name="reason" label="Limit or error" />
        </div>
        {isOriginFailure && (
          <p class="notice">
            A request that got {reason} was admitted, so it has no line of its own. The column
            “Timed out” counts origin timeouts, and “Failed” counts connection failures and broken
            responses.
          </p>
        )}
        <PagedTable
          pages={pages}
          empty="No usage matches. Try a longer time, or fewer filters."
          columns={
            {
              ...Object.assign({}, ...by.split(",").map((name) => GROUP_CELLS[name])),
              ">Admitted": (line) => formatCount(line.admitted),
              ">Rejected": (line) => formatCount(line.refused),
              ">Denied": (line) => formatCount(line.denied),
              ">Would reject": (line) => formatCount(line.would_refuse),
              ">Spend": (line) => formatAmount(line.spend),
              ...(totals?.units && { Units: (line) => formatUsage(line.units) }),
              ...(hasOriginStats(by) && !query.reason && ORIGIN_CELLS),
            } satisfies CellRenderers
          }
        />
      </section>
    </>
  );
}
