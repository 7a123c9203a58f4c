/**
 * Divides a tier correction among the sources of funds. No source is refunded more than the
 * period's requests to the endpoint drew from it, so expiring credit and the allowance never become
 * permanent.
 */
import type { CreditPortion } from "../hold.ts";
import type { OpenLine } from "../statement.ts";
import { sumPortions } from "./expiring-credits.ts";

/** The amount to return to each source. A negative amount reverses part of the refund. */
export interface CorrectionPlan {
  toPermanentBalance: number;
  toCredits: CreditPortion[];
  toAllowance: number;
  /** The amount to charge like a new request. */
  charge: number;
}

/** `line` includes the refund. `correction` is positive if the customer is owed more. */
export function planCorrection(line: OpenLine, correction: number): CorrectionPlan {
  const { fromCredits = [], lateAmount = 0, lateAllowance = 0 } = line;
  const fromAllowance = line.allowance + lateAllowance;
  const fromPermanentBalance = line.amount + lateAmount - fromAllowance - sumPortions(fromCredits);
  // An earlier correction may have returned what the refunded request had paid.
  const excess = [fromPermanentBalance, fromAllowance, ...fromCredits.map(({ amount }) => amount)]
    .filter((paidAmount) => paidAmount < 0)
    .reduce((sum, paidAmount) => sum - paidAmount, 0);
  let owedAmount = Math.max(0, correction + excess);
  const takeOwedAmount = (paidAmount: number) => {
    const returnedAmount = Math.min(paidAmount, owedAmount);
    owedAmount -= Math.max(0, returnedAmount);
    return returnedAmount;
  };
  // The sources are repaid in the reverse of the order in which they are spent.
  return {
    toPermanentBalance: takeOwedAmount(fromPermanentBalance),
    toCredits: fromCredits
      .toReversed()
      .map(({ expiresAt, amount }) => ({ expiresAt, amount: takeOwedAmount(amount) })),
    toAllowance: takeOwedAmount(fromAllowance),
    charge: Math.max(0, -(correction + excess)),
  };
}
