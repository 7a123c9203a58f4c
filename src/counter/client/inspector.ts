/** Reads and resets counters for the admin and usage APIs, without consuming capacity. */

import type { CounterView } from "../../api/insight.ts";
import { WeirError } from "../../http/failure.ts";
import type { Limit } from "../../limits/messages.ts";
import {
  getLimitCounterName,
  isSharedByKeys,
  type PlanWithCounterMove,
} from "../../policy/counter-moves.ts";
import type { LimitBody } from "../../policy/schemas.ts";
import { assignLimitSubject, isSubjectLevel, type SubjectHashes } from "../../policy/subjects.ts";
import {
  type Customer,
  getEndpointLimits,
  getRowEndpointId,
  resolveCustomerLimit,
} from "../../policy/terms.ts";
import { awaitBackgroundTasks, type Background } from "../../runtime/background.ts";
import { callObject } from "../../runtime/object-connection.ts";
import { getObjectStub } from "../../runtime/objects.ts";
import type { UsageRecorder } from "../../usage/client/recorder.ts";
import type { Counter, CounterNamespace } from "../object/counter.ts";
import type { Count } from "../object/counter-store.ts";
import type { CounterLimiter } from "./counter-limiter.ts";
import { WorkerHost } from "./worker-host.ts";

const EMPTY_COUNT: Count = { used: 0, leased: 0, resetMs: 0 };

export interface InspectedCustomer extends Customer {
  /**
   * An object is created near its first caller, so one that has had no traffic must not be called.
   */
  isKeyUsed: boolean;
  isOrgUsed: boolean;
  /** A `per: user` or `per: ip` limit is inspected only if its subject is given. */
  subjects?: SubjectHashes;
}

/** One of a plan's limits, for one key or for the organization. */
interface ScopedLimit {
  body: LimitBody;
  customer: InspectedCustomer;
}

/** One counter of a scoped limit. A `*` limit has one per endpoint. */
interface CounterTarget {
  body: LimitBody;
  source: CounterView["source"];
  key: string | null;
  endpoint: string | null;
  limit: Limit;
}

function listScopedLimits(
  plan: PlanWithCounterMove,
  customers: InspectedCustomer[],
): ScopedLimit[] {
  const keys = customers.filter((customer) => customer.keyId);
  const planLimits = plan.limits
    .filter(({ per }) => !isSubjectLevel(per) || customers[0]?.subjects?.[per])
    .flatMap((body) =>
      (isSharedByKeys(body) ? customers.slice(0, 1) : keys).map((customer) => ({ body, customer })),
    );
  const keyLimits = keys.flatMap((customer) =>
    (customer.keyLimits ?? []).map((body) => ({ body, customer })),
  );
  return [...planLimits, ...keyLimits];
}

/**
 * Lists the counters of a limit. A `*` limit is reported as `*` until an endpoint has had a
 * request.
 */
function listCounterTargets(
  plan: PlanWithCounterMove,
  { body, customer }: ScopedLimit,
  usedEndpoints: string[],
): CounterTarget[] {
  const { keyLimits = [] } = customer;
  const source = keyLimits.includes(body) ? "key" : "plan";
  const limitSet = source === "key" ? { limits: keyLimits } : plan;
  const matchingEndpoints =
    body.endpoint === "*"
      ? usedEndpoints.filter((id) => getEndpointLimits(limitSet, id).includes(body))
      : [];
  return (matchingEndpoints.length > 0 ? matchingEndpoints : [body.endpoint ?? null]).map(
    (endpoint) => ({
      body,
      source,
      endpoint,
      key: isSharedByKeys(body) ? null : customer.keyId,
      limit: assignLimitSubject(
        resolveCustomerLimit(plan, body, customer, endpoint ?? "", Date.now()),
        customer.subjects ?? {},
      ),
    }),
  );
}

/** Returns the names of the objects that stored these limits before a recent plan edit. */
function getPreviousObjectNames(
  plan: PlanWithCounterMove,
  scopedLimits: ScopedLimit[],
): Set<string> {
  const targets = scopedLimits.flatMap((scopedLimit) => listCounterTargets(plan, scopedLimit, []));
  return new Set(targets.flatMap(({ limit }) => limit.move?.from ?? []));
}

function toCounterView(
  { body, source, key, endpoint, limit }: CounterTarget,
  { resetMs, ...count }: Count,
): CounterView {
  // An in-flight request's reservation counts as used. A lease does not: its usage is reported
  // shortly.
  const [reserved, leased] = limit.unit ? [count.leased, 0] : [0, count.leased];
  const used = count.used + reserved;
  const size = limit.softLimit ?? limit.limit;
  return {
    name: body.name,
    limit: size,
    plan_limit: body.limit,
    source,
    window_seconds: body.window_seconds ?? null,
    period: body.period ?? null,
    unit: body.unit ?? null,
    concurrent: body.concurrent ?? false,
    mode: body.mode ?? "enforce",
    per: body.per ?? "key",
    key,
    endpoint,
    used,
    leased,
    reserved,
    remaining: Math.max(0, size - used),
    reset_seconds: Math.ceil(resetMs / 1000),
  };
}

/** The inspector's dependencies on the current request. */
interface InspectorContext {
  env: { COUNTER: CounterNamespace };
  isolate: { limiter: CounterLimiter; usageRecorder: UsageRecorder };
  background: Background;
}

type ObjectVisitor = (
  targets: CounterTarget[],
  counter: DurableObjectStub<Counter> | undefined,
  objectName: string,
) => Promise<CounterView[]>;

export class Inspector {
  readonly #context: InspectorContext;
  readonly #location: DurableObjectLocationHint | null;

  constructor(context: InspectorContext, location: DurableObjectLocationHint | null) {
    this.#context = context;
    this.#location = location;
  }

  readCounters(plan: PlanWithCounterMove, customers: InspectedCustomer[]): Promise<CounterView[]> {
    return this.#visitObjects(plan, customers, async (targets, counter) => {
      const counts = await counter?.getCounts(targets.map((target) => target.limit));
      return targets.map((target, index) => toCounterView(target, counts?.[index] ?? EMPTY_COUNT));
    });
  }

  /** Returns the counters that were reset. */
  resetCounters(
    plan: PlanWithCounterMove,
    customers: InspectedCustomer[],
    isSelected: (target: CounterTarget) => boolean,
  ): Promise<CounterView[]> {
    return this.#visitObjects(plan, customers, async (allTargets, counter, objectName) => {
      const targets = allTargets.filter(isSelected);
      await counter?.resetCounters(targets.map((target) => target.limit));
      this.#context.isolate.limiter.clearRejectionCache(objectName);
      return targets.map((target) => toCounterView(target, EMPTY_COUNT));
    });
  }

  async #visitObjects(
    plan: PlanWithCounterMove,
    customers: InspectedCustomer[],
    visitObject: ObjectVisitor,
  ): Promise<CounterView[]> {
    const limitsByObject = Map.groupBy(listScopedLimits(plan, customers), ({ body, customer }) =>
      getLimitCounterName(plan, body, customer),
    );
    const visits = [...limitsByObject].map(async ([objectName, scopedLimits]) => {
      const isUsed = scopedLimits.some(({ body, customer }) =>
        isSharedByKeys(body) ? customer.isOrgUsed : customer.isKeyUsed,
      );
      const objectNames = isUsed ? [objectName, ...getPreviousObjectNames(plan, scopedLimits)] : [];
      await Promise.all(objectNames.map((name) => this.#returnLocalLeases(name)));
      const hasWildcard = scopedLimits.some(({ body }) => body.endpoint === "*");
      const usedEndpoints = hasWildcard ? await this.#listUsedEndpoints(objectNames) : [];
      const targets = scopedLimits.flatMap((scopedLimit) =>
        listCounterTargets(plan, scopedLimit, usedEndpoints),
      );
      return visitObject(targets, isUsed ? this.#getStub(objectName) : undefined, objectName);
    });
    try {
      return (await callObject(() => Promise.all(visits))).flat();
    } catch (cause) {
      throw new WeirError({ code: "service_unavailable" }, { cause });
    }
  }

  #getStub(name: string): DurableObjectStub<Counter> {
    return getObjectStub(this.#context.env.COUNTER, name, this.#location);
  }

  async #listUsedEndpoints(objectNames: string[]): Promise<string[]> {
    const rows = await Promise.all(objectNames.map((name) => this.#getStub(name).listRowIds()));
    return [...new Set(rows.flat().map(getRowEndpointId))].filter(Boolean);
  }

  /** Returns this isolate's leases, since their usage is not in the object's log until then. */
  async #returnLocalLeases(objectName: string): Promise<void> {
    const { env, isolate, background } = this.#context;
    await awaitBackgroundTasks(background, (trackedBackground) =>
      isolate.limiter.returnLeases(
        objectName,
        new WorkerHost(env.COUNTER, trackedBackground, { usageRecorder: isolate.usageRecorder }),
      ),
    );
  }
}
