import { getWindowStart } from "../../limits/window.ts";
import type { AccountConfig } from "../messages.ts";

export interface AllowanceState {
  periodStart: number;
  /** Amount charged or held. It carries over a plan change. */
  used: number;
  /** The time at which `used` last changed. */
  drawnAt?: number;
}

/** The funds that a plan grants per billing month. They do not roll over. */
export class Allowance {
  #state: AllowanceState;
  #amount = 0;

  constructor(state: AllowanceState = { periodStart: 0, used: 0 }) {
    this.#state = state;
  }

  getRemainingAmount(): number {
    return Math.max(0, this.#amount - this.#state.used);
  }

  get isInUse(): boolean {
    return this.#amount > 0 || this.#state.used > 0;
  }

  /** Starts a new period if one is due. No write is needed, since the period is recomputed on load. */
  refreshPeriod({ allowance = 0, months = "month" }: AccountConfig, now: number): void {
    this.#amount = allowance;
    if (!this.isInUse) return;
    const windowStart = getWindowStart(months, now);
    if (windowStart <= this.#state.periodStart) return;
    // An anchor edit can put `windowStart` before holds that the previous period counted.
    const periodStart = Math.max(windowStart, (this.#state.drawnAt ?? 0) + 1);
    if (periodStart <= now) this.#state = { periodStart, used: 0 };
  }

  /**
   * Covers as much of `amount` as possible, and returns that part. `previouslyDrawn` is what the
   * same hold drew at `heldAt`: it stays usable after the period ends, but is refunded only within
   * its period. A new period covers only the excess over `held`.
   */
  drawFunds(
    amount: number,
    { previouslyDrawn, held, heldAt }: { previouslyDrawn: number; held: number; heldAt: number },
    now: number,
  ): number {
    const isCurrentPeriod = heldAt >= this.#state.periodStart;
    const extra = isCurrentPeriod
      ? this.getRemainingAmount()
      : Math.min(this.getRemainingAmount(), Math.max(0, amount - held));
    const drawn = Math.min(amount, previouslyDrawn + extra);
    const delta = isCurrentPeriod ? drawn - previouslyDrawn : Math.max(0, drawn - previouslyDrawn);
    this.#state.used += delta;
    if (delta !== 0) this.#state.drawnAt = now;
    return drawn;
  }

  /** Undoes up to `amount` of this period's draws. A negative `amount` is drawn again. */
  returnFunds(amount: number): void {
    this.#state.used = Math.max(0, this.#state.used - amount);
  }

  /** Returns the state to store, or undefined if no allowance has ever applied. */
  exportState(): AllowanceState | undefined {
    if (this.#state.used < 0)
      throw new Error(`allowance.used must be >= 0, got ${this.#state.used}.`);
    return this.#state.periodStart > 0 ? this.#state : undefined;
  }
}
