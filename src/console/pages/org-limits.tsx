import { useState } from "preact/hooks";
import type { Org } from "../../api/customers.ts";
import type { CounterView } from "../../api/insight.ts";
import { describeMeasure, formatWaitTime, LEVEL_LABELS } from "../../display/format.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { isSubjectLevel } from "../../policy/subjects.ts";
import { formatCount, formatDateTime } from "../format.ts";
import { createHref } from "../hash-route.ts";
import { useQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { Field } from "../parts/fields.tsx";
import { GaugeList, getUtilization } from "../parts/gauge-list.tsx";
import { Badge, Card, Empty, Gauge, QueryBoundary } from "../parts/layout.tsx";
import { Table } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { KeyLink } from "./links.tsx";
import { Overrides } from "./org-overrides.tsx";
import { OverrideAction } from "./override-form.tsx";

const COUNTER_POLL_INTERVAL_MS = 2000;
const MAX_GAUGES = 12;

/** The end user and address whose counters are shown. */
type Subjects = { user?: string | undefined; ip?: string | undefined };

function LimitGauge({
  org,
  counter,
  subjects,
}: {
  org: Org;
  counter: CounterView;
  subjects: Subjects;
}) {
  const { admin, canPerform } = useSession();
  const { name, source, per, key, key_name, endpoint, used, limit, remaining } = counter;
  async function resetCounter() {
    const body = {
      limit: name,
      key: key ?? undefined,
      endpoint: endpoint ?? undefined,
      ...(isSubjectLevel(per) && { [per]: subjects[per] }),
    };
    await admin.call("resetCounters", { id: org.id, body });
    return `Reset ${name}.`;
  }
  const annotations = [
    describeMeasure(counter),
    counter.reserved > 0 && !counter.concurrent && `${formatCount(counter.reserved)} reserved`,
    isSubjectLevel(per)
      ? `${LEVEL_LABELS[per]} ${subjects[per]}`
      : key
        ? key_name || key
        : "all keys",
    endpoint === "*" ? "each endpoint" : endpoint,
    source === "key" && "set on the key",
    limit === 0 && "not in the plan",
    limit > 0 &&
      remaining === 0 &&
      !counter.concurrent &&
      `exhausted for ${formatWaitTime(counter.reset_seconds)}`,
  ];
  return (
    <li>
      <div class="spread">
        <strong>
          {name} {counter.mode !== "enforce" && <Badge>{counter.mode}</Badge>}{" "}
          {limit !== counter.plan_limit && <Badge tone="good">overridden</Badge>}
        </strong>
        <span class="figure">
          {formatCount(used)} of {formatCount(limit)}
        </span>
      </div>
      <Gauge share={getUtilization(counter)} label={name} />
      <div class="spread muted">
        <small>{annotations.filter(Boolean).join(" · ")}</small>
        {canPerform("resetCounters") && (
          <span class="figure">
            {source === "plan" && <OverrideAction org={org} counter={counter} />}
            <Action
              label="Reset"
              title={`Reset ${name}?`}
              variant="link"
              isDestructive
              runAction={resetCounter}
            >
              <p>The count is set to 0, so the whole limit is available again.</p>
            </Action>
          </span>
        )}
      </div>
    </li>
  );
}

function Gauges({
  org,
  data,
  more_keys,
  subjects,
}: {
  org: Org;
  subjects: Subjects;
  data: CounterView[];
  more_keys: boolean;
}) {
  if (data.length === 0)
    return <Empty>Nothing is counted yet. Create a key below, or choose a plan with limits.</Empty>;
  return (
    <>
      <GaugeList
        counters={data}
        maxCount={MAX_GAUGES}
        renderGauge={(counter) => (
          <LimitGauge
            key={`${counter.source} ${counter.name} ${counter.key} ${counter.endpoint}`}
            org={org}
            counter={counter}
            subjects={subjects}
          />
        )}
      />
      {more_keys && (
        <p class="muted">
          Only {BOUNDS.keysInspected} keys are shown. For another, choose it under Keys.
        </p>
      )}
    </>
  );
}

/**
 * Queries usage instead of live counters, so that a throttled key is still listed after its window
 * has reset.
 */
function RecentRejections({ org, keyId }: { org: string; keyId: string | undefined }) {
  const { admin } = useSession();
  const fetchTopUsage = (top: "refused" | "denied") =>
    admin.call("getUsage", { query: { org, key: keyId, top, by: "key,reason", limit: 5 } });
  return (
    <QueryBoundary
      from={useQuery(
        () => Promise.all([fetchTopUsage("refused"), fetchTopUsage("denied")]),
        [org, keyId],
      )}
    >
      {(reports) => {
        const lines = reports.flatMap((report) => report.data);
        return (
          lines.length > 0 && (
            <>
              <h3>Rejected in the last 24 hours</h3>
              <Table
                items={lines}
                empty=""
                columns={{
                  Key: (line) => <KeyLink org={org} id={line.key} name={line.key_name} />,
                  By: (line) => line.reason,
                  Last: (line) => formatDateTime(line.last_at),
                  ">Requests": (line) => formatCount(line.refused + line.denied),
                }}
              />
              {reports.some((report) => report.next_cursor) && (
                <a href={createHref(["usage"], { org, by: "org,key,reason", reason: "*" })}>
                  There are more. See all
                </a>
              )}
            </>
          )
        );
      }}
    </QueryBoundary>
  );
}

function SubjectLookup({ onSubmit }: { onSubmit(subjects: Subjects): void }) {
  function submitForm(event: SubmitEvent) {
    event.preventDefault();
    const data = new FormData(event.currentTarget as HTMLFormElement);
    const [user, ip] = ["user", "ip"].map((name) => String(data.get(name)).trim() || undefined);
    onSubmit({ user, ip });
  }
  const [isOpen, setOpen] = useState(false);
  if (!isOpen)
    return (
      <button type="button" class="link text" onClick={() => setOpen(true)}>
        Look up an end user or address
      </button>
    );
  return (
    <form class="row" onSubmit={submitForm}>
      <Field name="user" label="End user" />
      <Field name="ip" label="Address" />
      <button type="submit" class="link">
        Look up
      </button>
    </form>
  );
}

export function OrgLimits({ org, keyId }: { org: Org; keyId: string | undefined }) {
  const { admin, canPerform } = useSession();
  const [subjects, setSubjects] = useState<Subjects>({});
  const counters = useQuery(
    () => admin.call("getCounters", { id: org.id, query: { key: keyId, ...subjects } }),
    [keyId, subjects.user, subjects.ip],
    COUNTER_POLL_INTERVAL_MS,
  );
  return (
    <Card
      title="Limits"
      note="Live"
      actions={canPerform("liftOrg") && <OverrideAction org={org} />}
    >
      <QueryBoundary from={counters}>
        {(value) => <Gauges org={org} subjects={subjects} {...value} />}
      </QueryBoundary>
      <SubjectLookup onSubmit={setSubjects} />
      <Overrides org={org} />
      <RecentRejections org={org.id} keyId={keyId} />
    </Card>
  );
}
