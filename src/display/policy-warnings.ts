/** Warnings for plan configurations that are valid but probably unintended. */

import { getWindowDurationMs } from "../limits/window.ts";
import type { PolicyDocument } from "../policy/policy.ts";
import { getEndpointPrice, hasPrices } from "../policy/prices.ts";
import type { LimitBody, PlanBody } from "../policy/schemas.ts";
import { getEndpointLimits, getLimitWindow, isEnforced, isRequestLimit } from "../policy/terms.ts";
import { listReservedUnits } from "../policy/units.ts";
import { listDistinctEndpointIds } from "../policy/validation.ts";
import { describeWindow, formatLimitNames, formatTruncatedList } from "./format.ts";

/** Returns the maximum amount that `tighter` admits within one window of `limit`. */
function getMaxAdmitted(tighter: LimitBody, limit: LimitBody): number {
  const windowCount = Math.ceil(
    getWindowDurationMs(getLimitWindow(limit)) / getWindowDurationMs(getLimitWindow(tighter)),
  );
  // A sliding window can overlap one more calendar period than its length covers.
  const extraPeriodCount = tighter.period && !limit.period ? 1 : 0;
  return tighter.limit * (windowCount + extraPeriodCount);
}

function* describeUnreachableLimits(plan: PlanBody): Generator<string> {
  for (const endpointId of listDistinctEndpointIds(plan)) {
    const applicableLimits = getEndpointLimits(plan, endpointId).filter(
      (limit) => !limit.concurrent,
    );
    for (const limit of applicableLimits) {
      // `limit` can be made unreachable only by another limit that counts all of its traffic.
      const blockingLimit = applicableLimits.find(
        (other) =>
          isEnforced(other) &&
          other.unit === limit.unit &&
          (!other.endpoint || limit.endpoint) &&
          (other.per === "org" || (other.per ?? "key") === (limit.per ?? "key")) &&
          other.limit > 0 &&
          getMaxAdmitted(other, limit) < limit.limit,
      );
      if (!blockingLimit) continue;
      yield `The limit "${limit.name}" (${limit.limit} per ${describeWindow(limit)}) can never be reached: "${blockingLimit.name}" admits at most ${getMaxAdmitted(blockingLimit, limit)} in that time.`;
    }
  }
}

export const getPlanWarnings = (plan: PlanBody, document: PolicyDocument) => [
  ...new Set(describeUnreachableLimits(plan)),
  ...getEndpointWarnings(plan, document),
];

/** Returns the warnings for `plan` that an endpoint edit can cause. */
export function getEndpointWarnings(plan: PlanBody, { endpoints }: PolicyDocument): string[] {
  const warnings: string[] = [];
  const minLimit = Math.min(...plan.limits.map(({ limit }) => limit));
  const overLimitEndpoints = [...endpoints].filter(
    ([id, { cost = 1 }]) =>
      cost > minLimit &&
      getEndpointLimits(plan, id).some(
        (limit) =>
          isEnforced(limit) && isRequestLimit(limit) && limit.limit > 0 && limit.limit < cost,
      ),
  );
  if (overLimitEndpoints.length > 0) {
    const ids = formatTruncatedList(overLimitEndpoints.map(([id]) => id));
    warnings.push(
      `These endpoints cost more than a limit allows, and are always rejected: ${ids}.`,
    );
  }
  const hasUnits = plan.limits.some(({ unit }) => unit);
  const reservedUnitNames = new Set(
    hasUnits ? [...endpoints.values()].flatMap(listReservedUnits) : [],
  );
  for (const { name, unit } of plan.limits) {
    if (unit && !reservedUnitNames.has(unit)) {
      warnings.push(
        `The limit "${name}" rejects no requests, because no endpoint reserves ${unit}.`,
      );
    }
  }
  if (hasPrices(plan)) {
    const unpricedIds = [...endpoints.keys()].filter(
      (id) => getEndpointPrice(plan, id) === undefined,
    );
    if (unpricedIds.length > 0) {
      warnings.push(
        `These endpoints have no price, and so are free: ${formatTruncatedList(unpricedIds)}.`,
      );
    }
  }
  return warnings;
}

/**
 * Returns warnings for the counts that would reset when a plan changes from `before` to `after`.
 */
export function getCounterResetWarnings(before: PlanBody, after: PlanBody): string[] {
  const getLimitIdentity = (limit: LimitBody) =>
    `${limit.name} ${limit.per ?? "key"} ${limit.endpoint ?? ""}`;
  const isMissingFromPlan = (plan: PlanBody) => (limit: LimitBody) =>
    !plan.limits.some((other) => getLimitIdentity(other) === getLimitIdentity(limit));
  const removed = before.limits.filter(isMissingFromPlan(after));
  const added = after.limits.filter(isMissingFromPlan(before));
  if (removed.length === 0 || added.length === 0) return [];
  return [
    `Counts restart for ${formatLimitNames(added)}. Those of ${formatLimitNames(removed)} carry over only to a limit with the same name, per and endpoint.`,
  ];
}
