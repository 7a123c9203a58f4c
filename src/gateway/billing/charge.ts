import type { HoldSettlement } from "../../account/messages.ts";
import { createConfigError, createValidationError } from "../../http/failure.ts";
import { isSuccessStatus, type ResponseData } from "../../http/response-data.ts";
import type { Plan } from "../../policy/policy.ts";
import { findModelRate, getEndpointPrice } from "../../policy/prices.ts";
import type { Endpoint } from "../../policy/router.ts";
import type { Rate } from "../../policy/schemas.ts";
import { canConsumeUnit } from "../../policy/units.ts";
import { logWarning } from "../../runtime/log.ts";
import type { RequestContext } from "../context.ts";

/**
 * Returns undefined for an endpoint with no price. Throws if the request would be unintentionally
 * free.
 */
export function resolveRate(
  plan: Plan,
  endpoint: Endpoint | undefined,
  model?: string,
): Rate | undefined {
  const price = endpoint && getEndpointPrice(plan, endpoint.id);
  if (!endpoint || price === undefined) return undefined;
  if (typeof price === "number") return { call: price };
  const rate = findModelRate(price, model);
  if (!rate)
    throw createValidationError(
      "model",
      model ? `"${model}" is not offered on this plan` : "is required",
    );
  // Saving a plan validates its units too, so only a direct SQL edit can cause the error below.
  const unit = Object.keys(rate.per_million ?? {}).find(
    (pricedUnit) => !canConsumeUnit(endpoint, pricedUnit),
  );
  if (unit)
    throw createConfigError(`The endpoint ${endpoint.id} has a price for ${unit} but no meter.`);
  return rate;
}

/** Parses the origin's `Weir-Charge` header, capped at `heldAmount`. */
export function parseChargeHeader(
  context: RequestContext,
  { chargeHeader }: ResponseData,
  heldAmount: number,
): number | undefined {
  if (chargeHeader === undefined) return undefined;
  const charge = /^\d+$/.test(chargeHeader) ? Number(chargeHeader) : Number.NaN;
  if (charge <= heldAmount) return charge;
  logWarning("weir_charge_invalid", { request_id: context.requestId, price: heldAmount });
  return charge > heldAmount ? heldAmount : undefined;
}

/** Derives the settlement of a flat-price hold from the origin's status and headers. */
export function resolveHoldSettlement(
  context: RequestContext,
  response: ResponseData,
  price: number,
): HoldSettlement {
  const charge = parseChargeHeader(context, response, price);
  if (charge !== undefined) return { charge };
  if (response.status === 202) return { openForMs: context.settings.holdExpiryMs };
  return { charge: isSuccessStatus(response.status) ? price : 0 };
}
