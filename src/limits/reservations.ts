/**
 * Units and slots reserved by in-flight requests. A counter stores each as a lease that its request
 * renews. It counts in full until it is settled. If its Worker crashes, it counts at the usage
 * that was last reported.
 */
import type { LimitCounter } from "./counter-state.ts";
import { type ReservationUpdate, type ReservedAmounts, SLOTS } from "./messages.ts";
import type { Entry } from "./sliding-log.ts";

export const RESERVATION_TTL_MS = 40_000;

/** Total across all of a request's limits. Keeps a row well under the 2 MB size limit. */
export const MAX_RESERVATIONS = 20_000;

/**
 * No client id starts with `~`, so a reservation is never mistaken for the requesting client's
 * lease.
 */
export const getReservationIdPrefix = (messageOrLeaseId: string) => `~${messageOrLeaseId}:`;

export function canAddReservation(counters: LimitCounter[]): boolean {
  const openCount = counters.reduce((sum, { counter }) => sum + counter.leases.length, 0);
  return openCount < MAX_RESERVATIONS;
}

/** Reserves the amount of the limit at `index`. */
export function addReservation(
  { counter }: LimitCounter,
  index: number,
  id: string,
  { amounts, usedSoFar }: ReservedAmounts,
  now: number,
): void {
  counter.leases.push({
    id,
    amount: amounts[index] ?? 0,
    usedSoFar: usedSoFar[index] ?? 0,
    grantedAt: now,
    endsAt: now + RESERVATION_TTL_MS,
  });
}

export const isReservationId = (id: string) => id.startsWith("~");

/** Removes the reservations made by a previous attempt of the same message. */
export function cancelReservations({ counter }: LimitCounter, idPrefix: string): void {
  counter.leases = counter.leases.filter(({ id }) => !id.startsWith(idPrefix));
}

/**
 * Applies `update` to the limit at `index`, and returns the entries to add to the log. Undefined
 * means that nothing changed, as for a duplicate settlement.
 */
export function applyReservationUpdate(
  { limit, counter }: LimitCounter,
  index: number,
  update: ReservationUpdate,
  now: number,
): Entry[] | undefined {
  const lease = counter.findLease(update.id);
  if (!lease) return undefined;
  if ("used" in update || ("forJobMs" in update && limit.unit === SLOTS)) {
    counter.removeLease(update.id);
    const used = "used" in update ? update.used[index] : 0;
    return used ? [[now, used]] : [];
  }
  // A job may use its full reservation, and sends no further report until it is settled.
  const usedSoFar = "forMs" in update ? update.usedSoFar[index] : lease.amount;
  lease.usedSoFar = Math.max(lease.usedSoFar ?? 0, usedSoFar ?? 0);
  lease.amount = Math.max(lease.amount, lease.usedSoFar);
  // A delayed renewal must not shorten a job's reservation.
  lease.endsAt = Math.max(lease.endsAt, now + ("forMs" in update ? update.forMs : update.forJobMs));
  return [];
}
