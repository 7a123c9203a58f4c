/** The single code path for changing endpoints and plans, individually or from a policy file. */

import type { PolicyChange, PolicyReport } from "../api/policy.ts";
import { findDependentOrgs } from "../database/org-store.ts";
import { type PolicyEdits, writePolicy } from "../database/policy-store.ts";
import { describeEndpointEffects, describePlanEffects } from "../display/policy-effects.ts";
import {
  getCounterResetWarnings,
  getEndpointWarnings,
  getPlanWarnings,
} from "../display/policy-warnings.ts";
import { describeRouteEffects } from "../display/route-effects.ts";
import { BOUNDS } from "../policy/bounds.ts";
import { canonicalizeEndpoint, canonicalizeOrigin, canonicalizePlan } from "../policy/canonical.ts";
import type { PolicyDocument, StoredPolicy } from "../policy/policy.ts";
import { getEndpointPrice } from "../policy/prices.ts";
import type { EndpointBody, PlanBody } from "../policy/schemas.ts";
import { findPolicyIssues, type ValidationIssue } from "../policy/validation.ts";
import type { AdminContext } from "./context.ts";
import { describeDeploymentEffects } from "./deployment-effects.ts";

type ResourceKind = PolicyChange["kind"];

interface PolicyProposal extends PolicyReport {
  validationIssues: ValidationIssue[];
  after: PolicyDocument;
  edits: PolicyEdits;
}

/** Applies `edits` to `entries`, and returns only the edits that change something. */
function applyEdits<Body>(
  entries: Map<string, Body>,
  edits: Iterable<[string, Body | null]>,
  canonicalize: (body: Body) => Body,
): Map<string, Body | null> {
  const effectiveEdits = new Map<string, Body | null>();
  for (const [id, requestedBody] of edits) {
    const body = requestedBody && canonicalize(requestedBody);
    if (JSON.stringify(body) === JSON.stringify(entries.get(id) ?? null)) continue;
    effectiveEdits.set(id, body);
    if (body) entries.set(id, body);
    else entries.delete(id);
  }
  return effectiveEdits;
}

function listDependents(
  kind: ResourceKind,
  id: string,
  after: PolicyDocument,
  orgIds: string[] = [],
) {
  const orgs = orgIds.map((org) => `the organization "${org}"`);
  if (kind === "plans") {
    const endpoints = [...after.endpoints].filter(([, body]) => body.public_plan === id);
    return [...endpoints.map(([endpoint]) => `the endpoint "${endpoint}"`), ...orgs];
  }
  const plans = [...after.plans].filter(
    ([, plan]) =>
      getEndpointPrice(plan, id) !== undefined ||
      plan.limits.some((limit) => limit.endpoint === id),
  );
  return [...plans.map(([plan]) => `the plan "${plan}"`), ...orgs];
}

const sizeCache = new WeakMap<object, number>();

function getPolicySize({ endpoints, plans }: PolicyDocument): number {
  return [...endpoints, ...plans].reduce((sum, [id, body]) => {
    sizeCache.set(body, sizeCache.get(body) ?? JSON.stringify(body).length);
    return sum + id.length + Number(sizeCache.get(body));
  }, 0);
}

/** Returns the warnings that the edited endpoints `ids` introduce in an unchanged `plan`. */
function findNewWarnings(
  plan: PlanBody,
  before: PolicyDocument,
  after: PolicyDocument,
  ids: string[],
) {
  const [previousWarnings = [], currentWarnings = []] = [before, after].map((document) => {
    const needsAllEndpoints = plan.limits.some(({ unit }) => unit);
    const editedEndpoints = ids.flatMap((id) =>
      document.endpoints.has(id) ? [[id, document.endpoints.get(id) as EndpointBody] as const] : [],
    );
    return getEndpointWarnings(
      plan,
      needsAllEndpoints ? document : { ...document, endpoints: new Map(editedEndpoints) },
    );
  });
  return currentWarnings.filter((warning) => !previousWarnings.includes(warning));
}

/**
 * Creating or deleting a plan has no effects: a new plan has no clients, and one in use cannot be
 * deleted.
 */
function describeEffects(
  kind: ResourceKind,
  id: string,
  before: PolicyDocument,
  after: PolicyDocument,
  unlistedPaths?: string,
) {
  if (kind === "origins") {
    const isUsed = id === "default" || after.endpoints.values().some(({ origin }) => origin === id);
    return isUsed
      ? []
      : ["No endpoint names this origin. The capacity of ORIGIN_URL is `default`."];
  }
  const [previousPlan, plan, endpoint] = [
    before.plans.get(id),
    after.plans.get(id),
    after.endpoints.get(id),
  ];
  if (kind === "plans")
    return previousPlan && plan ? describePlanEffects(previousPlan, plan, unlistedPaths) : [];
  return [
    ...(endpoint ? describeEndpointEffects(id, before.endpoints.get(id), endpoint, after) : []),
    ...describeRouteEffects(id, before, after),
  ];
}

/**
 * Computes the changes and validation issues that `requestedEdits` would produce. Writes nothing.
 */
export async function createProposal(
  admin: AdminContext,
  before: StoredPolicy,
  requestedEdits: Partial<PolicyEdits>,
): Promise<PolicyProposal> {
  const { db, context } = admin;
  const after = { endpoints: new Map(before.endpoints), plans: new Map(before.plans) };
  const edits = {
    endpoints: applyEdits(after.endpoints, requestedEdits.endpoints ?? [], canonicalizeEndpoint),
    plans: applyEdits(after.plans, requestedEdits.plans ?? [], canonicalizePlan),
    origins: applyEdits(new Map(before.origins), requestedEdits.origins ?? [], canonicalizeOrigin),
  };
  const changes: PolicyChange[] = [];
  const validationIssues: ValidationIssue[] = [];
  for (const kind of ["endpoints", "plans"] as const) {
    const deletedIds = [...edits[kind].keys()].filter((id) => !after[kind].has(id));
    const orgs = deletedIds.length > 0 ? await findDependentOrgs(db, kind, deletedIds) : undefined;
    for (const [id, body] of edits[kind]) {
      changes.push({ kind, id, before: before[kind].get(id) ?? null, after: body });
      const dependents = body ? [] : listDependents(kind, id, after, orgs?.get(id));
      if (dependents.length === 0) continue;
      const message = `cannot be deleted while it is used by ${dependents.slice(0, 5).join(", ")}`;
      validationIssues.push({ path: [kind, id], message });
    }
  }
  // Moves edited endpoints to the end, so that a route collision is reported on them and not on the
  // existing endpoint.
  for (const [id, body] of edits.endpoints)
    if (body && after.endpoints.delete(id)) after.endpoints.set(id, body);
  if (validationIssues.length === 0) {
    // Invalid data written elsewhere by direct SQL must not block this edit.
    const isEdited = ({ path: [kind, id, part, pricedEndpointId] }: ValidationIssue) =>
      id === undefined ||
      (part === "prices" && edits.endpoints.has(String(pricedEndpointId))) ||
      edits[kind === "plans" ? "plans" : "endpoints"].has(String(id));
    validationIssues.push(
      ...findPolicyIssues(after, (id) => edits.plans.has(id))
        .filter(isEdited)
        .take(100),
    );
  }

  for (const [id, body] of edits.origins) {
    changes.push({ kind: "origins", id, before: before.origins.get(id) ?? null, after: body });
    if (body && !body.max_concurrent && !body.max_requests_per_second) {
      const message = "is required unless max_requests_per_second is set";
      validationIssues.push({ path: ["origins", id, "max_concurrent"], message });
    }
  }

  // A saved policy must stay small enough to be exported and applied again.
  const isGrowing = changes.some(
    (change) => JSON.stringify(change.after).length > JSON.stringify(change.before).length,
  );
  if (isGrowing && getPolicySize(after) > BOUNDS.policyBytes / 2)
    validationIssues.push({
      path: ["plans"],
      message: `and endpoints may together be at most ${BOUNDS.policyBytes / 2} bytes as JSON`,
    });

  const warnings = [...after.plans].flatMap(([id, plan]) => {
    if (!requestedEdits.plans?.has(id) && edits.endpoints.size === 0) return [];
    const previousPlan = before.plans.get(id);
    const messages = requestedEdits.plans?.has(id)
      ? [
          ...getPlanWarnings(plan, after),
          ...(previousPlan ? getCounterResetWarnings(previousPlan, plan) : []),
        ]
      : findNewWarnings(plan, before, after, [...edits.endpoints.keys()]);
    return messages.map((message) => ({ plan: id, message }));
  });
  const effects: PolicyReport["effects"] = [];
  // An invalid policy is rejected, and its routes may not compile.
  for (const change of validationIssues.length === 0 ? changes : []) {
    const { kind, id } = change;
    const messages = [
      ...describeEffects(kind, id, before, after, context.settings.unlistedPaths),
      ...(await describeDeploymentEffects(admin, change, before, after)),
    ];
    effects.push(...messages.map((message) => ({ kind, id, message })));
  }
  return { changes, effects, warnings, validationIssues, after, edits };
}

/**
 * Builds the statements for `edits`. A PATCH writes only the fields it sets, so that it cannot
 * overwrite a concurrent edit.
 */
export type PolicyWriter = (db: D1Database, edits: PolicyEdits) => D1PreparedStatement[];

export async function applyProposal(
  admin: AdminContext,
  { changes, edits }: PolicyProposal,
  buildStatements: PolicyWriter = writePolicy,
): Promise<void> {
  if (changes.length === 0) return;
  const auditedChanges = changes.map(({ kind, id, before, after }) => ({
    target: `${kind}/${id}`,
    details: { before, after },
  }));
  await admin.commitChanges(buildStatements(admin.db, edits), ...auditedChanges);
}
