/** The operator's side of the customer portal: opening it, and resolving requests for higher limits. */
import type { Org } from "../../api/customers.ts";
import type { LimitRequest } from "../../api/portal.ts";
import { createHref } from "../hash-route.ts";
import { SLOW_POLL_INTERVAL_MS, usePagedQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { Field } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Card } from "../parts/layout.tsx";
import { LIMIT_REQUEST_COLUMNS } from "../parts/limit-requests.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { OrgLink } from "./links.tsx";

export function OpenPortalAction({ org }: { org: Org }) {
  const { admin } = useSession();
  async function openPortal() {
    const { url } = await admin.call("createPortalSession", { id: org.id, body: {} });
    open(url, "_blank", "noopener");
    return (
      <p>
        The portal opened in a new tab. If your browser blocked it,{" "}
        <a href={url} target="_blank" rel="noreferrer">
          use this link
        </a>
        , which works once.
      </p>
    );
  }
  return (
    <Action
      label="Open portal"
      title={`Open the portal of ${org.name || org.id}`}
      submit="Open"
      runAction={openPortal}
    >
      <p>
        You will see what this customer sees, for an hour. A change that you make there applies to
        its account.
      </p>
    </Action>
  );
}

function ResolveAction({ request }: { request: LimitRequest }) {
  const { admin } = useSession();
  async function saveDecision(values: FormValues) {
    const status = values.getText("status") as LimitRequest["status"];
    await admin.call("patchLimitRequest", { id: String(request.id), body: { status } });
    return `The request is ${status}.`;
  }
  return (
    <Action
      label="Resolve"
      title={`Resolve the request for ${request.limit}`}
      variant="link"
      submit="Save"
      runAction={saveDecision}
    >
      <Field
        name="status"
        label="Decision"
        choices={[
          ["approved", "Approved"],
          ["declined", "Declined"],
        ]}
      />
      <p class="notice">
        The customer sees the decision, which changes no limit. Add an override or change the plan
        on <a href={createHref(["orgs", request.org])}>the organization's page</a>.
      </p>
    </Action>
  );
}

/** Lists the requests of `orgId`, or without it the open requests of every organization. */
export function LimitRequests({ orgId }: { orgId?: string }) {
  const { admin, canPerform } = useSession();
  const filters = orgId ? { org: orgId } : { status: "open" as const };
  const pages = usePagedQuery(
    "limit_requests",
    (cursor) => admin.call("listLimitRequests", { query: { ...filters, cursor, limit: 10 } }),
    [filters],
    SLOW_POLL_INTERVAL_MS,
  );
  if (!pages.error && !pages.value?.data.length && !pages.goToPreviousPage) return null;
  return (
    <Card title="Requests for higher limits">
      <PagedTable
        pages={pages}
        empty="No more requests."
        columns={{
          ...(!orgId && { Organization: (request: LimitRequest) => <OrgLink {...request} /> }),
          ...LIMIT_REQUEST_COLUMNS,
          ">": (request) =>
            request.status === "open" &&
            canPerform("patchLimitRequest") && <ResolveAction request={request} />,
        }}
      />
    </Card>
  );
}
