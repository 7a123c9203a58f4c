import type { OperationResult } from "../../api/operations.ts";
import { createHref, getParam } from "../hash-route.ts";
import { usePagedQuery, useQuery } from "../loading.ts";
import { Heading, QueryBoundary } from "../parts/layout.tsx";
import { RequestDetails } from "../parts/request-details.tsx";
import { getRequestFilters, RequestFilters, RequestList } from "../parts/request-list.tsx";
import { useSession } from "../session.ts";
import { KeyFilter, OrgFilter, TextFilter } from "./admin-filters.tsx";
import { KeyLink, OrgLink } from "./links.tsx";

export function Requests() {
  const { admin } = useSession();
  const query = { org: getParam("org"), ...getRequestFilters() };
  const pages = usePagedQuery(
    "page",
    (cursor) => admin.call("listRequests", { query: { ...query, cursor, limit: 25 } }),
    [query],
  );
  return (
    <>
      <Heading title="Requests" note="Newest first. Open one to see what happened to it." />
      <section class="card">
        <RequestFilters>
          <OrgFilter />
          <KeyFilter />
          <TextFilter name="endpoint" label="Endpoint" />
        </RequestFilters>
        <RequestList
          pages={pages}
          extraColumns={{ Organization: ({ org }) => org && <OrgLink org={org} /> }}
        />
      </section>
    </>
  );
}

function createLinkRows(entry: OperationResult<"getRequest">) {
  const { id, org, key, endpoint, limit, ledger_entry: ledgerEntry } = entry;
  const endpointRow = {
    Endpoint: endpoint && <a href={createHref(["endpoints"], { q: endpoint })}>{endpoint}</a>,
  };
  if (!org) return endpointRow;
  const keyId = key ?? undefined;
  return {
    ...endpointRow,
    Key: key && <KeyLink org={org} id={key} />,
    Limit: limit && <a href={createHref(["orgs", org], { key: keyId })}>{limit}</a>,
    Ledger: ledgerEntry && (
      <a href={createHref(["orgs", org], { request: id })}>Entry {ledgerEntry.id}</a>
    ),
    Organization: (
      <>
        <OrgLink org={org} /> · <a href={createHref(["requests"], { org })}>Its requests</a>
      </>
    ),
  };
}

/** Polls, so an entry that is still buffered appears without a reload. */
export function RequestPage({ id }: { id: string }) {
  const { admin } = useSession();
  const entryQuery = useQuery(() => admin.call("getRequest", { id }), [id]);
  return (
    <>
      <Heading title="Request" note={<code>{id}</code>} />
      <QueryBoundary from={entryQuery}>
        {(entry) => <RequestDetails entry={entry} extraRows={createLinkRows(entry)} />}
      </QueryBoundary>
    </>
  );
}
