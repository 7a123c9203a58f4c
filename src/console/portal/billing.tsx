import type { PortalResult } from "../../api/portal-operations.ts";
import { formatDateTime } from "../format.ts";
import { SLOW_POLL_INTERVAL_MS, usePagedQuery, useQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { useAmountFormatter } from "../parts/currency.ts";
import { DayFilters, getSelectedDateRange } from "../parts/filters.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Card, Heading, QueryBoundary, Stat } from "../parts/layout.tsx";
import { createLedgerColumns } from "../parts/ledger.tsx";
import { parseRechargeFields, RechargeFields } from "../parts/recharge-fields.tsx";
import { getRequestHref } from "../parts/request-list.tsx";
import { Statements } from "../parts/statements.tsx";
import { PagedTable } from "../parts/table.tsx";
import { usePortalSession } from "./session.ts";

type Balance = PortalResult<"getBalance">;

export function BalanceStats({ balance: funds }: { balance: Balance }) {
  const formatAmount = useAmountFormatter();
  const {
    balance,
    held,
    allowance_left,
    credit_limit = 0,
    expiring_credits = [],
    auto_recharge,
  } = funds;
  // Debt beyond the credit limit does not reduce the allowance.
  const available = (allowance_left ?? 0) + Math.max(0, balance + credit_limit - held);
  const periodEnd = formatDateTime(funds.period_ends_at);
  const notes = [
    allowance_left !== undefined
      ? `The allowance renews on ${periodEnd}.`
      : `This billing period ends on ${periodEnd}.`,
    ...expiring_credits
      .slice(0, 3)
      .map(
        ({ amount, expires_at }) =>
          `${formatAmount(amount)} of the balance expires on ${formatDateTime(expires_at)}.`,
      ),
    auto_recharge
      ? `Recharges by ${formatAmount(auto_recharge.amount)} below ${formatAmount(auto_recharge.threshold)}.`
      : "Auto-recharge is off.",
  ];
  return (
    <>
      <dl class="stats">
        <Stat
          label="Left to spend"
          value={formatAmount(available)}
          tone={available > 0 ? "plain" : "bad"}
        />
        {allowance_left !== undefined && (
          <Stat label="Allowance left" value={formatAmount(allowance_left)} />
        )}
        <Stat label="Balance" value={formatAmount(balance)} />
        {held > 0 && <Stat label="On hold" value={formatAmount(held)} />}
        {credit_limit > 0 && <Stat label="Credit limit" value={formatAmount(credit_limit)} />}
      </dl>
      <p class="muted">{notes.join(" ")}</p>
    </>
  );
}

function RechargeAction({ initial }: { initial?: Balance["auto_recharge"] }) {
  const { client } = usePortalSession();
  async function saveRecharge(values: FormValues) {
    const body = { auto_recharge: parseRechargeFields(values) };
    await client.call("setAutoRecharge", { body });
    return `Auto-recharge is ${body.auto_recharge ? "on" : "off"}.`;
  }
  return (
    <Action label="Set auto-recharge" title="Auto-recharge" submit="Save" runAction={saveRecharge}>
      <RechargeFields initial={initial} amountHint="The amount that you are billed each time." />
    </Action>
  );
}

function BalanceCard() {
  const { client, canPerform } = usePortalSession();
  const balanceQuery = useQuery(() => client.call("getBalance", {}), []);
  const { value } = balanceQuery;
  return (
    <Card
      title="Balance"
      actions={
        value && canPerform("setAutoRecharge") && <RechargeAction initial={value.auto_recharge} />
      }
    >
      <QueryBoundary from={balanceQuery}>
        {(balance) => <BalanceStats balance={balance} />}
      </QueryBoundary>
    </Card>
  );
}

function Ledger() {
  const { client, canPerform } = usePortalSession();
  const formatAmount = useAmountFormatter();
  const dateRange = getSelectedDateRange();
  const pages = usePagedQuery(
    "ledger",
    (cursor) => client.call("listLedger", { query: { ...dateRange, cursor, limit: 10 } }),
    [dateRange],
    SLOW_POLL_INTERVAL_MS,
  );
  return (
    <Card title="Ledger">
      <div class="filters">
        <DayFilters pageParam="ledger" />
      </div>
      <PagedTable
        pages={pages}
        empty="No entries found."
        columns={createLedgerColumns(formatAmount, {
          Request: ({ request_id: id }) =>
            id &&
            (canPerform("getRequest") ? (
              <a href={getRequestHref(id)}>
                <code>{id}</code>
              </a>
            ) : (
              <code>{id}</code>
            )),
        })}
      />
    </Card>
  );
}

export function BillingPage() {
  const { client, canPerform } = usePortalSession();
  if (!canPerform("getBalance")) return <Heading title="Billing" actions={<RechargeAction />} />;
  return (
    <>
      <Heading title="Billing" />
      <BalanceCard />
      <Statements loadPage={(query) => client.call("listStatements", { query })} />
      <Ledger />
    </>
  );
}
