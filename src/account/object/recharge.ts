import { NEVER } from "../../runtime/object-storage.ts";
import type { Outbox } from "../../webhooks/object/outbox.ts";
import type { AccountConfig } from "../messages.ts";
import type { Funds } from "./funds.ts";

/** A period during which the available funds are low. */
interface LowBalanceEpisode {
  /** The end of the cooldown. */
  quietUntil: number;
  /**
   * The price of the rejected request, if any. This price never triggers a second `balance.low`.
   */
  wanted: number;
  /** The previous episode's webhook is still undelivered, so this episode's is deferred. */
  isUntold?: boolean;
}

/** Time for the billing system to process a webhook that was just delivered. */
const RECHECK_DELAY_MS = 5000;

/** Decides when to send `balance.low`. */
export class AutoRecharge {
  readonly #kv: SyncKvStorage;
  readonly #funds: Funds;
  readonly #outbox: Outbox;
  readonly #cooldownMs: number;
  #episode: LowBalanceEpisode | undefined;

  constructor(kv: SyncKvStorage, funds: Funds, outbox: Outbox, cooldownMs: number) {
    this.#kv = kv;
    this.#funds = funds;
    this.#outbox = outbox;
    this.#cooldownMs = cooldownMs;
    this.#episode = kv.get<LowBalanceEpisode>("lowFunds");
  }

  /** Returns the end of the cooldown, or `NEVER` if no episode is open. */
  getCooldownEnd(): number {
    return this.#episode?.quietUntil ?? NEVER;
  }

  /** `rejectedPrice` is the price of a request just rejected for insufficient funds, or 0. */
  isNotificationDue({ recharge }: AccountConfig, rejectedPrice: number, now: number): boolean {
    if (!recharge || !this.#outbox.isEnabled || now < (this.#episode?.quietUntil ?? 0))
      return false;
    return (
      this.#funds.getAvailableAmount() <
      Math.max(recharge.threshold, rejectedPrice, this.#getUnreportedPrice())
    );
  }

  notifyLowBalance({ id, recharge }: AccountConfig, rejectedPrice: number, now: number): void {
    // Webhooks queued while the receiver is unavailable would each trigger a payment.
    const isPending = this.#outbox.hasPendingMessage("balance.low");
    if (!isPending) {
      this.#outbox.enqueueMessage(
        "balance.low",
        { org: id, ...this.#funds.getTotals(), ...recharge },
        now,
      );
    }
    const wanted = Math.max(rejectedPrice, this.#getUnreportedPrice());
    const isUntold = isPending && (!this.#episode || this.#episode.isUntold);
    this.#episode = isUntold
      ? {
          quietUntil: Math.max(now, this.#outbox.getDueTime()) + RECHECK_DELAY_MS,
          wanted,
          isUntold,
        }
      : { quietUntil: now + this.#cooldownMs, wanted };
    this.#kv.put("lowFunds", this.#episode);
  }

  /**
   * Only a credit or the cooldown ends an episode. If a released hold ended it, the next
   * hold would trigger another `balance.low`.
   */
  clearLowBalanceIfFunded({ recharge }: AccountConfig, now: number): void {
    if (!this.#episode) return;
    const isEnabled = recharge && this.#outbox.isEnabled;
    // A credit below the rejected price keeps the cooldown, so retries cannot request more payments.
    const price =
      now < this.#episode.quietUntil ? this.#episode.wanted : this.#getUnreportedPrice();
    if (isEnabled && this.#funds.getAvailableAmount() < Math.max(recharge.threshold, price)) return;
    this.#endEpisode();
  }

  /**
   * Call when auto-recharge is disabled or the organization is not active: no payment may be
   * requested.
   */
  cancelRecharge(): void {
    this.#outbox.discardMessages("balance.low");
    if (this.#episode) this.#endEpisode();
  }

  /** The price of a rejected request for which no message has been queued yet, or 0. */
  #getUnreportedPrice(): number {
    return this.#episode?.isUntold ? this.#episode.wanted : 0;
  }

  #endEpisode(): void {
    this.#episode = undefined;
    this.#kv.delete("lowFunds");
  }
}
