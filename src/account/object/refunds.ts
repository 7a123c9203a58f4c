/** Records the refund of a charge, and the tier correction that it causes. */
import type { Hold } from "../hold.ts";
import type { OpenLine } from "../statement.ts";
import type { Allowance } from "./allowance.ts";
import type { DailySpend } from "./daily-spend.ts";
import { type ExpiringCredits, negatePortions, sumPortions } from "./expiring-credits.ts";
import type { Ledger } from "./ledger.ts";
import { planCorrection } from "./refund-correction.ts";
import type { Statements } from "./statements.ts";
import type { TierPricing } from "./tier-pricing.ts";

/** The members of `Funds` that a refund reads or changes. */
interface RefundTarget {
  ledger: Ledger;
  statements: Statements;
  allowance: Allowance;
  expiringCredits: ExpiringCredits;
  dailySpend: DailySpend;
  tierPricing: TierPricing;
  getAvailableBalance(): number;
}

export function recordRefund(funds: RefundTarget, hold: Hold, now: number): void {
  const { endpoint, chargeEntryId = 0 } = hold;
  const open = funds.statements.getOpenStatement();
  if (chargeEntryId > open.afterId) {
    applyRefund(funds, hold, { line: open.lines.get(endpoint), isLate: false }, now);
  } else {
    funds.statements.editClosedLine(endpoint, chargeEntryId, (line) =>
      applyRefund(funds, hold, { line, isLate: true }, now),
    );
  }
}

/** `line` counts the charge of `hold`, and `isLate` is true if its period has closed. */
function applyRefund(
  funds: RefundTarget,
  hold: Hold,
  { line, isLate }: { line: OpenLine | undefined; isLate: boolean },
  now: number,
): void {
  const correction = funds.tierPricing.computeRefundCorrection(hold, line);
  funds.ledger.appendRefund(hold, now);
  const refund = { refunds: 1, amount: hold.charged, allowance: hold.fromAllowance ?? 0 };
  if (isLate) funds.statements.recordLateRefund(hold.endpoint, refund, line);
  if (hold.fromCredits) funds.statements.addSpentCredits(line, negatePortions(hold.fromCredits));
  if (line?.tiers) applyCorrection(funds, hold, line, correction, now);
}

/** Call after the refund of `hold`. A positive `correction` is credited, and a negative one charged. */
function applyCorrection(
  funds: RefundTarget,
  hold: Hold,
  line: OpenLine,
  correction: number,
  now: number,
): void {
  const isLate = line !== funds.statements.getOpenStatement().lines.get(hold.endpoint);
  const plan = planCorrection(line, correction);
  const toBalance = plan.toPermanentBalance + sumPortions(plan.toCredits);
  // The allowance of a closed period has expired.
  if (!isLate) funds.allowance.returnFunds(plan.toAllowance);
  funds.expiringCredits.addPortions(plan.toCredits);
  const availableFunds =
    Math.max(0, funds.getAvailableBalance() + toBalance) + funds.allowance.getRemainingAmount();
  const charge = Math.min(plan.charge, availableFunds);
  const newDraw = { previouslyDrawn: 0, held: 0, heldAt: now };
  const fromAllowance = funds.allowance.drawFunds(charge, newDraw, now);
  const fromCredits = funds.expiringCredits.drawFunds(charge - fromAllowance) ?? [];
  funds.statements.addSpentCredits(line, [...negatePortions(plan.toCredits), ...fromCredits]);
  const amount = toBalance - (charge - fromAllowance);
  const allowance = fromAllowance - plan.toAllowance;
  if (allowance > amount) funds.dailySpend.addAmount(hold.keyId, allowance - amount, hold.heldAt);
  if (amount !== 0 || allowance !== 0) funds.ledger.appendCorrection(hold, amount, allowance, now);
  const refund = { refunds: 0, amount: amount - allowance, allowance: -allowance };
  if (isLate) funds.statements.recordLateRefund(hold.endpoint, refund, line);
}
