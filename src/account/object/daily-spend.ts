import type { Failure } from "../../http/failure.ts";
import { DAY_MS } from "../../limits/window.ts";
import { NEVER, queryFirstRow } from "../../runtime/object-storage.ts";
import { getReservedAmount, type Hold, type HoldChange, type HoldEvent } from "../hold.ts";
import type { HoldStore } from "./hold-store.ts";

const MAX_PENDING_AMOUNTS = 32;

/** An amount that has not been added to the table `daily_spend` yet. */
export type PendingSpend = [day: number, keyId: string, amount: number];

const toEpochDay = (time: number) => Math.floor(time / DAY_MS);

/** The amount that each key has been charged or has on hold, by the UTC day on which it was held. */
export class DailySpend {
  readonly #sql: SqlStorage;
  readonly #holds: HoldStore;
  /** By day, then by key. `Funds` stores them in one row, with the running holds. */
  readonly #pendingAmounts = new Map<number, Map<string, number>>();
  #lastSweptDay: number | undefined;

  constructor(sql: SqlStorage, holds: HoldStore, pendingAmounts: PendingSpend[] = []) {
    this.#sql = sql;
    this.#holds = holds;
    for (const [day, keyId, amount] of pendingAmounts) this.addAmount(keyId, amount, day * DAY_MS);
  }

  /** Returns the key's total for the day that contains `time`. */
  getAmount(keyId: string, time: number): number {
    const day = toEpochDay(time);
    const query = "SELECT amount FROM daily_spend WHERE day = ? AND key_id = ?";
    const stored = queryFirstRow<{ amount: number }>(this.#sql, query, day, keyId);
    return (stored?.amount ?? 0) + (this.#pendingAmounts.get(day)?.get(keyId) ?? 0);
  }

  addAmount(keyId: string, amount: number, heldAt: number): void {
    const day = toEpochDay(heldAt);
    const amountByKey = this.#pendingAmounts.get(day) ?? new Map<string, number>();
    this.#pendingAmounts.set(day, amountByKey.set(keyId, (amountByKey.get(keyId) ?? 0) + amount));
  }

  /** Adds what `hold` reserves or was charged. A `sign` of -1 subtracts it. */
  addHold(hold: Hold, sign: 1 | -1): void {
    this.addAmount(hold.keyId, sign * (getReservedAmount(hold) + hold.charged), hold.heldAt);
  }

  /** Bounds a charge above the amount held by what remains of the cap on the hold's own day. */
  addMaxCharge(hold: Hold | undefined, event: HoldEvent): HoldEvent {
    if (
      typeof hold?.dailyCap !== "number" ||
      !("charge" in event) ||
      event.charge <= getReservedAmount(hold)
    )
      return event;
    const remainingCap = Math.max(0, hold.dailyCap - this.getAmount(hold.keyId, hold.heldAt));
    return { ...event, maxCharge: getReservedAmount(hold) + remainingCap };
  }

  /** Rejects `change` if the amount that it adds exceeds the cap on the hold's own day. */
  enforceCap(previousHold: Hold | undefined, change: HoldChange): HoldChange {
    const { hold } = change;
    const addedAmount = getReservedAmount(hold) - getReservedAmount(previousHold);
    if (typeof hold?.dailyCap !== "number" || addedAmount <= 0) return change;
    const excess = this.getAmount(hold.keyId, hold.heldAt) + addedAmount - hold.dailyCap;
    const rejection: Failure = { code: "key_daily_cap_reached", extras: { amount_needed: excess } };
    return excess > 0 ? { hold: previousHold, rejection } : change;
  }

  /** Returns the amounts that the caller must store. Above `MAX_PENDING_AMOUNTS`, writes them to the table instead. */
  flushAmounts(): PendingSpend[] | undefined {
    const amounts = this.#listPendingAmounts();
    if (amounts.length > 0 && amounts.length <= MAX_PENDING_AMOUNTS) return amounts;
    this.#writePendingAmounts();
    return undefined;
  }

  /**
   * Once a day, deletes the totals of earlier days that no hold can be charged against any more.
   * Returns the time of the next sweep. Must be called inside a transaction.
   */
  deleteExpired(now: number): number {
    const today = toEpochDay(now);
    if (this.#pendingAmounts.keys().some((day) => day < today)) this.#writePendingAmounts();
    const hasRowsBefore = (day: number) =>
      queryFirstRow(this.#sql, "SELECT 1 FROM daily_spend WHERE day < ? LIMIT 1", day) !==
      undefined;
    if (today !== this.#lastSweptDay && hasRowsBefore(today)) {
      const query = `DELETE FROM daily_spend WHERE day < ?
        AND (day, key_id) NOT IN (SELECT value ->> 0, value ->> 1 FROM json_each(?))`;
      this.#sql.exec(query, today, JSON.stringify(this.#holds.listChargeableDays()));
      this.#lastSweptDay = today;
    }
    return this.#pendingAmounts.size > 0 || hasRowsBefore(today + 1) ? (today + 1) * DAY_MS : NEVER;
  }

  #listPendingAmounts(): PendingSpend[] {
    const amounts: PendingSpend[] = [];
    for (const [day, amountByKey] of this.#pendingAmounts) {
      for (const [keyId, amount] of amountByKey) amounts.push([day, keyId, amount]);
    }
    return amounts;
  }

  #writePendingAmounts(): void {
    const query =
      "INSERT INTO daily_spend VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET amount = amount + excluded.amount";
    for (const [day, keyId, amount] of this.#listPendingAmounts()) {
      if (amount !== 0) this.#sql.exec(query, day, keyId, amount);
    }
    this.#pendingAmounts.clear();
  }
}
