/** Sends one isolate's reports to the capacity object, one at a time, and applies its grants. */
import type { Clock } from "../../runtime/host.ts";
import {
  type Amounts,
  createAmounts,
  GRANT_TTL_MS,
  type Grant,
  RESOURCES,
  REVOCATION_TIMEOUT_MS,
  type Report,
} from "../messages.ts";
import type { FairQueue } from "./fair-queue.ts";

/** After this long with no request, the isolate returns its grant. */
const IDLE_TIMEOUT_MS = 2000;
/** The report interval of an isolate that has only long-running requests. */
const IDLE_INTERVAL_MS = 2500;
/** The maximum report interval while requests are queued, unless `fleetIntervalMs` is higher. */
const BACKLOG_INTERVAL_MS = 40;
/** An urgent report waits for this fraction of the report interval. */
const URGENT_INTERVAL_FRACTION = 0.25;
/** No report follows another within this fraction of `fleetIntervalMs`, which bounds the RPC rate. */
const MIN_FLEET_INTERVAL_FRACTION = 0.55;
/** Above this report interval, a queue's demand is the slots that drain it within one interval. */
const LONG_INTERVAL_MS = 250;
/** A report's timeout is this duration plus the report interval, which bounds a long poll. */
const RPC_TIMEOUT_MS = 3000;
const RETRY_DELAY_MS = 250;
const MAX_RETRY_DELAY_MS = 2000;
/** Consecutive failures that count as an outage. One failure is usually a restart of the object. */
const OUTAGE_FAILURE_COUNT = 2;

export interface GrantExchangeOptions {
  /** Must differ from that of every other isolate, past or present. */
  isolateId: string;
  outage: "closed" | "local";
  exchangeReport(report: Report): Promise<Grant | undefined>;
  handleRpcFailure(error: unknown): void;
}

interface SentReport {
  report: Report;
  sentAt: number;
  /** False once the response has arrived, or must be ignored. */
  isPending: boolean;
}

export class GrantExchange {
  /** The latest request's queue timeout. */
  queueTimeoutMs = 0;
  /** When the latest request arrived. */
  requestedAt = 0;
  /** When the latest permit was released. */
  releasedAt = 0;
  /** Whether a queued request's organization had no other request here since the last report. */
  hasUnreportedOrg = false;
  readonly #queue: FairQueue;
  readonly #options: GrantExchangeOptions;
  #grant: Grant | undefined;
  #grantExpiresAt = 0;
  #revokeAt = Number.POSITIVE_INFINITY;
  #lastSent: SentReport | undefined;
  #failureCount = 0;

  constructor(queue: FairQueue, options: GrantExchangeOptions) {
    this.#queue = queue;
    this.#options = options;
  }

  get isOutage(): boolean {
    return this.#failureCount >= OUTAGE_FAILURE_COUNT;
  }

  canStartRequests(now: number): boolean {
    return now < this.#grantExpiresAt || (this.isOutage && this.#options.outage === "local");
  }

  /** Lower `maxima` invalidate the current grant and any grant in flight. */
  setMaxima(maxima: Amounts): void {
    const queue = this.#queue;
    if (maxima.slots < queue.maxima.slots || maxima.rate < queue.maxima.rate) this.#dropGrant();
    queue.maxima = maxima;
  }

  /** Drops a grant that is `REVOCATION_TIMEOUT_MS` old. Returns whether it did. */
  revokeExpiredGrant(now: number): boolean {
    if (now < this.#revokeAt || this.#options.outage === "local") return false;
    this.#revokeAt = Number.POSITIVE_INFINITY;
    this.#dropGrant();
    return true;
  }

  expirePendingReport(now: number): void {
    const sent = this.#lastSent;
    if (!sent?.isPending || now - sent.sentAt < RPC_TIMEOUT_MS + this.#getIntervalMs()) return;
    sent.isPending = false;
    this.#handleFailure(new Error(`Capacity report timed out after ${now - sent.sentAt} ms.`), now);
  }

  /** Whether recalled slots have become free since the last report. */
  hasSurplusSlots(): boolean {
    const { runningCount, limits } = this.#queue;
    return Math.max(runningCount, limits.slots) < (this.#lastSent?.report.held.slots ?? 0);
  }

  hasReturnedAllUnits(now: number): boolean {
    const sent = this.#lastSent;
    if (!sent?.report.isIdle || sent.isPending || !this.#isIdle(now)) return false;
    return RESOURCES.every((resource) => sent.report.held[resource] === 0);
  }

  getNextReportTime(now: number): number {
    if (!this.#lastSent) return now;
    const { report, sentAt, isPending } = this.#lastSent;
    if (isPending) return Number.POSITIVE_INFINITY;
    if (this.#failureCount > 0)
      return sentAt + Math.min(RETRY_DELAY_MS * this.#failureCount, MAX_RETRY_DELAY_MS);
    if (report.isIdle) return this.#isIdle(now) ? sentAt + IDLE_INTERVAL_MS : now;
    const { queuedCount, runningCount } = this.#queue;
    const fleetIntervalMs = this.#grant?.fleetIntervalMs ?? 0;
    const intervalMs =
      queuedCount > 0
        ? Math.min(this.#getIntervalMs(), Math.max(BACKLOG_INTERVAL_MS, fleetIntervalMs))
        : this.#getIntervalMs();
    const isStarved = runningCount === 0 && intervalMs > LONG_INTERVAL_MS;
    const isUrgent =
      this.hasSurplusSlots() || (queuedCount > 0 && (this.hasUnreportedOrg || isStarved));
    if (!isUrgent) return sentAt + intervalMs;
    return (
      sentAt +
      Math.max(intervalMs * URGENT_INTERVAL_FRACTION, fleetIntervalMs * MIN_FLEET_INTERVAL_FRACTION)
    );
  }

  async sendReport(clock: Clock, now: number): Promise<void> {
    const sent = { report: this.#buildReport(now), sentAt: now, isPending: true };
    this.#lastSent = sent;
    this.hasUnreportedOrg = false;
    try {
      const grant = await this.#options.exchangeReport(sent.report);
      // After a timeout, a later report may already have returned the units in `grant`.
      if (sent.isPending && grant) this.#applyGrant(grant, sent, clock.now());
    } catch (error) {
      if (sent.isPending) this.#handleFailure(error, clock.now());
    }
    sent.isPending = false;
  }

  #getIntervalMs(): number {
    return this.#grant?.intervalMs ?? 0;
  }

  #isIdle(now: number): boolean {
    const activeAt = Math.max(this.requestedAt, this.releasedAt);
    return this.#queue.queuedCount === 0 && now - activeAt >= IDLE_TIMEOUT_MS;
  }

  #dropGrant(): void {
    this.#queue.limits = createAmounts(() => 0);
    if (this.#lastSent) this.#lastSent.isPending = false;
  }

  /** An idle isolate's report returns its grant. */
  #buildReport(now: number): Report {
    const queue = this.#queue;
    const isIdle = this.#isIdle(now);
    if (isIdle) {
      queue.limits = createAmounts(() => 0);
      this.#grantExpiresAt = 0;
    }
    const used = queue.getUsedAmounts(now);
    const hasNoGrant = RESOURCES.some((resource) => queue.limits[resource] === 0);
    const hasRecentRequest = queue.queuedCount > 0 || now - this.requestedAt < IDLE_TIMEOUT_MS;
    const intervalMs = this.#getIntervalMs();
    return {
      isolateId: this.#options.isolateId,
      sequence: (this.#lastSent?.report.sequence ?? 0) + 1,
      epoch: this.#grant?.epoch,
      maxima: hasRecentRequest ? queue.maxima : undefined,
      held: createAmounts((resource) => Math.max(used[resource], queue.limits[resource])),
      used,
      // One slot for each queued request would be idle for most of a long interval.
      flows: queue.takeFlowReports(now, intervalMs > LONG_INTERVAL_MS ? intervalMs : 0),
      isIdle,
      isBlocked: hasNoGrant && queue.queuedCount > 0 && used.slots === 0 && this.queueTimeoutMs > 0,
    };
  }

  #applyGrant(grant: Grant, { report, sentAt }: SentReport, now: number): void {
    const queue = this.#queue;
    this.#failureCount = 0;
    this.#grant = grant;
    this.#revokeAt = sentAt + REVOCATION_TIMEOUT_MS;
    this.#grantExpiresAt = report.isIdle ? 0 : sentAt + GRANT_TTL_MS;
    queue.applyGrant(grant, now);
    if (this.canStartRequests(now)) queue.dispatchRequests(now);
    if (grant.isFull)
      queue.shedTicketsBefore(Math.min(sentAt, now - this.queueTimeoutMs), "overloaded", now);
  }

  #handleFailure(error: unknown, now: number): void {
    this.#failureCount++;
    if (!this.isOutage) return;
    this.#options.handleRpcFailure(error);
    const queue = this.#queue;
    if (this.#options.outage === "local")
      queue.limits = createAmounts((resource) =>
        Math.max(queue.limits[resource], Math.ceil(queue.maxima[resource] / 10)),
      );
    else if (!this.canStartRequests(now)) queue.shedTicketsBefore(now, "unavailable", now);
  }
}
