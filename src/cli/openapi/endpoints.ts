/**
 * Converts OpenAPI operations to endpoints. Where there is no exact equivalent, the result is
 * stricter.
 */

import { hash } from "node:crypto";
import { BOUNDS } from "../../policy/bounds.ts";
import { createRouteKey, validatePathPattern } from "../../policy/patterns.ts";
import type { EndpointBody } from "../../policy/schemas.ts";
import { toScopeField } from "../../policy/scopes.ts";
import type { Operation, Servers } from "./document.ts";

/** Maps each warning to the operations that it applies to. */
type ConversionWarnings = Map<string, string[]>;

function getBasePath({ url, variables }: Servers[number]): string {
  const expandedUrl = url.replace(
    /\{([^{}]+)\}/g,
    (placeholder, name: string) => variables?.[name]?.default ?? placeholder,
  );
  const path = expandedUrl.replace(/^(?:[^/]*\/\/[^/]*|\{[^/]*\}|\.(?=\/|$)|[\w-]+\.[\w.:-]+)/, "");
  return `/${path}`.replace(/\/+/g, "/").replace(/\/$/, "");
}

const toPathPattern = (base: string, path: string) =>
  (base + path.replace(/[?#].*/, ""))
    .replace(/\/\{(?:[+*][^{}]+|[^{}]+(?:[+*]|=\*\*))\}$/, "/*")
    .replace(/\{([^{}]+)\}/g, (_, name: string) => `{${name.replace(/[^\w-]/g, "_")}}`);

function truncateWithHash(text: string): string {
  if (text.length <= BOUNDS.idLength - 8) return text;
  return `${text.slice(0, BOUNDS.idLength - 17)}-${hash("sha256", text).slice(0, 8)}`;
}

function deriveEndpointId({ id, method, path }: Operation): string {
  const sanitizeId = (text: string) =>
    text.replace(/[^\w.-]+/g, "-").replace(/^[^A-Za-z0-9]+|-$/g, "");
  return truncateWithHash(sanitizeId(id ?? "") || sanitizeId(`${method.toLowerCase()} ${path}`));
}

/** Returns a function that appends `-2`, `-3` and so on to a `baseId` that it has already returned. */
function createIdDeduplicator() {
  const lastSuffixById = new Map<string, number>();
  return (baseId: string): string => {
    let [id, suffix] = [baseId, lastSuffixById.get(baseId) ?? 1];
    while (lastSuffixById.has(id)) id = `${baseId}-${++suffix}`;
    lastSuffixById.set(id, 1).set(baseId, suffix);
    return id;
  };
}

function getRequiredScopes({ security }: Operation, addWarning: (text: string) => void): string[] {
  const scopeSets = (security ?? []).map((requirement) =>
    [...new Set(Object.values(requirement).flatMap((scopes) => scopes ?? []))].filter(Boolean),
  );
  if (
    security?.length === 0 ||
    security?.some((requirement) => Object.keys(requirement).length === 0)
  )
    addWarning(
      "These operations need no key in the file, but need one in Weir: add `public_plan` to open them",
    );
  const scopes = scopeSets.find((scopeSet) => scopeSet.length > 0) ?? [];
  if (scopeSets.some((scopeSet) => scopeSet.join() !== scopes.join()))
    addWarning("These accept several sets of scopes. Only the first is kept");
  return scopes;
}

export function convertOperations(operations: Operation[], basePath?: string) {
  const warnings: ConversionWarnings = new Map();
  const routes = new Map<string, { id: string; body: EndpointBody; scopes: Set<string> }>();
  const createUniqueId = createIdDeduplicator();
  for (const operation of operations) {
    const { method, servers } = operation;
    const addWarning = (text: string) => {
      warnings.getOrInsert(text, []).push(`${method} ${operation.path}`);
    };
    const basePaths =
      basePath === undefined ? servers.map(getBasePath) : [getBasePath({ url: basePath })];
    if (new Set(basePaths).size > 1)
      addWarning(
        `The servers have several base paths. The first, "${basePaths[0] || "/"}", is used. --base-path sets another`,
      );
    const path = toPathPattern(basePaths[0] ?? "", operation.path);
    const pathError = path.length > BOUNDS.pathLength ? "is too long" : validatePathPattern(path);
    if (pathError) {
      addWarning(`These operations are skipped, because a path ${pathError}`);
      continue;
    }
    if (/[?#]/.test(operation.path))
      addWarning("These are matched by path only, without the query string or fragment");
    let route = routes.get(createRouteKey(method, path));
    if (route)
      addWarning(
        "These operations have the same route as a previous operation, and share its endpoint",
      );
    else {
      const id = createUniqueId(deriveEndpointId(operation));
      route = { id, body: { path, method }, scopes: new Set() };
      routes.set(createRouteKey(method, path), route);
    }
    for (const scope of getRequiredScopes(operation, addWarning)) route.scopes.add(scope);
    const scopes = [...route.scopes]
      .map((scope) => truncateWithHash(scope.replace(/[^!-~]+/g, encodeURI)))
      .sort();
    if (scopes.length > 0) route.body.scope = toScopeField(scopes);
    if (scopes.length > 1)
      addWarning(
        "These list several scopes, so a key needs all of them. If any one should do, keep only that one",
      );
    if (scopes.some((scope) => !route.scopes.has(scope)))
      addWarning(
        "A scope of these operations is too long or is not printable ASCII, so it is rewritten. A key must have the new spelling",
      );
  }
  const endpoints = Object.fromEntries([...routes.values()].map(({ id, body }) => [id, body]));
  return { endpoints, warnings };
}
