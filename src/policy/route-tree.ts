import { matchesInnerLiterals, type SegmentTemplate, WILDCARD_SEGMENT } from "./patterns.ts";
import type { EndpointBody } from "./schemas.ts";

const ANY_METHOD = "";

type EndpointsByMethod<Endpoint> = Map<string, Endpoint>;

/** Templates whose first and last literals have these lengths, indexed by those two literals. */
interface TemplateGroup<Endpoint extends EndpointBody> {
  prefixLength: number;
  suffixLength: number;
  byAffixes: Map<string, { literals: SegmentTemplate; branch: RouteTree<Endpoint> }[]>;
}

const getLiteralLength = (literals: SegmentTemplate) => literals.join("").length;

function findByMethod<Endpoint>(
  endpoints: EndpointsByMethod<Endpoint> | undefined,
  method: string,
) {
  if (!endpoints) return undefined;
  const headFallback = method === "HEAD" ? endpoints.get("GET") : undefined;
  return endpoints.get(method) ?? headFallback ?? endpoints.get(ANY_METHOD);
}

/** Finds an endpoint by path segments, in time independent of the number of endpoints. */
export class RouteTree<Endpoint extends EndpointBody> {
  readonly #literals = new Map<string, RouteTree<Endpoint>>();
  /** Sorted by descending literal length, so a bare parameter comes last. */
  readonly #groups: TemplateGroup<Endpoint>[] = [];
  #exactEndpoints: EndpointsByMethod<Endpoint> | undefined;
  #wildcardEndpoints: EndpointsByMethod<Endpoint> | undefined;

  addEndpoint([literals, ...remainingTemplates]: SegmentTemplate[], endpoint: Endpoint): void {
    const method = endpoint.method ?? ANY_METHOD;
    if (!literals) this.#exactEndpoints = (this.#exactEndpoints ?? new Map()).set(method, endpoint);
    else if (literals.join() === WILDCARD_SEGMENT)
      this.#wildcardEndpoints = (this.#wildcardEndpoints ?? new Map()).set(method, endpoint);
    else this.#getOrCreateBranch(literals).addEndpoint(remainingTemplates, endpoint);
  }

  /**
   * Precedence, left to right: literal, parameter, `*`. Then a specific method takes precedence
   * over any-method.
   */
  findEndpoint(segments: string[], method: string, index = 0): Endpoint | undefined {
    const segment = segments[index];
    if (segment === undefined)
      return (
        findByMethod(this.#exactEndpoints, method) ?? findByMethod(this.#wildcardEndpoints, method)
      );
    const literalMatch = this.#literals.get(segment)?.findEndpoint(segments, method, index + 1);
    if (literalMatch) return literalMatch;
    for (const { prefixLength, suffixLength, byAffixes } of this.#groups) {
      const affixes = `${segment.slice(0, prefixLength)}/${segment.slice(segment.length - suffixLength)}`;
      for (const { literals, branch } of byAffixes.get(affixes) ?? []) {
        const match =
          matchesInnerLiterals(literals, segment) &&
          branch.findEndpoint(segments, method, index + 1);
        if (match) return match;
      }
    }
    return findByMethod(this.#wildcardEndpoints, method);
  }

  #getOrCreateBranch(literals: SegmentTemplate): RouteTree<Endpoint> {
    const [prefix = "", suffix = ""] = [literals[0], literals.at(-1)];
    if (literals.length === 1) {
      const branch = this.#literals.get(prefix) ?? new RouteTree<Endpoint>();
      this.#literals.set(prefix, branch);
      return branch;
    }
    const { byAffixes } = this.#getOrCreateGroup(prefix.length, suffix.length);
    const candidates = byAffixes.get(`${prefix}/${suffix}`) ?? [];
    const existing = candidates.find(
      (candidate) => candidate.literals.join("/") === literals.join("/"),
    );
    if (existing) return existing.branch;
    const branch = new RouteTree<Endpoint>();
    candidates.push({ literals, branch });
    byAffixes.set(
      `${prefix}/${suffix}`,
      candidates.sort((a, b) => getLiteralLength(b.literals) - getLiteralLength(a.literals)),
    );
    return branch;
  }

  #getOrCreateGroup(prefixLength: number, suffixLength: number): TemplateGroup<Endpoint> {
    let group = this.#groups.find(
      (templateGroup) =>
        templateGroup.prefixLength === prefixLength && templateGroup.suffixLength === suffixLength,
    );
    if (group) return group;
    group = { prefixLength, suffixLength, byAffixes: new Map() };
    this.#groups.push(group);
    const getAffixLength = (templateGroup: TemplateGroup<Endpoint>) =>
      templateGroup.prefixLength + templateGroup.suffixLength;
    this.#groups.sort(
      (a, b) => getAffixLength(b) - getAffixLength(a) || b.prefixLength - a.prefixLength,
    );
    return group;
  }
}
