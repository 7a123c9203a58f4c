/** Authenticates the decision routes from a cache, since they are on every request's path. */
import { LRUCache } from "lru-cache";
import type { Actor } from "../api/access.ts";
import { hasPermission } from "../api/roles.ts";
import {
  MAX_AGE_MS,
  READ_TIMEOUT_MS,
  REFRESH_INTERVAL_MS,
  STALE_IF_ERROR_MS,
} from "../config/config-sync.ts";
import type { RequestContext } from "../gateway/context.ts";
import type { Isolate } from "../gateway/isolate.ts";
import { WeirError } from "../http/failure.ts";
import type { MaybeAsync } from "../runtime/maybe-async.ts";
import { SingleFlight } from "../runtime/single-flight.ts";
import { authenticateToken } from "./authenticate.ts";

const MAX_CACHED_TOKENS = 1000;

interface CachedActor {
  actor: Actor;
  verifiedAt: number;
  /** Set while the latest lookup is one that failed. */
  failedAt?: number;
}

/** Uses the config cache's TTLs, so a token's revocation takes effect as quickly as a key's. */
class ServiceTokenCache {
  readonly #actors = new LRUCache<string, CachedActor>({ max: MAX_CACHED_TOKENS });
  readonly #lookups = new SingleFlight<Actor>(READ_TIMEOUT_MS);

  getActor(context: RequestContext, token: string): MaybeAsync<Actor> {
    const cached = this.#actors.get(token);
    const now = Date.now();
    if (!cached || now - cached.verifiedAt >= STALE_IF_ERROR_MS)
      return this.#lookUpToken(context, token);
    const ageMs = now - (cached.failedAt ?? cached.verifiedAt);
    if (ageMs < REFRESH_INTERVAL_MS) return cached.actor;
    const refresh = this.#lookUpToken(context, token).catch((error: unknown) => {
      if (!this.#actors.has(token)) throw error;
      cached.failedAt = Date.now();
      return cached.actor;
    });
    if (ageMs >= MAX_AGE_MS) return refresh;
    context.background.waitUntil(refresh.catch(() => {}));
    return cached.actor;
  }

  #lookUpToken(context: RequestContext, token: string): Promise<Actor> {
    const verifyToken = async () => {
      const verifiedAt = Date.now();
      try {
        const actor = await authenticateToken(context, token);
        this.#actors.set(token, { actor, verifiedAt });
        return actor;
      } catch (error) {
        // An invalid token is a 401, or a 429 from a throttled address. A D1 error is neither.
        const code = error instanceof WeirError && error.failure.code;
        if (code === "unauthorized" || code === "rate_limited") this.#actors.delete(token);
        throw error;
      }
    };
    return (
      this.#lookups.joinOperation(token) ??
      this.#lookups.startOperation(token, context.background, verifyToken)
    );
  }
}

const caches = new WeakMap<Isolate, ServiceTokenCache>();

/** Throws unless `token`, from the header `headerName`, has the permission `check`. */
export async function authenticateService(
  context: RequestContext,
  token: string | null | undefined,
  headerName: string,
): Promise<void> {
  if (!token)
    throw new WeirError({ code: "unauthorized", detail: `Send a service token in ${headerName}.` });
  const cache = caches.get(context.isolate) ?? new ServiceTokenCache();
  caches.set(context.isolate, cache);
  const { role } = await cache.getActor(context, token);
  if (hasPermission(role, "check")) return;
  const detail = `A token with the role "${role}" lacks the permission "check".`;
  throw new WeirError({ code: "insufficient_scope", detail });
}
