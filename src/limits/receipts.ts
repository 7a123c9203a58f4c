/** A Counter's records of recent messages, which make each message idempotent and cancellable. */

interface Receipt {
  id: number;
  attempt: number;
  decidedAt: number;
  /** The cost that the message's requests added to each of its limits. */
  added: number[];
}

export interface ClientReceipts {
  clientId: string;
  /** Messages with a lower id were acknowledged, so one that arrives now is a delayed duplicate. */
  oldestOpenId: number;
  receipts: Receipt[];
}

/**
 * A client's last receipt is never acknowledged, so receipts this old are evicted above
 * `MIN_RETAINED_RECEIPTS`.
 */
const RECEIPT_TTL_MS = 60_000;
const MIN_RETAINED_RECEIPTS = 32;
/** Bounds row size. A message whose receipt was evicted can no longer be cancelled. */
const MAX_RECEIPTS = 4096;

export class Receipts {
  /** Ordered by last write, oldest first. */
  readonly #clients: Map<string, ClientReceipts>;

  constructor(clients: ClientReceipts[] = []) {
    this.#clients = new Map(clients.map((client) => [client.clientId, client]));
  }

  listClients(): ClientReceipts[] {
    return [...this.#clients.values()];
  }

  findReceipt(clientId: string, id: number): Receipt | undefined {
    return this.#clients.get(clientId)?.receipts.findLast((receipt) => receipt.id === id);
  }

  /**
   * Whether `attempt` is a duplicate or is superseded by a later one, and so must have no effect.
   */
  isSuperseded(clientId: string, id: number, attempt: number): boolean {
    const oldestOpenId = this.#clients.get(clientId)?.oldestOpenId ?? 0;
    return id < oldestOpenId || attempt <= (this.findReceipt(clientId, id)?.attempt ?? 0);
  }

  addReceipt(clientId: string, oldestOpenId: number, receipt: Receipt): void {
    const existingClient = this.#clients.get(clientId);
    const minOpenId = Math.max(oldestOpenId, existingClient?.oldestOpenId ?? 0);
    const openReceipts = (existingClient?.receipts ?? []).filter(
      ({ id }) => id >= minOpenId && id !== receipt.id,
    );
    this.#clients.delete(clientId);
    this.#clients.set(clientId, {
      clientId,
      oldestOpenId: minOpenId,
      receipts: [...openReceipts, receipt],
    });
  }

  /** Adds the receipts that another object kept for counters that have moved here. */
  mergeClients(clients: ClientReceipts[]): void {
    for (const { clientId, oldestOpenId, receipts } of clients) {
      for (const receipt of receipts) {
        if (!this.isSuperseded(clientId, receipt.id, receipt.attempt))
          this.addReceipt(clientId, oldestOpenId, receipt);
      }
    }
  }

  trimReceipts(now: number): void {
    let receiptCount = 0;
    for (const { receipts } of this.#clients.values()) receiptCount += receipts.length;
    for (const { clientId, receipts } of this.#clients.values()) {
      const isExpired = receipts.every(({ decidedAt }) => decidedAt < now - RECEIPT_TTL_MS);
      if (receiptCount <= (isExpired ? MIN_RETAINED_RECEIPTS : MAX_RECEIPTS)) return;
      this.#clients.delete(clientId);
      receiptCount -= receipts.length;
    }
  }
}
