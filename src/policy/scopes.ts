import type { EndpointBody } from "./schemas.ts";

type ScopedEndpoint = Pick<EndpointBody, "scope">;

/** Returns the scopes that `endpoint` requires, sorted and without duplicates. */
export const listRequiredScopes = (endpoint: ScopedEndpoint | undefined): string[] =>
  [...new Set([endpoint?.scope ?? []].flat())].sort();

/** Returns an endpoint's canonical `scope`: a list only if there are several. */
export const toScopeField = (scopes: string[]) => (scopes.length > 1 ? scopes : scopes[0]);

/** A key may store several scopes joined by `+`, the format of `weir from-openapi` 0.2.0. */
export function hasRequiredScopes(keyScopes: string[], { scope }: ScopedEndpoint): boolean {
  if (!scope) return true;
  if (typeof scope === "string") return keyScopes.includes(scope);
  return scope.every((name) => keyScopes.includes(name)) || keyScopes.includes(scope.join("+"));
}

/** Returns text such as `the scope "a"` or `the scopes "a" and "b"`. */
export function describeRequiredScopes(endpoint: ScopedEndpoint): string {
  const scopes = listRequiredScopes(endpoint);
  return `the scope${scopes.length > 1 ? "s" : ""} "${scopes.join('" and "')}"`;
}
