import type { Org } from "../../api/customers.ts";
import { useCurrency } from "./currency.ts";
import { Field, formatMoneyInput } from "./fields.tsx";
import type { FormValues } from "./form-values.ts";

const [THRESHOLD_FIELD, AMOUNT_FIELD] = ["auto_recharge.threshold", "auto_recharge.amount"];

export const parseRechargeFields = (values: FormValues) =>
  values.getText(THRESHOLD_FIELD) || values.getText(AMOUNT_FIELD)
    ? { threshold: values.getMoney(THRESHOLD_FIELD), amount: values.getMoney(AMOUNT_FIELD, 1) }
    : null;

export const RechargeFields = ({
  initial,
  amountHint,
}: {
  initial: Org["auto_recharge"] | undefined;
  amountHint: string;
}) => (
  <>
    <Field
      name={THRESHOLD_FIELD}
      label="Recharge below"
      initial={formatMoneyInput(initial?.threshold)}
      hint={`In ${useCurrency()}. Leave both empty for no auto-recharge.`}
    />
    <Field
      name={AMOUNT_FIELD}
      label="Recharge by"
      initial={formatMoneyInput(initial?.amount)}
      hint={amountHint}
    />
  </>
);
