/** An application's client for the Counter objects, for one list of limits. */

import { env, waitUntil } from "cloudflare:workers";
import { LRUCache } from "lru-cache";
import { CounterLimiter } from "../counter/client/counter-limiter.ts";
import { WorkerHost } from "../counter/client/worker-host.ts";
import type { CounterNamespace } from "../counter/object/counter.ts";
import { type Budget, createBudget } from "../limits/budget.ts";
import { type Limit, SLOTS } from "../limits/messages.ts";
import { createRejectedOutcome, type LimitStatus, type Outcome } from "../limits/outcome.ts";
import { BOUNDS } from "../policy/bounds.ts";
import { awaitBackgroundTasks } from "../runtime/background.ts";
import { callObject } from "../runtime/object-connection.ts";
import { getObjectStub } from "../runtime/objects.ts";
import { applyJurisdiction } from "../settings/jurisdiction.ts";
import { assertPositiveInteger } from "./limit-specs.ts";

export type OutageMode = "local" | "closed";

export const MAX_KEY_LENGTH = 1000;

/** The unit reserved on a request limit when the actual cost is known only later. */
const COST_UNIT = "cost";

let limiters: Partial<Record<OutageMode, CounterLimiter>> = {};
const budgets = new LRUCache<string, Budget>({ max: 4000 });

/** For tests: discards every lease and cached rejection. */
export function clearStandaloneLimiters(): void {
  limiters = {};
}

function getCounterNamespace(): CounterNamespace {
  const { COUNTER } = applyJurisdiction(env) as { COUNTER?: CounterNamespace };
  if (!COUNTER) throw new Error("The binding COUNTER is missing from wrangler.toml.");
  return COUNTER;
}

const createHost = (registerTask: (task: Promise<unknown>) => void) =>
  new WorkerHost(getCounterNamespace(), { waitUntil: registerTask }, { isNameSecret: true });

/** Runs `operation`, and awaits the RPCs that it starts in the background. */
const runAndAwaitRpcs = (operation: (createAwaitedHost: () => WorkerHost) => void) =>
  awaitBackgroundTasks({ waitUntil }, (trackedBackground) =>
    operation(() => createHost((task) => trackedBackground.waitUntil(task))),
  );

interface ReservedCost {
  outcome: Outcome;
  /**
   * Replaces the reservation with `cost`, and releases any slot. Only the first call has an effect.
   */
  settleCost(cost: number): Promise<void>;
}

export class StandaloneCounter {
  readonly hasConcurrencyLimit: boolean;
  readonly #limits: Limit[];
  readonly #reservableLimits: Limit[];
  readonly #budgetIdPrefix: string;
  readonly #outage: OutageMode;

  constructor(limits: Limit[], outage: OutageMode = "closed") {
    if (outage !== "closed" && outage !== "local")
      throw new RangeError(`outage must be closed or local, got ${outage}.`);
    this.hasConcurrencyLimit = limits.some(({ unit }) => unit === SLOTS);
    this.#limits = limits;
    this.#reservableLimits = limits.map((limit) => ({ unit: COST_UNIT, ...limit }));
    this.#budgetIdPrefix = createBudget("", limits).id;
    this.#outage = outage;
  }

  takeCost(key: string, cost: number): Outcome | Promise<Outcome> {
    assertPositiveInteger("cost", cost, BOUNDS.cost);
    if (this.hasConcurrencyLimit)
      throw new TypeError(
        "take() cannot release the slot of a concurrent limit in limits: use reserve().",
      );
    return this.#getLimiter().takePermits(this.#getBudget(key), cost, createHost(waitUntil));
  }

  async reserveCost(key: string, cost: number): Promise<ReservedCost> {
    assertPositiveInteger("cost", cost, BOUNDS.cost);
    const requestLimits = this.#limits.filter(({ unit }) => unit !== SLOTS);
    if (requestLimits.some(({ limit }) => cost > limit)) {
      // A reservation is an estimate, so its cost is clamped to the limit. `take` rejects a cost
      // above the limit.
      const requestBudget = createBudget(`app/${key}`, requestLimits);
      const outcome = await this.#getLimiter().takePermits(
        requestBudget,
        cost,
        createHost(waitUntil),
      );
      return { outcome, settleCost: async () => {} };
    }
    let createSettlementHost = () => createHost(waitUntil);
    const budget = createBudget(`app/${key}`, this.#reservableLimits);
    const pendingReservation = this.#getLimiter().reserveUnits(budget, 1, {
      estimate: { [COST_UNIT]: cost },
      createHost: () => createSettlementHost(),
    });
    const { outcome, reservation } = await pendingReservation;
    // Report the application's original request limits, not the unit limits.
    const statuses = outcome.statuses.map((status, index) => ({
      ...status,
      limit: this.#limits[index] as Limit,
    }));
    const settleCost = (used: number) => {
      if (used !== 0) assertPositiveInteger("cost", used, BOUNDS.cost);
      return runAndAwaitRpcs((createAwaitedHost) => {
        createSettlementHost = createAwaitedHost;
        reservation?.settleUsage({ [COST_UNIT]: used });
      });
    };
    return { outcome: { ...outcome, statuses }, settleCost };
  }

  /** Returns the outcome for a cost of 1, without counting it. */
  async peekOutcome(key: string): Promise<Outcome> {
    const counts = await this.#callCounter(key, (counter) => counter.getCounts(this.#limits));
    const statuses = counts.map(({ used, leased, resetMs }, index): LimitStatus => {
      const limit = this.#limits[index] as Limit;
      return { limit, remaining: Math.max(0, limit.limit - used - leased), resetMs };
    });
    const [exhaustedStatus] = statuses
      .filter(({ remaining }) => remaining === 0)
      .sort((a, b) => b.resetMs - a.resetMs);
    return exhaustedStatus
      ? createRejectedOutcome(exhaustedStatus.limit.name, exhaustedStatus.resetMs, statuses)
      : { verdict: "admitted", statuses };
  }

  async resetUsage(key: string): Promise<void> {
    await this.#callCounter(key, (counter) => counter.resetCounters(this.#limits));
    for (const limiter of Object.values(limiters)) limiter.clearRejectionCache(`app/${key}`);
  }

  #getLimiter(): CounterLimiter {
    const outage = this.#outage;
    limiters[outage] ??= new CounterLimiter(crypto.randomUUID(), { leases: true, outage });
    return limiters[outage];
  }

  #getBudget(key: string): Budget {
    const id = this.#budgetIdPrefix + key;
    let budget = budgets.get(id);
    if (!budget) {
      budget = createBudget(`app/${key}`, this.#limits);
      budgets.set(id, budget);
    }
    return budget;
  }

  /**
   * Releases this isolate's leases on `key`, so that the Counter has their usage, then runs
   * `callMethod` on it.
   */
  async #callCounter<T>(
    key: string,
    callMethod: (counter: ReturnType<CounterNamespace["get"]>) => PromiseLike<T>,
  ) {
    const name = `app/${key}`;
    await runAndAwaitRpcs((createAwaitedHost) => {
      for (const limiter of Object.values(limiters))
        limiter.returnLeases(name, createAwaitedHost());
    });
    return callObject(() => callMethod(getObjectStub(getCounterNamespace(), name, undefined)));
  }
}
