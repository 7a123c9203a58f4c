/** Resolves which Counter object stores a limit, and whether a recent policy edit changed that. */
import { FORWARDING_MS } from "../limits/handoff.ts";
import type { Move } from "../limits/messages.ts";
import { getMaxWindowDurationMs, type Window } from "../limits/window.ts";
import type { LimitBody, PlanBody } from "./schemas.ts";

/**
 * A stale isolate can start a handoff up to `FORWARDING_MS` after the edit. The move record must be
 * kept until that handoff's forwarding ends, in case the counters move back.
 */
const MOVE_GRACE_MS = 2 * FORWARDING_MS;

/**
 * A policy edit that changed which Counter stores the counts of a plan's or an organization's keys.
 */
export interface CounterMove {
  /** Timestamp of the edit, by the database clock. */
  id: number;
  /** Timestamp of the edit, by this isolate's clock. */
  at: number;
}

export interface PlanWithCounterMove extends PlanBody {
  counterMove?: CounterMove | undefined;
}

export interface KeyCounterRef {
  orgId: string;
  keyId: string;
  /** By the database clock. A key created after a move has no counts to migrate. */
  keyCreatedAt: number;
  counterMove: CounterMove | undefined;
}

/** Whether `limit` counts across keys: per organization, end user or address. */
export const isSharedByKeys = ({ per = "key" }: LimitBody) => per !== "key";

/**
 * One Counter stores all enforced and soft limits of a request, which makes the decision atomic.
 * The view `plan_counters` in D1 has the same condition.
 */
const hasEnforcedOrgLimit = (plan: PlanBody) =>
  plan.limits.some((limit) => isSharedByKeys(limit) && limit.mode !== "shadow");

export const getOrgCounterName = ({ orgId }: KeyCounterRef) => `org/${orgId}`;
const getKeyCounterName = ({ keyId }: KeyCounterRef) => `key/${keyId}`;

/** Returns the name of the Counter that admits or rejects the requests of `key`. */
export const getPrimaryCounterName = (plan: PlanBody, key: KeyCounterRef) =>
  hasEnforcedOrgLimit(plan) ? getOrgCounterName(key) : getKeyCounterName(key);

export const getLimitCounterName = (plan: PlanBody, limit: LimitBody, key: KeyCounterRef) =>
  isSharedByKeys(limit) ? getOrgCounterName(key) : getPrimaryCounterName(plan, key);

function findLatestMove(plan: PlanWithCounterMove, key: KeyCounterRef): CounterMove | undefined {
  const move =
    (plan.counterMove?.id ?? 0) > (key.counterMove?.id ?? 0) ? plan.counterMove : key.counterMove;
  return move && move.id >= key.keyCreatedAt ? move : undefined;
}

const getMoveExpiry = ({ at }: CounterMove, window: Window) =>
  at + getMaxWindowDurationMs(window) + MOVE_GRACE_MS;

/**
 * For a per-key limit, returns the Counter that stores its previous counts, while those can still
 * fall within `window`.
 */
export function findActiveMove(
  plan: PlanWithCounterMove,
  key: KeyCounterRef,
  window: Window,
  now: number,
) {
  const move = findLatestMove(plan, key);
  if (!move || now >= getMoveExpiry(move, window)) return undefined;
  const from = hasEnforcedOrgLimit(plan) ? getKeyCounterName(key) : getOrgCounterName(key);
  return { id: move.id, from, to: getPrimaryCounterName(plan, key) } satisfies Move;
}

/** Returns the next time at which the result of `findActiveMove` changes for any of `windows`. */
export function getNextMoveChangeTime(
  plan: PlanWithCounterMove,
  key: KeyCounterRef,
  windows: Window[],
  now: number,
) {
  const move = findLatestMove(plan, key);
  const times = move ? windows.map((window) => getMoveExpiry(move, window)) : [];
  return Math.min(Number.MAX_SAFE_INTEGER, ...times.filter((time) => time > now));
}
