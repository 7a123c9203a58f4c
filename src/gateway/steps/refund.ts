/** Subtracts a request's count from the limits whose `refund_on` includes its response status. */
import type { AccountRef } from "../../database/account-config.ts";
import type { Budget } from "../../limits/budget.ts";
import type { Outcome } from "../../limits/outcome.ts";
import { findRefundedLimitIndexes } from "../../limits/refunds.ts";
import { awaitBackgroundTasks } from "../../runtime/background.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import type { RequestContext } from "../context.ts";
import { createCounterHost } from "../counter-host.ts";
import type { AdmissionResult, RefundableAdmission } from "./admitted.ts";

/**
 * Maximum time that a response waits for its refund, so that an immediate retry can use the
 * capacity.
 */
const REFUND_TIMEOUT_MS = 1000;

export function toRefundableAdmission(
  budget: Budget,
  cost: number,
  outcome: Outcome,
): RefundableAdmission | undefined {
  if (!budget.isUnleased || outcome.verdict !== "admitted" || outcome.decidedAt === undefined)
    return undefined;
  return { budget, cost, decidedAt: outcome.decidedAt };
}

export function sendRefund(
  context: RequestContext,
  org: AccountRef | undefined,
  { budget, cost, decidedAt }: RefundableAdmission,
  limitIndexes: number[],
): Promise<void> {
  return awaitBackgroundTasks(context.background, (background) =>
    context.isolate.limiter.refundAdmission(
      budget,
      [decidedAt, cost, limitIndexes],
      createCounterHost(context, org, background),
    ),
  );
}

/** Returns `admitted` with the statuses of its limits after any refund. Call it once. */
export function refundRequest(
  admitted: AdmissionResult,
  status: number,
): MaybeAsync<AdmissionResult> {
  if (!admitted.refundable) return admitted;
  const { context, caller } = admitted;
  const { budget, cost } = admitted.refundable;
  const limitIndexes = findRefundedLimitIndexes(budget.limits, status);
  if (limitIndexes.length === 0) return admitted;
  const statuses = admitted.statuses.map((limitStatus) =>
    findRefundedLimitIndexes([limitStatus.limit], status).length > 0
      ? {
          ...limitStatus,
          remaining: Math.min(limitStatus.limit.limit, limitStatus.remaining + cost),
        }
      : limitStatus,
  );
  const refund = sendRefund(context, caller, admitted.refundable, limitIndexes);
  // After a timeout, the refund is still retried in the background.
  return withTimeout(refund, REFUND_TIMEOUT_MS).then(
    () => ({ ...admitted, statuses }),
    () => admitted,
  );
}
