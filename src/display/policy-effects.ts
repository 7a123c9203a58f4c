/** Describes how a policy edit affects clients, beyond the changes visible in its diff. */

import type { PolicyDocument } from "../policy/policy.ts";
import { getEndpointPrice, hasPrices } from "../policy/prices.ts";
import type { EndpointBody, PlanBody } from "../policy/schemas.ts";
import { describeRequiredScopes, listRequiredScopes } from "../policy/scopes.ts";
import { getEndpointLimits, isEnforced } from "../policy/terms.ts";
import { listDistinctEndpointIds } from "../policy/validation.ts";
import { formatLimitNames, formatTruncatedList } from "./format.ts";
import { describeChargeEffects, describeUnenforcedLimits } from "./plan-effects.ts";

/** `unlistedPaths` is the setting UNLISTED_PATHS. */
export function* describePlanEffects(
  before: PlanBody,
  after: PlanBody,
  unlistedPaths: string | undefined,
): Generator<string> {
  const wildcardLimits = after.limits.filter(
    (limit) => limit.endpoint === "*" && isEnforced(limit),
  );
  for (const id of listDistinctEndpointIds(after)) {
    const [previousNames, currentNames] = [before, after].map((plan) =>
      getEndpointLimits(plan, id).map(({ name }) => name),
    );
    const removedLimits = wildcardLimits.filter(
      ({ name }) => previousNames?.includes(name) && !currentNames?.includes(name),
    );
    if (removedLimits.length > 0)
      yield `The endpoint "${id}" is no longer subject to ${formatLimitNames(removedLimits)}: an endpoint-specific limit replaces the wildcard limits.`;
  }
  if (before.limits.some(isEnforced) && !after.limits.some(isEnforced))
    yield "No limit is enforced any more, so requests are unlimited.";
  else yield* describeUnenforcedLimits(before, after);
  yield* describeChargeEffects(before, after);
  const newQuotas = after.limits.filter(
    (limit) =>
      limit.period && !isEnforced(limit) && !before.limits.some(({ name }) => name === limit.name),
  );
  if (newQuotas.length > 0)
    yield `The shadow quota ${formatLimitNames(newQuotas)} rejects no requests. It counts from now, so it will show too few rejections until its period resets.`;
  if (hasPrices(before) === hasPrices(after)) return;
  yield hasPrices(after)
    ? "Priced requests now need a balance, and get 402 without one."
    : "The plan has no prices, so every request is free.";
  if (!unlistedPaths)
    yield `Paths that no endpoint lists now ${hasPrices(after) ? "get 404" : "reach the origin"}.`;
}

export function* describeEndpointEffects(
  id: string,
  before: EndpointBody | undefined,
  after: EndpointBody,
  { plans }: PolicyDocument,
): Generator<string> {
  if (after.cost === 0 && before?.cost !== 0)
    yield "At a cost of 0, its requests count in no limit on requests.";
  if (after.public_plan && !before?.public_plan)
    yield "Anyone can now use it, with no key and at no charge.";
  if (before?.scope && !after.scope)
    yield `Keys without ${describeRequiredScopes(before)} can now use it.`;
  if (
    before &&
    after.scope &&
    listRequiredScopes(after).some((scope) => !listRequiredScopes(before).includes(scope))
  )
    yield `Keys that have scopes, but not "${listRequiredScopes(after).join('" and "')}", get 403 from it.`;
  const isRouteChanged = before && (before.path !== after.path || before.method !== after.method);
  const pricedPlans = isRouteChanged
    ? [...plans].filter(([, plan]) => getEndpointPrice(plan, id) !== undefined)
    : [];
  if (pricedPlans.length > 0)
    yield `Its price on ${formatTruncatedList(pricedPlans.map(([plan]) => plan))} no longer covers requests that only ${before?.method ?? "any method on"} ${before?.path} matched.`;
}
