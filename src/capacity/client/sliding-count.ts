import { RATE_WINDOW_MS } from "../messages.ts";

/** Counts the requests sent in the last `RATE_WINDOW_MS`. */
export class SlidingCount {
  #sentTimes: number[] = [];
  #firstIndex = 0;

  /** Returns when the oldest request leaves the window, or infinity if there is none. */
  getNextExpiryTime(): number {
    return (this.#sentTimes[this.#firstIndex] ?? Number.POSITIVE_INFINITY) + RATE_WINDOW_MS;
  }

  /** `sentAt` may be earlier than that of previous requests. */
  addRequest(sentAt: number): void {
    const sentTimes = this.#sentTimes;
    let index = sentTimes.length;
    while (index > this.#firstIndex && Number(sentTimes[index - 1]) > sentAt) index--;
    if (index === sentTimes.length) sentTimes.push(sentAt);
    else sentTimes.splice(index, 0, sentAt);
  }

  getCount(now: number): number {
    while (this.getNextExpiryTime() <= now) this.#firstIndex++;
    if (this.#firstIndex * 2 > this.#sentTimes.length) {
      this.#sentTimes = this.#sentTimes.slice(this.#firstIndex);
      this.#firstIndex = 0;
    }
    return this.#sentTimes.length - this.#firstIndex;
  }
}
