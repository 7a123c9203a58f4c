import { RATE_WINDOW_MS } from "../messages.ts";

/** Tolerance for late timers. */
const MAX_BURST_MS = 20;
/** How long strict pacing lasts after the rate becomes the bottleneck. */
const STRICT_PERIOD_MS = 2500;
/** Each factor multiplies the even interval, `RATE_WINDOW_MS / rateLimit`. */
const STRICT_FACTOR = 0.95;
const RELAXED_FACTOR = 0.4;

/**
 * Paces queued requests. Without pacing, all rate units would expire together once a second, and a
 * new caller would wait for up to a second.
 *
 * A unit that is reused on expiry keeps its phase, so strict pacing is needed only at the start.
 * Later, strict pacing would leave idle the units that arrive from other isolates with another
 * phase.
 */
export class Pacer {
  /** The earliest time of the next request. */
  nextStartAt = 0;
  isEnabled = false;
  #enabledAt = 0;

  setEnabled(isEnabled: boolean, now: number): void {
    if (!this.isEnabled) this.#enabledAt = now;
    this.isEnabled = isEnabled;
  }

  recordStart(rateLimit: number, now: number): void {
    if (!this.isEnabled) return;
    const factor = now - this.#enabledAt < STRICT_PERIOD_MS ? STRICT_FACTOR : RELAXED_FACTOR;
    this.nextStartAt =
      Math.max(this.nextStartAt, now - MAX_BURST_MS) + (factor * RATE_WINDOW_MS) / rateLimit;
  }
}
