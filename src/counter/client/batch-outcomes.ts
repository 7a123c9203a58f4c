/** Converts a Counter's response into an outcome for each request of the message. */
import type { DecideResponse, Limit } from "../../limits/messages.ts";
import { createRejectedOutcome, type Outcome } from "../../limits/outcome.ts";
import { findRejection, requireRejection } from "../../limits/rejection.ts";
import { type CachedCount, getLimitStatuses } from "./cached-count.ts";
import type { QueuedRequest } from "./message-source.ts";

interface OutcomeContext {
  limits: Limit[];
  /** In the order of `limits`, with the response's snapshots applied. */
  counts: CachedCount[];
  reservationIdPrefix: string;
  /** Whether any budget of the client has an exclusive lease. */
  hasExclusiveLease: boolean;
  now: number;
}

/** Returns undefined if `request` should wait for leases and be retried. */
function toRejectedOutcome(
  request: QueuedRequest,
  rejected: NonNullable<DecideResponse["rejected"]>,
  { limits, counts, hasExclusiveLease, now }: OutcomeContext,
): Outcome | undefined {
  const { forecasts, isReservationsFull, isSubjectsFull, isOrgErased } = rejected;
  if (isOrgErased) return { verdict: "unavailable", statuses: [] };
  if (isSubjectsFull) return { verdict: "too_many_subjects", statuses: [] };
  const statuses = getLimitStatuses(limits, counts, now);
  const demand = [limits, forecasts, request.cost, request.reserved?.amounts] as const;
  if (isReservationsFull && !findRejection(...demand))
    return { verdict: "too_many_reservations", statuses };
  const { limit, retryMs, earliestMs, isBlockedByReservations } = requireRejection(...demand);
  const canRetry = !(isBlockedByReservations && request.hasWaitedForReservations);
  request.hasWaitedForReservations ||= isBlockedByReservations;
  // Returning this isolate's own lease makes `retryMs` exact.
  const dependsOnLeases = earliestMs === 0 || (earliestMs < retryMs && hasExclusiveLease);
  if (dependsOnLeases && canRetry && now < request.timeoutAt) return undefined;
  return createRejectedOutcome(limit, retryMs, statuses);
}

/** Sets each request's outcome, with the capacity remaining at its own index in the batch. */
export function assignOutcomes(
  requests: QueuedRequest[],
  { rejected, decidedAt }: DecideResponse,
  context: OutcomeContext,
): void {
  const { limits, counts, reservationIdPrefix, now } = context;
  const rejectedIndexes = rejected && new Set(rejected.indexes);
  let laterAdmittedCost = 0;
  for (let index = requests.length - 1; index >= 0; index--) {
    const request = requests[index] as QueuedRequest;
    if (rejected && rejectedIndexes?.has(index)) {
      request.outcome = toRejectedOutcome(request, rejected, context);
      continue;
    }
    const statuses = getLimitStatuses(limits, counts, now, laterAdmittedCost);
    request.outcome = { verdict: "admitted", statuses };
    if (decidedAt !== undefined) request.outcome.decidedAt = decidedAt;
    if (request.reserved) request.outcome.reservationId = reservationIdPrefix + index;
    laterAdmittedCost += request.cost;
  }
}
