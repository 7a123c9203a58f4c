import { useState } from "preact/hooks";
import type { Key, Org } from "../../api/customers.ts";
import type { CounterView } from "../../api/insight.ts";
import type { Plan } from "../../api/policy.ts";
import { describeMeasure } from "../../display/format.ts";
import type { LimitBody, Override } from "../../policy/schemas.ts";
import { filterActiveOverrides, getEffectiveLimitSize, UNLISTED } from "../../policy/terms.ts";
import { formatCount } from "../format.ts";
import { NO_POLLING, useQuery } from "../loading.ts";
import { isJsonEqual } from "../merge.ts";
import { DialogButton } from "../parts/action.tsx";
import { DialogForm } from "../parts/dialog.tsx";
import { Field, toChoices } from "../parts/fields.tsx";
import { FieldError, type FormValues } from "../parts/form-values.ts";
import { QueryBoundary } from "../parts/layout.tsx";
import { useSession } from "../session.ts";
import {
  assertOverridesUnchanged,
  DURATION_CHOICES,
  describeExpiry,
  fetchOverrides,
  KEEP_EXPIRY,
  parseExpiry,
} from "./overrides.ts";

/** True if `added` has the same target as `existing` and expires no earlier. */
function isReplacedBy(added: Override, existing: Override): boolean {
  const isSameKind =
    existing.name === added.name &&
    (existing.endpoint ?? null) === added.endpoint &&
    !existing.raise_only === !added.raise_only;
  return (
    isSameKind &&
    (!added.expires_at || Boolean(existing.expires_at && existing.expires_at <= added.expires_at))
  );
}

interface OverrideTarget {
  org: Org;
  /** Pre-fills the form from a gauge. */
  counter?: CounterView | undefined;
  /** The organization's override that a save replaces. */
  edited?: Override | undefined;
}

/** Returns the override that sets the size of `counter`, if any. */
const findAppliedOverride = (overrides: Override[], counter: CounterView) =>
  filterActiveOverrides(overrides, Date.now()).find(
    ({ name, limit, endpoint }) =>
      name === counter.name &&
      limit === counter.limit &&
      (!endpoint || endpoint === counter.endpoint),
  );

function OverrideForm(props: OverrideTarget & { plan: Plan; apiKey: Key | undefined }) {
  const { admin } = useSession();
  // Keeps the initial `props`, since `saveOverride` detects conflicts against those versions.
  const [{ org, counter, edited, plan, apiKey }] = useState(props);
  const [applied] = useState(
    () =>
      edited ??
      (counter && findAppliedOverride([...(apiKey?.overrides ?? []), ...org.overrides], counter)),
  );
  async function saveOverride(values: FormValues) {
    const [name, endpoint] = [values.getRequiredValue("name"), values.getOptional("endpoint")];
    const added = {
      name,
      endpoint,
      limit: values.getNumber("limit"),
      expires_at: parseExpiry(values, applied),
      raise_only: values.getBoolean("raise_only"),
    };
    const matchingLimits = plan.limits.filter((planLimit) => planLimit.name === name);
    const limit =
      matchingLimits.find((planLimit) => planLimit.endpoint === endpoint) ?? matchingLimits[0];
    if (!limit) throw new FieldError("name", "must be one of the plan's limits");
    const key = values.getText("target") === "key" ? apiKey : undefined;
    const current = await fetchOverrides(admin, org.id, key?.id);
    for (const checkedName of [name, edited?.name ?? name])
      assertOverridesUnchanged(org.overrides, current.org.overrides, checkedName);
    assertOverridesUnchanged(key?.overrides ?? [], current.key?.overrides ?? [], name);

    const before = filterActiveOverrides(current.overrides, Date.now());
    const kept = before.filter(
      (existing) => !isJsonEqual(existing, edited) && !isReplacedBy(added, existing),
    );
    const getSize = (base: LimitBody, overrides: Override[]) =>
      getEffectiveLimitSize(
        base,
        endpoint ?? UNLISTED,
        filterActiveOverrides(overrides, Date.now()),
      );
    // A key's overrides apply on top of the organization's.
    const base = key ? { ...limit, limit: getSize(limit, current.org.overrides) } : limit;
    const [previousSize, newSize] = [getSize(base, before), getSize(base, [...kept, added])];
    if (newSize === previousSize && kept.length === before.length)
      throw new FieldError(
        "limit",
        `has no effect: the effective limit would remain ${formatCount(previousSize)}`,
      );
    await current.saveOverrides([...kept, added]);
    return `${name} is now ${formatCount(newSize)} ${describeMeasure(limit)}${key ? ` for ${key.name || key.id}` : ""}. It was ${formatCount(previousSize)}.`;
  }
  const limitNames = new Set(plan.limits.map(({ name }) => name));
  const source = edited ?? counter;
  return (
    <DialogForm submitLabel="Save" runAction={saveOverride}>
      <Field
        name="limit"
        label="New size"
        initial={source?.limit}
        hint={counter && `Now ${formatCount(counter.limit)} ${describeMeasure(counter)}.`}
      />
      {apiKey ? (
        <Field
          name="target"
          label="Applies to"
          choices={[
            ["key", `Only ${apiKey.name || apiKey.id}`],
            ["org", "Every key of the organization"],
          ]}
        />
      ) : (
        <p class="muted">It applies to every key and end user of the organization.</p>
      )}
      <Field
        name="name"
        label="Limit"
        initial={source?.name}
        choices={toChoices([...limitNames])}
      />
      <Field
        name="endpoint"
        label="Endpoint"
        initial={source?.endpoint?.replace(/^[*(].*/, "")}
        hint="Empty for every endpoint that the limit applies to."
      />
      <Field
        name="until"
        label="For"
        choices={
          applied
            ? [[KEEP_EXPIRY, `As now: until ${describeExpiry(applied)}`], ...DURATION_CHOICES]
            : DURATION_CHOICES
        }
      />
      <Field
        name="raise_only"
        label="If the plan's own limit is higher"
        initial={applied?.raise_only}
        choices={[
          ["false", "This still applies"],
          ["true", "The plan's applies"],
        ]}
      />
    </DialogForm>
  );
}

function OverrideLoader(target: OverrideTarget) {
  const { admin } = useSession();
  const keyId = target.counter?.key;
  const loadPlanAndKey = () =>
    Promise.all([
      admin.call("getPlan", { id: target.org.plan }),
      keyId ? admin.call("getKey", { id: keyId }) : undefined,
    ]);
  return (
    <QueryBoundary from={useQuery(loadPlanAndKey, [], NO_POLLING)}>
      {([plan, apiKey]) => <OverrideForm {...target} {...{ plan, apiKey }} />}
    </QueryBoundary>
  );
}

export const OverrideAction = (target: OverrideTarget) => (
  <DialogButton
    label={target.edited ? "Edit override" : target.counter ? "Change" : "Add an override"}
    title="Override a limit"
    variant={(target.edited ?? target.counter) && "link"}
  >
    <OverrideLoader {...target} />
  </DialogButton>
);
