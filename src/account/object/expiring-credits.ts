import { NEVER } from "../../runtime/object-storage.ts";
import type { CreditPortion } from "../hold.ts";

export const sumPortions = (portions: CreditPortion[]) =>
  portions.reduce((sum, { amount }) => sum + amount, 0);

export const negatePortions = (portions: CreditPortion[]) =>
  portions.map(({ expiresAt, amount }) => ({ expiresAt, amount: -amount }));

/** Returns the total for each expiry time, earliest first, without totals of 0. */
export function mergePortions(portions: CreditPortion[]): CreditPortion[] {
  return [...Map.groupBy(portions, ({ expiresAt }) => expiresAt)]
    .map(([expiresAt, group]) => ({ expiresAt, amount: sumPortions(group) }))
    .filter(({ amount }) => amount !== 0)
    .sort((left, right) => left.expiresAt - right.expiresAt);
}

/** Splits `portions` into the first `amount` and the rest. */
function splitPortions(portions: CreditPortion[], amount: number) {
  const [taken, rest]: [CreditPortion[], CreditPortion[]] = [[], []];
  let neededAmount = amount;
  for (const { expiresAt, amount: available } of portions) {
    const takenAmount = Math.min(available, neededAmount);
    neededAmount -= takenAmount;
    if (takenAmount > 0) taken.push({ expiresAt, amount: takenAmount });
    if (takenAmount < available) rest.push({ expiresAt, amount: available - takenAmount });
  }
  return { taken, rest };
}

/** The parts of the balance that expire and are neither spent nor on hold, earliest first. */
export class ExpiringCredits {
  #portions: CreditPortion[];

  constructor(portions: CreditPortion[] = []) {
    this.#portions = portions;
  }

  getPortions(): CreditPortion[] {
    return this.#portions;
  }

  getNextExpiry(): number {
    return this.#portions[0]?.expiresAt ?? NEVER;
  }

  addPortions(portions: CreditPortion[]): void {
    this.#portions = mergePortions([...this.#portions, ...portions]);
  }

  /** Returns `previouslyDrawn` to the credits, then draws up to `amount`, and returns that draw. */
  drawFunds(amount: number, previouslyDrawn?: CreditPortion[]): CreditPortion[] | undefined {
    if (previouslyDrawn) this.addPortions(previouslyDrawn);
    if (this.#portions.length === 0) return undefined;
    const { taken, rest } = splitPortions(this.#portions, amount);
    this.#portions = rest;
    return taken.length > 0 ? taken : undefined;
  }

  /** Spends the credits, earliest first, until at most `maxTotal` remains. */
  limitTotal(maxTotal: number): void {
    if (this.#portions.length === 0) return;
    this.drawFunds(Math.max(0, sumPortions(this.#portions) - Math.max(0, maxTotal)));
  }

  /** Removes and returns the portions that have expired at `time`. */
  removeExpired(time: number): CreditPortion[] {
    if (time < this.getNextExpiry()) return [];
    return this.#portions.splice(
      0,
      this.#portions.findLastIndex(({ expiresAt }) => expiresAt <= time) + 1,
    );
  }
}
