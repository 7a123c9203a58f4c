/** The key form's fields that the console and the portal share. */
import type { KeyFields } from "../../api/customers.ts";
import { parseList } from "../../display/format.ts";
import { canonicalizeLimit } from "../../policy/canonical.ts";
import { isJsonEqual } from "../merge.ts";
import { useCurrency } from "./currency.ts";
import { Field, formatMoneyInput } from "./fields.tsx";
import type { FormValues } from "./form-values.ts";
import { KeyLimitFields, parseKeyLimit } from "./limit-fields.tsx";
import { parseRows, Rows } from "./rows.tsx";

export const toNullIfEmpty = <Item,>(items: Item[]) => (items.length > 0 ? items : null);

/** Parses the fields that both an admin and a portal session can edit. */
export const parseCommonKeyFields = (values: FormValues) => ({
  name: values.getOptional("name"),
  daily_cap: values.getOptionalMoney("daily_cap"),
  allowed_ips: values.getText("allowed_ips") ? parseList(values.getText("allowed_ips")) : null,
  limits: toNullIfEmpty(parseRows(values, "limits", (index) => parseKeyLimit(values, index))),
});

const canonicalizeKeyFields = (fields: KeyFields): Record<string, unknown> => ({
  ...fields,
  limits: fields.limits?.map(canonicalizeLimit),
});

/**
 * Returns the fields of `body` that differ from `storedKey`. Writing an unedited field would
 * overwrite a concurrent edit. An admin's write also turns a restriction that the customer set into
 * one that the customer cannot relax.
 */
export function pickEditedFields<Body extends KeyFields>(body: Body, storedKey: KeyFields) {
  const [edited, stored] = [canonicalizeKeyFields(body), canonicalizeKeyFields(storedKey)];
  return Object.fromEntries(
    Object.entries(body).filter(([field]) => !isJsonEqual(edited[field], stored[field])),
  ) as Partial<Body>;
}

interface KeyRestrictionFieldsProps {
  apiKey: KeyFields | undefined;
  canSetExpiry: boolean;
}

export function KeyRestrictionFields({ apiKey, canSetExpiry }: KeyRestrictionFieldsProps) {
  const currency = useCurrency();
  return (
    <>
      <Field
        name="daily_cap"
        label="Daily cap"
        initial={formatMoneyInput(apiKey?.daily_cap)}
        hint={`The most it may spend in a UTC day, in ${currency}. Optional.`}
      />
      {canSetExpiry && (
        <Field
          name="expires_at"
          label="Expires"
          initial={apiKey?.expires_at}
          hint="Such as 2030-01-31, at midnight UTC. Optional."
        />
      )}
      <Field
        name="allowed_ips"
        label="Allowed addresses"
        initial={apiKey?.allowed_ips?.join(" ")}
        hint="Such as 203.0.113.0/24, separated by spaces. Empty for any address."
      />
      <Rows name="limits" legend="Extra limits" itemName="limit" initial={apiKey?.limits ?? []}>
        {(limit, index) => <KeyLimitFields limit={limit} index={index} />}
      </Rows>
    </>
  );
}
