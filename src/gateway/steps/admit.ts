/** Checks the request against its rate limits, and authorizes its endpoint. */

import { getClientAddressGroup } from "../../http/address.ts";
import type { Budget } from "../../limits/budget.ts";
import type { Outcome } from "../../limits/outcome.ts";
import type { Plan } from "../../policy/policy.ts";
import { resolvePublicBudget } from "../../policy/terms.ts";
import { mapMaybeAsync } from "../../runtime/maybe-async.ts";
import { createCounterHost } from "../counter-host.ts";
import { admitMeteredRequest } from "../metering/admit-metered.ts";
import type { Transport } from "../transport.ts";
import type { AdmissionResult } from "./admitted.ts";
import { authorizeRequest } from "./authorize.ts";
import { getCallerBudget } from "./caller-budgets.ts";
import type { EstimatedRequest } from "./estimate.ts";
import type { IdentifiedRequest } from "./identify.ts";
import { toRefundableAdmission } from "./refund.ts";
import { toRejectionFailure } from "./rejection.ts";
import { assignRequestSubjects } from "./subjects.ts";

/** A tentative limit check, made under a configuration that may be stale. */
export interface TentativeAdmission {
  budget: Budget;
  cost: number;
  outcome: Promise<Outcome>;
}

/**
 * With a stale config cache, calls the Counter in parallel with the change log read, to save a
 * round trip.
 */
export function startTentativeAdmission(
  cachedIdentity: IdentifiedRequest | undefined,
): TentativeAdmission | undefined {
  if (
    !cachedIdentity?.caller ||
    !cachedIdentity.plan ||
    cachedIdentity.failure ||
    cachedIdentity.addressPlan ||
    cachedIdentity.endpoint?.meter
  )
    return undefined;
  const { context, caller, plan, endpoint, cost } = cachedIdentity;
  const budget = getCallerBudget(caller, plan, endpoint);
  const outcome = context.isolate.limiter.takePermitsTentatively(
    budget,
    cost,
    createCounterHost(context, caller),
    true,
  );
  return outcome && { budget, cost, outcome };
}

export function cancelTentativeAdmission(
  { budget, cost, outcome }: TentativeAdmission,
  { context, caller }: IdentifiedRequest,
): Promise<void> {
  const { limiter } = context.isolate;
  const cancellation = outcome.then((resolvedOutcome) =>
    limiter.cancelAdmission(budget, cost, resolvedOutcome, createCounterHost(context, caller)),
  );
  context.background.waitUntil(cancellation);
  return cancellation;
}

/** Throws, with nothing counted, if `transport` cannot reach the request's origin. */
export function validateRoute(
  identified: IdentifiedRequest,
  transport: Transport,
  tentative: TentativeAdmission | undefined,
): IdentifiedRequest {
  try {
    transport.validateOrigin?.(identified);
    return identified;
  } catch (error) {
    if (tentative) cancelTentativeAdmission(tentative, identified);
    throw error;
  }
}

export function resolveBudget({
  context,
  caller,
  endpoint,
  plan,
  addressPlan,
  failure,
}: IdentifiedRequest): Budget | undefined {
  if (failure || !plan) return undefined;
  if (caller && !addressPlan) return getCallerBudget(caller, plan, endpoint);
  return resolvePublicBudget(addressPlan ?? plan, getClientAddressGroup(context.headers), endpoint);
}

const needsMetering = ({ endpoint }: IdentifiedRequest, budget: Budget | undefined) =>
  endpoint?.meter || budget?.needsReservation || budget?.shadowBudget?.needsReservation;

/** Counts the request against all applicable limits, or against none if one rejects it. */
export function admitRequest(
  identified: EstimatedRequest,
  tentative?: TentativeAdmission,
): AdmissionResult | Promise<AdmissionResult> {
  const { context, caller, plan, cost } = identified;
  const budget = resolveBudget(identified);

  if (
    tentative &&
    (needsMetering(identified, budget) ||
      budget?.shadowBudget ||
      budget?.id !== tentative.budget.id ||
      cost !== tentative.cost)
  ) {
    // Await the cancellation, so that the request is not rejected because of its own tentative
    // count. After a counter move, the cancellation and the new check go to different objects.
    return cancelTentativeAdmission(tentative, identified).then(() => admitRequest(identified));
  }
  if (!budget || !plan) return { ...identified, statuses: [] };
  if (budget.isExcluded)
    return { ...identified, statuses: [], failure: { code: "endpoint_not_in_plan" } };
  const customer = identified.addressPlan ? undefined : caller;
  if (!customer || identified.kind === "jwt")
    context.isolate.counterIndexer.indexCounter(budget, customer, context.background);
  if (!budget.hasSubjects) return countRequest(identified, plan, budget, cost, tentative);
  return assignRequestSubjects(identified, budget).then((subjectBudget) =>
    countRequest(identified, plan, subjectBudget, cost),
  );
}

function countRequest(
  identified: EstimatedRequest,
  plan: Plan,
  budget: Budget,
  cost: number,
  tentative?: TentativeAdmission,
): AdmissionResult | Promise<AdmissionResult> {
  const { context, caller } = identified;
  if (needsMetering(identified, budget)) return admitMeteredRequest(identified, plan, budget);
  // The refund applies even if the client disconnects before the response.
  if (budget.isUnleased && budget.limits.some(({ refundOn }) => refundOn))
    context.keepAliveAfterDisconnect();
  const toAdmitted = (outcome: Outcome): AdmissionResult => ({
    ...identified,
    failure: toRejectionFailure(identified, outcome) ?? authorizeRequest(identified, plan),
    statuses: outcome.statuses,
    refundable: toRefundableAdmission(budget, cost, outcome),
  });
  if (tentative) context.isolate.limiter.confirmAdmission(budget);
  const outcome =
    tentative?.outcome ??
    context.isolate.limiter.takePermits(budget, cost, createCounterHost(context, caller));
  return mapMaybeAsync(outcome, toAdmitted);
}
