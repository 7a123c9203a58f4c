/**
 * Finds every endpoint that an origin could route a request to, given its path and any method
 * override.
 */
import type { RouteMatches, Router } from "../../policy/router.ts";
import type { GatewayRequest } from "../gateway-request.ts";

const OVERRIDE_HEADERS = ["X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"];
const MAX_METHODS = 4;

/** PHP converts a dot or a space in a parameter name to `_`. */
export const METHOD_PARAMETER = /^ *[_.]method(?:\[\d*\])?$/i;

/** Returns the values of `_method` in a query or a URL-encoded form. */
export function findMethodParameters(encoded: string): string[] {
  if (!/method|%/i.test(encoded)) return [];
  return [...new URLSearchParams(encoded.replaceAll(";", "&"))]
    .filter(([name]) => METHOD_PARAMETER.test(name))
    .map(([, value]) => value);
}

export function getOverrideMethods({ request, query, formMethods }: GatewayRequest): string[] {
  const overrideMethods = OVERRIDE_HEADERS.flatMap((name) => request.headers.get(name) ?? []);
  if (query) overrideMethods.push(...findMethodParameters(query));
  if (formMethods) overrideMethods.push(...formMethods);
  return overrideMethods.flatMap((override) => override.toUpperCase().match(/[A-Z-]+/g) ?? []);
}

/** Returns an empty list if the request is too ambiguous to match. */
function matchMethodAndPath(context: GatewayRequest, router: Router): RouteMatches {
  if (context.hasAmbiguousPath) return [];
  const { method } = context;
  const overrideMethods = router.hasMethods ? getOverrideMethods(context) : [];
  if (overrideMethods.length === 0) return router.matchRequest(method, context.path);
  const methods = [...new Set([method, ...overrideMethods])];
  if (methods.length > MAX_METHODS) return [];
  return [
    ...new Set(
      methods.flatMap((candidateMethod) => router.matchRequest(candidateMethod, context.path)),
    ),
  ];
}

/** Returns an empty list if the request is ambiguous, or classified under an unknown endpoint. */
export function matchRoutes(context: GatewayRequest, router: Router): RouteMatches {
  const routeMatches = matchMethodAndPath(context, router);
  const endpointId = context.classification?.endpoint;
  if (endpointId === undefined || routeMatches.length === 0) return routeMatches;
  const endpoint = router.findEndpoint(endpointId);
  return endpoint ? [endpoint] : [];
}
