import { describeLimit, describePrice } from "../../display/format.ts";
import { createHref, getParam } from "../hash-route.ts";
import { usePagedQuery } from "../loading.ts";
import { Heading } from "../parts/layout.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { TextFilter } from "./admin-filters.tsx";
import { PLAN_KIND } from "./plan-fields.tsx";
import { PolicyActions } from "./policy-actions.tsx";

const MAX_LISTED_LINES = 6;

function TruncatedList({
  plan,
  lines,
  emptyText,
}: {
  plan: string;
  lines: string[];
  emptyText: string;
}) {
  return (
    <div class="items">
      {lines.slice(0, MAX_LISTED_LINES).map((line) => (
        <div key={line}>{line}</div>
      ))}
      {lines.length > MAX_LISTED_LINES && (
        <a href={createHref(["plans", plan])}>and {lines.length - MAX_LISTED_LINES} more</a>
      )}
      {lines.length === 0 && <span class="muted">{emptyText}</span>}
    </div>
  );
}

export function Plans() {
  const { admin, formatAmount } = useSession();
  const q = getParam("q");
  const pages = usePagedQuery(
    "page",
    (cursor) => admin.call("listPlans", { query: { q, cursor, limit: 25 } }),
    [q],
  );
  return (
    <>
      <Heading
        title="Plans"
        note="Edits are live within 5 seconds, and limits that keep their name keep their counts."
        actions={<PolicyActions kind={PLAN_KIND} />}
      />
      <section class="card">
        <TextFilter name="q" label="Search by id" />
        <PagedTable
          pages={pages}
          empty={q ? "No plan matches." : "No plans yet. Create one, then put organizations on it."}
          columns={{
            Plan: (plan) => <a href={createHref(["plans", plan.id])}>{plan.id}</a>,
            Limits: (plan) => (
              <div>
                <TruncatedList
                  plan={plan.id}
                  lines={plan.limits.map(describeLimit)}
                  emptyText="Unlimited"
                />
                {plan.warnings.map((warning) => (
                  <small key={warning} class="caution">
                    {warning}
                  </small>
                ))}
              </div>
            ),
            Prices: (plan) => (
              <TruncatedList
                plan={plan.id}
                lines={[
                  ...(plan.allowance ? [`${formatAmount(plan.allowance)} a month included`] : []),
                  ...Object.entries(plan.prices ?? {}).map(
                    ([id, price]) => `${id}: ${describePrice(price, formatAmount)}`,
                  ),
                ]}
                emptyText="None"
              />
            ),
            ">": (plan) => <PolicyActions kind={PLAN_KIND} item={plan} />,
          }}
        />
      </section>
    </>
  );
}
