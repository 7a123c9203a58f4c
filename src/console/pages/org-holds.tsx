import type { OpenHold } from "../../api/billing.ts";
import { describeUsage } from "../../display/format.ts";
import { formatDateTime } from "../format.ts";
import { getParam } from "../hash-route.ts";
import { useIsSearchable, usePagedQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { Field, formatMoneyInput } from "../parts/fields.tsx";
import { FieldError, type FormValues } from "../parts/form-values.ts";
import { Badge } from "../parts/layout.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { TextFilter } from "./admin-filters.tsx";

function HoldActions({ id, hold }: { id: string; hold: OpenHold }) {
  const { admin, formatAmount } = useSession();
  async function settleHold(body: { amount: number } | { usage: Record<string, number> }) {
    const { charged } = await admin.call("settleHold", { id, hold: hold.id, body });
    return `The hold has ended, and ${formatAmount(charged)} was charged.`;
  }
  async function submitSettlement(values: FormValues) {
    // Settling a metered hold by `amount` would leave `reserved` counted in limits and usage reports.
    if (hold.reserved) {
      values.getRequiredValue("usage");
      return settleHold({ usage: values.getUsage("usage") });
    }
    const amount = values.getMoney("amount");
    if (amount > hold.amount)
      throw new FieldError("amount", `must be at most the ${formatAmount(hold.amount)} on hold`);
    return settleHold({ amount });
  }
  return (
    <>
      <Action label="Settle" title="Settle a hold" variant="link" runAction={submitSettlement}>
        <code>{hold.request_id}</code>
        {hold.reserved ? (
          <Field
            name="usage"
            label="Usage"
            initial={describeUsage(hold.reserved)}
            hint="It sets the charge, and counts in limits and reports. The rest is released."
          />
        ) : (
          <Field
            name="amount"
            label="Charge"
            initial={formatMoneyInput(hold.amount)}
            hint="The rest is released."
          />
        )}
      </Action>
      <Action
        label="Release"
        title="Release this hold?"
        variant="link"
        isDestructive
        runAction={() => settleHold({ amount: 0 })}
      >
        <p>
          Nothing will be charged for the request <code>{hold.request_id}</code>.
        </p>
      </Action>
    </>
  );
}

export function OrgHolds({ id }: { id: string }) {
  const { admin, canPerform, formatAmount } = useSession();
  const q = getParam("hold");
  const holds = usePagedQuery(
    "holds",
    (cursor) => admin.call("listHolds", { id, query: { q, cursor, limit: 5 } }),
    [q],
  );
  const isSearchable = useIsSearchable(holds, q);
  if (!holds.value?.data.length && !isSearchable && !holds.error) return null;
  return (
    <>
      <h3>Open holds</h3>
      {isSearchable && (
        <TextFilter
          name="hold"
          label="Find a hold by request id, key id or endpoint"
          pageParam="holds"
        />
      )}
      <PagedTable
        pages={holds}
        empty={q ? "No open hold matches." : "No open holds."}
        columns={{
          Request: (hold) => <code>{hold.request_id}</code>,
          Endpoint: (hold) => hold.endpoint,
          Expires: (hold) => formatDateTime(hold.expires_at),
          ">Amount": (hold) => formatAmount(hold.amount),
          ">From the allowance": (hold) => hold.allowance > 0 && formatAmount(hold.allowance),
          // The gateway settles a running request itself, with its actual usage.
          ">": (hold) =>
            hold.is_running ? (
              <Badge>running</Badge>
            ) : (
              canPerform("settleHold") && <HoldActions id={id} hold={hold} />
            ),
        }}
      />
    </>
  );
}
