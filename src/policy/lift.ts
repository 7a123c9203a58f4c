import { DAY_MS, getWindowDurationMs } from "../limits/window.ts";
import { BOUNDS } from "./bounds.ts";
import type { PolicyDocument } from "./policy.ts";
import type { LimitBody, Override, PlanBody } from "./schemas.ts";
import { isSubjectLevel } from "./subjects.ts";
import {
  filterActiveOverrides,
  getEffectiveLimitSize,
  getEndpointLimits,
  getLimitWindow,
  isEnforced,
  isRequestLimit,
  UNLISTED,
} from "./terms.ts";

/** An evenly paced client is never rejected at this fraction of a limit. */
const SAFE_UTILIZATION = 0.98;

interface LiftOptions {
  rps: number;
  until?: string | null | undefined;
  /** Returns the current count under the limit `name`. The new traffic adds to it. */
  getUsedCount: (name: string) => number;
}

/**
 * Returns the requests per second that the plan-wide sliding windows admit, or Infinity if there
 * are none.
 */
export function getSustainedRate(plan: PlanBody, overrides: Override[], now: number): number {
  const windowLimits = getEndpointLimits(plan, UNLISTED).filter(
    (limit) =>
      isRequestLimit(limit) &&
      limit.window_seconds &&
      isEnforced(limit) &&
      !isSubjectLevel(limit.per),
  );
  const unexpiredOverrides = filterActiveOverrides(overrides, now);
  return Math.min(
    ...windowLimits.map(
      (limit) =>
        getEffectiveLimitSize(limit, UNLISTED, unexpiredOverrides) / Number(limit.window_seconds),
    ),
  );
}

/** Returns, for each limit of `plan`, the highest cost among the endpoints that it applies to. */
function findMaxCosts(plan: PlanBody, { endpoints }: PolicyDocument): Map<LimitBody, number> {
  const maxCosts = new Map<LimitBody, number>();
  for (const [id, { cost = 1 }] of endpoints) {
    for (const limit of getEndpointLimits(plan, id))
      maxCosts.set(limit, Math.max(cost, maxCosts.get(limit) ?? 1));
  }
  return maxCosts;
}

/** Returns the size that `limit` needs to admit `rps` requests per second of `cost` each. */
function computeDemand(limit: LimitBody, rps: number, cost = 1): number {
  const windowSeconds = getWindowDurationMs(getLimitWindow(limit)) / 1000;
  return Math.ceil((rps * windowSeconds) / SAFE_UTILIZATION) * cost;
}

/**
 * Returns an organization's overrides after applying `lift`, with warnings for limits that it does
 * not raise.
 */
export function computeLiftOverrides(
  plan: PlanBody,
  policy: PolicyDocument,
  currentOverrides: Override[],
  lift: LiftOptions,
  now: number,
) {
  const maxCosts = findMaxCosts(plan, policy);
  const raisedLimits = new Map<string, number>();
  const warnings: string[] = [];
  for (const limit of plan.limits) {
    // A lift must not add an excluded endpoint, or remove the isolation between end users.
    if (limit.limit === 0 || isSubjectLevel(limit.per)) {
      warnings.push(
        `The limit "${limit.name}" is ${limit.limit === 0 ? "0" : `per ${limit.per}`}, and is not lifted.`,
      );
      continue;
    }
    if (!isRequestLimit(limit)) {
      warnings.push(`The limit "${limit.name}" does not count requests, and is not lifted.`);
      continue;
    }
    const demand = computeDemand(limit, lift.rps, maxCosts.get(limit));
    if (!limit.period) {
      const size = Math.min(BOUNDS.limit, demand + lift.getUsedCount(limit.name));
      raisedLimits.set(limit.name, Math.max(size, raisedLimits.get(limit.name) ?? 0));
    } else if (demand > limit.limit && isEnforced(limit)) {
      const hours = ((limit.limit / demand) * getWindowDurationMs(limit.period) * 24) / DAY_MS;
      warnings.push(
        `The quota "${limit.name}" is not lifted. The plan's ${limit.limit} last about ${hours.toPrecision(2)} hours at this rate.`,
      );
    }
  }
  const isRaised = (limit: LimitBody) => (raisedLimits.get(limit.name) ?? 0) > limit.limit;
  if (!plan.limits.some(isRaised))
    warnings.push(
      "The plan's own windows already allow this rate, so no limit is higher than on the plan.",
    );
  // A 7-day lift replaces the lifts that end within those 7 days. A permanent lift replaces the
  // previous permanent one.
  const expiresWithinLift = ({ expires_at }: Override) =>
    expires_at && lift.until
      ? Date.parse(expires_at) <= Date.parse(lift.until)
      : !expires_at && !lift.until;
  const isReplaced = (override: Override) =>
    override.raise_only &&
    !override.endpoint &&
    raisedLimits.has(override.name) &&
    expiresWithinLift(override);
  const unexpiredOverrides = filterActiveOverrides(currentOverrides, now);
  for (const { name, limit } of unexpiredOverrides.filter(isReplaced)) {
    if (limit > (raisedLimits.get(name) ?? 0))
      warnings.push(`This replaces a higher lift of "${name}", to ${limit}.`);
  }
  const overrides: Override[] = [
    ...unexpiredOverrides.filter((override) => !isReplaced(override)),
    ...[...raisedLimits].map(([name, limit]) => ({
      name,
      limit,
      expires_at: lift.until,
      raise_only: true,
    })),
  ];
  return { overrides, warnings };
}
