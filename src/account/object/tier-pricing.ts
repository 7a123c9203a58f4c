/**
 * A tiered request is priced when it is charged, by the number of charges before it. Its hold covers
 * the position that it gets if every open hold is charged first.
 */
import { getMaxTierPrice, getTierPrice, type Tier } from "../../policy/tiers.ts";
import type { Hold } from "../hold.ts";
import { countChargedRequests, type OpenLine } from "../statement.ts";
import type { HoldStore } from "./hold-store.ts";
import type { Statements } from "./statements.ts";

export class TierPricing {
  readonly #statements: Statements;
  readonly #holds: HoldStore;

  constructor(statements: Statements, holds: HoldStore) {
    this.#statements = statements;
    this.#holds = holds;
  }

  getHoldAmount(endpoint: string, tiers: Tier[]): number {
    return this.#getMaxPrice(endpoint, tiers, this.#holds.countOpenHolds(endpoint) + 1);
  }

  getNextPrice(endpoint: string, tiers: Tier[]): number {
    return this.#getMaxPrice(endpoint, tiers, 1);
  }

  /** Call after `hold` is charged. A refund needs the tiers, which the ledger does not record. */
  recordCharge({ endpoint, tiers }: Hold): void {
    const previousTiers = this.#statements.getOpenStatement().lines.get(endpoint)?.tiers;
    if (tiers !== previousTiers && JSON.stringify(tiers) !== JSON.stringify(previousTiers))
      this.#statements.updateLine(endpoint, { tiers });
  }

  /**
   * If a hold is charged before an older one that reserved a lower price, the older hold now needs the
   * higher price. Returns the older hold and the amount that it needs.
   */
  findUnderfundedHold({ endpoint, tiers, amount, charged }: Hold) {
    if (!tiers || amount <= charged) return undefined;
    const openCount = this.#holds.countOpenHolds(endpoint);
    const neededAmount = Math.min(amount, this.#getMaxPrice(endpoint, tiers, openCount));
    if (openCount === 0 || neededAmount <= charged) return undefined;
    const hold = this.#holds.findSmallestOpenHold(endpoint);
    return hold?.tiers && hold.amount < neededAmount ? { hold, amount: neededAmount } : undefined;
  }

  /**
   * A refund frees the period's last position, whichever position `hold` had. Returns what must be
   * credited beyond the refund of `hold.charged`, which is negative if prices fall.
   */
  computeRefundCorrection({ charged, uncollected }: Hold, line: OpenLine | undefined): number {
    // A charge that was reduced by the origin or by insufficient funds is refunded with no
    // correction.
    if (uncollected || !line?.tiers?.some(({ call }) => call === charged)) return 0;
    const lastPrice = getTierPrice(line.tiers, countChargedRequests(line));
    return lastPrice - charged;
  }

  /** Returns the highest price among the next `requestCount` positions. */
  #getMaxPrice(endpoint: string, tiers: Tier[], requestCount: number): number {
    const chargedCount = this.#statements.getChargedCount(endpoint);
    return getMaxTierPrice(tiers, chargedCount + 1, chargedCount + requestCount);
  }
}
