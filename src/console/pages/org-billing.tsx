import type { LedgerEntry } from "../../api/billing.ts";
import type { Org, OrgBody } from "../../api/customers.ts";
import { formatDateTime } from "../format.ts";
import { getParam } from "../hash-route.ts";
import { usePagedQuery, useQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { Field } from "../parts/fields.tsx";
import { DayFilters, getSelectedDateRange } from "../parts/filters.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Card, QueryBoundary, Stat } from "../parts/layout.tsx";
import { createLedgerColumns } from "../parts/ledger.tsx";
import { parseRechargeFields, RechargeFields } from "../parts/recharge-fields.tsx";
import { PagedTable } from "../parts/table.tsx";
import { type Session, useSession } from "../session.ts";
import { TextFilter } from "./admin-filters.tsx";
import { OrgEdit } from "./org-fields.tsx";
import { OrgHolds } from "./org-holds.tsx";

const parseBillingForm = (values: FormValues) => ({
  auto_recharge: parseRechargeFields(values),
  billing_anchor: values.getOptional("billing_anchor"),
});

function BillingActions({ org }: { org: Org }) {
  const { admin, formatAmount, actor } = useSession();
  async function previewAnchorChange({ billing_anchor: anchor }: Partial<OrgBody>, base: Org) {
    if (anchor === base.billing_anchor) return undefined;
    const fetchPeriodEnd = async (query: { anchor?: string }) =>
      formatDateTime((await admin.call("getBillingPeriod", { id: org.id, query })).ends_at);
    // Calendar months are anchored at the Unix epoch.
    const [currentEnd, newEnd] = await Promise.all([
      fetchPeriodEnd({}),
      fetchPeriodEnd({ anchor: anchor ?? "1970-01-01" }),
    ]);
    return (
      <p class="notice">
        Monthly quotas and the allowance will next renew on {newEnd}. Without this change, on{" "}
        {currentEnd}.
      </p>
    );
  }
  async function addCredit(values: FormValues) {
    const body = {
      amount: values.getMoney("amount", "negative"),
      reference: values.getRequiredValue("reference"),
    };
    const { repeated, balance } = await admin.call("addCredit", { id: org.id, body });
    const statusMessage = repeated
      ? "That reference had already been credited, so nothing was added."
      : `Credited ${formatAmount(body.amount)}.`;
    return <p>{`${statusMessage} The balance is ${formatAmount(balance)}.`}</p>;
  }
  return (
    <>
      <OrgEdit
        label="Billing settings"
        title="Billing settings"
        org={org}
        fields={["auto_recharge", "billing_anchor"]}
        parseForm={parseBillingForm}
        previewChanges={previewAnchorChange}
      >
        {(body) => (
          <>
            <RechargeFields
              initial={body?.auto_recharge}
              amountHint="What the webhook balance.low asks your billing system for."
            />
            <Field
              name="billing_anchor"
              label="Billing anchor"
              initial={body?.billing_anchor}
              hint="Billing months start on this day and time, such as 2030-01-15 (UTC). Empty for calendar months."
            />
          </>
        )}
      </OrgEdit>
      <Action label="Add credit" title="Add a credit" runAction={addCredit}>
        <Field
          name="amount"
          label="Amount"
          hint={`In ${actor.currency}. A negative amount is deducted.`}
        />
        <Field
          name="reference"
          label="Reference"
          hint="Such as an invoice number. One reference credits only once."
        />
      </Action>
    </>
  );
}

function describeSettings(
  { auto_recharge: recharge, billing_anchor }: Org,
  { formatAmount, actor }: Session,
): string {
  const webhookWarning = actor.sends_webhooks
    ? ""
    : ", but WEBHOOK_URL is not set, so no webhook is sent";
  return [
    recharge
      ? `Recharges by ${formatAmount(recharge.amount)} below ${formatAmount(recharge.threshold)}${webhookWarning}.`
      : "No auto-recharge.",
    billing_anchor ? `Its billing anchor is ${formatDateTime(billing_anchor)}.` : "",
  ].join(" ");
}

export function OrgBilling({ org }: { org: Org }) {
  const session = useSession();
  const { admin, canPerform, formatAmount } = session;
  const { id } = org;
  const totals = useQuery(() => admin.call("getBalance", { id }), []);
  const filters = { request_id: getParam("request"), ...getSelectedDateRange() };
  const ledger = usePagedQuery(
    "ledger",
    (cursor) => admin.call("listLedger", { id, query: { ...filters, cursor, limit: 10 } }),
    [filters],
  );
  return (
    <Card
      title="Balance"
      note={describeSettings(org, session)}
      actions={canPerform("addCredit") && <BillingActions org={org} />}
    >
      <QueryBoundary from={totals}>
        {({ balance, held, allowance_left }) => (
          <dl class="stats">
            <Stat label="Available" value={formatAmount(balance - held)} />
            <Stat
              label={allowance_left === undefined ? "On hold" : "On hold beyond the allowance"}
              value={formatAmount(held)}
            />
            <Stat label="Balance" value={formatAmount(balance)} />
            {allowance_left !== undefined && (
              <Stat label="Allowance left" value={formatAmount(allowance_left)} />
            )}
          </dl>
        )}
      </QueryBoundary>
      <OrgHolds id={id} />
      <h3>Ledger</h3>
      <div class="filters">
        <TextFilter name="request" label="Request id" pageParam="ledger" />
        <DayFilters pageParam="ledger" />
      </div>
      <PagedTable
        pages={ledger}
        empty={
          Object.values(filters).some(Boolean)
            ? "No entry matches."
            : "No entries yet. A credit is needed only if the plan has prices."
        }
        columns={createLedgerColumns<LedgerEntry>(formatAmount, {
          Reference: (entry) => entry.reference ?? <code>{entry.request_id}</code>,
        })}
      />
    </Card>
  );
}
