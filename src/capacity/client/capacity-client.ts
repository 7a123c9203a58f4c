/**
 * One isolate's client for one origin's capacity. Requests start under the isolate's grant with no
 * RPC. A background loop renews the grant, and reclaims the permits of cancelled requests.
 */
import type { Host } from "../../runtime/host.ts";
import { type Amounts, UNLIMITED } from "../messages.ts";
import { FairQueue, type ShedReason } from "./fair-queue.ts";
import { GrantExchange, type GrantExchangeOptions } from "./grant-exchange.ts";
import { HEARTBEAT_INTERVAL_MS, Permit, type PermitOwner } from "./permit.ts";

/** A permit with no heartbeat for this long is reclaimed. */
const PERMIT_TTL_MS = 5 * HEARTBEAT_INTERVAL_MS;
/** The loop skips newer permits, since most requests end within this time. */
const MIN_INSPECTED_AGE_MS = 100;
/** After this long the loop moves to a newer request, to stay within the `waitUntil` limit. */
const LOOP_HANDOFF_MS = 5000;
const MAX_LOOP_SLEEP_MS = 1000;
/** A shorter queue timeout applies only after a grant has reported that the origin is full. */
const MIN_GRANT_WAIT_MS = 2000;

/** An origin's configured capacity. */
export interface CapacityTerms {
  maxima: Amounts;
  queueTimeoutMs: number;
}

export interface CapacityRequest {
  orgId: string;
  weight: number;
  terms: CapacityTerms;
}

interface ReportLoop {
  startedAt: number;
  wakeLoop?: () => void;
}

export class CapacityClient implements PermitOwner {
  readonly #queue = new FairQueue();
  readonly #exchange: GrantExchange;
  readonly #failsClosed: boolean;
  readonly #permits = new Set<Permit>();
  #loop: ReportLoop | undefined;

  constructor(options: GrantExchangeOptions) {
    this.#exchange = new GrantExchange(this.#queue, options);
    this.#failsClosed = options.outage === "closed";
  }

  /** Whether an outage of the capacity object aborts running requests. */
  get canRevokePermits(): boolean {
    return this.#failsClosed && this.#queue.maxima.slots !== UNLIMITED;
  }

  /**
   * Returns undefined, and queues nothing, if the request would have to wait. The report loop
   * releases the permit once `isCancelled` returns true.
   */
  tryAcquirePermit(
    request: CapacityRequest,
    host: Host,
    isCancelled?: () => boolean,
  ): Permit | undefined {
    const now = host.now();
    return this.#canStartRequest(request, now)
      ? this.#createPermit(request, true, host, now, isCancelled)
      : undefined;
  }

  /** Synchronous if the request need not queue. When `signal` aborts, it leaves the queue. */
  acquirePermit(
    request: CapacityRequest,
    host: Host,
    signal?: AbortSignal,
  ): Permit | Promise<Permit | ShedReason> {
    const now = host.now();
    const canStart = this.#canStartRequest(request, now);
    const permit = this.#createPermit(request, canStart, host, now);
    if (canStart) return permit;
    const { runningCount, waiters } = permit.ticket.flow;
    if (runningCount === 0 && waiters.length === 1) this.#exchange.hasUnreportedOrg = true;
    return this.#waitInQueue(permit, request.terms, host, signal);
  }

  handleHeartbeat(host: Host): void {
    const now = host.now();
    this.#revokeExpiredPermits(now);
    this.#ensureLoop(host, now);
  }

  markSent({ ticket }: Permit, now: number): void {
    this.#queue.markSent(ticket, now);
  }

  releasePermit(permit: Permit, host: Host): void {
    if (!this.#permits.delete(permit) || permit.ticket.state === "ended") return;
    const now = host.now();
    this.#queue.releaseTicket(permit.ticket, now);
    this.#exchange.releasedAt = now;
    this.#dispatchRequests(now);
    this.#ensureLoop(host, now);
    if (this.#queue.queuedCount > 0 || this.#exchange.hasSurplusSlots()) this.#loop?.wakeLoop?.();
  }

  #canStartRequest({ terms }: CapacityRequest, now: number): boolean {
    const queue = this.#queue;
    this.#exchange.setMaxima(terms.maxima);
    return queue.queuedCount === 0 && this.#exchange.canStartRequests(now) && queue.hasRoom(now);
  }

  #createPermit(
    { orgId, weight, terms }: CapacityRequest,
    canStart: boolean,
    host: Host,
    now: number,
    isCancelled?: () => boolean,
  ): Permit {
    this.#exchange.queueTimeoutMs = terms.queueTimeoutMs;
    this.#exchange.requestedAt = now;
    const ticket = this.#queue.addRequest(orgId, weight, canStart, now);
    const permit = new Permit(this, ticket, host, isCancelled);
    this.#permits.add(permit);
    this.#ensureLoop(host, now);
    return permit;
  }

  async #waitInQueue(
    permit: Permit,
    { queueTimeoutMs }: CapacityTerms,
    host: Host,
    signal: AbortSignal | undefined,
  ): Promise<Permit | ShedReason> {
    const [queue, exchange, { ticket }] = [this.#queue, this.#exchange, permit];
    const dequeued = new Promise<ShedReason | undefined>((resolve) => {
      ticket.handleDequeue = resolve;
    });
    const shedRequest = (reason: ShedReason) => queue.shedTicket(ticket, reason, host.now());
    const cancelTimeout = host.setTimer(Math.max(queueTimeoutMs, MIN_GRANT_WAIT_MS), () =>
      shedRequest(exchange.canStartRequests(host.now()) ? "overloaded" : "unavailable"),
    );
    const handleAbort = () => shedRequest("disconnected");
    signal?.addEventListener("abort", handleAbort);
    if (signal?.aborted) handleAbort();
    const now = ticket.arrivedAt;
    this.#dispatchRequests(now);
    queue.shedOverflow(now);
    if (exchange.isOutage && !exchange.canStartRequests(now)) shedRequest("unavailable");
    if (queueTimeoutMs === 0 && queue.runningCount >= queue.maxima.slots) shedRequest("overloaded");
    this.#loop?.wakeLoop?.();
    const shedReason = await dequeued;
    cancelTimeout();
    signal?.removeEventListener("abort", handleAbort);
    if (shedReason) permit.releasePermit();
    return shedReason ?? permit;
  }

  /** The object cannot distinguish a partition from a crash, so it reassigns the isolate's slots. */
  #revokeExpiredPermits(now: number): void {
    if (!this.#exchange.revokeExpiredGrant(now) || !this.canRevokePermits) return;
    for (const permit of this.#permits) permit.isRevoked ||= permit.ticket.state !== "queued";
  }

  #dispatchRequests(now: number): void {
    if (this.#exchange.canStartRequests(now)) this.#queue.dispatchRequests(now);
  }

  #ensureLoop(host: Host, now: number): void {
    if (this.#loop && now - this.#loop.startedAt < LOOP_HANDOFF_MS) return;
    const previousLoop = this.#loop;
    const loop = { startedAt: now };
    this.#loop = loop;
    previousLoop?.wakeLoop?.();
    host.waitUntil(this.#runLoop(loop, host));
  }

  async #runLoop(loop: ReportLoop, host: Host): Promise<void> {
    const exchange = this.#exchange;
    // Lets the request that started the loop enter the queue before the first report.
    await Promise.resolve();
    while (this.#loop === loop) {
      const now = host.now();
      this.#revokeExpiredPermits(now);
      this.#reclaimAbandonedPermits(now);
      this.#dispatchRequests(now);
      exchange.expirePendingReport(now);
      if (exchange.hasReturnedAllUnits(now)) {
        this.#loop = undefined;
        return;
      }
      if (now >= exchange.getNextReportTime(now))
        host.waitUntil(exchange.sendReport(host, now).then(() => this.#loop?.wakeLoop?.()));
      const wakeAt = Math.min(
        exchange.getNextReportTime(now),
        this.#queue.getNextDispatchTime(now),
      );
      const { promise, resolve } = Promise.withResolvers<void>();
      loop.wakeLoop = resolve;
      const sleepMs = Math.min(MAX_LOOP_SLEEP_MS, Math.max(1, wakeAt - now));
      const cancelTimer = host.setTimer(sleepMs, resolve);
      await promise;
      cancelTimer();
    }
  }

  #reclaimAbandonedPermits(now: number): void {
    for (const permit of this.#permits) {
      // `#permits` is in order of arrival, so every later permit is newer.
      if (now - permit.ticket.arrivedAt < MIN_INSPECTED_AGE_MS) return;
      if (!permit.isCancelled && now - permit.heartbeatAt < PERMIT_TTL_MS) {
        if (now - permit.heartbeatAt >= HEARTBEAT_INTERVAL_MS) permit.requestHeartbeat();
        continue;
      }
      this.#permits.delete(permit);
      this.#queue.shedTicket(permit.ticket, "disconnected", now);
      this.#queue.releaseTicket(permit.ticket, now);
    }
  }
}
