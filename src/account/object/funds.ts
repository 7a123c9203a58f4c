import type { Balance } from "../../api/billing.ts";
import {
  type CreditPortion,
  getReservedAmount,
  type Hold,
  type HoldChange,
  type HoldEvent,
  isHoldOpen,
  transitionHold,
} from "../hold.ts";
import type { HoldExtension, Price } from "../messages.ts";
import { Allowance, type AllowanceState } from "./allowance.ts";
import { DailySpend, type PendingSpend } from "./daily-spend.ts";
import { ExpiringCredits } from "./expiring-credits.ts";
import { HoldStore } from "./hold-store.ts";
import { Ledger } from "./ledger.ts";
import { recordRefund } from "./refunds.ts";
import { RunningHolds } from "./running-holds.ts";
import { Statements } from "./statements.ts";
import { TierPricing } from "./tier-pricing.ts";

/** The state that changes with every hold, and so shares a row with the running holds. */
interface RunningTotals {
  allowance?: AllowanceState | undefined;
  expiringCredits?: CreditPortion[] | undefined;
  dailySpend?: PendingSpend[] | undefined;
}

/** One organization's funds. Every hold change and its side effects go through this class. */
export class Funds {
  readonly ledger: Ledger;
  readonly holds: HoldStore;
  readonly dailySpend: DailySpend;
  readonly allowance: Allowance;
  readonly runningHolds: RunningHolds;
  readonly statements: Statements;
  readonly expiringCredits: ExpiringCredits;
  /** The maximum debt: the balance minus holds must be >= `-creditLimit`. */
  creditLimit = 0;
  readonly tierPricing: TierPricing;

  constructor(storage: DurableObjectStorage) {
    const { sql, kv } = storage;
    this.statements = new Statements(storage);
    this.ledger = new Ledger(sql, (entry) => this.statements.addEntry(entry));
    this.runningHolds = new RunningHolds(sql, this.ledger);
    const totals: RunningTotals = JSON.parse(this.runningHolds.getStoredTotals());
    // Format 2 stored the allowance under its own key.
    this.allowance = new Allowance(totals.allowance ?? kv.get("allowance"));
    this.holds = new HoldStore(sql, this.ledger, this.runningHolds);
    this.dailySpend = new DailySpend(sql, this.holds, totals.dailySpend);
    this.expiringCredits = new ExpiringCredits(totals.expiringCredits);
    this.tierPricing = new TierPricing(this.statements, this.holds);
  }

  getTotals(): Balance {
    const totals: Balance = { balance: this.ledger.getBalance(), held: this.holds.getHeldAmount() };
    const portions = this.expiringCredits.getPortions();
    if (this.allowance.isInUse) totals.allowance_left = this.allowance.getRemainingAmount();
    if (this.creditLimit > 0) totals.credit_limit = this.creditLimit;
    if (portions.length > 0) {
      totals.expiring_credits = portions.map(({ amount, expiresAt }) => ({
        amount,
        expires_at: new Date(expiresAt).toISOString(),
      }));
    }
    return totals;
  }

  /** The amount that requests can still spend. */
  getAvailableAmount(): number {
    return Math.max(0, this.getAvailableBalance()) + this.allowance.getRemainingAmount();
  }

  /** Returns the time of the next credit expiry or statement close. */
  getDueTime(): number {
    return Math.min(this.expiringCredits.getNextExpiry(), this.statements.getCloseTime());
  }

  /** Negative if the credit limit was lowered below the debt. */
  getAvailableBalance(): number {
    return this.ledger.getBalance() - this.holds.getHeldAmount() + this.creditLimit;
  }

  /** Computes the change for holding a price, or its rejection. Writes nothing. */
  planHold(
    previousHold: Hold | undefined,
    { holdId, amount, keyId, endpoint, dailyCap, terms, tiers }: Price,
    { requestId, expiresAt }: Pick<Hold, "requestId" | "expiresAt">,
    now: number,
  ): HoldChange {
    const hold = {
      id: holdId,
      requestId,
      keyId,
      endpoint,
      amount: tiers ? this.tierPricing.getHoldAmount(endpoint, tiers) : amount,
      tiers,
      heldAt: now,
      expiresAt,
      terms,
      dailyCap,
    };
    const change = transitionHold(previousHold, { type: "open", hold }, this.getAvailableAmount());
    return this.dailySpend.enforceCap(previousHold, change);
  }

  /** Computes the change for raising a running hold, or its rejection. Writes nothing. */
  planExtension(hold: Hold | undefined, { requestId, amount }: HoldExtension): HoldChange {
    const change = transitionHold(
      hold,
      { type: "extend", requestId, amount },
      this.getAvailableAmount(),
    );
    return this.dailySpend.enforceCap(hold, change);
  }

  applyHoldEvent(previousHold: Hold | undefined, event: HoldEvent, now: number): HoldChange {
    const change = transitionHold(
      previousHold,
      this.dailySpend.addMaxCharge(previousHold, this.#addTierPrice(previousHold, event)),
      this.getAvailableAmount(),
    );
    this.saveHoldChange(previousHold, change, now);
    return change;
  }

  saveHoldChange(
    previousHold: Hold | undefined,
    { hold: nextHold }: HoldChange,
    now: number,
  ): void {
    if (nextHold === previousHold) return;
    const minAvailableBalance = Math.min(0, this.getAvailableBalance());
    this.#allocateFunds(previousHold, nextHold, now);
    if (nextHold?.status === "charged") nextHold.chargeEntryId = this.ledger.getLastId() + 1;
    this.holds.replaceHold(previousHold, nextHold, now);
    if (previousHold) this.dailySpend.addHold(previousHold, -1);
    if (nextHold) this.dailySpend.addHold(nextHold, 1);
    if (nextHold && ["charged", "settled", "released"].includes(nextHold.status)) {
      this.#recordCharge(nextHold, now);
    } else if (nextHold?.status === "refunded" && previousHold?.status === "charged") {
      // A charge of 0 with nothing uncollected took a position in a free tier.
      if (previousHold.charged > 0 || !previousHold.uncollected)
        recordRefund(this, previousHold, now);
    }
    if (this.getAvailableBalance() < minAvailableBalance)
      throw new Error(
        `Holds exceed the balance and credit limit by ${-this.getAvailableBalance()}.`,
      );
    // A hold returns the credit that it did not spend, which may have expired meanwhile.
    this.expireCredits(now);
    // Returned credit first repays any debt, as new credit does.
    this.expiringCredits.limitTotal(this.ledger.getBalance());
  }

  /** Appends an entry, dated `time`, for each credit that has expired by then. */
  expireCredits(time: number): void {
    for (const { amount } of this.expiringCredits.removeExpired(time))
      this.ledger.appendExpiry(amount, time);
  }

  /** Stores what is otherwise derived from recent ledger entries, before they are moved or copied. */
  writeCheckpoint(): void {
    this.runningHolds.deleteChargedHolds();
    this.statements.writeCheckpoint();
  }

  /** Persists in-memory changes. Must be called before the transaction ends. */
  flushChanges(): void {
    const portions = this.expiringCredits.getPortions();
    this.statements.flushCheckpoint();
    const totals: RunningTotals = {
      allowance: this.allowance.exportState(),
      expiringCredits: portions.length > 0 ? portions : undefined,
      dailySpend: this.dailySpend.flushAmounts(),
    };
    this.runningHolds.flushPages(JSON.stringify(totals));
  }

  #recordCharge(hold: Hold, now: number): void {
    // An unpriced request's hold exists only to carry its usage.
    if (!hold.tiers && hold.amount + hold.charged + (hold.uncollected ?? 0) === 0) return;
    this.ledger.appendCharge(hold, now);
    if (hold.status === "released") return;
    this.tierPricing.recordCharge(hold);
    if (hold.fromCredits)
      this.statements.addSpentCredits(
        this.statements.getOpenStatement().lines.get(hold.endpoint),
        hold.fromCredits,
      );
    const underfunded = this.tierPricing.findUnderfundedHold(hold);
    if (!underfunded) return;
    const { hold: openHold, amount } = underfunded;
    const raisedAmount = Math.min(amount, openHold.amount + this.getAvailableAmount());
    const change = this.dailySpend.enforceCap(openHold, {
      hold: { ...openHold, amount: raisedAmount },
    });
    this.saveHoldChange(openHold, change, now);
  }

  #addTierPrice(hold: Hold | undefined, event: HoldEvent): HoldEvent {
    if (!hold?.tiers || !("charge" in event)) return event;
    return { ...event, tierPrice: this.tierPricing.getNextPrice(hold.endpoint, hold.tiers) };
  }

  /** Spends the allowance, then expiring credits. An open hold keeps its split unless it is extended. */
  #allocateFunds(previousHold: Hold | undefined, nextHold: Hold | undefined, now: number): void {
    const isExtended = previousHold?.amount !== nextHold?.amount;
    if (isHoldOpen(previousHold) && isHoldOpen(nextHold) && !isExtended) return;
    const amount = nextHold ? getReservedAmount(nextHold) + nextHold.charged : 0;
    const drawn = this.allowance.drawFunds(
      amount,
      {
        previouslyDrawn: previousHold?.fromAllowance ?? 0,
        held: getReservedAmount(previousHold),
        heldAt: previousHold?.heldAt ?? 0,
      },
      now,
    );
    const fromCredits = this.expiringCredits.drawFunds(amount - drawn, previousHold?.fromCredits);
    if (!nextHold) return;
    nextHold.fromAllowance = drawn;
    nextHold.fromCredits = fromCredits;
  }
}
