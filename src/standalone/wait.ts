import { validateOptionNames } from "../api/option-names.ts";
import type { Outcome } from "../limits/outcome.ts";
import type { StandaloneCounter } from "./standalone-counter.ts";

export interface WaitOptions {
  cost?: number;
  /** The maximum wait. Default: no timeout. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** A reset or a settlement can free capacity early, so a sleep is capped at this duration. */
const MAX_SLEEP_MS = 10_000;

/** Retries `counter.takeCost` at each rejection's retry time, and returns the first other outcome. */
export async function waitForPermit(
  counter: StandaloneCounter,
  key: string,
  options: WaitOptions,
): Promise<Outcome> {
  validateOptionNames(options, ["cost", "timeoutMs", "signal"]);
  const { cost = 1, timeoutMs = Number.POSITIVE_INFINITY, signal } = options;
  if (typeof timeoutMs !== "number" || !(timeoutMs >= 0))
    throw new RangeError(`timeoutMs must be a number >= 0, got ${timeoutMs}.`);
  const timeoutAt = Date.now() + timeoutMs;
  for (;;) {
    signal?.throwIfAborted();
    const outcome = await counter.takeCost(key, cost);
    if (outcome.verdict === "too_costly")
      throw new RangeError(`cost ${cost} exceeds the limit "${outcome.limit}".`);
    if (outcome.verdict !== "refused") return outcome;
    const remainingMs = timeoutAt - Date.now();
    if (remainingMs <= 0) {
      const message = `The limit "${outcome.limit}" granted no permit within ${timeoutMs} ms.`;
      throw new DOMException(message, "TimeoutError");
    }
    const sleepMs = Math.max(1, Math.min(outcome.retryMs, remainingMs, MAX_SLEEP_MS));
    await scheduler.wait(sleepMs, { signal });
  }
}
