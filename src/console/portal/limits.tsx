import type { PortalResult } from "../../api/portal-operations.ts";
import { describeMeasure, formatWaitTime } from "../../display/format.ts";
import { formatCount, formatDateTime } from "../format.ts";
import { createHref, getParam } from "../hash-route.ts";
import { useQuery } from "../loading.ts";
import { GaugeList, getUtilization } from "../parts/gauge-list.tsx";
import { Card, Empty, Gauge, QueryBoundary } from "../parts/layout.tsx";
import { LimitRequestAction } from "./limit-requests.tsx";
import { usePortalSession } from "./session.ts";

type Counter = PortalResult<"getLimits">["data"][number];

const MAX_GAUGES = 8;
const MINUTE_MS = 60_000;

function describeRenewal({
  limit,
  used,
  remaining,
  concurrent,
  period,
  reset_seconds,
  mode,
}: Counter) {
  if (limit === 0) return "Not in your plan";
  if (concurrent) return "Renews as requests finish";
  const waitTime = formatWaitTime(reset_seconds);
  if (period) {
    // `reset_seconds` is rounded, and the response takes time to arrive.
    const renewalTime = Math.round((Date.now() + reset_seconds * 1000) / MINUTE_MS) * MINUTE_MS;
    return `Renews in ${waitTime}, on ${formatDateTime(new Date(renewalTime).toISOString())}`;
  }
  if (used === 0) return "Fully available";
  return remaining === 0 && mode !== "soft"
    ? `Used up. Try again in ${waitTime}`
    : `Starts to renew in ${waitTime}`;
}

function LimitGauge({ counter }: { counter: Counter }) {
  const { canPerform } = usePortalSession();
  const { name, source, key, key_name, endpoint, limit, remaining, mode } = counter;
  const annotations = [
    `${formatCount(limit)} ${describeMeasure(counter)}`,
    key ? key_name || key : "all keys",
    endpoint === "*" ? "each endpoint" : endpoint,
    source === "key" && "set on the key",
    mode === "soft" && "never rejects",
  ];
  return (
    <li>
      <div class="spread">
        <strong>{name}</strong>
        <strong class="figure">{formatCount(remaining)} left</strong>
      </div>
      <Gauge share={getUtilization(counter)} label={`Used of ${name}`} />
      <p>{describeRenewal(counter)}</p>
      <div class="spread muted">
        <small>{annotations.filter(Boolean).join(" · ")}</small>
        {source === "plan" && canPerform("createLimitRequest") && (
          <LimitRequestAction counter={counter} />
        )}
      </div>
    </li>
  );
}

function Gauges({ data, more_keys }: PortalResult<"getLimits">) {
  if (data.length === 0)
    return <Empty>No limit is counting yet. A key's limits appear once you create one.</Empty>;
  return (
    <>
      <GaugeList
        counters={data}
        maxCount={MAX_GAUGES}
        renderGauge={(counter) => (
          <LimitGauge
            key={`${counter.source} ${counter.name} ${counter.key} ${counter.endpoint}`}
            counter={counter}
          />
        )}
      />
      {more_keys && <p class="muted">Some keys are left out. To see one, choose it under Keys.</p>}
    </>
  );
}

export function Limits() {
  const { client } = usePortalSession();
  const key = getParam("key");
  const counters = useQuery(() => client.call("getLimits", { query: { key } }), [key]);
  return (
    <Card
      title="Limits"
      note={
        key && (
          <>
            For one key. <a href={createHref(["overview"])}>Show all keys</a>
          </>
        )
      }
    >
      <QueryBoundary from={counters}>{(value) => <Gauges {...value} />}</QueryBoundary>
    </Card>
  );
}
