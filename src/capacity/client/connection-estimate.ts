/** How long a connection to the origin is assumed to stay open with no request. */
const IDLE_TIMEOUT_MS = 30_000;

/** Estimates an isolate's open connections to an origin from its peak of concurrent requests. */
export class ConnectionEstimate {
  #peakCount = 0;
  #peakAt = 0;

  /**
   * Returns whether a request probably opens a new connection. `runningCount` includes that
   * request.
   */
  recordRequest(runningCount: number, now: number): boolean {
    if (now - this.#peakAt > IDLE_TIMEOUT_MS) this.#peakCount = 0;
    if (runningCount < this.#peakCount) return false;
    const opensConnection = runningCount > this.#peakCount;
    this.#peakCount = runningCount;
    this.#peakAt = now;
    return opensConnection;
  }
}
