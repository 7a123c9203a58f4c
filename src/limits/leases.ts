/**
 * The object's side of a lease: whether to grant one, and what a return records.
 *
 * Every lease is safe for the same two reasons. Until it is returned, all other decisions count its
 * whole amount as used. Its holder checks each request against both that amount and a snapshot that
 * has all earlier decisions. A recall only frees unused permits earlier.
 */
import { isLeaseOpen, type Lease, type LimitCounter } from "./counter-state.ts";
import type { Grant, LeaseRequest, LeaseReturn } from "./messages.ts";
import { addReservation, isReservationId } from "./reservations.ts";
import { type Entry, sumCosts } from "./sliding-log.ts";
import { getEntryExpiry, getWindowDurationMs } from "./window.ts";

/** A shorter lease would cost more RPCs than it saves. */
const MIN_TERM_MS = 250;

/** Maximum fraction of the available capacity in a shared lease. The rest is for other isolates. */
const MAX_SHARED_FRACTION = 1 / 4;

/** Bounds a row's size, whatever the number of isolates. */
const MAX_LEASES = 1024;

/** The unused fraction of a limit when a client sends at 98% of it. */
export const STEADY_RATE_MARGIN = 0.02;

/**
 * A shared lease makes `RateLimit-Remaining` approximate, so a counter gets one only above the
 * typical rate of 10 requests per second, measured over `RATE_SAMPLE_MS`.
 */
const MIN_SHARED_RATE = 12;
const RATE_SAMPLE_MS = 3000;

/**
 * A leased use is logged up to one round trip late. If that is long compared with the window, a
 * steady client just under the limit would be rejected, so such a client gets no lease.
 */
function isLatencySensitive({ limit, counter }: LimitCounter, roundTripMs: number, now: number) {
  const windowMs = getWindowDurationMs(limit.window);
  if (roundTripMs <= windowMs * STEADY_RATE_MARGIN) return false;
  const windowEntries = counter.getWorstCaseLog(now).getWindowEntries(limit.window, now);
  const elapsedMs = now - (windowEntries[0]?.[0] ?? now);
  return sumCosts(windowEntries) * windowMs > (limit.limit / 2) * elapsedMs;
}

const isHeldByOtherClient = (lease: Lease, clientId: string, now: number) =>
  !isReservationId(lease.id) && !lease.id.startsWith(clientId) && isLeaseOpen(lease, now);

export const canGrantExclusive = (counters: LimitCounter[], clientId: string, now: number) =>
  counters.every(
    ({ counter }) =>
      counter.affinity.isSoleClient(clientId) &&
      !counter.leases.some((lease) => isHeldByOtherClient(lease, clientId, now)),
  );

/** Whether the holder's own rate, or that of all isolates together, is above `MIN_SHARED_RATE`. */
function isAboveOrdinaryRate(counters: LimitCounter[], request: LeaseRequest, now: number) {
  const minUsage = (MIN_SHARED_RATE * request.meanCost * RATE_SAMPLE_MS) / 1000;
  return (
    request.requestsPerSecond >= MIN_SHARED_RATE ||
    counters.some(({ counter }) => counter.log.getUsage(RATE_SAMPLE_MS, now) >= minUsage)
  );
}

/** Returns the fraction of `request.amounts` that a shared lease may have. */
function getSharedFraction(counters: LimitCounter[], request: LeaseRequest, now: number): number {
  if (!isAboveOrdinaryRate(counters, request, now)) return 0;
  const fractions = counters.map(({ limit, counter }, index) => {
    if (limit.shadow) return 1;
    const usage = counter.getWorstCaseLog(now).getUsage(limit.window, now);
    const available = limit.limit - usage + (counter.findLease(request.id)?.amount ?? 0);
    return (available * MAX_SHARED_FRACTION) / Number(request.amounts[index]);
  });
  return Math.min(1, ...fractions);
}

function canLease(limitCounter: LimitCounter, request: LeaseRequest, now: number): boolean {
  const { limit, counter } = limitCounter;
  const carriedOver = counter.findLease(request.id);
  if (carriedOver && (now >= carriedOver.endsAt || carriedOver.recalledAt)) return false;
  if (counter.leases.length >= MAX_LEASES) return false;
  if (limit.shadow) return true;
  if (!request.isExclusive && now < counter.contendedUntil) return false;
  return !isLatencySensitive(limitCounter, request.roundTripMs, now);
}

/** Grants a new lease, or increases and extends the permits carried over under the same id. */
export function grantLease(
  counters: LimitCounter[],
  request: LeaseRequest,
  clientId: string,
  now: number,
): Grant | undefined {
  const { id, isExclusive } = request;
  if (!counters.every((limitCounter) => canLease(limitCounter, request, now))) return undefined;
  const fraction = isExclusive
    ? Number(canGrantExclusive(counters, clientId, now))
    : getSharedFraction(counters, request, now);
  const periodEnds = counters.map(({ limit: { window } }) =>
    typeof window === "number" ? Number.POSITIVE_INFINITY : getEntryExpiry(window, now),
  );
  const endsAt = Math.min(now + request.termMs, ...periodEnds);
  if (fraction < request.minFraction || endsAt - now < MIN_TERM_MS) return undefined;

  const amounts = counters.map((limitCounter, index) => {
    const carriedOver = limitCounter.counter.removeLease(id);
    const requestedAmount = Math.floor(Number(request.amounts[index]) * fraction);
    const amount = Math.max(requestedAmount, carriedOver?.amount ?? 0);
    addLease(limitCounter, {
      id,
      amount,
      grantedAt: carriedOver?.grantedAt ?? now,
      endsAt: Math.max(endsAt, carriedOver?.endsAt ?? 0),
      isExclusive,
    });
    if (isExclusive) limitCounter.counter.affinity.recordGrant(now);
    return amount;
  });
  return { amounts, termMs: endsAt - now };
}

/** A shadow limit reserves nothing. It stores the lease only to time and evaluate its uses. */
function addLease({ limit, counter }: LimitCounter, lease: Lease): void {
  counter.leases.push(limit.shadow ? { ...lease, amount: 0 } : lease);
}

/**
 * Ends a lease on the limit at `index`, and returns its uses on this object's clock. Returns
 * undefined for a duplicate return.
 */
export function releaseLease(
  limitCounter: LimitCounter,
  index: number,
  leaseReturn: LeaseReturn,
  now: number,
): Entry[] | undefined {
  const { limit, counter } = limitCounter;
  const { id, carriedOver, reservations = [], wasProfitable } = leaseReturn;
  const lease = counter.removeLease(id);
  if (!lease) return undefined;
  if (carriedOver) {
    const amount = Number(carriedOver.amounts[index]);
    addLease(limitCounter, { ...lease, id: carriedOver.id, amount, grantedAt: now });
  }
  if (wasProfitable !== undefined) counter.affinity.recordLeaseEnd(wasProfitable);
  for (const reservation of limit.unit ? reservations : [])
    addReservation(limitCounter, index, reservation.id, reservation, now);

  // The grant is later than the isolate's request, so no use is logged before its actual time.
  const latestTimestamp = limit.unit ? now : Math.min(now, lease.endsAt - 1);
  return (limit.unit ? (leaseReturn.unitUses?.[index] ?? []) : leaseReturn.uses)
    .map(([offset, cost]): Entry => [Math.min(lease.grantedAt + offset, latestTimestamp), cost])
    .filter(([timestamp]) => timestamp >= counter.resetAt);
}
