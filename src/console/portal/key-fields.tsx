import { useState } from "preact/hooks";
import type { CustomerKey } from "../../api/portal.ts";
import { useAmountFormatter } from "../parts/currency.ts";
import { Field } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { KeyRestrictionFields, parseCommonKeyFields } from "../parts/key-form.tsx";
import { listKeyRestrictions } from "../parts/keys.tsx";
import { usePortalSession } from "./session.ts";

export const parseNewKeyFields = (values: FormValues) => ({
  ...parseCommonKeyFields(values),
  scopes: values.getBoolean("is_scoped") ? values.getAll("scope") : undefined,
  expires_at: values.getOptional("expires_at"),
});

function ScopeFields({ scopes }: { scopes: string[] }) {
  const [isScoped, setScoped] = useState(false);
  return (
    <>
      <Field
        name="is_scoped"
        label="Scopes"
        choices={[
          ["false", "All available"],
          ["true", "Only chosen scopes"],
        ]}
        onChange={(value) => setScoped(value === "true")}
      />
      {isScoped && (
        <fieldset class="scopes" aria-label="Chosen scopes">
          {scopes.map((scope) => (
            <label key={scope} class="check">
              <input type="checkbox" name="scope" value={scope} />
              {scope}
            </label>
          ))}
        </fieldset>
      )}
    </>
  );
}

/** If `apiKey` is undefined, includes scopes and expiry, which are set only on creation. */
export function KeyFields({ apiKey }: { apiKey?: CustomerKey }) {
  const { available_scopes } = usePortalSession();
  const formatAmount = useAmountFormatter();
  const operatorBounds = apiKey ? listKeyRestrictions(apiKey.operator_bounds, formatAmount) : [];
  return (
    <>
      {operatorBounds.length > 0 && (
        <p class="notice">
          Your provider set these, and you can only tighten them: {operatorBounds.join(" · ")}
        </p>
      )}
      <Field name="name" label="Name" initial={apiKey?.name} hint="Such as Production." />
      {!apiKey && available_scopes.length > 0 && <ScopeFields scopes={available_scopes} />}
      <KeyRestrictionFields apiKey={apiKey} canSetExpiry={!apiKey} />
    </>
  );
}
