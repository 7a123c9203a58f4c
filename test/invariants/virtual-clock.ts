/** Runs `scheduler.wait` on the fake clock, so that leases expire and renew in order. */
import { vi } from "vitest";

const realWait = scheduler.wait.bind(scheduler);

/**
 * A `scheduler.wait` of at most this duration also resolves on the real clock, since an RPC may be
 * blocked on it.
 */
const MAX_REAL_WAIT_MS = 100;
const IDLE_POLLS_BEFORE_ADVANCE = 30;

export class VirtualClock {
  #timers = [];
  #pendingCallCount = 0;

  constructor() {
    vi.spyOn(scheduler, "wait").mockImplementation((ms) =>
      ms <= MAX_REAL_WAIT_MS
        ? realWait(ms)
        : new Promise((resolve) => this.#timers.push({ dueAt: Date.now() + ms, resolve })),
    );
  }

  /** Interceptor for RPCs and queries. The clock does not advance while one is in flight. */
  trackCall = async (invoke) => {
    this.#pendingCallCount++;
    try {
      return await invoke();
    } finally {
      this.#pendingCallCount--;
    }
  };

  /** Tracks each message sent on a lease's `socket` until its response or the socket's close. */
  trackSocket(socket) {
    const send = socket.send.bind(socket);
    socket.send = (message) => {
      send(message);
      const { promise, resolve } = Promise.withResolvers();
      for (const type of ["message", "close", "error"])
        socket.addEventListener(type, resolve, { once: true });
      this.trackCall(() => promise);
    };
  }

  async waitForPendingCalls() {
    do await realWait(1);
    while (this.#pendingCallCount > 0);
  }

  async advanceTime(ms) {
    const targetTime = Date.now() + ms;
    for (;;) {
      await this.waitForPendingCalls();
      const dueAt = Math.min(...this.#timers.map((timer) => timer.dueAt));
      vi.setSystemTime(Math.max(Date.now(), Math.min(dueAt, targetTime)));
      if (dueAt > targetTime) return;
      for (const timer of this.#timers) if (timer.dueAt === dueAt) timer.resolve();
      this.#timers = this.#timers.filter((timer) => timer.dueAt !== dueAt);
    }
  }

  /** Awaits `task`, and advances the clock whenever only a timer can be blocking it. */
  async runUntilSettled(task) {
    let isSettled = false;
    const settlement = Promise.allSettled([task]).then(() => (isSettled = true));
    for (let idlePollCount = 0; !isSettled; ) {
      await Promise.race([settlement, realWait(1)]);
      if (isSettled || this.#pendingCallCount > 0) continue;
      if (++idlePollCount % IDLE_POLLS_BEFORE_ADVANCE === 0) await this.advanceTime(250);
    }
    return task;
  }

  /** Simulates the termination of every isolate. */
  discardTimers() {
    this.#timers = [];
  }
}
