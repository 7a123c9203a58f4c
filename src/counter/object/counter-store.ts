import { CounterState, type LimitCounter } from "../../limits/counter-state.ts";
import { decideMessage } from "../../limits/decide.ts";
import {
  adoptCounter,
  clearHandoff,
  extendForwarding,
  handOffCounter,
  needsAdoption,
} from "../../limits/handoff.ts";
import type {
  Batch,
  DecideResponse,
  Limit,
  Message,
  ReservationUpdate,
} from "../../limits/messages.ts";
import type { ClientReceipts } from "../../limits/receipts.ts";
import { cancelReservations } from "../../limits/reservations.ts";
import { isSubjectRow } from "../../limits/subjects.ts";
import { type CounterId, RowCache, type RowStorage } from "./row-cache.ts";
import { decodeCounter, encodeCounter, type StoredCounter } from "./stored-row.ts";

export interface Count {
  used: number;
  leased: number;
  /** Time until the oldest entry expires, or until a full window has capacity. */
  resetMs: number;
}

/** One counter as it is transferred, with the receipts of its row. Undefined if it was skipped. */
export type HandedOffCounter = { counter: StoredCounter; receipts: ClientReceipts[] } | undefined;

/**
 * Selects the row that stores receipts. Prefers a key's row, so that receipts move with the key's
 * counters, and then the longest id: the fewest budgets share that row, so it has the fewest
 * receipts.
 */
function getReceiptRowId(limits: Limit[]): string {
  let [bestRow, bestRank] = ["", Number.NEGATIVE_INFINITY];
  for (const { row, isDetached } of limits) {
    const rank = isSubjectRow(row) ? 0 : row.startsWith("/") ? -1 / row.length : row.length;
    if (!isDetached && rank > bestRank) [bestRow, bestRank] = [row, rank];
  }
  return bestRow;
}

/** One object's counters. Decisions are made in memory and persisted before the response is sent. */
export class CounterStore {
  readonly #rows: RowCache;

  constructor(storage: RowStorage) {
    this.#rows = new RowCache(storage);
  }

  decideBatch(batch: Batch, time: number): DecideResponse[] {
    return this.#rows.runTransaction(() =>
      batch.messages.map((message) => this.#applyWithinSubjectBound(batch, message, time)),
    );
  }

  /** Returns the usage of each of `limits`. It writes no row. */
  getCounts(limits: Limit[], time: number): Count[] {
    return this.#mapCounters(limits, time, ({ limit: { limit, window }, counter }, now) => {
      const settledLog = counter.getSettledLog(now);
      const used = settledLog.getUsage(window, now);
      const resetMs =
        used > 0 ? settledLog.getMsUntilUsageAtMost(Math.min(used, limit) - 1, window, now) : 0;
      return { used, leased: counter.getWorstCaseLog(now).getUsage(window, now) - used, resetMs };
    });
  }

  resetCounters(limits: Limit[], time: number): void {
    this.#mapCounters(limits, time, ({ limit, counter }, now) => {
      if (counter.expiresAt === 0) return;
      counter.resetUsage(limit, now);
      counter.incrementVersion(now);
      this.#rows.markDirty([limit]);
    });
  }

  /** The counter is valid until the next transaction. Changes to it are not persisted. */
  peekCounter(id: CounterId): CounterState {
    return this.#rows.getCounter(id);
  }

  /** Transfers the counters of `limits` to `move.to`. A retry returns the same counts. */
  handOffCounters(limits: Limit[], skipsEmpty: boolean, time: number): HandedOffCounter[] {
    return this.#mapCounters(limits, time, ({ limit, counter }, now) => {
      if (!limit.move || (skipsEmpty && counter.expiresAt === 0)) return undefined;
      handOffCounter(counter, limit.move, now);
      this.#rows.markDirty([limit]);
      const clients = this.#rows.getRow(limit.row).receipts.listClients();
      return { counter: encodeCounter(limit.name, counter), receipts: clients };
    });
  }

  /** `handedOff` is the result of the previous object's `handOffCounters`, in the order of `limits`. */
  adoptCounters(limits: Limit[], handedOff: HandedOffCounter[], time: number): void {
    this.#mapCounters(limits, time, ({ limit, counter }, now, index) => {
      const previous = handedOff[index];
      if (!previous || !limit.move || !needsAdoption(counter, limit.move)) return;
      adoptCounter(counter, decodeCounter(previous.counter), limit.move, now);
      counter.extendExpiry(limit.window);
      counter.incrementVersion(now);
      this.#rows.getRow(limit.row).receipts.mergeClients(previous.receipts);
      this.#rows.markDirty([limit]);
    });
  }

  /** Reclaims counters whose forwarding has expired. Their counts have expired too. */
  reclaimCounters(limits: Limit[], time: number): void {
    this.#mapCounters(limits, time, ({ limit, counter }) => {
      clearHandoff(counter);
      this.#rows.markDirty([limit]);
    });
  }

  /** Keeps the forwarding records of `limits` for the reservations in `updates`. */
  retainForwarding(limits: Limit[], updates: ReservationUpdate[], time: number): void {
    this.#mapCounters(limits, time, ({ limit, counter }, now) => {
      if (counter.handoff && extendForwarding(counter, updates, now)) this.#rows.markDirty([limit]);
    });
  }

  /** Call after changing rows in storage. */
  clearCache(): void {
    this.#rows.clearRows();
  }

  #mapCounters<T>(
    limits: Limit[],
    time: number,
    callback: (limitCounter: LimitCounter, now: number, index: number) => T,
  ): T[] {
    return this.#rows.runTransaction(() => {
      const now = this.#rows.getMonotonicTime(limits, time);
      return this.#getCounters(limits).map((limitCounter, index) =>
        callback(limitCounter, now, index),
      );
    });
  }

  /** A detached limit gets an empty counter that is never stored, and rejects nothing. */
  #getCounters(limits: Limit[]): LimitCounter[] {
    return limits.map((limit) =>
      limit.isDetached
        ? { limit: { ...limit, limit: Number.MAX_SAFE_INTEGER }, counter: new CounterState() }
        : { limit, counter: this.#rows.getCounter(limit) },
    );
  }

  /** A subject that cannot be stored is rejected, unless only shadow and soft limits count it. */
  #applyWithinSubjectBound(batch: Batch, message: Message, time: number): DecideResponse {
    const excessRows = this.#rows.findExcessSubjectRows(message.limits);
    if (!excessRows) return this.#applyMessage(batch, message, time);
    const limits = message.limits.map((limit) =>
      excessRows.has(limit.row) ? { ...limit, isDetached: true } : limit,
    );
    const isEnforced = limits.some(
      ({ row, shadow, softLimit }) => excessRows.has(row) && !shadow && !softLimit,
    );
    if (!isEnforced) return this.#applyMessage(batch, { ...message, limits }, time);
    return {
      ...this.#applyMessage(batch, { ...message, limits, costs: [] }, time),
      rejected: { indexes: [...message.costs.keys()], forecasts: [], isSubjectsFull: true },
    };
  }

  #applyMessage({ clientId, oldestOpenId }: Batch, message: Message, time: number): DecideResponse {
    const { id, attempt, limits } = message;
    const now = this.#rows.getMonotonicTime(limits, time);
    const { receipts } = this.#rows.getRow(getReceiptRowId(limits));
    // The sender no longer awaits the response to a superseded attempt.
    if (receipts.isSuperseded(clientId, id, attempt)) return { snapshots: [] };

    const counters = this.#getCounters(limits);
    const previousReceipt = receipts.findReceipt(clientId, id);
    for (const [index, limitCounter] of previousReceipt ? counters.entries() : []) {
      const { limit, counter } = limitCounter;
      const amount = previousReceipt?.added[index];
      if (amount) counter.cancelUsage(previousReceipt.decidedAt, amount, limit.window, now);
      if (message.reserve) cancelReservations(limitCounter, message.reserve.id);
    }
    const request: Message = previousReceipt
      ? {
          ...message,
          outageUses: undefined,
          refunds: undefined,
          cancelled: message.cancelled && [],
        }
      : message;
    const { response, changed, added } = decideMessage(request, clientId, counters, now);
    // Even a retry that changes nothing leaves a receipt, in case the first attempt arrives later.
    if (changed || attempt > 1) {
      receipts.addReceipt(clientId, oldestOpenId, { id, attempt, decidedAt: now, added });
      this.#rows.markDirty(limits.filter(({ isDetached }) => !isDetached));
    }
    return response;
  }
}
