import { ERROR_CATALOGUE } from "../../http/catalogue.ts";
import type { Failure } from "../../http/failure.ts";
import { computeHoldAmount } from "../../policy/prices.ts";
import type { Rate } from "../../policy/schemas.ts";
import type { ModelMeter } from "./model-meter.ts";
import { getRequestedOptions } from "./request-pricing.ts";

/**
 * Adds to a 402 response the largest output cap with which the request would be admitted, if any.
 */
export function addOutputCapAdvice(failure: Failure, meter: ModelMeter, rate: Rate): Failure {
  const shortfall = failure.extras?.amount_needed;
  if (typeof shortfall !== "number") return failure;
  const requested = getRequestedOptions(meter);
  const availableAmount = computeHoldAmount(rate, meter.getReservation(), requested) - shortfall;
  let [affordableCap, unaffordableCap] = [0, meter.getReservation().output_tokens ?? 0];
  while (unaffordableCap - affordableCap > 1) {
    const cap = Math.floor((affordableCap + unaffordableCap) / 2);
    if (computeHoldAmount(rate, meter.getReservationForCap(cap), requested) <= availableAmount)
      affordableCap = cap;
    else unaffordableCap = cap;
  }
  if (affordableCap === 0) return failure;
  const field = meter.request.outputCap?.field ?? "an output cap";
  const detail = failure.detail ?? ERROR_CATALOGUE[failure.code].detail;
  const advice = `It would pass with ${field} of ${affordableCap} or lower.`;
  return { ...failure, detail: `${detail} The request reserves its cap on output. ${advice}` };
}
