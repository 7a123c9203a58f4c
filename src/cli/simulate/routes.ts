/** Resolves the limits that apply to a logged request under one plan, as the gateway would. */

import type { Limit } from "../../limits/messages.ts";
import { findRefundedLimitIndexes } from "../../limits/refunds.ts";
import type { PolicyDocument } from "../../policy/policy.ts";
import { type Endpoint, Router } from "../../policy/router.ts";
import type { LimitBody, PlanBody } from "../../policy/schemas.ts";
import { findStrictestMatchIndex } from "../../policy/strictness.ts";
import { isSubjectLevel, type SubjectLevel } from "../../policy/subjects.ts";
import {
  createRowKey,
  getConsumedLimits,
  isRequestLimit,
  resolveLimit,
  UNLISTED,
} from "../../policy/terms.ts";

export interface Route {
  cost: number;
  limitBodies: LimitBody[];
  limits: Limit[];
  /** For each limit, the index of the caller's counter that it uses. */
  counterIndexes: number[];
  /** The indexes of the limits that refund the request, given its logged status. */
  refundedIndexes?: number[];
}

/** Requests to /_weir/ routes are not counted. */
const UNCOUNTED_ROUTE: Route = { cost: 0, limitBodies: [], limits: [], counterIndexes: [] };

const PLAIN_TARGET = /^\/[\w/~-]*(?=$|\?)/;

function extractPath(target: string): string {
  const absolute = target.startsWith("/") ? `http://host${target}` : target;
  return PLAIN_TARGET.exec(target)?.[0] ?? URL.parse(absolute)?.pathname ?? "/";
}

export class PlanRoutes {
  readonly id: string;
  readonly plan: PlanBody;
  /** False if all requests are counted identically, so the log needs no paths. */
  readonly needsPaths: boolean;
  /** Whether a limit depends on a request's end user, address or status. */
  readonly needsDetails: boolean;
  readonly needsMethods: boolean;
  /** The endpoints that `findRoute` has matched so far. */
  readonly matchedEndpointIds = new Set<string>();
  readonly #policy: PolicyDocument;
  readonly #router: Router;
  readonly #routes = new Map<Endpoint | undefined, Route>();
  readonly #counterIndexes = new Map<string, number>();

  constructor(id: string, plan: PlanBody, policy: PolicyDocument) {
    this.id = id;
    this.plan = plan;
    this.#policy = policy;
    this.needsDetails = plan.limits.some(({ per, refund_on }) => isSubjectLevel(per) || refund_on);
    const endpoints = [...policy.endpoints].map(([endpointId, body]) => ({
      id: endpointId,
      ...body,
    }));
    this.#router = new Router(endpoints);
    this.needsMethods = endpoints.some((endpoint) => endpoint.method);
    this.needsPaths =
      plan.limits.some((limit) => limit.endpoint) ||
      endpoints.some((endpoint) => endpoint.cost !== 1 || endpoint.always_by_address);
  }

  findRoute(method: string, target: string | undefined): Route {
    if (target?.startsWith("/_weir/")) return UNCOUNTED_ROUTE;
    const endpoint =
      target && this.needsPaths
        ? this.#matchEndpoint(method.toUpperCase(), extractPath(target))
        : undefined;
    return this.#routes.getOrInsertComputed(endpoint, () => this.#createRoute(endpoint));
  }

  /** Returns `route` with the counters of the subjects in `subjectIndexes`, and its refunds. */
  applyDetails(route: Route, subjectIndexes: Record<SubjectLevel, number>, status: number): Route {
    if (!this.needsDetails) return route;
    const counterIndexes = route.counterIndexes.map((counterIndex, index) => {
      const per = route.limitBodies[index]?.per;
      if (!isSubjectLevel(per)) return counterIndex;
      return this.#counterIndexes.getOrInsert(
        `${counterIndex} ${subjectIndexes[per]}`,
        this.#counterIndexes.size,
      );
    });
    return {
      ...route,
      counterIndexes,
      refundedIndexes: findRefundedLimitIndexes(route.limits, status),
    };
  }

  #resolvePlan(endpoint: Endpoint | undefined): PlanBody {
    return (
      (endpoint?.always_by_address && this.#policy.plans.get(endpoint.public_plan ?? "")) ||
      this.plan
    );
  }

  #matchEndpoint(method: string, path: string): Endpoint | undefined {
    const matches = this.#router.matchRequest(method, path);
    if (matches.length === 1) return matches[0];
    return matches[
      findStrictestMatchIndex(matches, this.plan, (match) => ({
        plan: this.#resolvePlan(match),
        overrides: [],
      }))
    ];
  }

  #createRoute(endpoint: Endpoint | undefined): Route {
    if (endpoint) this.matchedEndpointIds.add(endpoint.id);
    const plan = this.#resolvePlan(endpoint);
    const owner = plan === this.plan ? "" : String(endpoint?.public_plan);
    const limitBodies = getConsumedLimits(plan, endpoint).filter(isRequestLimit);
    const limits = limitBodies.map((body) =>
      resolveLimit(body, createRowKey(body, owner, endpoint?.id ?? UNLISTED), body.limit),
    );
    const counterIndexes = limits.map(({ row, name }) =>
      this.#counterIndexes.getOrInsert(`${row} ${name}`, this.#counterIndexes.size),
    );
    // A limit of 0 also rejects the requests to an endpoint that costs 0.
    const cost = Math.max(endpoint?.cost ?? 1, limits.some(({ limit }) => limit === 0) ? 1 : 0);
    return { cost, limitBodies, limits, counterIndexes };
  }
}
