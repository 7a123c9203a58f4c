import type { Budget } from "../../limits/budget.ts";
import { RECALL_GRACE_MS } from "../../limits/counter-state.ts";
import { supportsLeases } from "../../limits/lease-size.ts";
import { STEADY_RATE_MARGIN } from "../../limits/leases.ts";
import type {
  DecideResponse,
  Limit,
  Refund,
  ReservationUpdate,
  ReservedAmounts,
} from "../../limits/messages.ts";
import { createRejectedOutcome, type LimitStatus, type Outcome } from "../../limits/outcome.ts";
import { REJECTION_CACHE_TTL_MS } from "../../limits/rejection.ts";
import type { Entry } from "../../limits/sliding-log.ts";
import { getWindowDurationMs } from "../../limits/window.ts";
import { assignOutcomes } from "./batch-outcomes.ts";
import { type CachedCount, findExactRejection, getLimitStatuses } from "./cached-count.ts";
import type { ChannelPool } from "./channel-pool.ts";
import type { CounterClient } from "./counter-client.ts";
import type { CounterHost, CounterLimiterOptions } from "./host.ts";
import { LeaseHolder } from "./lease-holder.ts";
import type {
  MessageContent,
  MessageSource,
  QueuedRequest,
  ResponseContext,
} from "./message-source.ts";
import { PendingReport } from "./pending-report.ts";
import { LEASE_POLL_INTERVAL_MS, RejectionCache } from "./rejection-cache.ts";

/** Within this time, every lease that blocked a request is either returned or overdue. */
const LEASE_WAIT_TIMEOUT_MS = RECALL_GRACE_MS + 1000;

/** Decides requests on one budget: in the isolate when that is exact, otherwise in the object. */
export class BudgetLimiter implements MessageSource {
  readonly budget: Budget;
  readonly #client: CounterClient;
  readonly #outageMode: CounterLimiterOptions["outage"];
  readonly #counts: CachedCount[];
  readonly #leaseHolder: LeaseHolder | undefined;
  /** Maximum queueing delay. A queued request is logged late, which could reject a steady client. */
  readonly #maxDelayMs: number;
  #report: PendingReport | undefined;
  #rejectionCache: RejectionCache | undefined;
  #lastRejectedAt = Number.NEGATIVE_INFINITY;
  #lastResetCount = 0;

  constructor(
    client: CounterClient,
    budget: Budget,
    { leases, outage }: CounterLimiterOptions,
    channels: ChannelPool,
  ) {
    this.budget = budget;
    this.#client = client;
    this.#outageMode = budget.limits.every(({ softLimit }) => softLimit) ? "local" : outage;
    this.#counts = budget.limits.map((limit) => client.counts.getCount(limit));
    const windowDurations = budget.limits.flatMap(({ window, unit }) =>
      unit ? [] : getWindowDurationMs(window),
    );
    this.#maxDelayMs = (Math.min(...windowDurations) * STEADY_RATE_MARGIN) / 2;
    if (!leases || budget.isUnleased || !supportsLeases(budget.limits)) return;
    this.#leaseHolder = new LeaseHolder({
      client,
      channels,
      source: this,
      counts: this.#counts,
      queueReturn: (leaseReturn) => this.#getOrCreateReport().returns.push(leaseReturn),
    });
  }

  takePermits(
    host: CounterHost,
    cost: number,
    reserved?: ReservedAmounts,
  ): Outcome | Promise<Outcome> {
    const now = host.now();
    this.#leaseHolder?.traffic.recordRequest(cost, reserved?.amounts, now);
    const leasedOutcome = this.#decideUnderLease(host, cost, reserved, now);
    if (leasedOutcome) return leasedOutcome;
    const request = this.#createRequest(cost, reserved, now);
    if (this.#lastResetCount !== this.#client.getResetCount()) this.#rejectionCache = undefined;
    this.#lastResetCount = this.#client.getResetCount();
    if (this.#rejectionCache?.claimRevalidation(now))
      request.revalidatedCache = this.#rejectionCache;
    return this.#decideWithoutRpc(host, request, now) ?? this.#decideRequestRemotely(host, request);
  }

  /** Returns undefined unless the object must decide, since only its decisions can be cancelled. */
  takePermitsTentatively(
    host: CounterHost,
    cost: number,
    isAwaitingConfig: boolean,
  ): Promise<Outcome> | undefined {
    if (this.#client.connection.isFailing || this.#client.leaseOwners.hasAny) return undefined;
    this.#client.isAwaitingConfig ||= isAwaitingConfig;
    const now = host.now();
    this.#leaseHolder?.traffic.recordRequest(cost, undefined, now);
    const request = this.#createRequest(cost, undefined, now);
    return this.#decideRequestRemotely(host, { ...request, isTentative: true });
  }

  endTentativeAdmission(): void {
    this.#client.isAwaitingConfig = false;
  }

  findCachedRejection(cost: number, now: number): Outcome | undefined {
    if (this.#lastResetCount !== this.#client.getResetCount()) return undefined;
    const rejection = this.#rejectionCache?.getRejection(cost, undefined, now);
    return rejection
      ? this.#rejectRequest(rejection.limit, rejection.retryAt - now, now)
      : undefined;
  }

  /** Resolves once the object has responded to the cancellation, or the RPC has failed. */
  async cancelAdmission(host: CounterHost, admission: Entry): Promise<void> {
    this.#getOrCreateReport().cancelled.push(admission);
    await this.#client.flushReports(host);
    this.#client.recordReset();
  }

  refundAdmission(host: CounterHost, refund: Refund): void {
    this.#getOrCreateReport().refunds.push(refund);
    this.#client.recordReset();
    this.#client.flushReports(host);
  }

  updateReservation(host: CounterHost, update: ReservationUpdate): void {
    if (this.#leaseHolder?.updateReservation(host, update)) return;
    this.#getOrCreateReport().updates.push(update);
    this.#client.scheduleFlush(host);
  }

  tryResolveQueuedRequest(host: CounterHost, request: QueuedRequest, now: number): boolean {
    const { cost, reserved, revalidatedCache, timeoutAt, isTentative } = request;
    const leasedOutcome = isTentative
      ? undefined
      : this.#decideUnderLease(host, cost, reserved, now);
    request.outcome = leasedOutcome ?? this.#decideWithoutRpc(host, request, now);
    if (request.outcome) return true;
    const cache = this.#rejectionCache === revalidatedCache ? undefined : this.#rejectionCache;
    return now < timeoutAt && (cache?.isBlockedByLeases(cost, reserved?.amounts, now) ?? false);
  }

  buildMessageContent(requests: QueuedRequest[], isBurst: boolean, now: number): MessageContent {
    const canStartLease = !isBurst && requests.some(({ isTentative }) => !isTentative);
    const lease = this.#leaseHolder?.buildLeaseRequest(canStartLease, now);
    const report = this.#report;
    this.#report = undefined;
    return { requests, report, lease };
  }

  applyResponse(
    host: CounterHost,
    { requests, lease, report }: MessageContent,
    response: DecideResponse,
    { sentAt, wasRetried, reservationIdPrefix }: ResponseContext,
  ): void {
    const now = host.now();
    const { limits, shadowTag = [] } = this.budget;
    response.snapshots.forEach((snapshot, index) => {
      this.#counts[index]?.applySnapshot(snapshot, sentAt, now);
      if (snapshot.quota) host.handleQuotaUsage(limits[index] as Limit, snapshot.quota);
    });
    for (const [limit, count] of response.shadowRejections ?? [])
      host.handleShadowRejection(shadowTag, limit, count);
    if (report?.returns.length) {
      for (const update of this.#leaseHolder?.acknowledgeReturns(report.returns) ?? [])
        this.#getOrCreateReport().updates.push(update);
    }
    this.#leaseHolder?.applyResponse(host, lease, response, wasRetried);
    if (requests.length === 0) return;

    const { rejected } = response;
    this.#rejectionCache = rejected && new RejectionCache(limits, rejected.forecasts, sentAt, now);
    if (rejected) this.#lastRejectedAt = now;
    assignOutcomes(requests, response, {
      limits,
      counts: this.#counts,
      reservationIdPrefix,
      hasExclusiveLease: this.#client.leaseOwners.hasExclusiveLease,
      now,
    });
  }

  applyFailure(host: CounterHost, { requests, lease }: MessageContent): void {
    this.#leaseHolder?.applyResponse(host, lease, {}, true);
    for (const request of requests)
      request.outcome = this.#decideDuringOutage(request.cost, host.now());
  }

  #createRequest(cost: number, reserved: ReservedAmounts | undefined, now: number): QueuedRequest {
    const timeoutAt = Number.POSITIVE_INFINITY;
    return { source: this, cost, reserved, arrivedAt: now, revalidatedCache: undefined, timeoutAt };
  }

  #decideDuringOutage(cost: number, now: number): Outcome {
    const { limits, needsReservation } = this.budget;
    // Overload is not an outage: counting locally would let high load bypass the limit.
    const { isOverloaded } = this.#client.connection;
    // Only the object can store a reservation.
    if (this.#outageMode === "closed" || isOverloaded || needsReservation)
      return { verdict: "unavailable", statuses: this.#getStatuses(now) };
    const outcome = this.#client.getLocalFallback().decideRequest(limits, this.#counts, cost, now);
    if (outcome.verdict === "admitted")
      this.#getOrCreateReport().recordOutageUsage(cost, limits, now);
    return outcome;
  }

  /** Decides from the cached rejection, or by the outage mode while the circuit is open. */
  #decideWithoutRpc(host: CounterHost, request: QueuedRequest, now: number): Outcome | undefined {
    const { cost, reserved, arrivedAt, revalidatedCache } = request;
    const rejection =
      this.#rejectionCache !== revalidatedCache &&
      this.#rejectionCache?.getRejection(cost, reserved?.amounts, arrivedAt);
    let outcome: Outcome | undefined;
    if (rejection) outcome = this.#rejectRequest(rejection.limit, rejection.retryAt - now, now);
    else if (this.#client.connection.isCircuitOpen(now))
      outcome = this.#decideDuringOutage(cost, now);
    if (outcome) this.#client.flushReports(host);
    return outcome;
  }

  #decideUnderLease(
    host: CounterHost,
    cost: number,
    reserved: ReservedAmounts | undefined,
    now: number,
  ): Outcome | undefined {
    const holder = this.#leaseHolder;
    if (!holder) return undefined;
    const admission = holder.tryConsumePermits(host, cost, reserved, now);
    if (admission) {
      const { reservationId } = admission;
      return { verdict: "admitted", statuses: this.#getStatuses(now), reservationId };
    }
    const rejection =
      holder.canRejectLocally(now) &&
      findExactRejection(this.budget.limits, this.#counts, cost, reserved?.amounts, now);
    if (rejection) return this.#rejectRequest(rejection.limit, rejection.retryMs, now);
    holder.abandonLease(now);
    return undefined;
  }

  async #decideRequestRemotely(host: CounterHost, request: QueuedRequest): Promise<Outcome> {
    for (;;) {
      const isExhausted = host.now() < this.#lastRejectedAt + REJECTION_CACHE_TTL_MS;
      await this.#client.submitRequest(host, request, this.#maxDelayMs, isExhausted);
      if (request.outcome?.verdict === "admitted") {
        this.#leaseHolder?.acquireOfferedLease(host);
        this.#client.leaseOwners.restoreDisplacedLeases(host);
      }
      if (request.outcome) return request.outcome;
      request.revalidatedCache = this.#rejectionCache;
      request.timeoutAt = Math.min(request.timeoutAt, host.now() + LEASE_WAIT_TIMEOUT_MS);
      // If this isolate's own leases may be the cause, the retry carries their return.
      if (!this.#client.leaseOwners.displaceLeases()) await host.sleep(LEASE_POLL_INTERVAL_MS);
    }
  }

  #rejectRequest(limitName: string, retryMs: number, now: number): Outcome {
    return createRejectedOutcome(limitName, retryMs, this.#getStatuses(now));
  }

  #getStatuses(now: number): LimitStatus[] {
    return getLimitStatuses(this.budget.limits, this.#counts, now);
  }

  #getOrCreateReport(): PendingReport {
    this.#report ??= new PendingReport();
    this.#client.queueMessage(this);
    return this.#report;
  }
}
