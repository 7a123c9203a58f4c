import type { Limit } from "./messages.ts";
import { isSubjectRow } from "./subjects.ts";

/**
 * The set of limits that a request consumes. Requests with the same `id` share leases and cached
 * rejections.
 */
export interface Budget {
  id: string;
  /** Name of the Counter object that stores all of `limits`. */
  objectName: string;
  limits: Limit[];
  /**
   * Identifies whose requests a shadow limit evaluated. Undefined when no limit is in shadow mode.
   */
  shadowTag: string[] | undefined;
  /** Shadow limits stored in another object, which is notified after each admitted request. */
  shadowBudget?: Budget;
  /** Whether any limit counts units or slots, which each request must reserve and settle. */
  needsReservation: boolean;
  /** Whether any limit, here or in `shadowBudget`, counts per end user or per address. */
  hasSubjects: boolean;
  /**
   * Whether the Counter decides every request, with no leases. A refund needs the decision time,
   * and leases for many subjects would exhaust the limits that they share.
   */
  isUnleased: boolean;
  /** Whether a limit of 0 excludes the endpoint from the plan. */
  isExcluded: boolean;
}

export function createBudget(
  objectName: string,
  limits: Limit[],
  subjectTag: string[] = [],
): Budget {
  // The object evaluates shadow limits retroactively, so different tags must not share a lease.
  const shadowTag = limits.some((limit) => limit.shadow) ? subjectTag : undefined;
  const id = JSON.stringify([objectName, shadowTag, limits.map(Object.values)]);
  const hasSubjects = limits.some(({ row }) => isSubjectRow(row));
  return {
    id,
    objectName,
    limits,
    shadowTag,
    needsReservation: limits.some((limit) => limit.unit),
    hasSubjects,
    isUnleased: hasSubjects || limits.some(({ refundOn }) => refundOn),
    isExcluded: limits.some(({ limit, shadow }) => limit === 0 && !shadow),
  };
}
