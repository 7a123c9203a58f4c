import { createHref, getParam } from "../hash-route.ts";
import { usePagedQuery, useQuery } from "../loading.ts";
import { Heading, QueryBoundary } from "../parts/layout.tsx";
import { RequestDetails, RequestSearch } from "../parts/request-details.tsx";
import { getRequestFilters, RequestFilters, RequestList } from "../parts/request-list.tsx";
import { usePortalSession } from "./session.ts";

export function RequestsPage() {
  const { client } = usePortalSession();
  const filters = getRequestFilters();
  const pages = usePagedQuery(
    "page",
    (cursor) => client.call("listRequests", { query: { ...filters, cursor, limit: 25 } }),
    [filters],
  );
  return (
    <>
      <Heading
        title="Requests"
        note="Newest first. Open one to see what happened to it."
        actions={<RequestSearch />}
      />
      {getParam("key") && (
        <p class="notice">
          These are the requests of one key.{" "}
          <a href={createHref(["requests"])}>Show all requests</a>
        </p>
      )}
      <section class="card">
        <RequestFilters />
        <RequestList pages={pages} />
      </section>
    </>
  );
}

export function RequestPage({ id }: { id: string }) {
  const { client } = usePortalSession();
  return (
    <>
      <Heading title="Request" note={<code>{id}</code>} />
      <QueryBoundary from={useQuery(() => client.call("getRequest", { id }), [id])}>
        {(entry) => (
          <RequestDetails
            entry={entry}
            extraRows={{
              Limit: entry.limit && (
                <a href={createHref(["overview"], { key: entry.key ?? undefined })}>
                  {entry.limit}
                </a>
              ),
            }}
          />
        )}
      </QueryBoundary>
    </>
  );
}
