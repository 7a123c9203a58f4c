import type { OperationResult } from "../messages.ts";

/** The RPC rate that all clients together may send. One object serves about 1 RPC per ms. */
const MAX_RPCS_PER_MS = 0.8;
const MIN_RPCS_PER_MS = 0.3;
/** The processing time of one operation, as a fraction of that of one RPC. */
const OPERATION_COST = 0.03;
/** Time constant of the moving average of the operation rate. */
const RATE_WINDOW_MS = 40;
/** A client is active for between one and two of these intervals after its last RPC. */
const CLIENT_WINDOW_MS = 1000;
/** With fewer clients, their limit on RPCs in flight keeps the object's queue short. */
const MIN_CLIENT_COUNT = 16;
/** Must stay well under `FINISH_GRACE_MS`, the time that a commit has to reach its hold. */
const MAX_LINGER_MS = 400;

/**
 * Measures an Account object's load, and computes how long each client must collect operations
 * before it sends a batch. It measures operations and clients, which the delay does not change.
 */
export class LoadMeter {
  #operationsPerMs = 0;
  #lastRpcAt = 0;
  #clientIds = new Set<number>();
  #previousClientCount = 0;
  #clientWindowStart = 0;

  /** Records one batch from `clientId`, and returns its `results` with any `lingerMs` added. */
  recordBatch(clientId: number, results: OperationResult[], now: number): OperationResult[] {
    this.#recordRpc(clientId, results.length, now);
    const lingerMs = this.#computeLingerMs();
    if (lingerMs > 0) results[0] = { ...results[0], lingerMs };
    return results;
  }

  #recordRpc(clientId: number, operationCount: number, now: number): void {
    const decay = Math.exp(Math.min(0, this.#lastRpcAt - now) / RATE_WINDOW_MS);
    this.#operationsPerMs = this.#operationsPerMs * decay + operationCount / RATE_WINDOW_MS;
    this.#lastRpcAt = now;
    const elapsedMs = now - this.#clientWindowStart;
    if (elapsedMs >= CLIENT_WINDOW_MS) {
      this.#previousClientCount = elapsedMs < 2 * CLIENT_WINDOW_MS ? this.#clientIds.size : 0;
      this.#clientIds.clear();
      this.#clientWindowStart = now;
    }
    this.#clientIds.add(clientId);
  }

  /**
   * A client's batch interval is the time until its next operation plus the delay. Returns the delay
   * at which all clients together send the target RPC rate, or 0 if they send less.
   */
  #computeLingerMs(): number {
    const clientCount = Math.max(this.#clientIds.size, this.#previousClientCount);
    if (clientCount < MIN_CLIENT_COUNT) return 0;
    const operationLoad = this.#operationsPerMs * OPERATION_COST;
    const targetRpcsPerMs = Math.max(MIN_RPCS_PER_MS, MAX_RPCS_PER_MS - operationLoad);
    const lingerMs = clientCount / targetRpcsPerMs - clientCount / this.#operationsPerMs;
    return Math.max(0, Math.min(MAX_LINGER_MS, Math.ceil(lingerMs)));
  }
}
