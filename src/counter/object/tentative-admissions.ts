import type { Batch, DecideResponse, Limit, Message } from "../../limits/messages.ts";
import { RECALL_TIMEOUT_MS } from "./lease-recall.ts";

interface TentativeAdmission {
  limits: Limit[];
  /** An isolate that sends no cancellation by this time is assumed to have kept the count. */
  expiresAt: number;
}

type UsageReader = (limit: Limit) => number;

const hasCancellation = ({ messages }: Batch) => messages.some(({ cancelled }) => cancelled);

/**
 * The counts that isolates made under a stale configuration, and may still cancel. A request that
 * would be rejected on one of their counters waits for the outcome. They are not stored.
 */
export class TentativeAdmissions {
  /** By client id. */
  readonly #admissions = new Map<string, TentativeAdmission>();
  readonly #getUsage: UsageReader;

  constructor(getUsage: UsageReader) {
    this.#getUsage = getUsage;
  }

  /** Removes the sender's admission if `batch` shows that it was kept. Returns whether it did. */
  applyConfirmation({ clientId, isAwaitingConfig }: Batch): boolean {
    return !isAwaitingConfig && this.#admissions.delete(clientId);
  }

  isBatchBlocked(batch: Batch, now: number): boolean {
    return this.#admissions.size > 0 && this.#findBlockingClients(batch, now).length > 0;
  }

  /** Call before deciding `batch`. The admissions that still block it have timed out. */
  removeTimedOutAdmissions(batch: Batch, now: number): void {
    if (this.#admissions.size === 0) return;
    for (const clientId of this.#findBlockingClients(batch, now)) this.#admissions.delete(clientId);
  }

  recordDecisions(batch: Batch, responses: DecideResponse[], now: number): void {
    const { clientId, messages, isAwaitingConfig } = batch;
    if (!isAwaitingConfig) return;
    if (hasCancellation(batch)) this.#admissions.delete(clientId);
    for (const [index, { isTentative, limits }] of messages.entries()) {
      if (isTentative && !responses[index]?.rejected)
        this.#admissions.set(clientId, { limits, expiresAt: now + RECALL_TIMEOUT_MS });
    }
  }

  /** A batch with a cancellation is never blocked, so that two cannot wait for each other. */
  #findBlockingClients(batch: Batch, now: number): string[] {
    if (hasCancellation(batch)) return [];
    const exceededLimits = batch.messages.flatMap((message) => this.#findExceededLimits(message));
    const isExceeded = ({ row, name }: Limit) =>
      exceededLimits.some((limit) => limit.row === row && limit.name === name);
    const clientIds: string[] = [];
    for (const [clientId, { limits, expiresAt }] of this.#admissions) {
      if (now >= expiresAt) this.#admissions.delete(clientId);
      else if (limits.some(isExceeded)) clientIds.push(clientId);
    }
    return clientIds;
  }

  #findExceededLimits({ limits, costs }: Message): Limit[] {
    const totalCost = costs.reduce((sum, cost) => sum + cost, 0);
    if (totalCost === 0) return [];
    return limits.filter(
      (limit) => !limit.isDetached && this.#getUsage(limit) + totalCost > limit.limit,
    );
  }
}
