import { type Amounts, type Forecast, getRequiredAmount, type Limit } from "./messages.ts";
import type { Entry } from "./sliding-log.ts";

/** Maximum time for which an isolate uses a cached rejection. */
export const REJECTION_CACHE_TTL_MS = 2000;

export interface Rejection {
  limit: string;
  /** Counts open leases as used. Infinite when the cost exceeds the limit itself. */
  retryMs: number;
  /**
   * Counts open leases as unused. 0 means that only leases block the request, so a retry may
   * succeed.
   */
  earliestMs: number;
  /**
   * In-flight requests hold the capacity. Their duration is unbounded, so the request is retried
   * only once.
   */
  isBlockedByReservations?: boolean;
}

const RESERVATION_RETRY_MS = 1000;

const getMsUntilAvailable = (steps: Entry[] | undefined, cost: number) =>
  steps?.find(([, available]) => available >= cost)?.[0];

/**
 * Returns the rejection for `cost`. Undefined if it is within the limits, or beyond the range of
 * `forecasts`.
 */
export function findRejection(
  limits: Limit[],
  forecasts: Forecast[],
  cost: number,
  amounts?: Amounts,
): Rejection | undefined {
  const undersizedLimit = limits.find(
    (limit) => !limit.shadow && !limit.unit && limit.limit < cost,
  );
  if (undersizedLimit)
    return { limit: undersizedLimit.name, retryMs: Infinity, earliestMs: Infinity };

  let rejection: Rejection | undefined;
  for (const [index, limit] of limits.entries()) {
    const { name, shadow, unit } = limit;
    const requiredAmount = getRequiredAmount(limit, index, cost, amounts);
    if (shadow || requiredAmount === 0) continue;
    const worstCaseMs = getMsUntilAvailable(forecasts[index]?.worstCase, requiredAmount);
    const earliestMs = getMsUntilAvailable(forecasts[index]?.bestCase, requiredAmount);
    if (worstCaseMs === undefined || earliestMs === undefined) return undefined;
    if (worstCaseMs === 0) continue;
    const retryMs = unit ? Math.max(earliestMs, RESERVATION_RETRY_MS) : worstCaseMs;
    rejection ??= { limit: name, retryMs, earliestMs };
    rejection.retryMs = Math.max(rejection.retryMs, retryMs);
    if (unit) rejection.isBlockedByReservations = true;
    if (earliestMs > rejection.earliestMs) Object.assign(rejection, { limit: name, earliestMs });
  }
  return rejection;
}

/**
 * Returns the rejection for a `cost` that the object has just rejected. Throws if there is none.
 */
export function requireRejection(
  limits: Limit[],
  forecasts: Forecast[],
  cost: number,
  amounts?: Amounts,
): Rejection {
  const rejection = findRejection(limits, forecasts, cost, amounts);
  if (!rejection)
    throw new Error(
      `cost ${cost} was rejected, but is within the forecast of each of ${limits.length} limits.`,
    );
  return rejection;
}
