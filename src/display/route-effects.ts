/** Uses the gateway's router to describe the requests that an edit reroutes between endpoints. */
import { parseTemplates, WILDCARD_SEGMENT } from "../policy/patterns.ts";
import type { PolicyDocument } from "../policy/policy.ts";
import { getEndpointPrice } from "../policy/prices.ts";
import { type Endpoint, Router } from "../policy/router.ts";
import type { EndpointBody } from "../policy/schemas.ts";
import { listRequiredScopes } from "../policy/scopes.ts";
import { getConsumedLimits, isEnforced } from "../policy/terms.ts";
import { formatTruncatedList } from "./format.ts";

/** Placeholder for a path parameter. No literal segment is expected to equal it. */
const SAMPLE_VALUE = "~0~";

const routerCache = new WeakMap<PolicyDocument, Router>();

function getRouter(policy: PolicyDocument): Router {
  const router =
    routerCache.get(policy) ??
    new Router([...policy.endpoints].map(([id, body]) => ({ ...body, id })));
  routerCache.set(policy, router);
  return router;
}

function createSamplePath({ path }: EndpointBody): string {
  const segments = parseTemplates(path).map((literals) =>
    literals.join(SAMPLE_VALUE).replace(WILDCARD_SEGMENT, SAMPLE_VALUE),
  );
  return `/${segments.join("/")}`;
}

/** Lists the policy rules that apply to a request on `source` but not on `target`. */
function listLostTerms(
  source: Endpoint,
  target: Endpoint,
  before: PolicyDocument,
  after: PolicyDocument,
) {
  const terms = listRequiredScopes(source)
    .filter((scope) => !listRequiredScopes(target).includes(scope))
    .map((scope) => `the scope "${scope}"`);
  for (const [planId, previousPlan] of before.plans) {
    const plan = after.plans.get(planId);
    if (!plan) continue;
    const remainingLimits = getConsumedLimits(plan, target).filter(isEnforced);
    for (const { name, endpoint } of getConsumedLimits(previousPlan, source).filter(isEnforced)) {
      if (!remainingLimits.some((limit) => limit.name === name && limit.endpoint === endpoint))
        terms.push(`the limit "${name}" of ${planId}`);
    }
    const wasPriced = getEndpointPrice(previousPlan, source.id) !== undefined;
    if (wasPriced && getEndpointPrice(plan, target.id) === undefined)
      terms.push(`the price on ${planId}`);
  }
  return terms;
}

/** Returns a message for each endpoint whose requests are rerouted to or from the endpoint `id`. */
export function describeRouteEffects(
  id: string,
  before: PolicyDocument,
  after: PolicyDocument,
): Set<string> {
  const routes = [before, after].flatMap(({ endpoints }) => endpoints.get(id) ?? []);
  const [previousRouter, router] = [getRouter(before), getRouter(after)];
  const messages = new Set<string>();
  for (const route of routes) {
    const path = createSamplePath(route);
    for (const method of route.method ? [route.method] : ["GET", ...previousRouter.methods]) {
      const [[source], [target]] = [
        previousRouter.matchRequest(method, path),
        router.matchRequest(method, path),
      ];
      if (!source || !target || source.id === target.id) continue;
      if (source.id !== id && target.id !== id) continue;
      const lostTerms = listLostTerms(source, target, before, after);
      const suffix =
        lostTerms.length > 0
          ? ` They are no longer subject to ${formatTruncatedList(lostTerms)}.`
          : "";
      messages.add(
        `Requests to ${route.path} move from the endpoint "${source.id}" to "${target.id}".${suffix}`,
      );
    }
  }
  return messages;
}
