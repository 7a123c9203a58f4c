/** Previews the effects of a plan change on an organization's overrides. */
import type { Org } from "../../api/customers.ts";
import type { WeirClient } from "../../client/client.ts";
import type { Override, PlanBody } from "../../policy/schemas.ts";
import { filterActiveOverrides, getEffectiveLimitSize, UNLISTED } from "../../policy/terms.ts";
import { formatCount } from "../format.ts";
import { Notices } from "../parts/action.tsx";
import { Field } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";

/** Returns the limit of `plan` that `override` lowers, if any. */
const findLoweredLimit = (plan: PlanBody, override: Override) =>
  plan.limits.find(
    (limit) =>
      getEffectiveLimitSize(limit, override.endpoint ?? UNLISTED, [override]) < limit.limit,
  );

function describeOverrideEffects(plan: PlanBody, overrides: Override[], owner: string): string[] {
  return filterActiveOverrides(overrides, Date.now()).flatMap((override) => {
    const subject = `${owner} override of "${override.name}", ${formatCount(override.limit)},`;
    const loweredLimit = findLoweredLimit(plan, override);
    if (loweredLimit)
      return `${subject} is below the new plan's ${formatCount(loweredLimit.limit)}.`;
    const hasLimit = plan.limits.some(({ name }) => name === override.name);
    return hasLimit ? [] : `${subject} stops applying: the new plan has no such limit.`;
  });
}

/** Resolves to undefined if the move affects no override. */
export async function previewPlanChange(
  admin: WeirClient,
  org: Org,
  planId: string,
  canEditOverrides: boolean,
) {
  if (planId === org.plan) return undefined;
  const [previousPlan, plan, keys] = await Promise.all([
    admin.call("getPlan", { id: org.plan }),
    admin.call("getPlan", { id: planId }),
    Array.fromAsync(admin.listAll("listOrgKeys", { id: org.id })),
  ]);
  const messages = [
    ...describeOverrideEffects(plan, org.overrides, "The"),
    ...keys.flatMap(({ id, name, overrides, revoked_at }) =>
      revoked_at
        ? []
        : describeOverrideEffects(plan, overrides ?? [], `On the key ${name || id}, the`),
    ),
  ];
  if (messages.length === 0) return undefined;
  const lowerOverrides = filterActiveOverrides(org.overrides, Date.now()).filter((override) =>
    findLoweredLimit(plan, override),
  );
  // An override that already lowered the previous plan's limit is a deliberate restriction.
  const isRestriction = lowerOverrides.some((override) => findLoweredLimit(previousPlan, override));
  return (
    <>
      <h3>Nothing is saved yet.</h3>
      <Notices messages={messages} />
      {canEditOverrides && lowerOverrides.length > 0 && (
        <Field
          name="removes_lower_overrides"
          label="The organization's lower overrides"
          initial={!isRestriction}
          choices={[
            ["true", "Remove them"],
            ["false", "Keep them"],
          ]}
        />
      )}
    </>
  );
}

/** Returns the `overrides` field to save with the plan change, if the review chose a removal. */
export async function getOverrideChanges(admin: WeirClient, org: Org, values: FormValues) {
  if (!values.getBoolean("removes_lower_overrides")) return {};
  const plan = await admin.call("getPlan", { id: values.getText("plan") });
  return { overrides: org.overrides.filter((override) => !findLoweredLimit(plan, override)) };
}
