import { RequestHost } from "./host.ts";

interface Timer {
  dueAt: number;
  callback: () => void;
}

/**
 * A `Host` for one Worker request that sets and cancels several timers. They share one runtime
 * timer, which is never cleared: it ends with the request. Do not use it in a Durable Object, where
 * a pending timer is billed.
 */
export class SingleTimerHost extends RequestHost {
  readonly #timers = new Set<Timer>();
  #wakeAt = Number.POSITIVE_INFINITY;

  override setTimer(ms: number, callback: () => void): () => void {
    const now = this.now();
    const timer = { dueAt: now + ms, callback };
    this.#timers.add(timer);
    this.#scheduleWakeup(timer.dueAt, now);
    return () => this.#timers.delete(timer);
  }

  #scheduleWakeup(wakeAt: number, now: number): void {
    if (wakeAt >= this.#wakeAt) return;
    this.#wakeAt = wakeAt;
    setTimeout(() => this.#runDueTimers(wakeAt), wakeAt - now);
  }

  #runDueTimers(now: number): void {
    this.#wakeAt = Number.POSITIVE_INFINITY;
    for (const timer of [...this.#timers]) {
      if (timer.dueAt > now) this.#scheduleWakeup(timer.dueAt, now);
      else if (this.#timers.delete(timer)) timer.callback();
    }
  }
}
