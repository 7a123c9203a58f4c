import type { Key, KeyFields } from "../api/customers.ts";
import { isSharedByKeys } from "../policy/counter-moves.ts";
import type { PolicyDocument } from "../policy/policy.ts";
import { findLimitIssues, type ValidationIssue, validateOverride } from "../policy/validation.ts";
import type { AdminContext } from "./context.ts";

/**
 * Validates the `overrides` and `limits` of a key whose organization is on `planId`. Throws if the
 * overrides differ from those of `before`, and the token may not set them.
 */
export function findKeyLimitIssues(
  admin: AdminContext,
  policy: PolicyDocument,
  planId: string,
  { overrides, limits }: KeyFields,
  before?: Key,
): ValidationIssue[] {
  const previousOverrides = (before?.overrides ?? []).map((override) => JSON.stringify(override));
  const serializedOverrides = (overrides ?? []).map((override) => JSON.stringify(override));
  if (overrides !== undefined && serializedOverrides.join() !== previousOverrides.join())
    admin.requirePermission("overrides");
  if (!overrides?.length && !limits?.length) return [];
  const planLimits = policy.plans.get(planId)?.limits ?? [];
  const perKeyPlan = { limits: planLimits.filter((limit) => !isSharedByKeys(limit)) };
  const overrideIssues = (overrides ?? []).flatMap((override, index) => {
    // An override from a previous plan is kept, as an organization's is.
    if (previousOverrides.includes(JSON.stringify(override))) return [];
    const issue = validateOverride(override, perKeyPlan, policy);
    if (!issue) return [];
    const message = issue.message.replace("plan's limits", "plan's per-key limits");
    return { path: ["overrides", index, ...issue.path], message };
  });
  return [...overrideIssues, ...findLimitIssues({ limits: limits ?? [] }, policy)];
}
