import { LRUCache } from "lru-cache";
import type { Operation, OperationResult, ReserveRequest } from "../messages.ts";
import type { AccountStore } from "./account-store.ts";
import { planReserve, type ReservePlan } from "./reserve-plan.ts";

const MAX_TRACKED_REQUESTS = 10_000;
const CANCELLED = Number.POSITIVE_INFINITY;

/** Result for an attempt that was cancelled or retried, which its Worker no longer awaits. */
const SUPERSEDED_PLAN: ReservePlan = {
  result: { step: "reject", failure: { code: "service_unavailable" } },
};

/** If `applyBatch` throws, retries each operation alone, so that an invalid one fails no other. */
export function applyWithFallback(
  operations: Operation[],
  applyBatch: (operations: Operation[]) => OperationResult[],
): OperationResult[] {
  try {
    return applyBatch(operations);
  } catch (error) {
    if (operations.length === 1) throw error;
  }
  return operations.flatMap((operation) => {
    try {
      return applyBatch([operation]);
    } catch (error) {
      return { error: String(error) };
    }
  });
}

/** Applies a batch of operations in one transaction, so that they share one disk write. */
export class BatchProcessor {
  /**
   * The latest attempt of each retried or cancelled request. It is not persisted, since an
   * in-flight RPC fails when the object restarts.
   */
  readonly #attempts = new LRUCache<string, number>({ max: MAX_TRACKED_REQUESTS });

  applyOperations(store: AccountStore, operations: Operation[], attempt: number, now: number) {
    const results: OperationResult[] = [];
    // Rejections and replays write nothing, so the transaction starts at the first operation that
    // writes.
    for (const operation of operations) {
      if ("findResponse" in operation) {
        results.push({ hasResponse: store.hasStoredResponse(operation.findResponse, now) });
        continue;
      }
      const plan =
        "reserve" in operation && this.#planReserve(store, operation.reserve, attempt, now);
      if (!plan || plan.applyWrites) break;
      results.push({ reserved: plan.result });
    }
    if (results.length === operations.length) return results;
    return store.runTransaction(() =>
      results.concat(
        operations
          .slice(results.length)
          .map((operation) => this.#applyOperation(store, operation, attempt, now)),
      ),
    );
  }

  #applyOperation(
    store: AccountStore,
    operation: Operation,
    attempt: number,
    now: number,
  ): OperationResult {
    if ("findResponse" in operation)
      return { hasResponse: store.hasStoredResponse(operation.findResponse, now) };
    if ("commit" in operation) {
      const { commit } = operation;
      if (commit.isCancel) this.#attempts.set(commit.requestId, CANCELLED);
      store.applyCommit(commit, now);
      return {};
    }
    const { result, applyWrites } = this.#planReserve(store, operation.reserve, attempt, now);
    applyWrites?.();
    return { reserved: result };
  }

  #planReserve(store: AccountStore, request: ReserveRequest, attempt: number, now: number) {
    if (attempt < (this.#attempts.get(request.requestId) ?? 0)) return SUPERSEDED_PLAN;
    if (attempt > 1) this.#attempts.set(request.requestId, attempt);
    return planReserve(store, request, now);
  }
}
