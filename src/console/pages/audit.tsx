import { formatAuditLines } from "../../api/diff.ts";
import { PORTAL_ROUTES } from "../../api/portal-routes.ts";
import { ROUTES } from "../../api/routes.ts";
import { formatDateTime } from "../format.ts";
import { getParam } from "../hash-route.ts";
import { usePagedQuery } from "../loading.ts";
import type { Choices } from "../parts/fields.tsx";
import { DayFilters, Filter, getSelectedDateRange } from "../parts/filters.tsx";
import { Changes, Heading } from "../parts/layout.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { OrgFilter, TextFilter } from "./admin-filters.tsx";
import { OrgLink } from "./links.tsx";

/** Several operations edit plans and endpoints, so their entries are filtered by target. */
const TARGET_CHOICES: Choices = [
  ["plans/", "Any change to a plan"],
  ["endpoints/", "Any change to an endpoint"],
];

const AUDITED_ROUTES: Record<string, { summary: string }> = { ...PORTAL_ROUTES, ...ROUTES };

const ACTIONS: Choices = Object.entries(ROUTES)
  .filter(
    ([name, { method }]) =>
      method !== "GET" && !/^(?:check|search|(?:put|patch)(?:Plan|Endpoint)$)/.test(name),
  )
  .map(([name, { summary }]) => [name, summary]);

export function Audit() {
  const { admin, formatAmount } = useSession();
  const [action, target] = [getParam("action"), getParam("target")];
  const targetPrefix = TARGET_CHOICES.find(([prefix]) => prefix === action)?.[0];
  const query = {
    org: getParam("org"),
    actor: getParam("actor"),
    action: targetPrefix ? undefined : action,
    target:
      targetPrefix && !target?.startsWith(targetPrefix) ? targetPrefix + (target ?? "") : target,
    ...getSelectedDateRange(),
  };
  const pages = usePagedQuery(
    "page",
    (cursor) => admin.call("listAudit", { query: { ...query, cursor, limit: 25 } }),
    [query],
  );
  return (
    <>
      <Heading
        title="Audit log"
        note="Every change made through the console, the portal, the CLI or the admin API."
      />
      <section class="card">
        <div class="filters">
          <Filter
            name="action"
            label="Action"
            choices={[["", "Any"], ...TARGET_CHOICES, ...ACTIONS]}
          />
          <TextFilter name="actor" label="Who" />
          <OrgFilter />
          <TextFilter name="target" label="Target" />
          <DayFilters />
        </div>
        <PagedTable
          pages={pages}
          empty="No changes found."
          columns={{
            When: (entry) => formatDateTime(entry.at),
            Who: ({ actor, token_id }) => (
              <>
                <div>{actor}</div>
                {token_id && <code class="muted">{token_id}</code>}
              </>
            ),
            What: (entry) => (
              <div>
                {AUDITED_ROUTES[entry.action]?.summary ?? entry.action}
                <Changes lines={formatAuditLines(entry, formatAmount)} />
              </div>
            ),
            Target: (entry) => (
              <div>
                {entry.org && <OrgLink {...entry} />}
                {!entry.target.startsWith("orgs/") && (
                  <div>
                    {entry.target_name} <code class="muted">{entry.target}</code>
                  </div>
                )}
              </div>
            ),
          }}
        />
      </section>
    </>
  );
}
