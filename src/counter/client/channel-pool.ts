/** Each recall channel keeps a request's context alive, so their number bounds the heap. */
export const MAX_CHANNELS = 2048;

/** An older channel belongs to a request that the runtime has terminated. */
const MAX_CHANNEL_AGE_MS = 30_000;

/** Bounds the budgets of one isolate that have a recall channel. */
export class ChannelPool {
  /** The time of each owner's last channel, oldest first. */
  readonly #openedAt = new Map<object, number>();

  /** An owner that already has a channel can always replace it. */
  tryAcquireChannel(owner: object, now: number): boolean {
    this.#openedAt.delete(owner);
    if (this.#openedAt.size >= MAX_CHANNELS) {
      const [oldestOwner, openedAt] = this.#openedAt.entries().next().value as [object, number];
      if (now - openedAt < MAX_CHANNEL_AGE_MS) return false;
      this.#openedAt.delete(oldestOwner);
    }
    this.#openedAt.set(owner, now);
    return true;
  }

  releaseChannel(owner: object): void {
    this.#openedAt.delete(owner);
  }
}
