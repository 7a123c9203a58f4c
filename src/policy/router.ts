import {
  hasDotDotSegment,
  PLAIN_PATH,
  splitNormalizedSegments,
  splitRawSegments,
  splitResolvedSegments,
  stripFormatSuffixes,
} from "./paths.ts";
import { parseNormalizedTemplates, parseTemplates, WILDCARD_SEGMENT } from "./patterns.ts";
import { RouteTree } from "./route-tree.ts";
import type { EndpointBody } from "./schemas.ts";

export type Endpoint = EndpointBody & { id: string };

/**
 * Every endpoint that an origin could route a request to. Undefined represents an unlisted path.
 */
export type RouteMatches = (Endpoint | undefined)[];

/** Percent-encodes non-ASCII characters, as they arrive in request URLs. */
const encodeNonAscii = (text: string) => text.toWellFormed().replace(/[^!-~]+/g, encodeURI);

export class Router {
  /** Whether any endpoint is restricted to one HTTP method. */
  readonly hasMethods: boolean = false;
  /** The methods that endpoints name. */
  readonly methods = new Set<string>();
  readonly #endpointsById = new Map<string, Endpoint>();
  readonly #rawTree = new RouteTree<Endpoint>();
  readonly #normalizedTree = new RouteTree<Endpoint>();
  /**
   * Endpoints whose last segment ends in a literal or contains a dot, such as `/export` and
   * `/{name}.{type}`.
   */
  readonly #endpointsWithExplicitSuffix = new Set<Endpoint | undefined>();
  /** Whether the raw and normalized trees are identical, which is the common case. */
  #areTreesIdentical = true;

  constructor(endpoints: Iterable<Endpoint>) {
    for (const endpoint of endpoints) {
      this.#endpointsById.set(endpoint.id, endpoint);
      const rawTemplates = parseTemplates(endpoint.path).map((literals) =>
        literals.map(encodeNonAscii),
      );
      const normalizedTemplates = parseNormalizedTemplates(endpoint.path);
      this.#rawTree.addEndpoint(rawTemplates, endpoint);
      this.#normalizedTree.addEndpoint(normalizedTemplates, endpoint);
      this.#areTreesIdentical &&= rawTemplates.join("/") === normalizedTemplates.join("/");
      this.hasMethods ||= Boolean(endpoint.method);
      if (endpoint.method) this.methods.add(endpoint.method);
      const lastTemplate = normalizedTemplates.at(-1) ?? [];
      if (
        (lastTemplate.at(-1) && lastTemplate.join() !== WILDCARD_SEGMENT) ||
        lastTemplate.join().includes(".")
      )
        this.#endpointsWithExplicitSuffix.add(endpoint);
    }
  }

  findEndpoint(id: string): Endpoint | undefined {
    return this.#endpointsById.get(id);
  }

  /**
   * Returns the route matches for `path`, the raw path's first. Returns none for a path with `..`,
   * whose target is ambiguous.
   */
  matchRequest(method: string, path: string): RouteMatches {
    const isPlain = PLAIN_PATH.test(path);
    if (isPlain && this.#areTreesIdentical && !path.includes("."))
      return [this.#normalizedTree.findEndpoint(splitRawSegments(path), method)];
    if (!isPlain && hasDotDotSegment(path)) return [];
    const rawSegments = path === "/" ? [] : splitRawSegments(path);
    const pathVariants = isPlain
      ? [rawSegments]
      : [splitNormalizedSegments(path), splitResolvedSegments(path)];
    const fullPathMatches = [this.#rawTree.findEndpoint(rawSegments, method)];
    const stemMatches: RouteMatches = [];
    for (const segments of pathVariants) {
      const match = this.#normalizedTree.findEndpoint(segments, method);
      fullPathMatches.push(match);
      if (this.#endpointsWithExplicitSuffix.has(match)) continue;
      for (const stem of stripFormatSuffixes(segments))
        stemMatches.push(this.#normalizedTree.findEndpoint(stem, method));
    }
    // If an endpoint matches only after splitting at `%2F`, the origin may still see an unlisted
    // path.
    const isUnlisted = !fullPathMatches[0] && !fullPathMatches[1];
    return [
      ...new Set([
        ...(isUnlisted ? [undefined] : []),
        ...[...fullPathMatches, ...stemMatches].filter(Boolean),
      ]),
    ];
  }
}
