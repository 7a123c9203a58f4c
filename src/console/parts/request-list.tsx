/** The request log's list and filters. Uses no session, so the console and the portal share it. */
import type { ComponentChildren } from "preact";
import type { Page } from "../../api/paging.ts";
import type { RequestEntry, RequestQuery } from "../../api/requests.ts";
import { ERROR_CATALOGUE } from "../../http/catalogue.ts";
import { formatCount, formatTimestamp } from "../format.ts";
import { createHref, getParam } from "../hash-route.ts";
import type { PagedQueryState } from "../loading.ts";
import { useAmountFormatter } from "./currency.ts";
import type { Choices } from "./fields.tsx";
import { DayFilters, Filter, getSelectedDateRange } from "./filters.tsx";
import { Badge } from "./layout.tsx";
import { PagedTable } from "./table.tsx";

/** An entry without the fields that only the admin API returns. */
export type LoggedRequest = Omit<RequestEntry, "links" | "org">;

export const getRequestHref = (id: string) => createHref(["requests", id]);

const CODE_CHOICES: Choices = [
  ["", "Any"],
  ...Object.keys(ERROR_CATALOGUE)
    .toSorted()
    .map((code): [string, string] => [code, code]),
];

async function validateStatus(text: string): Promise<string> {
  if (!/^[1-5]\d\d$/.test(text))
    throw new Error("The status filter must be an HTTP status code from 100 to 599.");
  return text;
}

/** Returns the filters in the URL, as the query of a request list. The server validates them. */
export function getRequestFilters() {
  const status = getParam("status");
  return {
    key: getParam("key"),
    endpoint: getParam("endpoint"),
    status: status ? Number(status) : undefined,
    code: getParam("code") as RequestQuery["code"],
    ...getSelectedDateRange(),
  };
}

/** `children` are additional filters, such as `key` and `endpoint`. */
export const RequestFilters = ({ children }: { children?: ComponentChildren }) => (
  <div class="filters request-filters">
    {children}
    <Filter name="status" label="Status" resolveText={validateStatus} />
    <Filter name="code" label="Error code" choices={CODE_CHOICES} />
    <DayFilters />
  </div>
);

export function RequestStatus({ entry: { status, code, stream } }: { entry: LoggedRequest }) {
  const tone = status >= 500 || stream === "failed" ? "bad" : status >= 400 ? "warn" : "good";
  const streamFailure = stream && stream !== "completed" && `stream ${stream}`;
  return <Badge tone={tone}>{[status, code, streamFailure].filter(Boolean).join(" ")}</Badge>;
}

interface RequestListProps<Entry> {
  pages: PagedQueryState<Page<Entry>>;
  /** Maps a heading to its cell renderer. These columns follow the status. */
  extraColumns?: Record<string, (entry: Entry) => ComponentChildren>;
}

export function RequestList<Entry extends LoggedRequest>({
  pages,
  extraColumns,
}: RequestListProps<Entry>) {
  const formatAmount = useAmountFormatter();
  return (
    <PagedTable
      pages={pages}
      empty="No requests found. An entry appears within 15 seconds of its response."
      columns={{
        When: ({ id, at }) => <a href={getRequestHref(id)}>{formatTimestamp(at)}</a>,
        Request: ({ method, path }) => (
          <code>
            {method} {path}
          </code>
        ),
        Status: (entry) => <RequestStatus entry={entry} />,
        ...extraColumns,
        ">Latency": ({ latency_ms }) => `${formatCount(latency_ms)} ms`,
        ">Charge": ({ charge }) => (charge === null ? null : formatAmount(charge)),
      }}
    />
  );
}
