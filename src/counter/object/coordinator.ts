import { needsAdoption } from "../../limits/handoff.ts";
import type { Batch, DecideResponse, Limit, Message } from "../../limits/messages.ts";
import type { Host } from "../../runtime/host.ts";
import { type MaybeAsync, mapMaybeAsync } from "../../runtime/maybe-async.ts";
import type { Count, CounterStore, HandedOffCounter } from "./counter-store.ts";
import { createLocalMessage, createRoute, mergeResults, type Route } from "./forwarding.ts";
import { LeaseRecall, type RecallChannels } from "./lease-recall.ts";
import type { CounterId } from "./row-cache.ts";
import { TentativeAdmissions } from "./tentative-admissions.ts";

/** The methods that one Counter object calls on another. */
export interface CounterPeer {
  decideBatchV2(batch: Batch): MaybeAsync<DecideResponse[]>;
  getCounts(limits: Limit[]): MaybeAsync<Count[]>;
  resetCounters(limits: Limit[]): MaybeAsync<void>;
  handOffCounters(
    limits: Limit[],
    skipsEmpty: boolean,
    orgCreatedAt?: number,
  ): MaybeAsync<HandedOffCounter[]>;
}

/** The coordinator's dependencies on its object. The simulation has its own implementation. */
export interface CounterRuntime {
  readonly host: Host;
  readonly channels: RecallChannels;
  getPeer(name: string): CounterPeer;
}

/**
 * Runs each operation on one object's counters once its preconditions hold: moved counters have
 * been adopted, other isolates' exclusive leases have been recalled, and no tentative admission may
 * cause a rejection. It forwards operations on counters that were handed off.
 * An operation with nothing to wait for is synchronous.
 */
export class CounterCoordinator {
  readonly #store: CounterStore;
  readonly #runtime: CounterRuntime;
  readonly #leaseRecall: LeaseRecall;
  readonly #tentativeAdmissions = new TentativeAdmissions((limit) => {
    const now = this.#runtime.host.now();
    return this.#store.peekCounter(limit).getWorstCaseLog(now).getUsage(limit.window, now);
  });

  constructor(store: CounterStore, runtime: CounterRuntime) {
    this.#store = store;
    this.#runtime = runtime;
    this.#leaseRecall = new LeaseRecall(runtime.channels, runtime.host);
  }

  decideBatch(batch: Batch): MaybeAsync<DecideResponse[]> {
    const { clientId, messages } = batch;
    if (this.#tentativeAdmissions.applyConfirmation(batch)) this.#leaseRecall.notifyWaiters();
    const recallConflicts = () =>
      messages.filter((message) => this.#recallForMessage(message, clientId)).length > 0 ||
      this.#tentativeAdmissions.isBatchBlocked(batch, this.#runtime.host.now());
    const limits = messages.flatMap((message) => message.limits);
    const isAdmitting = messages.some(
      ({ costs, lease, outageUses }) => costs.length > 0 || lease || outageUses,
    );
    const adoption = this.#adoptCounters(limits, !isAdmitting, batch.orgCreatedAt);
    return this.#runWhenReady(adoption, recallConflicts, () => {
      const routes = messages.map((message) =>
        this.#findRoute(message.limits, message.costs.length > 0),
      );
      if (!routes.some(Boolean)) return this.#decideLocalBatch(batch);
      const responses = messages.map((message, index) => {
        const [route, single] = [routes[index], { ...batch, messages: [message] }];
        return route ? this.#forwardMessage(single, route) : this.#decideLocalBatch(single);
      });
      return Promise.all(responses).then((lists) => lists.flat());
    });
  }

  getCounts(limits: Limit[]): MaybeAsync<Count[]> {
    return this.#runAfterRecall(limits, async () => {
      const route = this.#findRoute(limits, true);
      const local = this.#store.getCounts(limits, this.#runtime.host.now());
      if (!route) return local;
      const remote = await this.#runtime.getPeer(route.to).getCounts(route.remoteLimits);
      return mergeResults(route, remote, local);
    });
  }

  resetCounters(limits: Limit[]): MaybeAsync<void> {
    return this.#runAfterRecall(limits, () => {
      const route = this.#findRoute(limits, true);
      this.#store.resetCounters(
        route ? (route.localLimits ?? []) : limits,
        this.#runtime.host.now(),
      );
      return route && this.#runtime.getPeer(route.to).resetCounters(route.remoteLimits);
    });
  }

  /** Called by the object that an edit has moved these limits to. */
  handOffCounters(limits: Limit[], skipsEmpty: boolean): MaybeAsync<HandedOffCounter[]> {
    return mapMaybeAsync(this.recallLeases(limits), () =>
      this.#store.handOffCounters(limits, skipsEmpty, this.#runtime.host.now()),
    );
  }

  /** Resolves when the exclusive leases on these counters are returned, or have timed out. */
  recallLeases(ids: CounterId[]): MaybeAsync<void> {
    return this.#runWhenReady(
      undefined,
      () => this.#recallCounters(ids),
      () => undefined,
    );
  }

  #runAfterRecall<T>(limits: Limit[], operation: () => MaybeAsync<T>): MaybeAsync<T> {
    return this.#runWhenReady(
      this.#adoptCounters(limits, true),
      () => this.#recallCounters(limits),
      operation,
    );
  }

  /** `recallConflicts` recalls conflicting leases, and returns true while `operation` must wait. */
  #runWhenReady<T>(
    adoption: Promise<unknown> | undefined,
    recallConflicts: () => boolean,
    operation: () => MaybeAsync<T>,
  ): MaybeAsync<T> {
    return mapMaybeAsync(adoption, () =>
      recallConflicts()
        ? this.#leaseRecall.waitForReturns(recallConflicts).then(operation)
        : operation(),
    );
  }

  /**
   * Fails if the previous object is unavailable, since deciding without its counts could exceed a
   * limit. With `skipsEmpty`, a read or a late report stores nothing for an unused or erased key.
   */
  #adoptCounters(
    limits: Limit[],
    skipsEmpty: boolean,
    orgCreatedAt?: number,
  ): Promise<unknown> | undefined {
    const movedLimits = limits.filter(
      (limit) => limit.move && needsAdoption(this.#store.peekCounter(limit), limit.move),
    );
    if (movedLimits.length === 0) return undefined;
    const { host } = this.#runtime;
    const limitsByObject = Map.groupBy(movedLimits, ({ move }) => String(move?.from));
    return Promise.all(
      [...limitsByObject].map(async ([objectName, group]) => {
        const handedOff = await this.#runtime
          .getPeer(objectName)
          .handOffCounters(group, skipsEmpty, orgCreatedAt);
        this.#store.adoptCounters(group, handedOff, host.now());
      }),
    );
  }

  #recallCounters(ids: (CounterId & Pick<Limit, "isDetached">)[], exemptClientId?: string) {
    let isPending = false;
    for (const id of ids) {
      const counter = id.isDetached ? undefined : this.#store.peekCounter(id);
      if (counter && !counter.handoff && this.#leaseRecall.recallLeases(counter, exemptClientId))
        isPending = true;
    }
    return isPending;
  }

  /** A message that only returns a lease recalls nothing, so two recalls cannot block each other. */
  #recallForMessage(
    { limits, costs, updates, outageUses, refunds, cancelled }: Message,
    clientId: string,
  ): boolean {
    if (costs.length === 0 && !updates && !outageUses && !refunds && !cancelled) return false;
    const isStored = (id: string) =>
      limits.some((limit) => limit.unit && this.#store.peekCounter(limit).findLease(id));
    // An origin may be settling a reservation that is still part of the sender's own lease.
    const isExempt = updates?.every(({ id }) => isStored(id)) ?? true;
    return this.#recallCounters(limits, isExempt ? clientId : undefined);
  }

  /** `isCurrent` is false for reports, which can arrive long after their plan was edited. */
  #findRoute(limits: Limit[], isCurrent: boolean): Route | undefined {
    for (const limit of limits) {
      const handoff = limit.isDetached ? undefined : this.#store.peekCounter(limit).handoff;
      if (!handoff) continue;
      const now = this.#runtime.host.now();
      if (!isCurrent || now < handoff.forwardsUntil) return createRoute(limits, handoff);
      this.#store.reclaimCounters([limit], now);
    }
    return undefined;
  }

  #decideLocalBatch(batch: Batch): DecideResponse[] {
    // A lease without a channel could not be recalled.
    const messages = batch.messages.map((message) =>
      message.lease?.isExclusive && !this.#runtime.channels.isOpen(message.lease.id)
        ? { ...message, lease: undefined }
        : message,
    );
    const now = this.#runtime.host.now();
    this.#tentativeAdmissions.removeTimedOutAdmissions(batch, now);
    const responses = this.#store.decideBatch({ ...batch, messages }, now);
    this.#tentativeAdmissions.recordDecisions(batch, responses, now);
    this.#leaseRecall.notifyWaiters();
    return responses;
  }

  /** `batch` has one message. A forwarded message gets no lease, since it could not be recalled. */
  async #forwardMessage(batch: Batch, route: Route): Promise<DecideResponse[]> {
    const message = batch.messages[0] as Message;
    if (message.updates)
      this.#store.retainForwarding(message.limits, message.updates, this.#runtime.host.now());
    const messages = [{ ...message, limits: route.remoteLimits, lease: undefined }];
    const responses = await this.#runtime.getPeer(route.to).decideBatchV2({ ...batch, messages });
    const remote = { ...(responses[0] as DecideResponse), isExclusiveOffered: false };
    if (!route.localLimits || remote.snapshots.length === 0) return [remote];
    const localMessage = createLocalMessage(message, route.localLimits, remote);
    const [local] = this.#decideLocalBatch({ ...batch, messages: [localMessage] });
    return [{ ...remote, snapshots: mergeResults(route, remote.snapshots, local?.snapshots) }];
  }
}
