import type { CounterView } from "../../api/insight.ts";
import { describeMeasure } from "../../display/format.ts";
import { formatCount } from "../format.ts";
import { SLOW_POLL_INTERVAL_MS, usePagedQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { Field } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Card } from "../parts/layout.tsx";
import { LIMIT_REQUEST_COLUMNS } from "../parts/limit-requests.tsx";
import { PagedTable } from "../parts/table.tsx";
import { usePortalSession } from "./session.ts";

export function LimitRequestAction({
  counter,
}: {
  counter: Omit<CounterView, "plan_limit" | "leased">;
}) {
  const { client } = usePortalSession();
  async function submitRequest(values: FormValues) {
    const body = {
      limit: counter.name,
      endpoint: counter.endpoint,
      requested: values.getNumber("requested"),
      reason: values.getOptional("reason"),
    };
    await client.call("createLimitRequest", { body });
    return "Your request was sent.";
  }
  return (
    <Action
      label="Request more"
      title={`Request a higher limit for ${counter.name}`}
      variant="link"
      submit="Send"
      runAction={submitRequest}
    >
      <Field
        name="requested"
        label="New limit"
        hint={`Now ${formatCount(counter.limit)} ${describeMeasure(counter)}.`}
      />
      <Field name="reason" label="Reason" hint="What you need it for. Optional." />
    </Action>
  );
}

export function LimitRequests() {
  const { client } = usePortalSession();
  const pages = usePagedQuery(
    "limit_requests",
    (cursor) => client.call("listLimitRequests", { query: { cursor, limit: 5 } }),
    [],
    SLOW_POLL_INTERVAL_MS,
  );
  if (!pages.error && !pages.value?.data.length) return null;
  return (
    <Card title="Requests for higher limits">
      <PagedTable pages={pages} empty="" columns={LIMIT_REQUEST_COLUMNS} />
    </Card>
  );
}
