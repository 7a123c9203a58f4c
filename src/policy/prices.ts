/** Request pricing, flat or usage-based. */
import { BOUNDS } from "./bounds.ts";
import { listPossibleRates, type RequestedOptions } from "./price-variants.ts";
import type { PlanBody, Price, Rate } from "./schemas.ts";
import { getMaxTierPrice } from "./tiers.ts";
import { getUnitAmount, UNIT_SUBTYPES, type Usage } from "./units.ts";

const MILLION = 1_000_000n;

export const hasPrices = ({ prices }: PlanBody) => Object.keys(prices ?? {}).length > 0;

export function getEndpointPrice(plan: PlanBody, endpointId: string): Price | undefined {
  return plan.prices && Object.hasOwn(plan.prices, endpointId)
    ? plan.prices[endpointId]
    : undefined;
}

/** Expands a flat `price` to a rate with only `call`. */
export const expandPrice = (price: Price): Exclude<Price, number> =>
  typeof price === "number" ? { call: price } : price;

/**
 * Matches `model` against `pattern`, where `*` is a wildcard. Case-insensitive, so a case variant
 * cannot get another model's price.
 */
function matchesModelPattern(pattern: string, model: string): boolean {
  const [prefix = "", ...innerLiterals] = pattern.toLowerCase().split("*");
  const [name, suffix] = [model.toLowerCase(), innerLiterals.pop()];
  if (suffix === undefined) return name === prefix;
  let offset = name.startsWith(prefix) ? prefix.length : -1;
  for (const literal of innerLiterals) {
    const matchIndex = offset < 0 ? -1 : name.indexOf(literal, offset);
    offset = matchIndex < 0 ? -1 : matchIndex + literal.length;
  }
  return offset >= 0 && name.length - suffix.length >= offset && name.endsWith(suffix);
}

/** Returns the rate for `model`, or undefined if `price` only covers other models. */
export function findModelRate(price: Price, model: string | undefined): Rate | undefined {
  const { models, tiers, ...baseRate } = expandPrice(price);
  // The Account object reduces the `call` price to that of the request's tier.
  if (tiers) return { call: getMaxTierPrice(tiers) };
  const [bestMatch] = Object.entries(models ?? {})
    .filter(([pattern]) => model !== undefined && matchesModelPattern(pattern, model))
    .sort(([a], [b]) => b.length - a.length || a.split("*").length - b.split("*").length);
  if (bestMatch) return expandPrice(bestMatch[1]);
  return models && baseRate.call === undefined && !baseRate.per_million ? undefined : baseRate;
}

/** Returns the part of `unit` that is charged at the price of one of its subtypes. */
function sumPricedSubtypes(unit: string, prices: Usage, usage: Usage): number {
  let sum = 0;
  for (const subtype of UNIT_SUBTYPES.get(unit) ?? []) {
    sum +=
      subtype in prices ? getUnitAmount(usage, subtype) : sumPricedSubtypes(subtype, prices, usage);
  }
  return sum;
}

/** Returns the charge for the units in `usage`, in millionths of a millionth. */
export function sumUnitCharges({ per_million: prices = {} }: Rate, usage: Usage): bigint {
  let total = 0n;
  for (const [unit, price] of Object.entries(prices)) {
    const amount = getUnitAmount(usage, unit) - sumPricedSubtypes(unit, prices, usage);
    total += BigInt(Math.max(0, amount)) * BigInt(price);
  }
  return total;
}

/**
 * Returns the charge for `usage`, ignoring variants, rounded up once to a whole millionth. A subtype
 * with no price is charged as the unit that includes it. `extraCharges` is from `sumUnitCharges`.
 */
export function computeCharge(rate: Rate, usage: Usage, extraCharges = 0n): number {
  const total = sumUnitCharges(rate, usage) + extraCharges;
  return Math.min(BOUNDS.amount, (rate.call ?? 0) + Number((total + MILLION - 1n) / MILLION));
}

/** Returns the charge for `estimate` at the most expensive variant that can apply. */
export function computeHoldAmount(rate: Rate, estimate: Usage, requested?: RequestedOptions) {
  if (!rate.variants) return computeCharge(rate, estimate);
  const rates = listPossibleRates(rate, requested ?? {}, getUnitAmount(estimate, "input_tokens"));
  return Math.max(...[...rates].map((possibleRate) => computeCharge(possibleRate, estimate)));
}

/** Returns the base rate of `price`, followed by the rates of its models. */
export function listRates(price: Price): Rate[] {
  const { models, ...baseRate } = expandPrice(price);
  return [baseRate, ...Object.values(models ?? {}).map(expandPrice)];
}

/** Returns every unit that `price`, or any of its models or variants, charges for. */
export function listPricedUnits(price: Price): string[] {
  const rates = listRates(price).flatMap((rate): Rate[] => [rate, ...(rate.variants ?? [])]);
  return [...new Set(rates.flatMap((rate) => Object.keys(rate.per_million ?? {})))];
}
