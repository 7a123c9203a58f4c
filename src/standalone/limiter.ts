import { validateOptionNames } from "../api/option-names.ts";
import { toRetryAfterSeconds } from "../http/error-response.ts";
import type { Outcome } from "../limits/outcome.ts";
import { MAX_RESERVATIONS } from "../limits/reservations.ts";
import { type LimitSpec, registerLimits } from "./limit-specs.ts";
import { MAX_KEY_LENGTH, type OutageMode, StandaloneCounter } from "./standalone-counter.ts";
import { type WaitOptions, waitForPermit } from "./wait.ts";

export interface LimiterOptions {
  limits: LimitSpec[];
  /**
   * While the Counter object is unavailable: reject (the default), or count in this isolate's
   * memory.
   */
  outage?: OutageMode;
}

export interface Verdict {
  admitted: boolean;
  /** The lowest remaining capacity among the limits. */
  remaining: number;
  /** 0 when admitted, and infinite for a cost above the limit itself. */
  retryAfterSeconds: number;
  /** Name of the limit that rejected the request. */
  limit: string | undefined;
}

export interface Reservation extends Verdict {
  /**
   * Records the actual `cost`, by default the reserved one, and releases any slot. No effect after
   * a rejection.
   */
  settle(cost?: number): Promise<void>;
}

export interface Limiter {
  /** Counts `cost` against `key`. */
  (key: string, cost?: number): Promise<Verdict>;
  /** Reserves `cost`, and a slot of each concurrent limit, until the result is settled. */
  reserve(key: string, cost?: number): Promise<Reservation>;
  /** Resolves once `cost` is counted against `key`. Rejects, with nothing counted, if it cannot be. */
  wait(key: string, options?: WaitOptions): Promise<Verdict>;
  /** Whether a cost of 1 would be admitted. It counts nothing. */
  peek(key: string): Promise<Verdict>;
  /** Clears the usage of `key`. */
  reset(key: string): Promise<void>;
}

export function toVerdict(outcome: Outcome): Verdict {
  if (outcome.verdict === "unavailable" || outcome.verdict === "too_many_subjects")
    throw new Error(`The Counter object is unavailable: the verdict is "${outcome.verdict}".`);
  if (outcome.verdict === "too_many_reservations")
    throw new RangeError(`A key may have at most ${MAX_RESERVATIONS} unsettled reservations.`);
  const remaining = Math.min(...outcome.statuses.map((status) => status.remaining));
  if (outcome.verdict === "admitted")
    return { admitted: true, remaining, retryAfterSeconds: 0, limit: undefined };
  const retryMs = outcome.verdict === "refused" ? outcome.retryMs : Number.POSITIVE_INFINITY;
  return {
    admitted: false,
    remaining,
    retryAfterSeconds: toRetryAfterSeconds(retryMs),
    limit: outcome.limit,
  };
}

function toCounterKey(key: string): string {
  if (typeof key !== "string") throw new TypeError(`key must be a string, got ${typeof key}.`);
  if (key.length <= MAX_KEY_LENGTH) return `key/${key}`;
  throw new RangeError(`key must have at most ${MAX_KEY_LENGTH} characters, got ${key.length}.`);
}

/**
 * A limiter for non-HTTP code. Throws immediately if `options` is invalid.
 */
export function limiter(options: LimiterOptions): Limiter {
  validateOptionNames(options, ["limits", "outage"]);
  const counter = new StandaloneCounter(registerLimits(options.limits), options.outage);
  const takeCost = async (key: string, cost = 1) =>
    toVerdict(await counter.takeCost(toCounterKey(key), cost));
  return Object.assign(takeCost, {
    async reserve(key: string, cost = 1) {
      const { outcome, settleCost } = await counter.reserveCost(toCounterKey(key), cost);
      return { ...toVerdict(outcome), settle: async (used = cost) => settleCost(used) };
    },
    wait: async (key: string, waitOptions: WaitOptions = {}) =>
      toVerdict(await waitForPermit(counter, toCounterKey(key), waitOptions)),
    peek: async (key: string) => toVerdict(await counter.peekOutcome(toCounterKey(key))),
    reset: async (key: string) => counter.resetUsage(toCounterKey(key)),
  });
}
