import { createPage } from "../../api/page.ts";
import type { Plan } from "../../api/policy.ts";
import { describeMeasure, describePrice, LEVEL_LABELS } from "../../display/format.ts";
import { formatCount } from "../format.ts";
import { createHref } from "../hash-route.ts";
import { NO_POLLING, usePagedQuery, useQuery } from "../loading.ts";
import { Notices } from "../parts/action.tsx";
import { Badge, Card, Heading, QueryBoundary } from "../parts/layout.tsx";
import { PagedTable, Table } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { PLAN_KIND } from "./plan-fields.tsx";
import { PolicyActions } from "./policy-actions.tsx";

function Prices({ plan: { prices = {}, allowance } }: { plan: Plan }) {
  const { formatAmount } = useSession();
  const priceRows = Object.entries(prices).map(([id, price]) => ({ id, price }));
  const loadPricePage = async (cursor?: string) =>
    createPage(priceRows.slice(priceRows.findIndex(({ id }) => id === cursor) + 1), 50);
  return (
    <Card
      title="Prices"
      note={allowance ? `${formatAmount(allowance)} is included each billing month.` : undefined}
    >
      <PagedTable
        pages={usePagedQuery("prices", loadPricePage, [prices], NO_POLLING)}
        empty="Requests are free."
        columns={{
          Endpoint: ({ id }) => id,
          Price: ({ price }) => describePrice(price, formatAmount),
        }}
      />
    </Card>
  );
}

export function PlanPage({ id }: { id: string }) {
  const { admin, canPerform } = useSession();
  const renderRejectionsLink = (reason: string, isShadow: boolean) => (
    <a
      href={createHref(["usage"], {
        by: "org",
        plan: id,
        top: isShadow ? "would_refuse" : "refused",
        reason,
        range: "30 days",
      })}
    >
      {isShadow ? "Who exceeds it" : "Who is rejected"}
    </a>
  );
  return (
    <QueryBoundary from={useQuery(() => admin.call("getPlan", { id }), [id])}>
      {(plan) => (
        <>
          <Heading
            title={`The plan ${id}`}
            note={<a href={createHref(["orgs"], { plan: id })}>Organizations on it</a>}
            actions={<PolicyActions kind={PLAN_KIND} item={plan} />}
          />
          <Notices messages={plan.warnings} />
          <Card title="Limits">
            <Table
              items={plan.limits}
              empty="Requests are unlimited."
              columns={{
                Name: ({ name, mode }) => (
                  <span>
                    {name} {mode !== "enforce" && <Badge>{mode}</Badge>}
                  </span>
                ),
                Limit: (limit) =>
                  limit.limit === 0
                    ? "not in the plan"
                    : `${formatCount(limit.limit)} ${describeMeasure(limit)}`,
                Per: ({ per = "key" }) => LEVEL_LABELS[per],
                On: ({ endpoint }) =>
                  endpoint === "*" ? "each endpoint" : (endpoint ?? "all traffic"),
                Refunds: ({ refund_on }) => refund_on?.join(", "),
                Alerts: ({ alert_at }) => alert_at?.join(", "),
                ">": ({ name, mode, limit }) =>
                  canPerform("getUsage") &&
                  mode !== "soft" &&
                  renderRejectionsLink(
                    limit === 0 && mode !== "shadow" ? "endpoint_not_in_plan" : name,
                    mode === "shadow",
                  ),
              }}
            />
          </Card>
          <Prices plan={plan} />
        </>
      )}
    </QueryBoundary>
  );
}
