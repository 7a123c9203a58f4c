import { type CounterState, isLeaseOpen, type Lease } from "../../limits/counter-state.ts";
import type { Host } from "../../runtime/host.ts";

/** Maximum wait for a recalled lease. The decision then counts the lease as used. */
export const RECALL_TIMEOUT_MS = 1000;

/** The object's ends of the recall channels, by lease id. */
export interface RecallChannels {
  isOpen(leaseId: string): boolean;
  closeChannel(leaseId: string): void;
}

/** Recalls exclusive leases by closing their channels, and waits for their returns. */
export class LeaseRecall {
  readonly #channels: RecallChannels;
  readonly #host: Host;
  readonly #waiters = new Set<() => void>();

  constructor(channels: RecallChannels, host: Host) {
    this.#channels = channels;
    this.#host = host;
  }

  /**
   * Recalls the exclusive leases on `counter`, except those of `exemptClientId`. Returns true if
   * one of them may still be returned within its timeout.
   */
  recallLeases(counter: CounterState, exemptClientId?: string): boolean {
    let isPending = false;
    for (const lease of counter.leases) {
      if (!lease.isExclusive || (exemptClientId && lease.id.startsWith(exemptClientId))) continue;
      const now = this.#host.now();
      if (lease.recalledAt === undefined && this.#mayHaveHolder(lease, now)) {
        lease.recalledAt = now;
        // Ends the streak, so that a renewal that is already in flight is denied.
        counter.affinity.endStreak();
        this.#channels.closeChannel(lease.id);
      }
      isPending ||= lease.recalledAt !== undefined && now < lease.recalledAt + RECALL_TIMEOUT_MS;
    }
    return isPending;
  }

  /** Resolves when `isPending` returns false after a return, or after `RECALL_TIMEOUT_MS`. */
  waitForReturns(isPending: () => boolean): Promise<void> {
    return new Promise((resolve) => {
      const endWait = () => {
        cancelTimer();
        this.#waiters.delete(checkReturns);
        resolve();
      };
      const checkReturns = () => isPending() || endWait();
      const cancelTimer = this.#host.setTimer(RECALL_TIMEOUT_MS, endWait);
      this.#waiters.add(checkReturns);
    });
  }

  /** Call after leases have been returned. */
  notifyWaiters(): void {
    for (const checkReturns of this.#waiters) checkReturns();
  }

  #mayHaveHolder(lease: Lease, now: number): boolean {
    return isLeaseOpen(lease, now) || this.#channels.isOpen(lease.id);
  }
}
