/** Applies an endpoint's price to one metered request: its admission, its hold and its charge. */
import { createValidationError } from "../../http/failure.ts";
import {
  findUnpricedOption,
  normalizeOptions,
  type RequestedOptions,
  resolveOptions,
} from "../../policy/price-variants.ts";
import { findModelRate, getEndpointPrice } from "../../policy/prices.ts";
import type { Rate } from "../../policy/schemas.ts";
import { getUnitAmount } from "../../policy/units.ts";
import { priceUsage, type SecondaryUsage } from "../../policy/usage-charge.ts";
import { logWarning } from "../../runtime/log.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";
import { ModelMeter } from "./model-meter.ts";
import type { MeasuredUsage, RequestMeter } from "./request-meter.ts";
import { sumCounts, toUsage, type UsageRecord } from "./usage-record.ts";

export function getRequestedOptions(meter: RequestMeter | undefined): RequestedOptions {
  if (!(meter instanceof ModelMeter)) return {};
  const { serviceTier, speed, hasHiddenUsage } = meter.request;
  const options = normalizeOptions({ service_tier: serviceTier?.value, speed: speed?.value });
  return { ...options, hasHiddenUsage };
}

/** Throws if the request selects a premium tier or speed that no variant of `rate` prices. */
export function validateRequestedOptions(meter: RequestMeter, rate: Rate): void {
  if (!(meter instanceof ModelMeter) || meter.request.operation) return;
  const { serviceTier, speed, inputCounts } = meter.request;
  if (!serviceTier && !speed) return;
  const name = findUnpricedOption(rate, getRequestedOptions(meter), inputCounts.input);
  const option = name && (name === "speed" ? speed : serviceTier);
  if (option)
    throw createValidationError(option.field, `"${option.value}" is not offered on this plan`);
}

/** A model with no price for its tokens is omitted, and so charged at the requested model's rate. */
function listSecondaryUsage(
  { context, plan, endpoint }: IdentifiedRequest,
  { secondaryModels }: UsageRecord,
): SecondaryUsage[] {
  if (!secondaryModels?.length || !plan || !endpoint) return [];
  const price = getEndpointPrice(plan, endpoint.id) ?? 0;
  return [...Map.groupBy(secondaryModels, ({ model }) => model)].flatMap(([model, iterations]) => {
    const rate = findModelRate(price, model);
    const usage = toUsage(sumCounts(iterations.map(({ counts }) => counts)));
    if (!rate) logWarning("price_missing", { request_id: context.requestId, model });
    return rate?.per_million ? [{ model, usage, rate }] : [];
  });
}

/** Returns the charge for the usage that the response reported. */
export function priceMeasuredUsage(
  identified: IdentifiedRequest,
  meter: RequestMeter | undefined,
  rate: Rate,
  { usage, record }: MeasuredUsage,
) {
  const reported = { service_tier: record?.serviceTier, speed: record?.speed };
  const options = resolveOptions(getRequestedOptions(meter), reported);
  const name = findUnpricedOption(rate, options, getUnitAmount(usage, "input_tokens"));
  if (name)
    logWarning("price_missing", {
      request_id: identified.context.requestId,
      [name]: options[name],
    });
  return priceUsage(rate, usage, options, record && listSecondaryUsage(identified, record));
}
