export const TOMBSTONE_KEY = "tombstone";

/** Exceeds the 15 minutes for which an isolate that cannot reach D1 uses its cached keys. */
const TOMBSTONE_TTL_MS = 20 * 60_000;

interface StoredTombstone {
  orgCreatedAts: number[];
  expiresAt: number;
}

/**
 * Identifies erased organizations by their creation time, so that an in-flight request cannot
 * recreate their rows, while a new organization with the same id is served. It stores no id.
 */
export class CounterTombstone {
  readonly #kv: SyncKvStorage;
  #stored: StoredTombstone | undefined;

  constructor(kv: SyncKvStorage) {
    this.#kv = kv;
    this.#stored = kv.get<StoredTombstone>(TOMBSTONE_KEY);
  }

  /** Returns infinity if there is no tombstone. */
  getExpiry(): number {
    return this.#stored?.expiresAt ?? Number.POSITIVE_INFINITY;
  }

  isOrgErased(orgCreatedAt: number | undefined): boolean {
    return this.#stored?.orgCreatedAts.includes(orgCreatedAt as number) ?? false;
  }

  addOrg(orgCreatedAt: number, now: number): void {
    const orgCreatedAts = [...new Set(this.#stored?.orgCreatedAts).add(orgCreatedAt)];
    this.#stored = { orgCreatedAts, expiresAt: now + TOMBSTONE_TTL_MS };
    this.#kv.put(TOMBSTONE_KEY, this.#stored);
  }

  deleteTombstone(): void {
    this.#stored = undefined;
    this.#kv.delete(TOMBSTONE_KEY);
  }
}
