import { LRUCache } from "lru-cache";
import type { Budget } from "../../limits/budget.ts";
import type { Refund, ReservationUpdate } from "../../limits/messages.ts";
import type { Outcome } from "../../limits/outcome.ts";
import { BudgetLimiter } from "./budget-limiter.ts";
import { ChannelPool } from "./channel-pool.ts";
import { CounterClient } from "./counter-client.ts";
import type { CounterHost, CounterLimiterOptions } from "./host.ts";
import {
  getReservedAmounts,
  type ReservationOptions,
  UnitReservation,
} from "./unit-reservation.ts";

/**
 * LRU size. Evicting a budget only costs performance: its lease is still returned in the
 * background.
 */
const MAX_BUDGETS = 4000;
/** For all clients together. A client keeps the counts of its evicted budgets. */
export const MAX_TOTAL_COUNTS = 4 * MAX_BUDGETS;

/** Unleased budgets have a client of their own, whose cached counts need not include any lease. */
const getUnleasedClientKey = (objectName: string) => `\n${objectName}`;

const UNLIMITED_OUTCOME: Outcome = { verdict: "admitted", statuses: [] };

/** One isolate's client for all Counter objects. */
export class CounterLimiter {
  readonly #isolateId: string;
  readonly #options: CounterLimiterOptions;
  readonly #budgets = new LRUCache<string, BudgetLimiter>({ max: MAX_BUDGETS });
  readonly #clients = new LRUCache<string, CounterClient>({
    max: MAX_BUDGETS,
    maxSize: MAX_TOTAL_COUNTS,
    sizeCalculation: (client) => Math.max(1, client.counts.countEntries()),
  });
  readonly #channels = new ChannelPool();
  /** Separate from `#budgets`, so that a flood of end users evicts no budget that has a lease. */
  #unleasedBudgets: LRUCache<string, BudgetLimiter> | undefined;
  #clientCount = 0;

  /** `isolateId` must differ from that of every other isolate, past or present. */
  constructor(isolateId: string, options: CounterLimiterOptions) {
    this.#isolateId = isolateId;
    this.#options = options;
  }

  /** Number of objects whose last RPC from this isolate failed. */
  countFailingObjects(): number {
    return [...this.#clients.values()].filter((client) => client.connection.isFailing).length;
  }

  takePermits(budget: Budget, cost: number, host: CounterHost): Outcome | Promise<Outcome> {
    const outcome =
      budget.limits.length > 0
        ? this.#getBudgetLimiter(budget).takePermits(host, cost)
        : UNLIMITED_OUTCOME;
    if (budget.shadowBudget)
      host.waitUntil(this.#countShadowUsage(budget.shadowBudget, cost, outcome, host));
    return outcome;
  }

  /**
   * A cancellable `takePermits`. Returns undefined if cancelling could not undo every side effect.
   * `isAwaitingConfig` means that `budget` may be stale, and the change logs are being read.
   */
  takePermitsTentatively(
    budget: Budget,
    cost: number,
    host: CounterHost,
    isAwaitingConfig = false,
  ): Promise<Outcome> | undefined {
    const isCancellable = !budget.needsReservation && !budget.shadowTag && !budget.shadowBudget;
    if (
      !isCancellable ||
      budget.hasSubjects ||
      budget.isExcluded ||
      budget.limits.length === 0 ||
      budget.limits.some(({ move }) => move)
    )
      return undefined;
    return this.#getBudgetLimiter(budget).takePermitsTentatively(host, cost, isAwaitingConfig);
  }

  /** Call when a tentative admission on `budget` is kept. The next RPC notifies the Counter. */
  confirmAdmission(budget: Budget): void {
    this.#getBudgetLimiter(budget).endTentativeAdmission();
  }

  /** Returns the rejection that `takePermits` would give from its cache. Counts nothing. */
  findCachedRejection(budget: Budget, cost: number, now: number): Outcome | undefined {
    if (budget.limits.length === 0) return undefined;
    return this.#getBudgetLimiter(budget).findCachedRejection(cost, now);
  }

  async cancelAdmission(
    budget: Budget,
    cost: number,
    outcome: Outcome,
    host: CounterHost,
  ): Promise<void> {
    const limiter = this.#getBudgetLimiter(budget);
    if (outcome.verdict === "admitted" && outcome.decidedAt !== undefined)
      await limiter.cancelAdmission(host, [outcome.decidedAt, cost]);
    limiter.endTentativeAdmission();
  }

  /**
   * `takePermits` for a budget with unit or concurrency limits. The caller must settle the
   * returned reservation.
   */
  async reserveUnits(budget: Budget, cost: number, options: ReservationOptions) {
    const host = options.createHost();
    const reserveBudget = async (targetBudget: Budget) => {
      if (targetBudget.limits.length === 0) return { outcome: UNLIMITED_OUTCOME };
      const limiter = this.#getBudgetLimiter(targetBudget);
      const reserved = targetBudget.needsReservation
        ? getReservedAmounts(targetBudget, options)
        : undefined;
      return { limiter, outcome: await limiter.takePermits(host, cost, reserved) };
    };
    const result = await reserveBudget(budget);
    if (result.outcome.verdict !== "admitted")
      return { outcome: result.outcome, reservation: undefined };
    const reservation = new UnitReservation(options);
    const addReservationPart = ({ limiter, outcome }: typeof result) => {
      if (limiter && outcome.verdict === "admitted" && outcome.reservationId)
        reservation.addReservationPart(outcome.reservationId, limiter);
    };
    addReservationPart(result);
    if (budget.shadowBudget)
      host.waitUntil(reserveBudget(budget.shadowBudget).then(addReservationPart));
    return { outcome: result.outcome, reservation };
  }

  /** Updates a reservation that another request made, such as that of a job. */
  sendUpdate(budget: Budget, update: ReservationUpdate, host: CounterHost): void {
    this.#getBudgetLimiter(budget).updateReservation(host, update);
  }

  refundAdmission(budget: Budget, refund: Refund, host: CounterHost): void {
    this.#getBudgetLimiter(budget).refundAdmission(host, refund);
  }

  returnLeases(objectName: string, host: CounterHost): void {
    const client = this.#clients.get(objectName);
    if (!client?.connection.isFailing) client?.returnLeases(host);
  }

  clearRejectionCache(objectName: string): void {
    this.#clients.get(objectName)?.recordReset();
    this.#clients.get(getUnleasedClientKey(objectName))?.recordReset();
  }

  async #countShadowUsage(
    shadowBudget: Budget,
    cost: number,
    outcome: Outcome | Promise<Outcome>,
    host: CounterHost,
  ): Promise<void> {
    if ((await outcome).verdict === "admitted") await this.takePermits(shadowBudget, cost, host);
  }

  #getBudgetLimiter(budget: Budget): BudgetLimiter {
    if (budget.isUnleased) this.#unleasedBudgets ??= new LRUCache({ max: MAX_BUDGETS });
    const budgets = (budget.isUnleased && this.#unleasedBudgets) || this.#budgets;
    let limiter = budgets.get(budget.id);
    if (!limiter) {
      limiter = this.#createBudgetLimiter(budget);
      budgets.set(budget.id, limiter);
    }
    return limiter;
  }

  /** The object treats a replacement client as another isolate, which is always safe. */
  #createBudgetLimiter(budget: Budget): BudgetLimiter {
    const { objectName, limits, isUnleased } = budget;
    const clientKey = isUnleased ? getUnleasedClientKey(objectName) : objectName;
    let client = this.#clients.get(clientKey);
    if (!client?.counts.canCacheLimits(limits)) {
      const id = `${this.#isolateId}.${(this.#clientCount++).toString(36)}.`;
      client = new CounterClient(objectName, id);
    }
    const limiter = new BudgetLimiter(client, budget, this.#options, this.#channels);
    // The cache computes an entry's size only on insertion, and the new limiter has added counts.
    this.#clients.delete(clientKey);
    this.#clients.set(clientKey, client);
    return limiter;
  }
}
