import type { ComponentChildren } from "preact";
import type { Org } from "../../api/customers.ts";
import type { Plan } from "../../api/policy.ts";
import { getSustainedRate } from "../../policy/lift.ts";
import type { Override } from "../../policy/schemas.ts";
import { filterActiveOverrides } from "../../policy/terms.ts";
import { formatCount } from "../format.ts";
import { NO_POLLING, useQuery } from "../loading.ts";
import { Action, appendWarnings, DialogButton } from "../parts/action.tsx";
import { DialogForm } from "../parts/dialog.tsx";
import { Field } from "../parts/fields.tsx";
import { FieldError, type FormValues } from "../parts/form-values.ts";
import { QueryBoundary } from "../parts/layout.tsx";
import { Table } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { OverrideAction } from "./override-form.tsx";
import {
  assertOverridesUnchanged,
  DURATION_CHOICES,
  describeExpiry,
  parseExpiry,
} from "./overrides.ts";

function PlanLoader({ org, children }: { org: Org; children(plan: Plan): ComponentChildren }) {
  const { admin } = useSession();
  return (
    <QueryBoundary from={useQuery(() => admin.call("getPlan", { id: org.plan }), [], NO_POLLING)}>
      {children}
    </QueryBoundary>
  );
}

function LiftForm({ org, plan }: { org: Org; plan: Plan }) {
  const { admin } = useSession();
  const currentRate = getSustainedRate(plan, org.overrides, Date.now());
  const canLift = plan.limits.some(({ window_seconds, unit }) => window_seconds && !unit);
  async function submitLift(values: FormValues) {
    const rps = values.getNumber("rps");
    if (!canLift)
      throw new FieldError(
        "rps",
        "cannot be raised, because no sliding-window limit applies. To raise a quota, add an override",
      );
    const until = parseExpiry(values);
    // A lift to the current rate is still a change if it expires later than the override that
    // provides that rate.
    const minRate = Math.min(
      currentRate,
      getSustainedRate(plan, org.overrides, Date.parse(until ?? "9999-01-01")),
    );
    if (rps <= minRate && Number.isFinite(minRate))
      throw new FieldError(
        "rps",
        `must be above the ${formatCount(minRate)} requests per second already allowed`,
      );
    const expected = await admin.call("getOrg", { id: org.id });
    assertOverridesUnchanged(org.overrides, expected.overrides);
    const { warnings } = await admin.call("liftOrg", {
      id: org.id,
      body: { rps, until },
      expected,
    });
    return appendWarnings(`Lifted to ${formatCount(rps)} a second.`, warnings);
  }
  const rateHint = Number.isFinite(currentRate)
    ? `The current rate is ${formatCount(currentRate)} a second. `
    : "";
  return (
    <DialogForm submitLabel="Grant" runAction={submitLift}>
      <Field
        name="rps"
        label="Requests per second"
        initial={rateHint ? Math.ceil(2 * currentRate) : ""}
        hint={`${rateHint}Every sliding window is raised so that this steady rate passes. Quotas are not.`}
      />
      <Field name="until" label="For" choices={DURATION_CHOICES} />
    </DialogForm>
  );
}

export const LiftAction = ({ org }: { org: Org }) => (
  <DialogButton label="Grant a lift" title="Grant a lift" variant="primary">
    <PlanLoader org={org}>{(plan) => <LiftForm org={org} plan={plan} />}</PlanLoader>
  </DialogButton>
);

export function Overrides({ org }: { org: Org }) {
  const { admin, canPerform } = useSession();
  const unexpiredOverrides = filterActiveOverrides(org.overrides, Date.now());
  async function removeOverride(override: Override) {
    const expected = await admin.call("getOrg", { id: org.id });
    const overrides = expected.overrides.filter(
      (existing) => JSON.stringify(existing) !== JSON.stringify(override),
    );
    if (overrides.length === expected.overrides.length)
      return "That override had already been changed or removed, so nothing was done.";
    await admin.call("patchOrg", { id: org.id, body: { overrides }, expected });
    return `Removed the override of ${override.name}.`;
  }
  return (
    unexpiredOverrides.length > 0 && (
      <Table
        items={unexpiredOverrides}
        empty=""
        columns={{
          Override: ({ name, endpoint }) => (endpoint ? `${name} on ${endpoint}` : name),
          Limit: ({ limit, raise_only }) => `${raise_only ? "at least " : ""}${formatCount(limit)}`,
          Until: describeExpiry,
          ">": (override) =>
            canPerform("liftOrg") && (
              <>
                <OverrideAction org={org} edited={override} />
                <Action
                  label="Remove"
                  title={`Remove the override of ${override.name}?`}
                  variant="link"
                  isDestructive
                  runAction={() => removeOverride(override)}
                >
                  <p>It stops applying within 5 seconds.</p>
                </Action>
              </>
            ),
        }}
      />
    )
  );
}
