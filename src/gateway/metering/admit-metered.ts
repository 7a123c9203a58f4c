/** `admitRequest` for a request with a meter, a unit limit or a concurrency limit. */

import { type Failure, WeirError } from "../../http/failure.ts";
import type { Budget } from "../../limits/budget.ts";
import type { Outcome } from "../../limits/outcome.ts";
import type { Plan } from "../../policy/policy.ts";
import { findModelRate, getEndpointPrice } from "../../policy/prices.ts";
import { RequestHost } from "../../runtime/host.ts";
import { resolveRate } from "../billing/charge.ts";
import { createCounterHost } from "../counter-host.ts";
import { parseIdempotencyKey } from "../idempotency/key.ts";
import type { AdmissionResult } from "../steps/admitted.ts";
import { authorizeRequest } from "../steps/authorize.ts";
import type { EstimatedRequest } from "../steps/estimate.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";
import { toRefundableAdmission } from "../steps/refund.ts";
import { toRejectionFailure } from "../steps/rejection.ts";
import { Metering, type MeteringOptions } from "./metering.ts";
import { ModelMeter } from "./model-meter.ts";
import { validateRequestedOptions } from "./request-pricing.ts";

type Estimate = Pick<MeteringOptions, "meter" | "rate"> & { failure?: Failure };

function priceEstimate(estimated: EstimatedRequest, plan: Plan): Estimate {
  const { caller, endpoint, meter, meterFailure } = estimated;
  const failure = authorizeRequest(estimated, plan) ?? meterFailure;
  if (failure) return { meter: undefined, rate: undefined, failure };
  try {
    if (!meter || !caller) return { meter, rate: undefined };
    const isLookup = meter instanceof ModelMeter && meter.request.operation === "lookup";
    // A lookup has no model, so only a rate that matches every model applies.
    const price = isLookup && endpoint ? getEndpointPrice(plan, endpoint.id) : undefined;
    if (price !== undefined) return { meter, rate: findModelRate(price, undefined) };
    const rate = resolveRate(plan, endpoint, meter.getModel());
    if (rate) validateRequestedOptions(meter, rate);
    return { meter, rate };
  } catch (error) {
    if (!(error instanceof WeirError)) throw error;
    return { meter: undefined, rate: undefined, failure: error.failure };
  }
}

/**
 * A replay uses no units or slots, so a retry can fetch its stored response after those are
 * exhausted.
 */
async function isReplay(
  { context, caller }: IdentifiedRequest,
  { limits }: Budget,
  outcome: Outcome,
) {
  const isUnitLimitExceeded =
    outcome.verdict === "refused" &&
    limits.some(({ name, unit }) => unit && name === outcome.limit);
  if (!isUnitLimitExceeded || !caller || context.settings.observeOnly) return false;
  const key = parseIdempotencyKey(context);
  const host = new RequestHost(context.background);
  return (
    key !== undefined &&
    context.isolate.accounts.getClient(caller).hasStoredResponse(caller, key, host)
  );
}

export async function admitMeteredRequest(
  identified: EstimatedRequest,
  plan: Plan,
  budget: Budget,
): Promise<AdmissionResult> {
  const { context, caller, cost } = identified;
  context.keepAliveAfterDisconnect();
  const { limiter } = context.isolate;
  const createHost = () => createCounterHost(context, caller);
  const admitWithoutReservation = async (failure: Failure | undefined, metering?: Metering) => {
    const outcome = await limiter.takePermits(budget, cost, createHost());
    return {
      ...identified,
      failure: toRejectionFailure(identified, outcome) ?? failure,
      statuses: outcome.statuses,
      refundable: toRefundableAdmission(budget, cost, outcome),
      metering,
    };
  };

  const { failure, ...parts } = priceEstimate(identified, plan);
  if (failure) return admitWithoutReservation(failure);
  const { meter } = parts;
  const { outcome, reservation } = await limiter.reserveUnits(budget, cost, {
    estimate: meter?.getReservation() ?? {},
    getUsedSoFar: () => meter?.measureUsage(false).usage ?? {},
    createHost,
  });
  const rejection = toRejectionFailure(identified, outcome);
  if (await isReplay(identified, budget, outcome))
    return admitWithoutReservation(
      undefined,
      new Metering(identified, { ...parts, reservation, rejection }),
    );
  const metering = new Metering(identified, { ...parts, reservation });
  const refundable = toRefundableAdmission(budget, cost, outcome);
  return { ...identified, failure: rejection, statuses: outcome.statuses, metering, refundable };
}
