/** Decides a `ReserveRequest` without writing, so that a rejection or a replay needs no transaction. */
import type { Failure } from "../../http/failure.ts";
import { FINISH_GRACE_MS, IDEMPOTENCY_LIMITS } from "../bounds.ts";
import { getRecordState, transitionRecord } from "../idempotency-record.ts";
import type { ReserveRequest, ReserveResult } from "../messages.ts";
import type { AccountStore } from "./account-store.ts";

const STORAGE_FULL_FAILURE: Failure = {
  code: "service_unavailable",
  detail: `This organization's Idempotency-Key records have reached the limit of ${IDEMPOTENCY_LIMITS.maxOrgTotalBytes} bytes. Retry after older records expire.`,
  retryMs: 60_000,
};

const UNCOUNTED_TIERS_FAILURE: Failure = {
  code: "service_unavailable",
  detail: "This organization's archived charges are being counted, to determine its price tier.",
  retryMs: 1000,
};

/** The result of a `ReserveRequest`, and any writes that must accompany it. */
export interface ReservePlan {
  result: ReserveResult;
  applyWrites?: () => void;
}

export function planReserve(
  store: AccountStore,
  request: ReserveRequest,
  now: number,
): ReservePlan {
  const { requestId, claim, price } = request;
  const until = now + request.timeoutMs + FINISH_GRACE_MS;
  const storedRecord = claim && store.records.findRecord(claim.key);
  const previousRecord = getRecordState(storedRecord, now) === "none" ? undefined : storedRecord;
  if (claim && !previousRecord && store.records.isFull)
    return { result: { step: "reject", failure: STORAGE_FULL_FAILURE } };

  const eventFields = { requestId, holdId: price?.holdId ?? null, until };
  const { record, decision = "run" } = claim
    ? transitionRecord(previousRecord, { type: "request", request: claim, ...eventFields }, now)
    : {};
  const bodyHash = previousRecord?.bodyHash;
  if (typeof decision === "object")
    return { result: { step: "reject", failure: decision, bodyHash } };
  if (previousRecord && decision === "replay") {
    return {
      result: { step: "replay", response: store.records.loadResponse(previousRecord), bodyHash },
    };
  }

  if (price?.tiers && store.funds.statements.hasUncountedCharges)
    return { result: { step: "reject", failure: UNCOUNTED_TIERS_FAILURE } };

  const holdId = price && (record?.holdId ?? price.holdId);
  const { holds } = store.funds;
  const previousHold = holdId
    ? previousRecord
      ? holds.findHold(holdId)
      : holds.findRunningHold(holdId)
    : undefined;
  const change =
    price && holdId
      ? store.funds.planHold(
          previousHold,
          { ...price, holdId },
          { requestId, expiresAt: until },
          now,
        )
      : { hold: previousHold };
  if (change.rejection) {
    if (change.rejection.code === "insufficient_balance") store.checkLowBalance(now, price?.amount);
    return { result: { step: "reject", failure: change.rejection } };
  }
  const applyWrites = () => {
    if (claim && record && record !== previousRecord)
      store.records.saveRunningRecord(claim.key, storedRecord, record);
    store.funds.saveHoldChange(previousHold, change, now);
    if (price) store.checkLowBalance(now);
  };
  return { result: { step: "run", holdId, bodyHash }, applyWrites };
}
