import type { ComponentChildren } from "preact";
import type { LedgerEntry } from "../../api/billing.ts";
import { describePricing } from "../../display/format.ts";
import { formatDateTime, formatUsage } from "../format.ts";

type Entry = Omit<LedgerEntry, "actor" | "reference">;

/** Returns the ledger's table columns. `referenceColumn` follows the entry's kind. */
export const createLedgerColumns = <Item extends Entry>(
  formatAmount: (millionths: number) => string,
  referenceColumn: Record<string, (entry: Item) => ComponentChildren>,
): Record<string, (entry: Item) => ComponentChildren> => ({
  When: (entry) => formatDateTime(entry.at),
  What: (entry) => (entry.endpoint ? `${entry.kind} for ${entry.endpoint}` : entry.kind),
  ...referenceColumn,
  Usage: ({ model, usage, estimated, pricing }) =>
    [model, formatUsage(usage), describePricing(pricing), estimated && "estimated"]
      .filter(Boolean)
      .join(" · "),
  ">Amount": ({ amount, allowance, uncollected }) => (
    <>
      {formatAmount(amount)}
      {allowance > 0 && (
        <small class="muted detail"> and {formatAmount(allowance)} of the allowance</small>
      )}
      {uncollected > 0 && (
        <small class="caution detail"> {formatAmount(uncollected)} uncollected</small>
      )}
    </>
  ),
  ">Balance": (entry) => formatAmount(entry.balance),
});
