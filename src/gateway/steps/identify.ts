/** Resolves the request's endpoint, caller and plan. */
import type { Failure } from "../../http/failure.ts";
import type { Plan, Policy } from "../../policy/policy.ts";
import type { Endpoint, RouteMatches } from "../../policy/router.ts";
import { findStrictestMatchIndex, type TermsResolver } from "../../policy/strictness.ts";
import { type Customer, filterActiveOverrides } from "../../policy/terms.ts";
import { type MaybeAsync, mapMaybeAsync } from "../../runtime/maybe-async.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import { authenticateRequest, hasCachedKey, needsKeyLookup } from "../identity/authenticate.ts";
import {
  type Authentication,
  createFailedAuthentication,
  validateOrgStatus,
} from "../identity/authentication.ts";
import { mayOverrideMethod, readFormMethods } from "./form-method.ts";
import { matchRoutes } from "./route-matches.ts";

/** On failure, holds the fields resolved so far, for usage records and observe mode. */
export interface IdentifiedRequest extends Authentication {
  context: GatewayRequest;
  /** The strictest of `routeMatches`. */
  endpoint: Endpoint | undefined;
  /** Empty if no match is at least as strict as all the others. */
  routeMatches: RouteMatches;
  /** The cost that the request adds to each request limit. */
  cost: number;
  plan: Plan | undefined;
  /** Set if the request is counted by client address, under this plan's limits. */
  addressPlan: Plan | undefined;

  /** Why authentication failed, if a public endpoint serves the request anonymously. */
  ignoredFailure?: Failure | undefined;
}

const MISSING_PLAN_FAILURE: Failure = { code: "service_unavailable" };

/** A path variant must not bypass a per-key limit on its endpoint. */
const addKeyLimits = (plan: Plan | undefined, { keyLimits }: Customer) =>
  plan && keyLimits ? { limits: [...plan.limits, ...keyLimits] } : plan;

function resolveEndpointAndPlan(
  policy: Policy | undefined,
  context: GatewayRequest,
  authentication: Authentication,
): IdentifiedRequest {
  const { kind, credential, keyOwner, caller, scopes } = authentication;
  context.orgId = caller?.orgId;
  const findPlan = (id: string | null | undefined) => (id ? policy?.plans.get(id) : undefined);
  const allMatches = policy ? matchRoutes(context, policy.router) : [undefined];
  const getTerms: TermsResolver = (match) =>
    caller && !match?.always_by_address
      ? {
          plan: addKeyLimits(findPlan(caller.planId), caller),
          overrides: filterActiveOverrides(caller.overrides, Date.now()),
        }
      : {
          plan: findPlan(
            match?.public_plan ??
              allMatches.find((otherMatch) => otherMatch?.public_plan)?.public_plan,
          ),
          overrides: [],
        };
  const strictestIndex =
    allMatches.length === 1
      ? 0
      : findStrictestMatchIndex(allMatches, findPlan(caller?.planId), getTerms);
  const [endpoint, routeMatches] = [
    allMatches[strictestIndex],
    strictestIndex < 0 ? [] : allMatches,
  ];
  // A public endpoint counts a valid key under its own plan, and all other requests by address.
  const planId = caller?.planId ?? endpoint?.public_plan;
  const plan = findPlan(planId);
  const addressPlan =
    !caller || endpoint?.always_by_address ? findPlan(endpoint?.public_plan) : undefined;
  // A key that could not be looked up may be valid, so it must not be treated as anonymous.
  const isAnonymous = planId && authentication.failure?.code !== "service_unavailable";
  const rejection = caller
    ? validateOrgStatus(caller)
    : isAnonymous
      ? undefined
      : authentication.failure;
  const failure = rejection ?? (plan ? undefined : MISSING_PLAN_FAILURE);
  return {
    context,
    endpoint,
    routeMatches,
    cost: context.classification?.cost ?? endpoint?.cost ?? 1,
    kind,
    credential,
    keyOwner,
    caller,
    scopes,
    plan,
    addressPlan,
    failure,
    ignoredFailure: failure ? undefined : authentication.failure,
  };
}

function identifyWithPolicy(
  policy: Policy,
  context: GatewayRequest,
): IdentifiedRequest | Promise<IdentifiedRequest> {
  const authentication = authenticateRequest(context);
  if (!(authentication instanceof Promise))
    return resolveEndpointAndPlan(policy, context, authentication);
  // A key lookup may also have loaded a newer policy.
  return authentication
    .catch((error: unknown) => createFailedAuthentication(context.toFailure(error)))
    .then((resolvedAuthentication) =>
      resolveEndpointAndPlan(
        context.isolate.configCache.getLatestPolicy() ?? policy,
        context,
        resolvedAuthentication,
      ),
    );
}

/** Synchronous if the policy and the key are cached. Otherwise it takes one round trip. */
export function identifyRequestByHeaders(
  context: GatewayRequest,
): IdentifiedRequest | Promise<IdentifiedRequest> {
  const { configCache } = context.isolate;
  const now = Date.now();
  const handleLookupError = (error: unknown) =>
    resolveEndpointAndPlan(
      undefined,
      context,
      createFailedAuthentication(context.toFailure(error)),
    );
  if (configCache.isStale(now) && needsKeyLookup(context)) {
    // A key lookup also refreshes the caches.
    return Promise.resolve(authenticateRequest(context))
      .then(async (authentication) =>
        resolveEndpointAndPlan(
          await configCache.getPolicy(context.background, Date.now()),
          context,
          authentication,
        ),
      )
      .catch(handleLookupError);
  }
  const policy = configCache.getPolicy(context.background, now);
  if (!(policy instanceof Promise)) return identifyWithPolicy(policy, context);
  return policy.then((freshPolicy) => identifyWithPolicy(freshPolicy, context), handleLookupError);
}

/** Runs after authentication, so that the buffered form counts against its sender's memory. */
function applyFormMethod(identified: IdentifiedRequest): MaybeAsync<IdentifiedRequest> {
  if (!mayOverrideMethod(identified)) return identified;
  const { context } = identified;
  return readFormMethods(identified).then((formMethods) => {
    context.formMethods = formMethods;
    // The upload may have been slow, so always revalidate the key and the policy.
    return identifyRequestByHeaders(context);
  });
}

export function identifyRequest(context: GatewayRequest): MaybeAsync<IdentifiedRequest> {
  return mapMaybeAsync(identifyRequestByHeaders(context), applyFormMethod);
}

/**
 * Identifies the request from a stale cache. Undefined if the cache is fresh or lacks the key, and
 * for all but the first request of a burst, whose tentative counts would reject other requests.
 */
export function identifyFromStaleCache(context: GatewayRequest): IdentifiedRequest | undefined {
  const { configCache } = context.isolate;
  const latestPolicy = configCache.getLatestPolicy();
  // `classify` may change the request's budget.
  if (
    !latestPolicy ||
    context.supplyClassification ||
    !configCache.isStale(context.arrivedAt) ||
    configCache.isSyncPending(context.arrivedAt) ||
    !hasCachedKey(context)
  )
    return undefined;
  const authentication = authenticateRequest(context);
  return authentication instanceof Promise
    ? undefined
    : resolveEndpointAndPlan(latestPolicy, context, authentication);
}
