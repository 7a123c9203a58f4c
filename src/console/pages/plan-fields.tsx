import { canonicalizePlan } from "../../policy/canonical.ts";
import type { PlanBody } from "../../policy/schemas.ts";
import { Field, formatMoneyInput, Options } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { PlanLimitFields, parsePlanLimit } from "../parts/limit-fields.tsx";
import { parseRows, Rows } from "../parts/rows.tsx";
import { useSession } from "../session.ts";
import { type PolicyKind, useEndpoints } from "./policy-actions.tsx";
import { PriceFields, parsePriceFields } from "./price-fields.tsx";

const ENDPOINT_DATALIST_ID = "endpoint-ids";

const parsePlanForm = (values: FormValues): PlanBody => ({
  limits: parseRows(values, "limits", (index) => parsePlanLimit(values, index)),
  prices: parsePriceFields(values),
  credit_limit: values.getOptionalMoney("credit_limit"),
  weight: values.getOptionalNumber("weight"),
  max_keys: values.getOptionalNumber("max_keys"),
  allowance: values.getOptionalMoney("allowance"),
});

function PlanFields({ plan }: { plan: PlanBody | undefined }) {
  const { actor } = useSession();
  const endpoints = useEndpoints().value ?? [];
  return (
    <>
      <datalist id={ENDPOINT_DATALIST_ID}>
        <Options choices={endpoints.map(({ id, path }) => [id, path])} />
      </datalist>
      <Rows name="limits" legend="Limits" itemName="limit" initial={plan?.limits ?? []}>
        {(limit, index) => (
          <PlanLimitFields limit={limit} index={index} endpointListId={ENDPOINT_DATALIST_ID} />
        )}
      </Rows>
      <PriceFields prices={plan?.prices} list={ENDPOINT_DATALIST_ID} />
      <Field
        name="credit_limit"
        label="Credit limit"
        initial={formatMoneyInput(plan?.credit_limit)}
        hint={`In ${actor.currency}. How far a balance may fall below 0.`}
      />
      <Field
        name="weight"
        label="Weight"
        initial={plan?.weight}
        hint="Each organization's relative share of an origin that is at its capacity. 1 if empty."
      />
      <Field
        name="max_keys"
        label="Maximum keys"
        initial={plan?.max_keys}
        hint="How many live keys the portal allows an organization. 10 if empty."
      />
      <Field
        name="allowance"
        label="Allowance"
        initial={formatMoneyInput(plan?.allowance)}
        hint={`In ${actor.currency} for each billing month, spent before the balance. Optional.`}
      />
    </>
  );
}

export const PLAN_KIND: PolicyKind<PlanBody> = {
  name: "Plan",
  canonicalizeBody: canonicalizePlan,
  parseForm: parsePlanForm,
  renderFields: (plan) => <PlanFields plan={plan} />,
  deletionNotice: "This cannot be undone. A plan that is in use is not deleted.",
};
