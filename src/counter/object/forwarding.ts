/** Splits an operation between an object and the one that it has handed a key's counters to. */
import type { Handoff } from "../../limits/counter-state.ts";
import type { DecideResponse, Limit, Message } from "../../limits/messages.ts";
import { getRowKeyId } from "../../policy/terms.ts";

/** Both lists have every limit, in the original order, with the other object's detached. */
export interface Route {
  to: string;
  remoteLimits: Limit[];
  /** Undefined if no limit stays in this object. */
  localLimits: Limit[] | undefined;
}

const detachLimit = (limit: Limit): Limit => ({ ...limit, move: undefined, isDetached: true });

/**
 * All of the key's limits are forwarded with the handed-off limit, so that the decision stays
 * atomic. The plan edit removed the organization's limits, which this object still counts but does
 * not enforce.
 */
export function createRoute(limits: Limit[], { moveId, from, to }: Handoff): Route {
  const isMoved = (limit: Limit) => !limit.isDetached && getRowKeyId(limit.row) !== "";
  const localLimits = limits.map((limit) =>
    isMoved(limit) ? detachLimit(limit) : { ...limit, limit: Number.MAX_SAFE_INTEGER },
  );
  return {
    to,
    remoteLimits: limits.map((limit) =>
      isMoved(limit) ? { ...limit, move: { id: moveId, from, to } } : detachLimit(limit),
    ),
    localLimits: localLimits.some(({ isDetached }) => !isDetached) ? localLimits : undefined,
  };
}

/** Picks each limit's result from the object that stores it. */
export const mergeResults = <T>({ remoteLimits }: Route, remote: T[], local: T[] | undefined) =>
  remote.map((result, index) => (remoteLimits[index]?.isDetached && local?.[index]) || result);

/** Returns the part of `message` that this object records, once the other one has decided it. */
export function createLocalMessage(message: Message, limits: Limit[], remote: DecideResponse) {
  const rejectedIndexes = new Set(remote.rejected?.indexes);
  const { costs, reserve } = message;
  return {
    ...message,
    limits,
    lease: undefined,
    costs: costs.map((cost, index) => (rejectedIndexes.has(index) ? 0 : cost)),
    reserve: reserve && {
      id: reserve.id,
      requests: reserve.requests.map((reserved, index) =>
        rejectedIndexes.has(index) ? undefined : reserved,
      ),
    },
  } satisfies Message;
}
