/** Resolves which limits apply to a client on an endpoint, and which Counter stores them. */

import { type Budget, createBudget } from "../limits/budget.ts";
import { type Limit, SLOTS } from "../limits/messages.ts";
import { isSubjectRow } from "../limits/subjects.ts";
import type { Period, Window } from "../limits/window.ts";
import {
  findActiveMove,
  getLimitCounterName,
  getNextMoveChangeTime,
  getOrgCounterName,
  getPrimaryCounterName,
  isSharedByKeys,
  type KeyCounterRef,
  type PlanWithCounterMove,
} from "./counter-moves.ts";
import type { Endpoint } from "./router.ts";
import type { LimitBody, Override, PlanBody } from "./schemas.ts";
import { hasRequiredScopes } from "./scopes.ts";
import { getSubjectPlaceholder, isSubjectLevel } from "./subjects.ts";
import { canConsumeUnit } from "./units.ts";

/** Pseudo-ID for all paths that match no endpoint. It is not a valid endpoint ID. */
export const UNLISTED = "(unlisted)";

export interface Customer extends KeyCounterRef {
  overrides: Override[];
  /** The key's overrides, applied to `per: key` limits after the organization's `overrides`. */
  keyOverrides?: Override[] | undefined;
  keyLimits?: LimitBody[] | undefined;
  /** The organization's billing month period. */
  months: Period;
}

/**
 * A concurrency slot counts only while reserved, so a concurrency limit uses the minimum window of
 * 1 ms.
 */
export function getLimitWindow(limit: Pick<LimitBody, "period" | "window_seconds">): Window {
  return limit.period ?? (limit.window_seconds ? limit.window_seconds * 1000 : 1);
}

/** `months` is the period that `month` resolves to for the owner of `limit`. */
const resolveLimitWindow = (limit: LimitBody, months: Period) =>
  limit.period === "month" ? months : getLimitWindow(limit);

export const isEnforced = ({ mode }: LimitBody) => mode !== "shadow" && mode !== "soft";

export const isRequestLimit = ({ unit, concurrent }: LimitBody) => !unit && !concurrent;

/** Returns the limits of `plan` that apply to a request to `endpointId`. */
export function getEndpointLimits(plan: PlanBody, endpointId: string): LimitBody[] {
  const specificLimits = plan.limits.filter((limit) => limit.endpoint === endpointId);
  // Adding a shadow or soft limit to an endpoint must not disable its enforced `*` limits.
  const createReplacementPredicate = (wildcardLimit: LimitBody) => (specificLimit: LimitBody) =>
    isEnforced(specificLimit) ||
    wildcardLimit.mode === "shadow" ||
    wildcardLimit.mode === specificLimit.mode;
  const applicableLimits = plan.limits.filter((limit) =>
    limit.endpoint === "*"
      ? !specificLimits.some(createReplacementPredicate(limit))
      : !limit.endpoint || limit.endpoint === endpointId,
  );
  // An endpoint's shadow limit would share its counter with a `*` limit of the same name.
  const hasNameCollision = (specificLimit: LimitBody) =>
    specificLimits.includes(specificLimit) &&
    applicableLimits.some((other) => other.endpoint === "*" && other.name === specificLimit.name);
  return applicableLimits.filter((limit) => !hasNameCollision(limit));
}

const getOverrideExpiry = (override: Override) =>
  override.expires_at ? Date.parse(override.expires_at) : Number.MAX_SAFE_INTEGER;

export function filterActiveOverrides(overrides: Override[], now: number): Override[] {
  return overrides.filter((override) => getOverrideExpiry(override) > now);
}

/** Returns the time until which the results of `resolveCustomerBudget` stay valid. */
export function getBudgetExpiry(
  plan: PlanWithCounterMove,
  customer: Customer,
  now: number,
): number {
  const { overrides, keyOverrides = [], keyLimits = [] } = customer;
  const windows = [...plan.limits, ...keyLimits].map((limit) =>
    resolveLimitWindow(limit, customer.months),
  );
  const expiries = filterActiveOverrides([...overrides, ...keyOverrides], now).map(
    getOverrideExpiry,
  );
  return Math.min(getNextMoveChangeTime(plan, customer, windows, now), ...expiries);
}

/**
 * Returns the size of `limit` after `overrides`. Among regular overrides, endpoint-specific takes
 * precedence over general, and temporary over permanent. `raise_only` overrides can then only
 * increase it.
 */
export function getEffectiveLimitSize(
  limit: LimitBody,
  endpointId: string,
  overrides: Override[],
): number {
  const matchingOverrides = overrides.filter(
    ({ name, endpoint }) =>
      name === limit.name && (!endpoint || (Boolean(limit.endpoint) && endpoint === endpointId)),
  );
  const [regularOverride] = matchingOverrides
    .filter((override) => !override.raise_only)
    .sort(
      (a, b) =>
        Number(!a.endpoint) - Number(!b.endpoint) || getOverrideExpiry(a) - getOverrideExpiry(b),
    );
  const raisedSizes = matchingOverrides
    .filter((override) => override.raise_only)
    .map((override) => override.limit);
  return Math.max(regularOverride?.limit ?? limit.limit, ...raisedSizes);
}

/** Returns the subset of `getEndpointLimits` that requests to `endpoint` can consume. */
export const getConsumedLimits = (plan: PlanBody, endpoint: Endpoint | undefined) =>
  getEndpointLimits(plan, endpoint?.id ?? UNLISTED).filter(
    (limit) =>
      limit.limit === 0 ||
      (limit.unit
        ? canConsumeUnit(endpoint, limit.unit)
        : limit.concurrent || endpoint?.cost !== 0),
  );

/** `months` is the period that `month` resolves to for the limit's owner. */
export function resolveLimit(body: LimitBody, row: string, size: number, months: Period = "month") {
  const window = resolveLimitWindow(body, months);
  const limit: Limit = { name: body.name, limit: size, window, row };
  if (body.mode === "shadow") limit.shadow = true;
  if (!isRequestLimit(body)) limit.unit = body.unit ?? SLOTS;
  if (body.mode === "soft")
    Object.assign(limit, { limit: Number.MAX_SAFE_INTEGER, softLimit: size });
  if (body.refund_on?.length) limit.refundOn = body.refund_on.map(String);
  if (body.alert_at) limit.alertAt = body.alert_at;
  return limit;
}

/** A key's own limits have separate rows, so that none shares a counter with a plan's limit. */
const KEY_LIMIT_SUFFIX = "!";

export const createRowKey = (limit: LimitBody, owner: string, endpointId: string) =>
  `${owner}/${limit.endpoint ? endpointId : ""}`;

/** Returns the key ID of a counter `row`, or "" for a row that all keys share. */
export const getRowKeyId = (row: string) =>
  isSubjectRow(row) ? "" : row.slice(0, row.indexOf("/")).replace(KEY_LIMIT_SUFFIX, "");

/** Returns the endpoint ID of a counter `row`, or "" for a row that counts all traffic. */
export const getRowEndpointId = (row: string) => row.slice(row.indexOf("/") + 1);

function getRowOwner(limit: LimitBody, { keyId, keyLimits }: Customer): string {
  if (isSubjectLevel(limit.per)) return getSubjectPlaceholder(limit.per);
  if (limit.per === "org") return "";
  return keyLimits?.includes(limit) ? keyId + KEY_LIMIT_SUFFIX : keyId;
}

function getCustomerLimitSize(
  limit: LimitBody,
  { overrides, keyOverrides, keyLimits }: Customer,
  endpointId: string,
  now: number,
): number {
  if (keyLimits?.includes(limit)) return limit.limit;
  const orgSize = getEffectiveLimitSize(limit, endpointId, filterActiveOverrides(overrides, now));
  if (!keyOverrides || isSharedByKeys(limit)) return orgSize;
  return getEffectiveLimitSize(
    { ...limit, limit: orgSize },
    endpointId,
    filterActiveOverrides(keyOverrides, now),
  );
}

/** Resolves `limit` for `customer` on `endpointId`, applying overrides and any counter move. */
export function resolveCustomerLimit(
  plan: PlanWithCounterMove,
  limit: LimitBody,
  customer: Customer,
  endpointId: string,
  now: number,
): Limit {
  const size = getCustomerLimitSize(limit, customer, endpointId, now);
  const row = createRowKey(limit, getRowOwner(limit, customer), endpointId);
  const resolved = resolveLimit(limit, row, size, customer.months);
  if (isSharedByKeys(limit)) return resolved;
  const move = findActiveMove(plan, customer, resolved.window, now);
  return move ? { ...resolved, move } : resolved;
}

export function resolveCustomerBudget(
  plan: PlanWithCounterMove,
  customer: Customer,
  endpoint: Endpoint | undefined,
  now: number,
): Budget {
  const endpointId = endpoint?.id ?? UNLISTED;
  const limits = [plan, { limits: customer.keyLimits ?? [] }].flatMap((source) =>
    getConsumedLimits(source, endpoint),
  );
  const limitsByCounter = Map.groupBy(limits, (limit) =>
    getLimitCounterName(plan, limit, customer),
  );
  const createCounterBudget = (objectName: string) =>
    createBudget(
      objectName,
      (limitsByCounter.get(objectName) ?? []).map((limit) =>
        resolveCustomerLimit(plan, limit, customer, endpointId, now),
      ),
      [customer.orgId, customer.keyId, endpointId],
    );
  const budget = createCounterBudget(getPrimaryCounterName(plan, customer));
  const orgCounterName = getOrgCounterName(customer);
  if (budget.objectName !== orgCounterName && limitsByCounter.has(orgCounterName))
    budget.shadowBudget = createCounterBudget(orgCounterName);
  if (budget.shadowBudget?.hasSubjects) budget.hasSubjects = true;
  return budget;
}

/** On a public endpoint, each limit of `plan` is counted per IP address. */
export function resolvePublicBudget(
  plan: PlanBody,
  address: string,
  endpoint: Endpoint | undefined,
): Budget {
  const endpointId = endpoint?.id ?? UNLISTED;
  const limits = getConsumedLimits(plan, endpoint).map((limit) =>
    resolveLimit(limit, createRowKey(limit, endpoint?.public_plan ?? "", endpointId), limit.limit),
  );
  return createBudget(`address/${address}`, limits, ["", "", endpointId]);
}

/**
 * `scopes: null` allows every path. Otherwise only listed endpoints are allowed, by their scope.
 */
export function isEndpointInScope(
  scopes: string[] | null,
  endpoint: Endpoint | undefined,
): boolean {
  if (scopes === null) return true;
  return endpoint !== undefined && hasRequiredScopes(scopes, endpoint);
}
