import {
  type Grant,
  getRequiredAmount,
  type LeaseReturn,
  type Limit,
  type ReservationUpdate,
  type ReservedAmounts,
} from "../../limits/messages.ts";
import { getReservationIdPrefix } from "../../limits/reservations.ts";
import { appendEntry, type Entry } from "../../limits/sliding-log.ts";
import type { TrafficEstimate } from "../../limits/traffic-estimate.ts";
import { LeasedUsage } from "./cached-count.ts";

const MIN_RENEWAL_LEAD_MS = 60;
/** A renewal starts this many request intervals early, so that a request arrives to start it. */
const MIN_LEAD_INTERVALS = 1.5;
/** Irregular traffic needs more intervals, which may take up `MAX_LEAD_FRACTION` of the term. */
const MAX_LEAD_INTERVALS = 3;
const MAX_LEAD_FRACTION = 1 / 8;
/** Opening a channel and renewing over it take two round trips. The third is a margin. */
const RENEWAL_ROUND_TRIPS = 3;

/** One lease in its isolate, and what has been consumed from it. */
export class HeldLease {
  readonly id: string;
  /** In the order of the limits. */
  readonly usages: LeasedUsage[];
  /**
   * Updates of reservations that are unknown to the Counter until it receives the lease's return.
   */
  readonly deferredUpdates: ReservationUpdate[] = [];
  /**
   * Until the lease is granted, only permits carried over from the previous lease can be consumed.
   */
  state: "unsent" | "requested" | "granted" = "unsent";
  /**
   * Start of the lease's term, no later than the grant. Each use's offset is relative to this time.
   */
  requestedAt: number;
  endsAt: number;
  amounts: number[];
  readonly #limits: Limit[];
  readonly #uses: Entry[] = [];
  #reservations: Map<string, ReservedAmounts> | undefined;
  /** A shadow limit evaluates uses one by one, so simultaneous uses are not merged. */
  readonly #hasShadowLimit: boolean;
  #reservationCount = 0;

  /** `previous` is the lease that this one renews. */
  constructor(id: string, limits: Limit[], now: number, previous: HeldLease | undefined) {
    this.id = id;
    this.#limits = limits;
    this.#hasShadowLimit = limits.some(({ shadow }) => shadow);
    this.usages = limits.map(() => new LeasedUsage());
    this.requestedAt = now;
    this.endsAt = previous?.endsAt ?? now;
    this.amounts = limits.map((_, index) =>
      Math.max(0, previous?.getRemainingAmount(index, now) ?? 0),
    );
  }

  applyGrant({ amounts, termMs }: Grant): void {
    this.state = "granted";
    this.amounts = amounts;
    this.endsAt = this.requestedAt + termMs;
  }

  getRemainingAmount(index: number, now: number): number {
    const usage = this.usages[index] as LeasedUsage;
    return (this.amounts[index] as number) - usage.getTotal(this.#limits[index] as Limit, now);
  }

  /** Whether the term or the permits may end before a renewal that starts at `now` is granted. */
  isRenewalDue(traffic: TrafficEstimate, roundTripMs: number, now: number): boolean {
    if (this.state !== "granted") return false;
    const requestsPerSecond = traffic.getRequestsPerSecond();
    const renewalMs = MIN_RENEWAL_LEAD_MS + RENEWAL_ROUND_TRIPS * roundTripMs;
    const intervalMs = 1000 / requestsPerSecond;
    const termMs = this.endsAt - this.requestedAt;
    const idealLeadMs = Math.min(MAX_LEAD_INTERVALS * intervalMs, MAX_LEAD_FRACTION * termMs);
    const leadMs = renewalMs + Math.max(MIN_LEAD_INTERVALS * intervalMs, idealLeadMs);
    if (this.endsAt - now <= Math.min(leadMs, termMs / 2)) return true;
    const expectedRequestCount = (requestsPerSecond * renewalMs) / 1000;
    for (let index = 0; index < this.#limits.length; index++) {
      const { limit, unit, shadow } = this.#limits[index] as Limit;
      const amount = this.amounts[index] as number;
      if (shadow || amount >= limit) continue;
      const meanAmount = unit ? (traffic.meanUnits[index] as number) : traffic.meanCost;
      const requiredAmount =
        expectedRequestCount * meanAmount + (traffic.peakAmounts[index] as number);
      if (this.getRemainingAmount(index, now) < Math.min(amount / 2, requiredAmount)) return true;
    }
    return false;
  }

  /** Records an admitted request, and returns the id of its reservation, if it has one. */
  consumePermits(
    cost: number,
    reserved: ReservedAmounts | undefined,
    now: number,
  ): string | undefined {
    // The uses must stay in order if the clock moves backwards.
    const lastTimestamp = this.#uses.at(-1)?.[0] ?? Number.NEGATIVE_INFINITY;
    const timestamp = Math.max(now, lastTimestamp);
    const use: Entry = [timestamp, cost];
    if (timestamp > lastTimestamp || this.#hasShadowLimit) this.#uses.push(use);
    else appendEntry(this.#uses, timestamp, cost);
    let index = 0;
    for (const limit of this.#limits) {
      const usage = this.usages[index] as LeasedUsage;
      if (limit.unit) usage.reserved += getRequiredAmount(limit, index, cost, reserved?.amounts);
      else usage.log.addEntry(use);
      index++;
    }
    if (!reserved) return undefined;
    const reservationId = getReservationIdPrefix(this.id) + this.#reservationCount++;
    this.#reservations ??= new Map();
    this.#reservations.set(reservationId, reserved);
    return reservationId;
  }

  hasReservation(id: string): boolean {
    return this.#reservations?.has(id) ?? false;
  }

  /** Applies `update` to one of this lease's reservations. A job's update is deferred. */
  updateReservation(update: ReservationUpdate, now: number): void {
    const reservations = this.#reservations as Map<string, ReservedAmounts>;
    const { amounts } = reservations.get(update.id) as ReservedAmounts;
    if ("forJobMs" in update) this.deferredUpdates.push(update);
    else if ("forMs" in update)
      reservations.set(update.id, { amounts, usedSoFar: update.usedSoFar });
    else {
      reservations.delete(update.id);
      for (const [index, usage] of this.usages.entries()) {
        const used = update.used[index];
        usage.reserved -= Number(amounts[index]);
        if (used) usage.log.addEntry([now, used]);
      }
    }
  }

  toReturn(): LeaseReturn {
    const toOffsets = (entries: readonly Entry[]) =>
      entries.map(([timestamp, cost]): Entry => [timestamp - this.requestedAt, cost]);
    const leaseReturn: LeaseReturn = { id: this.id, uses: toOffsets(this.#uses) };
    if (!this.#reservations) return leaseReturn;
    return {
      ...leaseReturn,
      unitUses: this.usages.map(({ log }, index) =>
        this.#limits[index]?.unit ? toOffsets(log.getEntries()) : [],
      ),
      reservations: [...this.#reservations].map(([id, reserved]) => ({ id, ...reserved })),
    };
  }
}
