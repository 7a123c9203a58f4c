import type { Command } from "@commander-js/extra-typings";
import type { Balance, Hold, LedgerEntry } from "../../api/billing.ts";
import type { Columns } from "../../api/columns.ts";
import { formatMoney } from "../../api/money.ts";
import type { ClientInput } from "../../api/operations.ts";
import { describePricing, describeUsage } from "../../display/format.ts";
import {
  defineCommand,
  defineListCommand,
  parseMoneyArgument,
  parsePastTime,
  parseUsageArgument,
} from "../arguments.ts";
import { createAdminClient } from "../connect.ts";
import { formatDetails, printList, printResult } from "../output.ts";
import { registerStatementsCommand } from "./statements.ts";

const LEDGER_COLUMNS: Columns<LedgerEntry> = {
  id: (entry) => entry.id,
  at: (entry) => entry.at,
  kind: (entry) => entry.kind,
  amount: (entry) => formatMoney(entry.amount),
  balance: (entry) => formatMoney(entry.balance),
  reference: (entry) => entry.reference,
  "request id": (entry) => entry.request_id,
  key: (entry) => entry.key,
  endpoint: (entry) => entry.endpoint,
  uncollected: (entry) => (entry.uncollected > 0 ? formatMoney(entry.uncollected) : null),
  allowance: (entry) => (entry.allowance > 0 ? formatMoney(entry.allowance) : null),
  model: (entry) => entry.model,
  usage: (entry) => describeUsage(entry.usage),
  estimated: (entry) => (entry.estimated ? "yes" : null),
  pricing: (entry) => describePricing(entry.pricing),
};

const HOLD_COLUMNS: Columns<Hold> = {
  id: (hold) => hold.id,
  status: (hold) => hold.status,
  amount: (hold) => formatMoney(hold.amount),
  charged: (hold) => formatMoney(hold.charged),
  endpoint: (hold) => hold.endpoint,
  expires: (hold) => hold.expires_at,
};

export const describeBalance = ({
  balance,
  held,
  allowance_left,
  credit_limit,
  expiring_credits = [],
}: Balance) =>
  `Balance ${formatMoney(balance)}, of which ${formatMoney(held)} is on hold.` +
  (allowance_left === undefined
    ? ""
    : ` ${formatMoney(allowance_left)} of this month's allowance is left.`) +
  (credit_limit ? ` The credit limit is ${formatMoney(credit_limit)}.` : "") +
  expiring_credits
    .map(({ amount, expires_at }) => ` ${formatMoney(amount)} expires at ${expires_at}.`)
    .join("");

async function* listAllLedgerEntries(query: ClientInput<"listLedger", "query">) {
  const admin = createAdminClient();
  for await (const { id } of admin.listAll("listAccounts", {})) {
    for await (const entry of admin.listAll("listLedger", { id, query }))
      yield { org: id, ...entry };
  }
}

export function registerBillingCommands(program: Command): void {
  defineCommand(program, "credit <org>", "add to a balance, or deduct a negative amount")
    .argument("<amount>", "in currency units, such as 25.00", parseMoneyArgument)
    .requiredOption(
      "--reference <text>",
      "a unique reference, such as an invoice number; a repeat is ignored",
    )
    .option("--expires <time>", "when the unspent credit expires, as an ISO 8601 date or time")
    .action(async (id, amount, options) => {
      const result = await createAdminClient().call("addCredit", {
        id,
        body: { amount, reference: options.reference, expires_at: options.expires },
      });
      const statusMessage = result.repeated
        ? "That reference was already credited."
        : `Credited ${formatMoney(amount)}.`;
      printResult(options, result, () => `${statusMessage} ${describeBalance(result)}`);
    });

  defineCommand(program, "balance <org>", "show a balance").action(async (id, options) => {
    const balance = await createAdminClient().call("getBalance", { id });
    printResult(options, balance, () => describeBalance(balance));
  });

  defineListCommand(program, "ledger [org]", "list credits and charges, newest first")
    .option("--all", "the entries of every organization")
    .option("--from <time>", "an ISO 8601 date or time, or a duration ago", parsePastTime)
    .option("--to <time>", "the exclusive end of the range, in the same formats", parsePastTime)
    .option("--request-id <id>", "only the charge for this request")
    .action((id, options, cli) => {
      if (!id === !options.all) cli.error("error: name an organization, or add --all");
      const query = { request_id: options.requestId, from: options.from, to: options.to };
      const emptyMessage = "No ledger entries found.";
      if (id)
        return printList(
          options,
          createAdminClient().listAll("listLedger", { id, query }),
          LEDGER_COLUMNS,
          emptyMessage,
        );
      const columns: Columns<LedgerEntry & { org: string }> = {
        org: ({ org }) => org,
        ...LEDGER_COLUMNS,
      };
      return printList(options, listAllLedgerEntries(query), columns, emptyMessage);
    });

  registerStatementsCommand(program);

  defineListCommand(program, "holds <org>", "list open holds").action((id, options) =>
    printList(
      options,
      createAdminClient().listAll("listHolds", { id }),
      HOLD_COLUMNS,
      "No open holds.",
    ),
  );

  defineCommand(program, "settle <org> <hold>", "charge a hold, or with 0 release it")
    .argument("[amount]", "in currency units", parseMoneyArgument)
    .option(
      "--usage <units>",
      "for a metered request, instead of an amount: rows=120,credits=3",
      parseUsageArgument,
    )
    .action(async (id, hold, amount, options) => {
      const settled = await createAdminClient().call("settleHold", {
        id,
        hold,
        body: { amount, usage: options.usage },
      });
      printResult(options, settled, () => formatDetails(settled, HOLD_COLUMNS));
    });
}
