import type { Background } from "./background.ts";
import { withTimeout } from "./timeout.ts";

/**
 * Deduplicates an operation among concurrent requests. `waitUntil` keeps it alive beyond the
 * request that started it, and each waiter has its own timeout in case it is cancelled anyway.
 */
export class SingleFlight<T> {
  readonly #timeoutMs: number;
  readonly #inFlight = new Map<string, { promise: Promise<T>; startedAt: number }>();

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
  }

  /** Returns the result of the in-flight operation for `id`, if there is one. */
  joinOperation(id: string): Promise<T> | undefined {
    const flight = this.#inFlight.get(id);
    const remainingMs = flight ? flight.startedAt + this.#timeoutMs - Date.now() : 0;
    return flight && remainingMs > 0 ? withTimeout(flight.promise, remainingMs) : undefined;
  }

  startOperation(id: string, background: Background, operation: () => Promise<T>): Promise<T> {
    const flight = { startedAt: Date.now(), promise: withTimeout(operation(), this.#timeoutMs) };
    this.#inFlight.set(id, flight);
    const removeFlight = () => this.#inFlight.get(id) === flight && this.#inFlight.delete(id);
    background.waitUntil(flight.promise.then(removeFlight, removeFlight));
    return flight.promise;
  }
}
