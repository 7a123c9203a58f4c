import type { Limit } from "../../limits/messages.ts";
import { isSubjectRow } from "../../limits/subjects.ts";
import { CachedCount } from "./cached-count.ts";

const MAX_CACHED_COUNTS = 1000;

const getCounterId = ({ row, name }: Limit) => `${row}\n${name}`;

/**
 * The cached counts of one client. Snapshots omit the client's leases, so all of its budgets must
 * share one `CachedCount` for each counter. None can be evicted or used with a second window.
 */
export class CountCache {
  readonly #entries = new Map<string, { count: CachedCount; window: string }>();

  /** Subjects take no leases, so their counts can be evicted. Oldest first. */
  #subjectCounts: Map<string, CachedCount> | undefined;

  countEntries(): number {
    return this.#entries.size + (this.#subjectCounts?.size ?? 0);
  }

  canCacheLimits(limits: Limit[]): boolean {
    return limits.every((limit) => {
      if (isSubjectRow(limit.row)) return true;
      const entry = this.#entries.get(getCounterId(limit));
      if (!entry) return this.#entries.size < MAX_CACHED_COUNTS;
      return entry.window === JSON.stringify(limit.window);
    });
  }

  getCount(limit: Limit): CachedCount {
    if (isSubjectRow(limit.row)) return this.#getSubjectCount(limit);
    const id = getCounterId(limit);
    let entry = this.#entries.get(id);
    if (!entry) {
      entry = { count: new CachedCount(), window: JSON.stringify(limit.window) };
      this.#entries.set(id, entry);
    }
    return entry.count;
  }

  #getSubjectCount(limit: Limit): CachedCount {
    const id = getCounterId(limit) + JSON.stringify(limit.window);
    this.#subjectCounts ??= new Map();
    const counts = this.#subjectCounts;
    const count = counts.get(id) ?? new CachedCount();
    counts.set(id, count);
    if (counts.size > MAX_CACHED_COUNTS) counts.delete(counts.keys().next().value as string);
    return count;
  }
}
