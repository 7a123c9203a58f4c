/** Compares two versions of a plan with the functions that enforce limits and compute charges. */
import { expandPrice, findModelRate, getEndpointPrice, sumUnitCharges } from "../policy/prices.ts";
import type { PlanBody, Price, Rate } from "../policy/schemas.ts";
import { getEndpointLimits, isEnforced, UNLISTED } from "../policy/terms.ts";
import { listDistinctEndpointIds } from "../policy/validation.ts";
import { formatTruncatedList } from "./format.ts";

export function* describeUnenforcedLimits(before: PlanBody, after: PlanBody): Generator<string> {
  const endpointIds = new Set([
    UNLISTED,
    ...listDistinctEndpointIds(before),
    ...listDistinctEndpointIds(after),
  ]);
  const lostEndpointsByName = new Map<string, string[]>();
  const enforcedLimits = after.limits.filter(isEnforced);
  // Excludes a wildcard limit replaced by an endpoint's limit: `describePlanEffects` reports that
  // case.
  const editedLimits = before.limits
    .filter(isEnforced)
    .filter(
      ({ name, endpoint }) =>
        !enforcedLimits.some((limit) => limit.name === name && limit.endpoint === endpoint),
    );
  for (const id of editedLimits.length > 0 ? endpointIds : []) {
    const remainingLimits = getEndpointLimits(after, id).filter(isEnforced);
    for (const { name } of getEndpointLimits(before, id).filter((limit) =>
      editedLimits.includes(limit),
    )) {
      if (remainingLimits.some((limit) => limit.name === name)) continue;
      const label = id === UNLISTED ? "other endpoints" : `"${id}"`;
      lostEndpointsByName.set(name, [label, ...(lostEndpointsByName.get(name) ?? [])]);
    }
  }
  for (const [name, labels] of lostEndpointsByName) {
    const isEnforcedElsewhere = enforcedLimits.some((limit) => limit.name === name);
    yield `The limit "${name}" is no longer enforced${isEnforcedElsewhere ? ` on ${formatTruncatedList(labels)}` : ""}.`;
  }
}

const isUnitCharged = (rate: Rate, unit: string) => sumUnitCharges(rate, { [unit]: 1 }) > 0n;

/** Lists the units that `previousRate` charged for, or the input tokens of a new token rate. */
function listExpectedUnits(previousRate: Rate | undefined, rate: Rate): string[] {
  if (!previousRate?.per_million)
    return isUnitCharged(rate, "output_tokens") ? ["input_tokens"] : [];
  return Object.keys(previousRate.per_million).filter((unit) => isUnitCharged(previousRate, unit));
}

function* describeModelEffects(id: string, before: Price, after: Price) {
  const patterns = [before, after].flatMap((price) => Object.keys(expandPrice(price).models ?? {}));
  // A pattern matches itself as a model name. Undefined represents a model that no pattern matches.
  for (const model of new Set([undefined, ...patterns])) {
    const [previousRate, rate] = [findModelRate(before, model), findModelRate(after, model)];
    const subject = model ? `the model "${model}"` : "unlisted models";
    if (!rate) {
      if (previousRate) yield `On "${id}", requests for ${subject} now get 422.`;
      continue;
    }
    const freeUnits = listExpectedUnits(previousRate, rate).filter(
      (unit) => !isUnitCharged(rate, unit),
    );
    if (freeUnits.length > 0)
      yield `On "${id}", ${freeUnits.join(" and ")} are now free${patterns.length > 0 ? ` for ${subject}` : ""}.`;
  }
}

export function* describeChargeEffects(before: PlanBody, after: PlanBody): Generator<string> {
  for (const [id, price] of Object.entries(after.prices ?? {})) {
    const previousPrice = getEndpointPrice(before, id) ?? 0;
    if (JSON.stringify(previousPrice) !== JSON.stringify(price))
      yield* describeModelEffects(id, previousPrice, price);
  }
  if ((after.allowance ?? 0) < (before.allowance ?? 0))
    yield `The allowance is ${after.allowance ? "lowered" : "removed"}. Requests that it no longer covers need a balance, and get 402 without one.`;
}
