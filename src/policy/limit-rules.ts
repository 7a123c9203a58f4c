/**
 * Validation of a single limit. The standalone limiter uses it too, so it depends on no schema
 * library.
 */
import { BOUNDS, ID_PATTERN, ID_RULE } from "./bounds.ts";

export const PERIODS = ["day", "month"] as const;

export const LEVELS = ["key", "org", "user", "ip"] as const;
export const MODES = ["enforce", "soft", "shadow"] as const;

interface LimitFields {
  endpoint?: string | null | undefined;
  mode?: string | undefined;
  refund_on?: unknown[] | null | undefined;
  name: string;
  limit: number;
  window_seconds?: number | null | undefined;
  period?: string | null | undefined;
  concurrent?: boolean | undefined;
  unit?: string | null | undefined;
  alert_at?: number[] | null | undefined;
}

/**
 * Returns an error message to append to the field name unless `value` is an integer from 1 to
 * `max`.
 */
export function validateCount(value: unknown, max: number): string | undefined {
  const isCount = Number.isInteger(value) && Number(value) >= 1 && Number(value) <= max;
  return isCount ? undefined : `must be an integer from 1 to ${max}, got ${value}`;
}

function validateWindow({
  window_seconds: seconds,
  period,
  concurrent,
}: LimitFields): string | undefined {
  if (concurrent)
    return seconds || period ? "and period must be omitted when concurrent is set" : undefined;
  if (seconds === undefined || seconds === null) {
    return period ? undefined : "is required unless period is set";
  }
  return period
    ? "must be omitted when period is set"
    : validateCount(seconds, BOUNDS.windowSeconds);
}

function validateSize({ limit, endpoint, mode }: LimitFields): string | undefined {
  if (limit !== 0 || !endpoint) return validateCount(limit, BOUNDS.limit);
  return mode === "soft" ? "must be above 0 when mode is soft" : undefined;
}

function validateAlerts({ alert_at, period, mode }: LimitFields): string | undefined {
  if (!alert_at?.length) return undefined;
  if (!period) return "is only for a quota with a period";
  return mode !== "soft" && Math.max(...alert_at) > 1
    ? "may exceed 1 only when mode is soft"
    : undefined;
}

function validateRefunds({ refund_on, unit, concurrent, mode }: LimitFields): string | undefined {
  if (!refund_on?.length) return undefined;
  if (unit || concurrent) return "is only for a limit that counts requests in a window or period";
  return mode === "shadow" ? "must be omitted when mode is shadow" : undefined;
}

/** Returns each invalid field with an error message to append to its name. */
export function validateLimitFields(fields: LimitFields): [field: string, message: string][] {
  const { name, period, concurrent, unit } = fields;
  const isValidPeriod = !period || PERIODS.some((knownPeriod) => knownPeriod === period);
  return Object.entries({
    limit: validateSize(fields),
    period: isValidPeriod ? undefined : `must be ${PERIODS.join(" or ")}`,
    window_seconds: validateWindow(fields),
    unit: unit && concurrent ? "must be omitted when concurrent is set" : undefined,
    alert_at: validateAlerts(fields),
    refund_on: validateRefunds(fields),
    name: ID_PATTERN.test(name) ? undefined : ID_RULE,
  }).filter((entry): entry is [string, string] => entry[1] !== undefined);
}
