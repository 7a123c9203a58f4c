/** Cross-reference validation of a policy whose parts each pass their schema. */
import { BOUNDS } from "./bounds.ts";
import { createRouteKey } from "./patterns.ts";
import type { PolicyDocument } from "./policy.ts";
import { shadowsVariant } from "./price-variants.ts";
import { expandPrice, listPricedUnits, listRates } from "./prices.ts";
import type { EndpointBody, Override, PlanBody, Price } from "./schemas.ts";
import { getEndpointLimits, UNLISTED } from "./terms.ts";
import { canConsumeUnit, hasTokenMeter } from "./units.ts";

export interface ValidationIssue {
  /** Path in the document, such as ["plans", "free", "limits", 0, "endpoint"]. */
  path: (string | number)[];
  /** Appended to the field name. */
  message: string;
}

/** Formats `path` as, for example, plans.free.limits[0].endpoint. */
export const formatIssuePath = (path: ValidationIssue["path"]) =>
  path
    .map((part, index) => (typeof part === "number" ? `[${part}]` : index > 0 ? `.${part}` : part))
    .join("");

export const formatMissingReference = (kind: string, id: string) =>
  `names the ${kind} "${id}", which does not exist`;

/**
 * Returns the endpoint IDs that have specific limits in `plan`. `UNLISTED` represents all other
 * endpoints.
 */
export function listDistinctEndpointIds(plan: PlanBody): string[] {
  const endpointIds = plan.limits.flatMap(({ endpoint }) =>
    endpoint && endpoint !== "*" ? endpoint : [],
  );
  return [UNLISTED, ...new Set(endpointIds)];
}

function validateVariants(price: Price, id: string, endpoint: EndpointBody): string | undefined {
  for (const { variants = [] } of listRates(price)) {
    for (const [index, variant] of variants.entries()) {
      const { service_tier, speed } = variant.when;
      const isReadable =
        service_tier || speed ? hasTokenMeter(endpoint) : canConsumeUnit(endpoint, "input_tokens");
      const label = `has a variant for ${JSON.stringify(variant.when)}`;
      if (!isReadable) return `${label}, which the endpoint "${id}" has no meter to read`;
      const earlier = variants.slice(0, index).find((other) => shadowsVariant(other, variant));
      if (earlier)
        return `${label} that never applies, because ${JSON.stringify(earlier.when)} matches first`;
    }
  }
  return undefined;
}

function validatePrice(price: Price, id: string, endpoint: EndpointBody | undefined) {
  if (!endpoint) return formatMissingReference("endpoint", id);
  const { tiers, ...otherFields } = expandPrice(price);
  const otherField = Object.entries(otherFields).find(([, value]) => value !== undefined)?.[0];
  if (tiers && otherField) return `cannot have both tiers and ${otherField}`;
  if (tiers && endpoint.meter) return `cannot have tiers, because the endpoint "${id}" has a meter`;
  const unit = listPricedUnits(price).find((pricedUnit) => !canConsumeUnit(endpoint, pricedUnit));
  if (unit) return `is for ${unit}, which the endpoint "${id}" has no meter for`;
  const needsModel = expandPrice(price).models && !hasTokenMeter(endpoint);
  if (needsModel) return `is by model, which the endpoint "${id}" has no meter to read`;
  return validateVariants(price, id, endpoint);
}

function validateReserve({ meter, reserve }: EndpointBody): string | undefined {
  const units = Object.keys(reserve ?? {});
  if (meter === "origin") return units.length > 0 ? undefined : "is required with the meter origin";
  if (!meter) return units.length > 0 ? "needs a meter" : undefined;
  const isOutputOnly = units.every((unit) => unit === "output_tokens");
  return isOutputOnly ? undefined : `may contain only output_tokens with the meter ${meter}`;
}

export function* findLimitIssues(
  plan: PlanBody,
  { endpoints }: PolicyDocument,
): Generator<ValidationIssue> {
  const seen = new Set<string>();
  for (const [index, limit] of plan.limits.entries()) {
    const { name, endpoint } = limit;
    if (seen.has(`${name} ${endpoint ?? ""}`)) {
      yield { path: ["limits", index, "name"], message: `repeats the limit "${name}"` };
    }
    seen.add(`${name} ${endpoint ?? ""}`);
    if (!endpoint || endpoint === "*") continue;
    if (!endpoints.has(endpoint)) {
      const message = formatMissingReference("endpoint", endpoint);
      yield { path: ["limits", index, "endpoint"], message };
    } else if (!getEndpointLimits(plan, endpoint).includes(limit)) {
      const message = `must differ from the enforced "*" limit "${name}" while this one is not enforced`;
      yield { path: ["limits", index, "name"], message };
    }
  }
  if (
    listDistinctEndpointIds(plan).some(
      (id) => getEndpointLimits(plan, id).length > BOUNDS.limitsPerRequest,
    )
  ) {
    const message = `may apply at most ${BOUNDS.limitsPerRequest} limits to one request`;
    yield { path: ["limits"], message };
  }
}

function* findPriceIssues(
  plan: PlanBody,
  { endpoints }: PolicyDocument,
): Generator<ValidationIssue> {
  for (const [id, price] of Object.entries(plan.prices ?? {})) {
    const message = validatePrice(price, id, endpoints.get(id));
    if (message) yield { path: ["prices", id], message };
  }
}

/** Skips the limits of plans for which `isEdited` returns false, which keeps small edits fast. */
export function* findPolicyIssues(
  document: PolicyDocument,
  isEdited: (plan: string) => boolean,
): Generator<ValidationIssue> {
  for (const kind of ["endpoints", "plans"] as const) {
    if (document[kind].size <= BOUNDS[kind]) continue;
    yield {
      path: [kind],
      message: `must have at most ${BOUNDS[kind]} entries, got ${document[kind].size}`,
    };
  }
  const routes = new Map<string, string>();
  for (const [id, endpoint] of document.endpoints) {
    const { method, path, public_plan } = endpoint;
    const reserveError = validateReserve(endpoint);
    if (reserveError) yield { path: ["endpoints", id, "reserve"], message: reserveError };
    const route = createRouteKey(method, path);
    const duplicateId = routes.get(route);
    if (duplicateId !== undefined) {
      const message = `matches the same requests as the endpoint "${duplicateId}"`;
      yield { path: ["endpoints", id, "path"], message };
    }
    routes.set(route, id);
    if (endpoint.always_by_address && !public_plan)
      yield { path: ["endpoints", id, "always_by_address"], message: "needs a public_plan" };
    if (public_plan && !document.plans.has(public_plan)) {
      const message = formatMissingReference("plan", public_plan);
      yield { path: ["endpoints", id, "public_plan"], message };
    }
  }
  for (const [id, plan] of document.plans) {
    for (const { path, message } of [
      ...(isEdited(id) ? findLimitIssues(plan, document) : []),
      ...findPriceIssues(plan, document),
    ]) {
      yield { path: ["plans", id, ...path], message };
    }
  }
}

/** Returns an issue if the override would have no effect on `plan`. */
export function validateOverride(
  { name, endpoint }: Override,
  plan: PlanBody,
  { endpoints }: PolicyDocument,
): ValidationIssue | undefined {
  const names = new Set(plan.limits.map((limit) => limit.name));
  if (!names.has(name)) {
    const knownNames = [...names].join(", ") || "it has none";
    return { path: ["name"], message: `must be one of the plan's limits (${knownNames})` };
  }
  if (!endpoint) return undefined;
  if (!endpoints.has(endpoint)) {
    return { path: ["endpoint"], message: formatMissingReference("endpoint", endpoint) };
  }
  if (getEndpointLimits(plan, endpoint).some((limit) => limit.name === name && limit.endpoint)) {
    return undefined;
  }
  return { path: ["endpoint"], message: `has no budget of its own under the limit "${name}"` };
}
