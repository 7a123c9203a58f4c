/** Validates and records credits and adjustments. */
import type { CreditResult } from "../../api/billing.ts";
import { describeMoney } from "../../api/money.ts";
import { createValidationError } from "../../http/failure.ts";
import { MAX_BALANCE, MAX_EXPIRING_CREDITS } from "../bounds.ts";
import type { Credit, Result } from "../messages.ts";
import type { Funds } from "./funds.ts";

export function applyCredit(funds: Funds, credit: Credit, now: number): Result<CreditResult> {
  const previousEntry = funds.ledger.findEntry("reference", credit.reference);
  if (previousEntry && previousEntry.amount !== credit.amount) {
    const message = `was already used, for an amount of ${describeMoney(previousEntry.amount)}`;
    return createValidationError("reference", message).toResult();
  }
  const validationError = previousEntry ? undefined : validateCredit(funds, credit.amount);
  if (validationError) return createValidationError("amount", validationError).toResult();
  if (previousEntry) return { value: { ...funds.getTotals(), repeated: true } };
  const { amount, expiresAt } = credit;
  const expiryError = validateExpiry(funds, credit, now);
  if (expiryError) return createValidationError("expires_at", expiryError).toResult();
  funds.ledger.appendCredit(credit, now);
  if (expiresAt !== undefined) funds.expiringCredits.addPortions([{ expiresAt, amount }]);
  // Credit that repaid a debt, or that an adjustment deducted, must not also expire.
  funds.expiringCredits.limitTotal(
    Math.min(funds.ledger.getBalance(), funds.getAvailableBalance()),
  );
  return { value: { ...funds.getTotals(), repeated: false } };
}

function validateExpiry(
  funds: Funds,
  { amount, expiresAt }: Credit,
  now: number,
): string | undefined {
  if (expiresAt === undefined) return undefined;
  if (amount < 0) return `is only valid with a positive amount, got ${describeMoney(amount)}`;
  if (expiresAt <= now) return `must be in the future, got ${new Date(expiresAt).toISOString()}`;
  const otherPortions = funds.expiringCredits
    .getPortions()
    .filter((other) => other.expiresAt !== expiresAt);
  if (otherPortions.length < MAX_EXPIRING_CREDITS) return undefined;
  return `would exceed the maximum of ${MAX_EXPIRING_CREDITS} expiry times for unspent credit`;
}

function validateCredit(funds: Funds, amount: number): string | undefined {
  if (amount < 0 && funds.getAvailableBalance() + amount < 0) {
    return `may deduct at most the ${describeMoney(Math.max(0, funds.getAvailableBalance()))} that is not on hold, got ${describeMoney(amount)}`;
  }
  if (amount <= MAX_BALANCE - funds.ledger.getBalance()) return undefined;
  return `must keep the balance at or below ${describeMoney(MAX_BALANCE)}, got ${describeMoney(amount)}`;
}
