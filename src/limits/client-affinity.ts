/** With a longer gap between requests, an exclusive lease would expire before it is used. */
const MAX_REQUEST_GAP_MS = 20_000;

const MIN_REQUIRED_STREAK = 2;
const MAX_REQUIRED_STREAK = 64;

export type StoredAffinity = [
  clientId: string,
  lastSeenAt: number,
  streak: number,
  requiredStreak: number,
];

/** Tracks whether a single isolate uses a counter, which qualifies it for an exclusive lease. */
export class ClientAffinity {
  #clientId: string;
  #lastSeenAt: number;
  /** Number of consecutive messages from `#clientId`. */
  #streak: number;
  /**
   * Doubles after each lease that cost more RPCs than it saved, so that a client that changes
   * isolate gets no exclusive lease.
   */
  #requiredStreak: number;

  constructor(stored: StoredAffinity = ["", 0, 0, MIN_REQUIRED_STREAK]) {
    [this.#clientId, this.#lastSeenAt, this.#streak, this.#requiredStreak] = stored;
  }

  recordMessage(clientId: string, now: number): void {
    const isContinued = clientId === this.#clientId && now - this.#lastSeenAt <= MAX_REQUEST_GAP_MS;
    this.#streak = isContinued ? Math.min(this.#streak + 1, MAX_REQUIRED_STREAK) : 1;
    this.#clientId = clientId;
    this.#lastSeenAt = now;
  }

  recordLeaseEnd(wasProfitable: boolean): void {
    this.#requiredStreak = wasProfitable
      ? MIN_REQUIRED_STREAK
      : Math.min(2 * this.#requiredStreak, MAX_REQUIRED_STREAK);
  }

  endStreak(): void {
    this.#streak = 0;
  }

  /** A client that holds a lease sends few messages, so a grant counts as activity. */
  recordGrant(now: number): void {
    this.#lastSeenAt = now;
  }

  isSoleClient(clientId: string): boolean {
    return clientId === this.#clientId && this.#streak >= this.#requiredStreak;
  }

  toStored(): StoredAffinity {
    return [this.#clientId, this.#lastSeenAt, this.#streak, this.#requiredStreak];
  }
}
