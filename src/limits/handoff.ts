/**
 * Transfers a counter to another object after a plan edit. The previous object keeps the counts and
 * a forwarding record, so that a handoff whose response is lost can be repeated.
 */
import type { CounterState } from "./counter-state.ts";
import type { Move, ReservationUpdate } from "./messages.ts";
import { SlidingLog } from "./sliding-log.ts";

/** An isolate that cannot reach D1 uses its cached plan for 15 minutes. */
export const FORWARDING_MS = 16 * 60_000;

/** Whether `counter` must adopt the previous object's counts before it is used under `move`. */
export const needsAdoption = ({ moveId, handoff }: CounterState, move: Move) =>
  move.id > Math.max(moveId, handoff?.moveId ?? 0);

/** Releases ownership, unless this object has already released it or has recorded a later move. */
export function handOffCounter(counter: CounterState, { id: moveId, from, to }: Move, now: number) {
  if (counter.handoff || moveId <= counter.moveId) return;
  counter.handoff = { moveId, from, to, forwardsUntil: now + FORWARDING_MS };
  // `expiresAt` already covers the reservations, whose settlements must be forwarded too.
  counter.expiresAt = Math.max(counter.expiresAt, now + FORWARDING_MS);
}

/** Discards counts that the other object has adopted, and makes this object the owner again. */
export function clearHandoff(counter: CounterState): void {
  counter.log = new SlidingLog();
  counter.leases = [];
  counter.handoff = undefined;
}

/** `previous` is the other object's counter after `handOffCounter`. */
export function adoptCounter(
  counter: CounterState,
  previous: CounterState,
  move: Move,
  now: number,
) {
  if (counter.handoff && previous.moveId >= counter.handoff.moveId) clearHandoff(counter);
  counter.handoff = undefined;
  if (previous.handoff && previous.handoff.moveId > counter.moveId) mergeCounts(counter, previous);
  counter.moveId = Math.max(move.id, previous.handoff?.moveId ?? 0);
  counter.version = Math.max(counter.version, previous.version);
  // `moveId` must be stored for as long as the previous object retains the counts.
  counter.expiresAt = Math.max(counter.expiresAt, previous.expiresAt, now + FORWARDING_MS);
}

/** A reset in either object applies to the counts of both. */
function mergeCounts(counter: CounterState, previous: CounterState): void {
  const resetAt = Math.max(counter.resetAt, previous.resetAt);
  const [log, previousLog] = [counter, previous].map((state) =>
    state.resetAt < resetAt ? state.log.sliceAfter(resetAt) : state.log,
  ) as [SlidingLog, SlidingLog];
  log.addEntries(previousLog.getEntries());
  counter.log = log;
  counter.leases = [...counter.leases, ...previous.leases];
  counter.resetAt = resetAt;
}

/** Keeps the forwarding record for as long as a forwarded reservation can still be settled. */
export function extendForwarding(counter: CounterState, updates: ReservationUpdate[], now: number) {
  const durations = updates.map((update) => ("forJobMs" in update ? update.forJobMs : 0));
  const requiredExpiry = now + Math.max(0, ...durations) + FORWARDING_MS;
  if (counter.expiresAt >= requiredExpiry - FORWARDING_MS / 2) return false;
  counter.expiresAt = requiredExpiry;
  return true;
}
