/**
 * `withTimeout` for the hot path, where one timer per request would cost 3% of throughput. Requests
 * share one timer, and only those still pending when it fires set their own.
 */

import type { Background, TrackedBackground } from "./background.ts";
import { withTimeout } from "./timeout.ts";

const SHORT_TIMER_MS = 50;
/**
 * The shared timer's duration for long timeouts. Few requests are still pending when it fires, so
 * few are resumed.
 */
const LONG_TIMER_MS = 2000;

const TIMER_FIRED = Symbol("timer fired");

interface WaiterContext {
  background: TrackedBackground;
  request: Request;
}

interface SharedTimer {
  dueAt: number;
  waiters: Map<(value: typeof TIMER_FIRED) => void, WaiterContext>;
}

const sharedTimers = new Map<number, SharedTimer>();

function notifyWaiters({ waiters }: SharedTimer): void {
  for (const [waiter, { request, background }] of waiters) {
    // The runtime warns when a cancelled request's promise is resolved by another request.
    if (!background.isIdle || !request.signal.aborted) waiter(TIMER_FIRED);
  }
}

/**
 * Returns the shared timer for `timeoutMs`. The request that starts a timer stays alive until it
 * fires.
 */
export function getSharedTimer(
  timeoutMs: number,
  background: Background,
  now: number,
): SharedTimer {
  const intervalMs = timeoutMs >= 2 * LONG_TIMER_MS ? LONG_TIMER_MS : SHORT_TIMER_MS;
  const activeTimer = sharedTimers.get(intervalMs);
  if (activeTimer && now < activeTimer.dueAt) return activeTimer;
  const timer: SharedTimer = { dueAt: now + intervalMs, waiters: new Map() };
  sharedTimers.set(intervalMs, timer);
  background.waitUntil(
    scheduler.wait(intervalMs).then(() => {
      timer.dueAt = 0;
      notifyWaiters(timer);
    }),
  );
  return timer;
}

export function withSharedTimeout<T>(
  operation: Promise<T>,
  timeoutMs: number,
  waiterContext: WaiterContext,
  startedAt = Date.now(),
): Promise<T> {
  const { waiters } = getSharedTimer(timeoutMs, waiterContext.background, startedAt);
  const { promise, resolve, reject } = Promise.withResolvers<T | typeof TIMER_FIRED>();
  waiters.set(resolve, waiterContext);
  operation.then(resolve, reject);
  return promise.then((result) => {
    waiters.delete(resolve);
    return result === TIMER_FIRED
      ? withTimeout(operation, timeoutMs - (Date.now() - startedAt))
      : result;
  });
}
