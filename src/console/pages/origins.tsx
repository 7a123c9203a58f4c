import { canonicalizeOrigin, DEFAULT_QUEUE_TIMEOUT_SECONDS } from "../../policy/canonical.ts";
import type { OriginBody } from "../../policy/schemas.ts";
import { formatCount } from "../format.ts";
import { useQuery } from "../loading.ts";
import { Field } from "../parts/fields.tsx";
import { Empty, Heading, QueryBoundary } from "../parts/layout.tsx";
import { Table } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { OrgLink } from "./links.tsx";
import { PolicyActions, type PolicyKind } from "./policy-actions.tsx";

const formatPercent = (fraction: number) => `${Math.round(100 * fraction)}%`;

const ORIGIN_KIND: PolicyKind<OriginBody> = {
  name: "Origin",
  canonicalizeBody: canonicalizeOrigin,
  parseForm(values) {
    const parseNumber = (name: string) => values.getOptionalNumber(name) ?? undefined;
    return {
      max_concurrent: parseNumber("max_concurrent"),
      max_requests_per_second: parseNumber("max_requests_per_second"),
      queue_timeout_seconds: parseNumber("queue_timeout_seconds"),
    };
  },
  renderFields: (origin) => (
    <>
      <Field
        name="max_concurrent"
        label="Concurrent requests"
        initial={origin?.max_concurrent}
        hint="From all customers together. Empty for no maximum."
      />
      <Field
        name="max_requests_per_second"
        label="Requests per second"
        initial={origin?.max_requests_per_second}
        hint="Empty for no maximum."
      />
      <Field
        name="queue_timeout_seconds"
        label="Queue timeout"
        initial={origin?.queue_timeout_seconds ?? DEFAULT_QUEUE_TIMEOUT_SECONDS}
        hint="Seconds that a request may wait before it gets a 503."
      />
    </>
  ),
  deletionNotice: "The origin will get every request that its customers' limits allow.",
};

function OriginCard({ origin }: { origin: OriginBody & { id: string } }) {
  const { admin } = useSession();
  const { id, max_concurrent, max_requests_per_second, queue_timeout_seconds } = origin;
  const status = useQuery(() => admin.call("getOriginStatus", { id }), [id]);
  return (
    <section class="card" aria-label={id}>
      <h2>{id}</h2>
      <p>
        {max_concurrent && `At most ${formatCount(max_concurrent)} concurrent requests. `}
        {max_requests_per_second &&
          `At most ${formatCount(max_requests_per_second)} requests per second. `}
        Queue timeout {formatCount(queue_timeout_seconds ?? DEFAULT_QUEUE_TIMEOUT_SECONDS)} s.{" "}
        <PolicyActions kind={ORIGIN_KIND} item={origin} />
      </p>
      <QueryBoundary from={status}>
        {({ running, queued, shed, utilization, window_seconds, orgs }) => (
          <>
            <p class="muted">
              Now: {formatCount(running)} running, {formatCount(queued)} queued. Last{" "}
              {Math.round(window_seconds)} s: {formatPercent(utilization)} utilization,{" "}
              {formatCount(shed)} shed.
            </p>
            <Table
              items={orgs}
              empty="No requests in the last 30 seconds."
              columns={{
                Organization: ({ org }) => (org ? <OrgLink org={org} /> : "Anonymous"),
                ">Weight": (org) => org.weight,
                ">Share": (org) => formatPercent(org.share),
                ">Requests": (org) => formatCount(org.started),
                ">Mean queue time": (org) => `${formatCount(org.mean_queue_ms)} ms`,
                ">Shed": (org) => formatCount(org.shed),
              }}
            />
          </>
        )}
      </QueryBoundary>
    </section>
  );
}

export function Origins() {
  const { admin } = useSession();
  const origins = useQuery(() => Array.fromAsync(admin.listAll("listOrigins", {})), []);
  return (
    <>
      <Heading
        title="Origins"
        note="Cap what an origin receives from all customers together. ORIGIN_URL has the id “default”."
        actions={<PolicyActions kind={ORIGIN_KIND} />}
      />
      <QueryBoundary from={origins}>
        {(items) =>
          items.length > 0 ? (
            items.map((origin) => <OriginCard key={origin.id} origin={origin} />)
          ) : (
            <Empty>No origin has a capacity. Create one with the id “default”.</Empty>
          )
        }
      </QueryBoundary>
    </>
  );
}
