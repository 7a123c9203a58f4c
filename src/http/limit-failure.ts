import { type Limit, SLOTS } from "../limits/messages.ts";
import type { Outcome } from "../limits/outcome.ts";
import type { Failure } from "./failure.ts";

/** The shortest interval at which a Counter deletes idle subjects. */
const SUBJECT_RETRY_MS = 600_000;

function describeRejection({ unit, window }: Limit, subject: string): string {
  if (unit === SLOTS) return `Too many concurrent requests for this ${subject}.`;
  const periodName = typeof window === "number" ? "window" : window === "day" ? "day" : "month";
  return `Too many ${unit?.replaceAll("_", " ") ?? "requests"} for this ${subject} in the current ${periodName}.`;
}

/**
 * Cached per limit, so that `createErrorResponse` can reuse the serialized body for repeated
 * rejections.
 */
const rejectionMessages = new WeakMap<
  Limit,
  Pick<Failure, "detail" | "extras"> & { subject: string }
>();

function getRejectionMessage(limit: Limit, subject: string) {
  let message = rejectionMessages.get(limit);
  if (message?.subject !== subject) {
    message = { subject, detail: describeRejection(limit, subject), extras: { limit: limit.name } };
    rejectionMessages.set(limit, message);
  }
  return message;
}

/**
 * Returns the failure for a request that was not admitted. `getSubject` names the key, organization
 * or address that a limit applies to.
 */
export function toLimitFailure(
  outcome: Outcome,
  getSubject: (limit: Limit) => string,
): Failure | undefined {
  switch (outcome.verdict) {
    case "admitted":
      return undefined;
    case "refused": {
      const { retryMs, statuses, limit: name } = outcome;
      const limit = statuses.find((status) => status.limit.name === name)?.limit;
      const { detail, extras = { limit: name } } = limit
        ? getRejectionMessage(limit, getSubject(limit))
        : {};
      return { code: "rate_limited", detail, retryMs, extras };
    }
    case "too_costly":
      return { code: "cost_exceeds_limit", extras: { limit: outcome.limit } };
    case "too_many_reservations":
      return { code: "too_many_open_requests" };
    case "too_many_subjects":
      return { code: "too_many_end_users", retryMs: SUBJECT_RETRY_MS };
    case "unavailable":
      return { code: "service_unavailable" };
  }
}
