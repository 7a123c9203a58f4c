import { LRUCache } from "lru-cache";
import { SlidingLog } from "../limits/sliding-log.ts";

const WINDOW_MS = 10_000;
const MAX_ADDRESSES = 5000;
export const POLL_INTERVAL_MS = 10;
/** An attempt older than this is assumed to have been cancelled with its request. */
const ATTEMPT_TIMEOUT_MS = 4000;

/** Above this many failures from all addresses, an address with one failure is throttled. */
const GLOBAL_SOFT_LIMIT = 1000;
/** Above this many failures, every address is throttled, including new ones. */
const GLOBAL_HARD_LIMIT = 2000;

interface AddressState {
  failures: SlidingLog;
  activeAttempts: Set<{ startedAt: number }>;
}

export interface Attempt {
  endAttempt(hasFailed: boolean): void;
}

export class TooManyFailuresError extends Error {
  readonly retryMs: number;

  constructor(retryMs: number) {
    super(`Too many failed authentication attempts. Retry in ${retryMs} ms.`);
    this.retryMs = retryMs;
  }
}

/**
 * Limits failed authentication attempts per address in this isolate. Successful ones are not
 * counted.
 */
export class FailedAttemptLimiter {
  readonly #maxPerAddress: number;
  readonly #addresses = new LRUCache<string, AddressState>({ max: MAX_ADDRESSES });
  readonly #globalFailures = new SlidingLog();

  constructor(maxPerAddress: number) {
    this.#maxPerAddress = maxPerAddress;
  }

  /**
   * Starts an attempt, or throws `TooManyFailuresError`. Returns undefined if the active attempts
   * of `address` could reach its limit by failing. Retry after `POLL_INTERVAL_MS`.
   */
  startAttempt(address: string): Attempt | undefined {
    const addressState = this.#addresses.get(address) ?? {
      failures: new SlidingLog(),
      activeAttempts: new Set(),
    };
    this.#addresses.set(address, addressState);
    if (!this.#hasCapacity(addressState, Date.now())) return undefined;
    const activeAttempt = { startedAt: Date.now() };
    addressState.activeAttempts.add(activeAttempt);
    return {
      endAttempt: (hasFailed) => {
        addressState.activeAttempts.delete(activeAttempt);
        const now = Date.now();
        for (const log of hasFailed ? [addressState.failures, this.#globalFailures] : []) {
          log.addEntries([[now, 1]]);
          log.trimEntries(WINDOW_MS, now);
        }
      },
    };
  }

  /**
   * Runs `verifySecret`, where undefined counts as a failure. Throws `TooManyFailuresError` if
   * `address` is throttled.
   */
  async runAttempt<T>(
    address: string,
    verifySecret: () => Promise<T | undefined>,
  ): Promise<T | undefined> {
    let attempt = this.startAttempt(address);
    for (; !attempt; attempt = this.startAttempt(address)) await scheduler.wait(POLL_INTERVAL_MS);
    let hasFailed = false;
    try {
      const result = await verifySecret();
      hasFailed = result === undefined;
      return result;
    } finally {
      attempt.endAttempt(hasFailed);
    }
  }

  #hasCapacity({ failures, activeAttempts }: AddressState, now: number): boolean {
    const failureCount = failures.getUsage(WINDOW_MS, now);
    const globalFailureCount = this.#globalFailures.getUsage(WINDOW_MS, now);
    if (globalFailureCount >= GLOBAL_HARD_LIMIT)
      throw new TooManyFailuresError(
        this.#globalFailures.getMsUntilUsageAtMost(GLOBAL_HARD_LIMIT - 1, WINDOW_MS, now),
      );
    const isFlood = failureCount > 0 && globalFailureCount >= GLOBAL_SOFT_LIMIT;
    const maxFailures = isFlood ? 1 : this.#maxPerAddress;
    if (failureCount >= maxFailures) {
      throw new TooManyFailuresError(
        failures.getMsUntilUsageAtMost(maxFailures - 1, WINDOW_MS, now),
      );
    }
    for (const activeAttempt of activeAttempts) {
      if (now - activeAttempt.startedAt <= ATTEMPT_TIMEOUT_MS) break;
      activeAttempts.delete(activeAttempt);
    }
    return failureCount + activeAttempts.size < maxFailures;
  }
}
