import type { Host } from "./host.ts";
import { TimeoutError } from "./timeout.ts";

/**
 * Below `MAX_RPCS_IN_FLIGHT`, each request has its own RPC, because queueing adds a round trip.
 */
export const MAX_RPCS_IN_FLIGHT = 4;

/**
 * A low-latency object would receive many small batches. So once a queue has formed, the next batch
 * is delayed in proportion to the size of the previous one.
 */
const BATCH_DELAY_MS_PER_ITEM = 0.5;
const MAX_BATCH_DELAY_MS = 10;

/** The runtime cancels a request that only awaits another request, so each waiter keeps a timer. */
const WATCHDOG_INTERVAL_MS = 2000;
/** Longer than every timeout: the request that sent the RPC must have been terminated. */
const MAX_WATCHDOG_TICKS = 12;

interface BatchQueueOptions<Item, H extends Host> {
  /**
   * Makes one RPC and stores each item's result on the item, as a plain value that another request
   * can read. `releaseItem` resolves an item that turns out not to need the RPC.
   */
  sendBatch(items: Item[], host: H, releaseItem: (index: number) => void): Promise<void>;
  /** The fraction of one batch that `item` occupies, where 1 is a full batch. */
  getBatchFraction(item: Item): number;
  /** While it returns true, one RPC is in flight, because more would only lengthen the object's queue. */
  isObjectBusy?(): boolean;
  /** Replaces the default delay after a batch of several items. */
  batchDelayMs?: number;
  /** How long the first item of a batch waits for further items. */
  getLingerMs?(host: H): number;
}

interface Waiter<Item> {
  item: Item;
  isSent: boolean;
  outcome?: { error?: unknown };
  wake?: () => void;
}

function settleWaiter(waiter: Waiter<unknown> | undefined, outcome: { error?: unknown }): void {
  if (!waiter || waiter.outcome) return;
  waiter.outcome = outcome;
  waiter.wake?.();
}

const waitForWakeup = (waiter: Waiter<unknown>) =>
  new Promise<void>((resolve) => {
    waiter.wake = resolve;
  });

/**
 * Limits the RPCs in flight from one isolate to one object. Items queued at the limit are batched
 * into the next RPC. The request at the head of the queue sends it, so that no request exceeds its
 * lifetime sending for others.
 */
export class BatchQueue<Item, H extends Host> {
  readonly #options: BatchQueueOptions<Item, H>;
  readonly #waiters: Waiter<Item>[] = [];
  readonly #inFlightBatches = new Set<Waiter<Item>[]>();
  #completedRpcCount = 0;
  #isDelayingBatch = false;

  constructor(options: BatchQueueOptions<Item, H>) {
    this.#options = options;
  }

  get isEmpty(): boolean {
    return this.#waiters.length === 0;
  }

  /**
   * Resolves when the RPC with `item` completes. It is sent immediately if fewer than `maxInFlight`
   * are in flight.
   */
  async submitItem(host: H, item: Item, maxInFlight = MAX_RPCS_IN_FLIGHT): Promise<void> {
    const waiter: Waiter<Item> = { item, isSent: false };
    this.#waiters.push(waiter);
    const lingerMs = this.#waiters.length === 1 && this.#options.getLingerMs?.(host);
    // Other requests depend on the send and the wait, so both must survive a client disconnect.
    if (lingerMs) host.waitUntil(this.#delayNextBatch(host, lingerMs));
    if (this.#canSend(maxInFlight)) host.waitUntil(this.#sendNextBatch(host));
    if (!waiter.isSent) {
      const queueWait = this.#waitInQueue(host, waiter);
      host.waitUntil(queueWait);
      await queueWait;
    } else if (!waiter.outcome) {
      await waitForWakeup(waiter);
    }
    if (waiter.outcome?.error) throw waiter.outcome.error;
  }

  #canSend(maxInFlight: number): boolean {
    return (
      !this.#isDelayingBatch &&
      this.#inFlightBatches.size < (this.#options.isObjectBusy?.() ? 1 : maxInFlight)
    );
  }

  async #delayNextBatch(host: H, delayMs: number): Promise<void> {
    this.#isDelayingBatch = true;
    await host.sleep(delayMs);
    this.#isDelayingBatch = false;
    this.#waiters[0]?.wake?.();
  }

  async #waitInQueue(host: H, waiter: Waiter<Item>): Promise<void> {
    for (let watchdogTicks = 0; !waiter.outcome; ) {
      const completedRpcCount = this.#completedRpcCount;
      const cancelTimer = host.setTimer(WATCHDOG_INTERVAL_MS, () => waiter.wake?.());
      await waitForWakeup(waiter);
      cancelTimer();
      watchdogTicks =
        !waiter.isSent && completedRpcCount !== this.#completedRpcCount ? 0 : watchdogTicks + 1;
      if (watchdogTicks >= MAX_WATCHDOG_TICKS && !waiter.outcome) {
        this.#inFlightBatches.clear();
        this.#isDelayingBatch = false;
        if (waiter.isSent)
          settleWaiter(waiter, {
            error: new TimeoutError("Batch RPC timed out: its sending request was terminated."),
          });
      }
      const isNext = this.#waiters[0] === waiter && this.#canSend(MAX_RPCS_IN_FLIGHT);
      if (isNext) host.waitUntil(this.#sendNextBatch(host));
    }
  }

  async #sendNextBatch(host: H): Promise<void> {
    const batch = this.#takeBatch();
    this.#inFlightBatches.add(batch);
    if (batch.length > 1 && !this.#options.getLingerMs?.(host)) {
      const defaultDelayMs = Math.min(batch.length * BATCH_DELAY_MS_PER_ITEM, MAX_BATCH_DELAY_MS);
      host.waitUntil(this.#delayNextBatch(host, this.#options.batchDelayMs ?? defaultDelayMs));
    }
    const items = batch.map((waiter) => waiter.item);
    let outcome = {};
    try {
      await this.#options.sendBatch(items, host, (index) => settleWaiter(batch[index], {}));
    } catch (error) {
      outcome = { error };
    }
    this.#inFlightBatches.delete(batch);
    this.#completedRpcCount++;
    this.#waiters[0]?.wake?.();
    for (const waiter of batch) settleWaiter(waiter, outcome);
  }

  #takeBatch(): Waiter<Item>[] {
    let filledFraction = 0;
    let itemCount = 0;
    for (const waiter of this.#waiters) {
      filledFraction += this.#options.getBatchFraction(waiter.item);
      if (filledFraction > 1 && itemCount > 0) break;
      waiter.isSent = true;
      itemCount++;
    }
    const batch = this.#waiters.splice(0, itemCount);
    this.#waiters[0]?.wake?.();
    return batch;
  }
}
