import { setImmediate } from "node:timers/promises";

/** Virtual time, in whole milliseconds. */
export class Timeline {
  #actionsByTime = new Map();
  #pendingCount = 0;

  constructor(start) {
    this.now = start;
  }

  scheduleAction(ms, action) {
    const dueAt = this.now + Math.max(0, Math.ceil(ms));
    if (!this.#actionsByTime.has(dueAt)) this.#actionsByTime.set(dueAt, []);
    this.#actionsByTime.get(dueAt).push(action);
    this.#pendingCount++;
  }

  /** Creates a `Host` on virtual time. Timers do not fire once `isDead` returns true. */
  createHost({ skewMs = 0, isDead = () => false } = {}) {
    const setTimer = (ms, action) => {
      let isCancelled = false;
      this.scheduleAction(ms, () => isCancelled || isDead() || action());
      return () => {
        isCancelled = true;
      };
    };
    const sleep = (ms) => new Promise((resolve) => setTimer(ms, resolve));
    return { now: () => this.now + skewMs, setTimer, sleep, waitUntil() {} };
  }

  /** Runs until no scheduled action remains. */
  async runUntilIdle() {
    while (this.#pendingCount > 0) {
      const actions = this.#actionsByTime.get(this.now);
      if (!actions) {
        this.now++;
        continue;
      }
      this.#actionsByTime.delete(this.now);
      this.#pendingCount -= actions.length;
      for (const action of actions) action();
      // Drain the microtask queue before advancing the time.
      await setImmediate();
    }
  }
}
