import { getBucketSizeMs, getEntryExpiry, getWindowStart, type Window } from "./window.ts";

/** Cost consumed at one time. The time is absolute in a log, and an offset in a message. */
export type Entry = readonly [at: number, cost: number];

/**
 * A log has millisecond precision up to this size. Above it, entries are merged into time buckets.
 */
export const MAX_ENTRIES = 1200;

/**
 * Entries are retained this long past their window: while a plan edit propagates, a longer window
 * may apply.
 */
const EDIT_GRACE_MS = 5000;
const GRACE_BUCKET_MS = 100;

export function sumCosts(entries: readonly Entry[]): number {
  let total = 0;
  for (const entry of entries) total += entry[1];
  return total;
}

/**
 * Appends to the time-ordered `entries`, merging with the last entry if it has the same
 * `timestamp`.
 */
export function appendEntry(entries: Entry[], timestamp: number, cost: number): void {
  const last = entries.at(-1);
  if (last?.[0] === timestamp) entries[entries.length - 1] = [timestamp, last[1] + cost];
  else entries.push([timestamp, cost]);
}

/** Admitted costs with their timestamps, oldest first. */
export class SlidingLog {
  #entries: Entry[];
  /**
   * Index of the last computed window start, and the total cost from that index. Avoids summing the
   * log each time.
   */
  #startIndex: number;
  #used = 0;

  constructor(entries: Entry[] = []) {
    this.#entries = entries;
    this.#startIndex = entries.length;
  }

  getEntries(): readonly Entry[] {
    return this.#entries;
  }

  /** Adds `newEntries`, which must be in time order but may precede entries already in the log. */
  addEntries(newEntries: readonly Entry[]): void {
    const first = newEntries[0];
    if (!first) return;
    const last = this.#entries.at(-1);
    if (
      last &&
      (first[0] < last[0] || (first[0] === last[0] && this.#startIndex === this.#entries.length))
    ) {
      const index = this.#findLowerBound(first[0]);
      this.#moveStartIndex(Math.min(this.#startIndex, index));
      const laterEntries = this.#entries.splice(index);
      for (const [timestamp, cost] of laterEntries.concat(newEntries).sort((a, b) => a[0] - b[0]))
        appendEntry(this.#entries, timestamp, cost);
    } else {
      for (const entry of newEntries) appendEntry(this.#entries, entry[0], entry[1]);
    }
    this.#used += sumCosts(newEntries);
  }

  /** Adds one entry. Entries are immutable, so several logs can share `entry` without a copy. */
  addEntry(entry: Entry): void {
    const last = this.#entries.at(-1);
    if (last && entry[0] <= last[0]) this.addEntries([entry]);
    else {
      this.#entries.push(entry);
      this.#used += entry[1];
    }
  }

  /**
   * Subtracts `amount` added at `timestamp`. Merging may have moved the entry to the end of its
   * bucket, after late reports. Subtracting from those reports first can only overcount.
   */
  subtractCost(timestamp: number, amount: number, window: Window): void {
    const index = this.#findLowerBound(timestamp);
    this.#moveStartIndex(Math.min(this.#startIndex, index));
    for (let remaining = amount; remaining > 0; ) {
      const entry = this.#entries[index];
      if (!entry || entry[0] - timestamp >= getBucketSizeMs(window)) return;
      if (entry[1] > remaining) this.#entries[index] = [entry[0], entry[1] - remaining];
      else this.#entries.splice(index, 1);
      this.#used -= Math.min(remaining, entry[1]);
      remaining -= entry[1];
    }
  }

  sliceAfter(time: number): SlidingLog {
    return new SlidingLog(this.#entries.slice(this.#findLowerBound(time + 1)));
  }

  /** Returns this log merged with `newEntries`. The result must not be modified. */
  createMergedLog(newEntries: readonly Entry[]): SlidingLog {
    if (newEntries.length === 0) return this;
    const copy = new SlidingLog(this.#entries.slice());
    [copy.#startIndex, copy.#used] = [this.#startIndex, this.#used];
    copy.addEntries(newEntries.toSorted((a, b) => a[0] - b[0]));
    return copy;
  }

  /** Returns infinity if the window is empty. */
  getMsUntilFirstExpiry(window: Window, now: number): number {
    this.#seekToTime(getWindowStart(window, now));
    const entry = this.#entries[this.#startIndex];
    return entry ? getEntryExpiry(window, entry[0]) - now : Number.POSITIVE_INFINITY;
  }

  getWindowEntries(window: Window, now: number): Entry[] {
    return this.#entries.slice(this.#findLowerBound(getWindowStart(window, now)));
  }

  getUsage(window: Window, now: number): number {
    this.#seekToTime(getWindowStart(window, now));
    return this.#used;
  }

  /**
   * Calls `callback` with the time to expiry and cost of each entry in the window, oldest first,
   * until it returns false.
   */
  forEachWindowEntry(
    window: Window,
    now: number,
    callback: (expiresInMs: number, cost: number) => boolean,
  ): void {
    for (
      let index = this.#findLowerBound(getWindowStart(window, now));
      index < this.#entries.length;
      index++
    ) {
      const entry = this.#entries[index] as Entry;
      if (!callback(getEntryExpiry(window, entry[0]) - now, entry[1])) return;
    }
  }

  /** Returns the time until usage is at most `maxUsage`. Infinite when `maxUsage` is negative. */
  getMsUntilUsageAtMost(maxUsage: number, window: Window, now: number): number {
    let [used, waitMs] = [this.getUsage(window, now), 0];
    this.forEachWindowEntry(window, now, (expiresInMs, cost) => {
      if (used <= maxUsage) return false;
      used -= cost;
      waitMs = expiresInMs;
      return true;
    });
    return used <= maxUsage ? waitMs : Number.POSITIVE_INFINITY;
  }

  /**
   * Returns pairs of a delay and the capacity available after it, until `targetCapacity` is
   * available.
   */
  forecastCapacity(limit: number, targetCapacity: number, window: Window, now: number): Entry[] {
    let available = limit - this.getUsage(window, now);
    const steps: Entry[] = available > 0 ? [[0, available]] : [];
    if (available >= targetCapacity) return steps;
    this.forEachWindowEntry(window, now, (expiresInMs, cost) => {
      available += cost;
      if (steps.at(-1)?.[0] === expiresInMs) steps.pop();
      if (available > 0) steps.push([expiresInMs, available]);
      return available < targetCapacity;
    });
    return steps;
  }

  /**
   * Drops entries past the window and its grace period, and merges the rest if there are more than
   * `maxEntries`.
   */
  trimEntries(window: Window, now: number, maxEntries = MAX_ENTRIES): void {
    const windowStart = getWindowStart(window, now);
    const droppedCount = this.#findLowerBound(windowStart - EDIT_GRACE_MS);
    if (droppedCount > 0) {
      this.#moveStartIndex(Math.max(this.#startIndex, droppedCount));
      this.#entries.splice(0, droppedCount);
      this.#startIndex -= droppedCount;
    }
    if (this.#entries.length <= maxEntries) return;

    // Each bucket takes the timestamp of its latest entry, so merging can only overcount.
    const merged: Entry[] = [];
    let bucketEnd = Number.NEGATIVE_INFINITY;
    for (const [timestamp, cost] of this.#entries) {
      const previousCost = timestamp < bucketEnd ? (merged.pop()?.[1] ?? 0) : 0;
      merged.push([timestamp, previousCost + cost]);
      const bucketMs = timestamp < windowStart ? GRACE_BUCKET_MS : getBucketSizeMs(window);
      bucketEnd = (Math.floor(timestamp / bucketMs) + 1) * bucketMs;
      // A bucket never spans the window start or a period boundary.
      bucketEnd = Math.min(
        bucketEnd,
        timestamp < windowStart ? windowStart : getEntryExpiry(window, timestamp),
      );
    }
    this.#entries = merged;
    [this.#startIndex, this.#used] = [merged.length, 0];
  }

  /**
   * Moves `#startIndex` to `time` by linear scan, since the distance is usually at most one entry.
   */
  #seekToTime(time: number): void {
    const entries = this.#entries;
    let index = this.#startIndex;
    while (index < entries.length && (entries[index] as Entry)[0] < time) index++;
    while (index > 0 && (entries[index - 1] as Entry)[0] >= time) index--;
    this.#moveStartIndex(index);
  }

  #moveStartIndex(index: number): void {
    while (this.#startIndex < index) this.#used -= (this.#entries[this.#startIndex++] as Entry)[1];
    while (this.#startIndex > index) this.#used += (this.#entries[--this.#startIndex] as Entry)[1];
  }

  #findLowerBound(time: number): number {
    let low = 0;
    let high = this.#entries.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#entries[middle]?.[0] ?? time) < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
