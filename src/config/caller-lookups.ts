import {
  type Attempt,
  type FailedAttemptLimiter,
  POLL_INTERVAL_MS,
} from "../auth/failed-attempts.ts";
import type { Caller } from "../database/caller.ts";
import { BatchQueue } from "../runtime/batch-queue.ts";
import type { Host } from "../runtime/host.ts";
import type { CallerCache } from "./caller-cache.ts";

const MAX_LOOKUPS_PER_BATCH = 2000;
const MAX_IDS_PER_QUERY = 200;

interface Lookup<Query> {
  id: string;
  query: Query;
  address: string;
  caller?: Caller | undefined;
  error?: unknown;
}

/** An unresolved lookup, and the function that resumes its request. */
type PendingLookup<Query> = [lookup: Lookup<Query>, releaseLookup: () => void];

interface CallerSource<Query> {
  cache: CallerCache;
  /** Throttles failed lookups by address. Undefined if every query is already authenticated. */
  throttle: FailedAttemptLimiter | undefined;
  /** Returns each existing caller, or the error from loading it, by id. */
  load(queries: Map<string, Query>, host: Host): Promise<Map<string, Caller | Error>>;
}

/**
 * Loads callers that the isolate has not cached. Concurrent lookups are batched into a few queries.
 */
export class CallerLoader<Query> {
  readonly #source: CallerSource<Query>;
  readonly #queue = new BatchQueue<Lookup<Query>, Host>({
    getBatchFraction: () => 1 / MAX_LOOKUPS_PER_BATCH,
    sendBatch: async (lookups, host, releaseLookup) => {
      let pendingLookups = lookups.map(
        (lookup, index): PendingLookup<Query> => [lookup, () => releaseLookup(index)],
      );
      while (pendingLookups.length > 0)
        pendingLookups = await this.#runQueryBatch(pendingLookups, host);
    },
  });

  constructor(source: CallerSource<Query>) {
    this.#source = source;
  }

  /** Throws `TooManyFailuresError` if `address` has had too many failed lookups. */
  async findCaller(
    id: string,
    query: Query,
    address: string,
    host: Host,
  ): Promise<Caller | undefined> {
    if (this.#source.cache.hasCachedMiss(id)) return undefined;
    const lookup: Lookup<Query> = { id, query, address };
    await this.#queue.submitItem(host, lookup);
    if (lookup.error) throw lookup.error;
    return lookup.caller;
  }

  /** Runs one query for the lookups whose addresses are under their limit, and returns the rest. */
  async #runQueryBatch(
    pendingLookups: PendingLookup<Query>[],
    host: Host,
  ): Promise<PendingLookup<Query>[]> {
    const { cache, throttle } = this.#source;
    const queries = new Map<string, Query>();
    const attempts = new Map<string, Attempt>();
    const unresolved = pendingLookups.filter(([lookup, releaseLookup]) => {
      const { id, query, address } = lookup;
      lookup.caller = cache.getCaller(id);
      try {
        if (!lookup.caller && !queries.has(id) && queries.size < MAX_IDS_PER_QUERY) {
          const isUnverified = throttle !== undefined && !cache.wasResolved(id);
          const attempt = isUnverified && throttle.startAttempt(address);
          if (attempt) attempts.set(id, attempt);
          if (attempt || !isUnverified) queries.set(id, query);
        }
      } catch (error) {
        lookup.error = error;
      }
      if (!lookup.caller && !lookup.error) return true;
      releaseLookup();
      return false;
    });
    if (queries.size === 0) {
      if (unresolved.length > 0) await host.sleep(POLL_INTERVAL_MS);
      return unresolved;
    }

    let results: Map<string, Caller | Error> | undefined;
    try {
      results = await this.#source.load(queries, host);
    } finally {
      for (const [id, attempt] of attempts) attempt.endAttempt(results?.has(id) === false);
    }
    return unresolved.filter(([lookup, releaseLookup]) => {
      if (!queries.has(lookup.id)) return true;
      const result = results?.get(lookup.id);
      if (result instanceof Error) lookup.error = result;
      else lookup.caller = result;
      releaseLookup();
      return false;
    });
  }
}
