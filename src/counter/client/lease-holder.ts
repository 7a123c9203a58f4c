import {
  type LeaseSize,
  MIN_EXCLUSIVE_REQUESTS,
  sizeExclusiveLease,
  sizeSharedLease,
} from "../../limits/lease-size.ts";
import {
  type DecideResponse,
  getRequiredAmount,
  type LeaseRequest,
  type LeaseReturn,
  type Limit,
  type ReservationUpdate,
  type ReservedAmounts,
} from "../../limits/messages.ts";
import { TrafficEstimate } from "../../limits/traffic-estimate.ts";
import { OBJECT_TIMEOUT_MS } from "../../runtime/objects.ts";
import type { CachedCount } from "./cached-count.ts";
import type { ChannelPool } from "./channel-pool.ts";
import type { CounterClient } from "./counter-client.ts";
import { HeldLease } from "./held-lease.ts";
import type { CounterHost, RecallChannel } from "./host.ts";
import type { LeaseOwner } from "./lease-owners.ts";
import type { MessageSource } from "./message-source.ts";

/** Delay between the denial of an exclusive lease and the next request for one. */
const DENIAL_BACKOFF_MS = 20_000;
/** A lease that is recalled earlier saves less latency than its recall adds. */
const MIN_PROFITABLE_MS = 2000;
/** Exceeds every RPC timeout, so the request that awaited the grant has been terminated. */
const GRANT_TIMEOUT_MS = 30_000;

interface LeaseContext {
  client: CounterClient;
  source: MessageSource;
  channels: ChannelPool;
  /** In the order of the budget's limits. */
  counts: CachedCount[];
  queueReturn(leaseReturn: LeaseReturn): void;
}

/** The current lease, with the request for it. */
interface ActiveLease {
  lease: HeldLease;
  size: LeaseSize;
  /** Resolved when the lease ends, so that the request that monitors it can finish. */
  ended: PromiseWithResolvers<void>;
  /** When this chain of renewals began, and how many requests it has served. */
  chain: { startedAt: number; requestCount: number };
}

/** The isolate's side of one budget's lease: acquiring, consuming, renewing and returning it. */
export class LeaseHolder implements LeaseOwner {
  readonly traffic: TrafficEstimate;
  readonly #context: LeaseContext;
  readonly #limits: Limit[];
  #active: ActiveLease | undefined;
  /** Leases whose return the object has not acknowledged yet. */
  #returnedLeases: HeldLease[] = [];
  #isExclusiveOffered = false;
  #exclusiveBlockedUntil = 0;
  #openingChannelUntil = 0;

  constructor(context: LeaseContext) {
    this.#context = context;
    this.#limits = context.source.budget.limits;
    this.traffic = new TrafficEstimate(this.#limits);
  }

  get hasExclusiveLease(): boolean {
    return this.#active?.size.isExclusive ?? false;
  }

  /** Whether no other isolate can be using the counters, so that the cached counts are exact. */
  canRejectLocally(now: number): boolean {
    const lease = this.#active?.lease;
    return this.hasExclusiveLease && lease?.state === "granted" && now < lease.endsAt;
  }

  /** Admits one request if the lease and the cached counts both have capacity for it. */
  tryConsumePermits(
    host: CounterHost,
    cost: number,
    reserved: ReservedAmounts | undefined,
    now: number,
  ) {
    const active = this.#active;
    if (!active || now >= active.lease.endsAt) return undefined;
    const { lease } = active;
    let index = 0;
    for (const limit of this.#limits) {
      const amount = limit.shadow ? 0 : getRequiredAmount(limit, index, cost, reserved?.amounts);
      const count = this.#context.counts[index] as CachedCount;
      const isCovered =
        amount <= lease.getRemainingAmount(index, now) &&
        amount <= limit.limit - count.getUsage(limit, now);
      if (amount > 0 && !isCovered) return undefined;
      index++;
    }
    const reservationId = lease.consumePermits(cost, reserved, now);
    if (reserved)
      for (const [index, usage] of lease.usages.entries())
        this.traffic.recordPeak(index, usage.reserved);
    active.chain.requestCount++;
    const { roundTripMs } = this.#context.client.connection;
    if (lease.isRenewalDue(this.traffic, roundTripMs, now)) this.#renewLease(host, now);
    return { reservationId };
  }

  /** Ends a lease that could not decide a request. The return is sent with that request. */
  abandonLease(now: number): void {
    if (!this.#active) return;
    const { state, requestedAt } = this.#active.lease;
    if (state === "granted" || now - requestedAt > GRANT_TIMEOUT_MS) this.#endLease();
  }

  returnExpiredLease(now: number): void {
    if (this.#active && now >= this.#active.lease.endsAt) this.abandonLease(now);
  }

  returnLease(): boolean {
    if (this.#active?.lease.state !== "granted") return false;
    this.#endLease({ wasProfitable: undefined });
    return true;
  }

  /** Returns false if the reservation is not part of a lease, so that the object stores it. */
  updateReservation(host: CounterHost, update: ReservationUpdate): boolean {
    if ("used" in update) this.traffic.recordSettlement(update.used);
    const lease = this.#active?.lease;
    if (!lease?.hasReservation(update.id)) {
      const returnedLease = this.#returnedLeases.find((other) => other.hasReservation(update.id));
      returnedLease?.deferredUpdates.push(update);
      return returnedLease !== undefined;
    }
    lease.updateReservation(update, host.now());
    if (lease.deferredUpdates.length > 0 && lease.state === "granted") this.#endLeaseAndFlush(host);
    return true;
  }

  /** Returns the lease to request in the outgoing message: a renewal, or a first shared lease. */
  buildLeaseRequest(canStartLease: boolean, now: number): LeaseRequest | undefined {
    if (canStartLease && !this.#active && now >= this.#openingChannelUntil) {
      const size = sizeSharedLease(this.#limits, this.traffic);
      if (size) this.#startLease(this.#context.client.generateLeaseId(), size, now);
    }
    if (this.#active?.lease.state !== "unsent") return undefined;
    const { lease, size } = this.#active;
    lease.state = "requested";
    // Excludes queue time from `requestedAt`, which would otherwise delay the expiry of the lease's
    // usage.
    lease.requestedAt = Math.max(lease.requestedAt, now);
    const requestsPerSecond = this.traffic.getRequestsPerSecond();
    const { meanCost } = this.traffic;
    const roundTripMs = this.#context.client.connection.roundTripMs;
    return { ...size, id: lease.id, roundTripMs, requestsPerSecond, meanCost };
  }

  /** Returns the updates that were waiting for these leases' returns to be acknowledged. */
  acknowledgeReturns(returns: LeaseReturn[]): ReservationUpdate[] {
    const { acknowledged = [], pending = [] } = Object.groupBy(this.#returnedLeases, (lease) =>
      returns.some(({ id }) => id === lease.id) ? "acknowledged" : "pending",
    );
    this.#returnedLeases = pending;
    for (const lease of acknowledged) this.#untrackUsage(lease);
    return acknowledged.flatMap((lease) => lease.deferredUpdates);
  }

  /** `mayBeGranted` means that an attempt whose response was lost may have been granted. */
  applyResponse(
    host: CounterHost,
    request: LeaseRequest | undefined,
    { grant, isExclusiveOffered = false }: Partial<DecideResponse>,
    mayBeGranted: boolean,
  ): void {
    this.#isExclusiveOffered = isExclusiveOffered;
    const active = this.#active;
    if (!request || active?.lease.id !== request.id) return;
    const { lease } = active;
    if (grant) {
      lease.applyGrant(grant);
      if (lease.deferredUpdates.length > 0) this.#endLease();
      else if (!request.isExclusive) host.waitUntil(this.#monitorLease(host, active));
      return;
    }
    if (request.isExclusive) this.#exclusiveBlockedUntil = host.now() + DENIAL_BACKOFF_MS;
    if (mayBeGranted || lease.amounts.some(Boolean)) this.#endLease();
    else {
      this.#clearLease();
      this.#untrackUsage(lease);
    }
  }

  /** Call from a request that the object has just admitted. */
  acquireOfferedLease(host: CounterHost): void {
    if (this.#isExclusiveOffered && !this.hasExclusiveLease) this.acquireExclusiveLease(host);
  }

  /** Starts to acquire or renew an exclusive lease in the background, if one is possible now. */
  acquireExclusiveLease(host: CounterHost): boolean {
    const now = host.now();
    const { client, channels } = this.#context;
    if (now < this.#openingChannelUntil) return true;
    if (now < this.#exclusiveBlockedUntil || !client.canHoldLease) return false;
    if (!sizeExclusiveLease(this.#limits, this.traffic) || !channels.tryAcquireChannel(this, now))
      return false;
    this.#openingChannelUntil = now + OBJECT_TIMEOUT_MS;
    host.waitUntil(this.#holdExclusiveLease(host));
    return true;
  }

  async #holdExclusiveLease(host: CounterHost): Promise<void> {
    const { client, source, channels } = this.#context;
    const id = client.generateLeaseId();
    const channel = await host.openChannel(source.budget.objectName, id).catch(() => undefined);
    const now = host.now();
    this.#openingChannelUntil = 0;
    if (!channel) this.#exclusiveBlockedUntil = now + DENIAL_BACKOFF_MS;
    const size = sizeExclusiveLease(this.#limits, this.traffic);
    const isGrantPending = this.#active && this.#active.lease.state !== "granted";
    if (channel && size && client.canHoldLease && !isGrantPending) {
      const active = this.#startLease(id, size, now);
      await client.sendOverChannel(host, source, channel);
      if (this.#active === active) await this.#monitorLease(host, active, channel);
    }
    channel?.closeChannel();
    if (!this.hasExclusiveLease && !this.#openingChannelUntil) channels.releaseChannel(this);
  }

  /** Returns the lease when it expires, or when the object recalls it by closing `channel`. */
  async #monitorLease(host: CounterHost, active: ActiveLease, channel?: RecallChannel) {
    const expired = host.sleep(Math.max(0, active.lease.endsAt - host.now()));
    await Promise.race([expired, active.ended.promise, channel?.closed ?? expired]);
    if (this.#active !== active) return;
    const wasRecalledEarly = host.now() - active.chain.startedAt < MIN_PROFITABLE_MS;
    this.#endLeaseAndFlush(host, wasRecalledEarly ? { wasProfitable: false } : {});
  }

  #renewLease(host: CounterHost, now: number): void {
    if (this.#isExclusiveOffered && this.acquireExclusiveLease(host)) return;
    const size = sizeSharedLease(this.#limits, this.traffic);
    // An exclusive lease that cannot be renewed expires, and the next request starts a new one.
    if (!size || this.hasExclusiveLease) return;
    this.#startLease(this.#context.client.generateLeaseId(), size, now);
    this.#context.client.flushReports(host);
  }

  /** One message returns the current lease and requests the next, which gets its unused permits. */
  #startLease(id: string, size: LeaseSize, now: number): ActiveLease {
    const previous = this.#active;
    const lease = new HeldLease(id, this.#limits, now, previous?.lease);
    const carriedOver = lease.amounts.some(Boolean) ? { id, amounts: lease.amounts } : undefined;
    if (previous) this.#endLease({ carriedOver, wasProfitable: undefined });
    for (const [index, usage] of lease.usages.entries())
      this.#context.counts[index]?.addLeasedUsage(usage);
    const chain = previous?.size.isExclusive ? previous.chain : { startedAt: now, requestCount: 0 };
    this.#active = { lease, size, chain, ended: Promise.withResolvers() };
    this.#context.client.leaseOwners.addOwner(this);
    this.#context.client.queueMessage(this.#context.source);
    return this.#active;
  }

  #endLeaseAndFlush(host: CounterHost, overrides?: Partial<LeaseReturn>): void {
    this.#endLease(overrides);
    this.#context.client.flushReports(host);
  }

  #endLease(overrides?: Partial<LeaseReturn>): void {
    const { lease, size, chain } = this.#active as ActiveLease;
    this.#clearLease();
    this.#returnedLeases.push(lease);
    for (const usage of lease.usages) usage.isReturned = true;
    const wasProfitable = size.isExclusive
      ? chain.requestCount >= MIN_EXCLUSIVE_REQUESTS
      : undefined;
    this.#context.queueReturn({
      ...lease.toReturn(),
      wasProfitable,
      ...(size.isExclusive ? overrides : { carriedOver: overrides?.carriedOver }),
    });
  }

  #clearLease(): void {
    this.#active?.ended.resolve();
    this.#active = undefined;
    this.#context.client.leaseOwners.removeOwner(this);
  }

  #untrackUsage(lease: HeldLease): void {
    for (const [index, usage] of lease.usages.entries())
      this.#context.counts[index]?.removeLeasedUsage(usage);
  }
}
