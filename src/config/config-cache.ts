import { FailedAttemptLimiter, TooManyFailuresError } from "../auth/failed-attempts.ts";
import { type Caller, type CallerRow, parseCallerRow } from "../database/caller.ts";
import { markKeysUsed } from "../database/key-store.ts";
import {
  type CallerQuery,
  findSuppliedCallers,
  type LookupResult,
} from "../database/supplied-caller.ts";
import { getClientAddressGroup } from "../http/address.ts";
import { WeirError } from "../http/failure.ts";
import { isWellFormedKey } from "../policy/key-format.ts";
import type { Policy, StoredPolicy } from "../policy/policy.ts";
import type { Background } from "../runtime/background.ts";
import { toDatabaseError } from "../runtime/d1.ts";
import { RequestHost } from "../runtime/host.ts";
import type { MaybeAsync } from "../runtime/maybe-async.ts";
import { computeSha256 } from "../runtime/secrets.ts";
import type { ServiceNamespace } from "../runtime/services.ts";
import { withTimeout } from "../runtime/timeout.ts";
import { CallerCache } from "./caller-cache.ts";
import { CallerLoader } from "./caller-lookups.ts";
import { ConfigSync, READ_TIMEOUT_MS } from "./config-sync.ts";
import { StrayTokenLookups } from "./stray-token-lookups.ts";

const FAILED_LOOKUPS_PER_ADDRESS = 100;

/**
 * Returns the cache key for `tokens`. API keys contain no control characters, so cache keys that
 * start with one cannot collide.
 */
function getCacheKey(tokens: string[]): string {
  const [firstToken = ""] = tokens;
  return tokens.length === 1 && firstToken >= "!" ? firstToken : `\r${JSON.stringify(tokens)}`;
}

async function translateLookupErrors<T>(lookup: Promise<T>): Promise<T> {
  try {
    return await lookup;
  } catch (error) {
    if (!(error instanceof TooManyFailuresError)) throw toDatabaseError(error);
    const detail = "Too many unknown API keys were received recently, so this one was not checked.";
    throw new WeirError({ code: "service_unavailable", detail, retryMs: error.retryMs });
  }
}

/** One isolate's cache of the configuration in D1, invalidated by the change log. */
export class ConfigCache {
  readonly #db: D1Database;
  readonly #sync: ConfigSync;
  readonly #callers = new CallerCache();
  readonly #strayTokens: StrayTokenLookups;
  readonly #keyLoader = this.#createKeyLoader();
  readonly #rejectedJwtLoader = this.#createKeyLoader();
  /** Loads identities that the issuer or the app has authenticated, without lookup throttling. */
  readonly #identityLoader = this.#createLoader<CallerQuery>(undefined, (queries) =>
    findSuppliedCallers(this.#db, queries),
  );

  constructor(db: D1Database, services: ServiceNamespace) {
    this.#db = db;
    this.#sync = new ConfigSync(db, services, (orgIds) => {
      this.#strayTokens.clearCache();
      this.#callers.invalidateOrgs(orgIds);
    });
    this.#strayTokens = new StrayTokenLookups(db, READ_TIMEOUT_MS);
  }

  /** Makes an edit from this isolate take effect immediately. */
  invalidateCache(): void {
    this.#sync.recordLocalEdit();
    this.#callers.expireMisses();
  }

  /** Returns the current policy. Afterwards, cached callers are also up to date. */
  getPolicy(background: Background, now: number): Policy | Promise<Policy> {
    return this.#sync.getPolicy(background, now);
  }

  readFreshPolicy(): Promise<StoredPolicy> {
    return this.#sync.readFreshPolicy();
  }

  getLatestPolicy(): Policy | undefined {
    return this.#sync.getLatestPolicy();
  }

  isStale(now: number): boolean {
    return this.#sync.isStale(now);
  }

  isSyncPending(now: number): boolean {
    return this.#sync.isSyncPending(now);
  }

  /**
   * Returns the caller whose key is among `tokens`, synchronously if it is cached. A miss is cached
   * only once it repeats, so that a new key works immediately.
   */
  findCallerByKey(
    tokens: string[],
    headers: Headers,
    background: Background,
  ): MaybeAsync<Caller | undefined> {
    const cached = this.getCachedCaller(tokens);
    const secrets = cached ? [] : tokens.filter(isWellFormedKey);
    if (secrets.length === 0) return cached;
    return this.#loadCaller(this.#keyLoader, getCacheKey(tokens), secrets, headers, background);
  }

  /**
   * `findCallerByKey` for a JWT that failed verification, which may be an imported key. These lookups have a
   * throttle of their own. If `isFromIssuer`, a throttled lookup is a miss instead of an error.
   */
  findCallerByRejectedJwt(
    tokens: string[],
    isFromIssuer: boolean,
    headers: Headers,
    background: Background,
  ): Promise<Caller | undefined> {
    const secrets = tokens.filter(isWellFormedKey);
    if (secrets.length === 0) return Promise.resolve(undefined);
    const lookup = this.#rejectedJwtLoader
      .findCaller(
        getCacheKey(tokens),
        secrets,
        getClientAddressGroup(headers),
        new RequestHost(background),
      )
      .catch((error: unknown) => {
        if (isFromIssuer && error instanceof TooManyFailuresError) return undefined;
        throw error;
      });
    return translateLookupErrors(lookup);
  }

  getCachedCaller(tokens: string[]): Caller | undefined {
    return this.#callers.getCaller(getCacheKey(tokens));
  }

  findCallerByIdentity(
    query: CallerQuery,
    headers: Headers,
    background: Background,
  ): MaybeAsync<Caller | undefined> {
    const id = `\n${JSON.stringify([query.org, query.isKeyless || query.key || ""])}`;
    return (
      this.#callers.getCaller(id) ??
      this.#loadCaller(this.#identityLoader, id, query, headers, background)
    );
  }

  /** Whether `token`, which was not used to authenticate, is an API key in any state. */
  async isApiKey(token: string, background: Background): Promise<boolean> {
    if (this.#callers.getCaller(token)) return true;
    if (!isWellFormedKey(token)) return false;
    return translateLookupErrors(this.#strayTokens.isKey(token, new RequestHost(background)));
  }

  #loadCaller<Query>(
    loader: CallerLoader<Query>,
    id: string,
    query: Query,
    headers: Headers,
    background: Background,
  ) {
    return translateLookupErrors(
      loader.findCaller(id, query, getClientAddressGroup(headers), new RequestHost(background)),
    );
  }

  /**
   * A query lists candidate tokens, such as Basic's user and password. The first valid key is used.
   */
  #createKeyLoader(): CallerLoader<string[]> {
    const throttle = new FailedAttemptLimiter(FAILED_LOOKUPS_PER_ADDRESS);
    return this.#createLoader<string[]>(throttle, async (queries, background) => {
      const hashLists = await Promise.all(
        queries.map((secrets) => Promise.all(secrets.map(computeSha256))),
      );
      const rows = await this.#sync.readConfig(hashLists.flat(), background);
      const rowsByHash = new Map(rows.map((row) => [row.sha256, row]));
      return hashLists.map((hashes) => hashes.map((hash) => rowsByHash.get(hash)).find(Boolean));
    });
  }

  #createLoader<Query>(
    throttle: FailedAttemptLimiter | undefined,
    readRows: (queries: Query[], background: Background) => Promise<LookupResult[]>,
  ): CallerLoader<Query> {
    return new CallerLoader<Query>({
      cache: this.#callers,
      throttle,
      load: async (queries, background) => {
        const readAt = Date.now();
        const found = await withTimeout(
          readRows([...queries.values()], background),
          READ_TIMEOUT_MS,
        );
        return this.#cacheCallers([...queries.keys()], found, readAt, background);
      },
    });
  }

  /** `found` is in the order of `ids`. `readAt` is when the lookup started. */
  async #cacheCallers(
    ids: string[],
    found: LookupResult[],
    readAt: number,
    background: Background,
  ) {
    const rows = found.filter(
      (result): result is CallerRow => result !== undefined && !(result instanceof Error),
    );
    const firstUsedKeyIds = rows.flatMap(
      ({ key_id, first_used_at }) => (!first_used_at && key_id) || [],
    );
    if (firstUsedKeyIds.length > 0)
      background.waitUntil(markKeysUsed(this.#db, firstUsedKeyIds).catch(() => {}));
    // An identity is read separately from the change log, and may reference a plan that is not
    // cached yet.
    const hasNewerRows = () =>
      rows.some(
        ({ seq, plan_id }) =>
          seq > this.#sync.getOrgSeq() || !this.#sync.getLatestPolicy()?.plans.has(plan_id),
      );
    if (hasNewerRows()) await this.#sync.joinOrStartSync(background);
    if (hasNewerRows()) await this.#sync.startSync(background);

    const results = new Map<string, Caller | Error>();
    ids.forEach((id, index) => {
      const row = found[index];
      if (!row) this.#callers.recordMiss(id, readAt);
      else if (row instanceof Error) results.set(id, row);
      else results.set(id, this.#cacheCaller(id, row));
    });
    return results;
  }

  /** A row that cannot be parsed fails only its own lookup. */
  #cacheCaller(id: string, row: CallerRow): Caller | Error {
    try {
      const caller = parseCallerRow(row);
      this.#callers.recordHit(id, caller, row, row.seq >= this.#sync.getOrgSeq());
      return caller;
    } catch (error) {
      return error as Error;
    }
  }
}
