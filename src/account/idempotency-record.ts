/** The Idempotency-Key lifecycle, as a pure state machine. docs/architecture.md has the diagram. */
import type { Failure } from "../http/failure.ts";
import { IDEMPOTENCY_LIMITS } from "./bounds.ts";
import { isSameEndUser } from "./end-user.ts";
import type { IdempotencyClaim } from "./messages.ts";

export interface IdempotencyRecord {
  status: "running" | "stored" | "unreplayable";
  fingerprint: string;
  /** Hash of the end user. Null if the response can be replayed to the whole organization. */
  user: string | null;
  firstRequestId: string;
  /** The id of the only request that may end the record. A rerun replaces the id. */
  requestId: string;
  /** Every run uses the hold id that was first sent to the origin. */
  holdId: string | null;
  runningUntil: number;
  expiresAt: number;
}

/** `lapsed` means that the Worker stopped renewing the record, and is assumed to have crashed. */
type RecordState = IdempotencyRecord["status"] | "lapsed" | "none";

type RecordEvent = { requestId: string } & (
  | { type: "request"; request: IdempotencyClaim; holdId: string | null; until: number }
  | { type: "renew"; until: number }
  | { type: "store" }
  /** The request ran, or may have, and there is no response to store. */
  | { type: "lose" }
  /** The client is told to retry. */
  | { type: "free" }
);

interface RecordChange {
  /** The input record itself if unchanged. Undefined once the key is released. */
  record: IdempotencyRecord | undefined;
  /** The decision for a `request` event. */
  decision?: "run" | "replay" | Failure;
}

export const OTHER_USER_FAILURE: Failure = {
  code: "idempotency_not_replayable",
  detail:
    "This Idempotency-Key was used by another end user, and its response is replayed only to that user.",
};

export function getRecordState(record: IdempotencyRecord | undefined, now: number): RecordState {
  if (!record || now >= record.expiresAt) return "none";
  return record.status === "running" && now >= record.runningUntil ? "lapsed" : record.status;
}

function validateRequestMatch(
  record: IdempotencyRecord,
  request: IdempotencyClaim,
): Failure | undefined {
  const { user, fingerprint, rawFingerprint } = request;
  if (user !== undefined && !isSameEndUser(record.user, user)) return OTHER_USER_FAILURE;
  if (record.fingerprint === fingerprint || record.fingerprint === rawFingerprint) return undefined;
  return { code: "idempotency_key_reused" };
}

function decideRequest(
  record: IdempotencyRecord | undefined,
  { request, requestId, holdId, until }: Extract<RecordEvent, { type: "request" }>,
  now: number,
): RecordChange {
  const runningFields = { status: "running" as const, requestId, runningUntil: until };
  const state = getRecordState(record, now);
  if (!record || state === "none") {
    const { fingerprint, user = null } = request;
    const firstRunFields = { firstRequestId: requestId, expiresAt: now + IDEMPOTENCY_LIMITS.ttlMs };
    return {
      record: { ...runningFields, ...firstRunFields, fingerprint, user, holdId },
      decision: "run",
    };
  }
  const failure = validateRequestMatch(record, request);
  if (failure) return { record, decision: failure };
  if (state === "stored") return { record, decision: "replay" };
  if (state === "running") {
    // The same request is resent if the first RPC response did not reach its Worker.
    const isRetry = record.requestId === requestId;
    return {
      record,
      decision: isRetry ? "run" : { code: "idempotency_in_progress", retryMs: 1000 },
    };
  }
  if (!request.allowsRerun) return { record, decision: { code: "idempotency_not_replayable" } };
  return {
    record: { ...record, ...runningFields, holdId: record.holdId ?? holdId },
    decision: "run",
  };
}

export function transitionRecord(
  record: IdempotencyRecord | undefined,
  event: RecordEvent,
  now: number,
): RecordChange {
  if (event.type === "request") return decideRequest(record, event, now);
  // A lapsed record still accepts events from its own Worker, which was only delayed.
  if (record?.status !== "running" || record.requestId !== event.requestId) return { record };
  if (event.type === "renew") return { record: { ...record, runningUntil: event.until } };
  // A failed rerun must not release a key whose first run may have taken effect.
  if (event.type === "free" && record.firstRequestId === event.requestId) {
    return { record: undefined };
  }
  const status = event.type === "store" ? "stored" : "unreplayable";
  return { record: { ...record, status, runningUntil: 0 } };
}
