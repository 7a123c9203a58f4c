import { formatDiffLines } from "../../api/diff.ts";
import { getParam } from "../hash-route.ts";
import { usePagedQuery } from "../loading.ts";
import { Badge, Heading } from "../parts/layout.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { TextFilter } from "./admin-filters.tsx";
import { ENDPOINT_KIND } from "./endpoint-fields.tsx";
import { PolicyActions } from "./policy-actions.tsx";

export function Endpoints() {
  const { admin, formatAmount } = useSession();
  const q = getParam("q") ?? "";
  const pages = usePagedQuery(
    "page",
    (cursor) => admin.call("listEndpoints", { query: { q, cursor, limit: 25 } }),
    [q],
  );
  return (
    <>
      <Heading
        title="Endpoints"
        note="List a path to give it a scope, a cost, a price or a limit of its own."
        actions={<PolicyActions kind={ENDPOINT_KIND} />}
      />
      <section class="card">
        <TextFilter name="q" label="Search by id or path" />
        <PagedTable
          pages={pages}
          empty={
            q
              ? "Nothing matches. Try part of a path."
              : "No endpoints yet. Create one, or apply a policy file."
          }
          columns={{
            Endpoint: ({ id }) => <strong>{id}</strong>,
            Route: ({ method, path }) => (
              <code>
                {method ?? "ANY"} {path}
              </code>
            ),
            Access: ({ scope, public_plan }) =>
              public_plan ? (
                <Badge tone="warn">public on {public_plan}</Badge>
              ) : (
                [scope ?? "any key"].flat().join(" and ")
              ),
            Other: ({ path, method, scope, public_plan, cost, ...otherFields }) =>
              formatDiffLines(null, otherFields, formatAmount)
                .map((line) => line.slice(2))
                .join("; "),
            ">Cost": ({ cost }) => cost,
            ">": (endpoint) => <PolicyActions kind={ENDPOINT_KIND} item={endpoint} />,
          }}
        />
      </section>
    </>
  );
}
