import {
  type Amounts,
  createAmounts,
  type FlowReport,
  type Grant,
  UNLIMITED,
} from "../messages.ts";
import { ConnectionEstimate } from "./connection-estimate.ts";
import { Flow } from "./flow.ts";
import { Pacer } from "./pacer.ts";
import { SlidingCount } from "./sliding-count.ts";

/** Per origin and isolate. Above this length, the newest request of the longest flow is shed. */
export const MAX_QUEUE_LENGTH = 1000;
/** A request that opens a connection reaches the origin later, so it holds its rate unit longer. */
const CONNECT_MARGIN_MS = 150;

export type ShedReason = "overloaded" | "unavailable" | "disconnected";

/** One request's claim on the origin, from its arrival until its response ends. */
export interface Ticket {
  readonly flow: Flow<Ticket>;
  readonly arrivedAt: number;
  state: "queued" | "granted" | "sent" | "ended";
  grantedAt: number;
  /** Called once, when the ticket leaves the queue. */
  handleDequeue: ((shedReason?: ShedReason) => void) | undefined;
}

/** One isolate's weighted fair queue for one origin. It is pure: time is an argument. */
export class FairQueue {
  /** The amounts that the current grant lets this isolate use. */
  limits = createAmounts(() => 0);
  maxima = createAmounts(() => 0);
  queuedCount = 0;
  runningCount = 0;
  readonly #flows = new Map<string, Flow<Ticket>>();
  readonly #backloggedFlows = new Set<Flow<Ticket>>();
  readonly #sentRequests = new SlidingCount();
  /** The number of `granted` tickets. Each holds a rate unit. */
  #unsentCount = 0;
  readonly #connections = new ConnectionEstimate();
  readonly #pacer = new Pacer();

  getUsedAmounts(now: number): Amounts {
    return { slots: this.runningCount, rate: this.#sentRequests.getCount(now) + this.#unsentCount };
  }

  /** Returns when the rate limit next allows a queued request to start. */
  getNextDispatchTime(now: number): number {
    if (this.queuedCount === 0) return Number.POSITIVE_INFINITY;
    const { nextStartAt } = this.#pacer;
    return nextStartAt > now ? nextStartAt : this.#sentRequests.getNextExpiryTime();
  }

  applyGrant({ limits, weightFactors, isRateBound }: Grant, now: number): void {
    this.limits = limits;
    this.#pacer.setEnabled(isRateBound, now);
    for (const [orgId, weightFactor] of weightFactors) {
      const flow = this.#flows.get(orgId);
      if (flow) flow.weightFactor = weightFactor;
    }
  }

  /** Returns a ticket that is `granted` if `canStart`, and `queued` otherwise. */
  addRequest(orgId: string, weight: number, canStart: boolean, now: number): Ticket {
    let flow = this.#flows.get(orgId);
    if (!flow) {
      flow = new Flow(orgId, now);
      this.#flows.set(orgId, flow);
    }
    flow.weight = weight;
    flow.advanceTo(now);
    const ticket: Ticket = {
      flow,
      arrivedAt: now,
      state: "queued",
      grantedAt: now,
      handleDequeue: undefined,
    };
    if (canStart) this.#grantTicket(ticket, now);
    else {
      flow.waiters.push(ticket);
      this.#backloggedFlows.add(flow);
      this.queuedCount++;
    }
    return ticket;
  }

  hasRoom(now: number): boolean {
    const { limits, maxima } = this;
    if (this.runningCount >= Math.min(limits.slots, maxima.slots)) return false;
    const usedRate = this.#sentRequests.getCount(now) + this.#unsentCount;
    return usedRate < Math.min(limits.rate, maxima.rate) && now >= this.#pacer.nextStartAt;
  }

  dispatchRequests(now: number): void {
    while (this.queuedCount > 0 && this.hasRoom(now)) {
      const flow = this.#findMinimumFlow((candidate) => {
        candidate.advanceTo(now);
        return candidate.getWeightedUsage(this.#pacer.isEnabled);
      });
      const ticket = flow.waiters[0] as Ticket;
      this.#removeWaiter(ticket, now);
      this.#grantTicket(ticket, now);
      this.#pacer.recordStart(this.limits.rate, now);
      ticket.handleDequeue?.();
    }
  }

  shedOverflow(now: number): void {
    if (this.queuedCount <= MAX_QUEUE_LENGTH) return;
    const { waiters } = this.#findMinimumFlow((flow) => -flow.waiters.length);
    this.shedTicket(waiters.at(-1) as Ticket, "overloaded", now);
  }

  shedTicketsBefore(arrivalTime: number, reason: ShedReason, now: number): void {
    for (const { waiters } of this.#backloggedFlows)
      while (waiters[0] && waiters[0].arrivedAt <= arrivalTime)
        this.shedTicket(waiters[0], reason, now);
  }

  /** Does nothing unless `ticket` is queued. */
  shedTicket(ticket: Ticket, reason: ShedReason, now: number): void {
    if (ticket.state !== "queued") return;
    this.#removeWaiter(ticket, now);
    ticket.state = "ended";
    if (reason !== "disconnected") ticket.flow.activity.shedCount++;
    ticket.handleDequeue?.(reason);
  }

  markSent(ticket: Ticket, now: number): void {
    if (ticket.state !== "granted") return;
    ticket.state = "sent";
    this.#unsentCount--;
    ticket.flow.advanceTo(now);
    ticket.flow.recordStart(ticket.grantedAt - ticket.arrivedAt);
    if (this.maxima.rate === UNLIMITED) return;
    const opensConnection = this.#connections.recordRequest(
      this.runningCount - this.#unsentCount,
      now,
    );
    this.#sentRequests.addRequest(opensConnection ? now + CONNECT_MARGIN_MS : now);
    ticket.flow.sentRequests.addRequest(now);
  }

  /** Frees the ticket's slot, and its rate unit if it was never sent. Repeated calls do nothing. */
  releaseTicket(ticket: Ticket, now: number): void {
    if (ticket.state === "granted") this.#unsentCount--;
    else if (ticket.state === "sent") ticket.flow.recordDuration(now - ticket.grantedAt);
    else return;
    ticket.state = "ended";
    ticket.flow.advanceTo(now);
    ticket.flow.runningCount--;
    this.runningCount--;
  }

  takeFlowReports(now: number, drainMs: number): FlowReport[] {
    const reports: FlowReport[] = [];
    for (const flow of this.#flows.values()) {
      const report = flow.takeReport(now, drainMs);
      if (report) reports.push(report);
      else if (flow.isExpired) this.#flows.delete(flow.orgId);
      else flow.weightFactor = 1;
    }
    return reports;
  }

  #findMinimumFlow(getValue: (flow: Flow<Ticket>) => number): Flow<Ticket> {
    let minimumFlow: Flow<Ticket> | undefined;
    let minimumValue = 0;
    for (const flow of this.#backloggedFlows) {
      const value = getValue(flow);
      if (!minimumFlow || value < minimumValue) [minimumFlow, minimumValue] = [flow, value];
    }
    return minimumFlow as Flow<Ticket>;
  }

  #grantTicket(ticket: Ticket, now: number): void {
    ticket.state = "granted";
    ticket.grantedAt = now;
    ticket.flow.runningCount++;
    this.runningCount++;
    this.#unsentCount++;
  }

  #removeWaiter(ticket: Ticket, now: number): void {
    const { flow } = ticket;
    flow.advanceTo(now);
    flow.waiters.splice(flow.waiters.indexOf(ticket), 1);
    if (flow.waiters.length === 0) this.#backloggedFlows.delete(flow);
    this.queuedCount--;
  }
}
