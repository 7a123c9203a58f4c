import { LRUCache } from "lru-cache";
import type { Actor } from "../api/access.ts";
import { FailedAttemptLimiter, TooManyFailuresError } from "../auth/failed-attempts.ts";
import { findToken } from "../database/token-store.ts";
import type { RequestContext } from "../gateway/context.ts";
import type { Isolate } from "../gateway/isolate.ts";
import { getClientAddressGroup } from "../http/address.ts";
import { parseBearerToken } from "../http/credentials.ts";
import { WeirError } from "../http/failure.ts";
import { computeSha256 } from "../runtime/secrets.ts";

export const TOKEN_PREFIX = "weiradm_";

const MAX_INVALID_TOKENS_PER_ADDRESS = 20;
/** An origin secret of at least this length resists brute force, so a throttled address may use it. */
const MIN_UNTHROTTLED_SECRET_LENGTH = 32;

interface AdminAuthThrottle {
  attempts: FailedAttemptLimiter;
  /**
   * Address and token hash pairs that have authenticated, so that other clients' failures from that
   * address cannot lock them out.
   */
  verifiedTokens: LRUCache<string, true>;
}

const throttles = new WeakMap<Isolate, AdminAuthThrottle>();
const encoder = new TextEncoder();

const createUnauthorizedError = (detail: string) => new WeirError({ code: "unauthorized", detail });

/** Compares fixed-length hashes, so the comparison takes constant time for any input. */
async function matchesSecretHash(hash: string, secret: string | undefined): Promise<boolean> {
  if (!secret) return false;
  return crypto.subtle.timingSafeEqual(
    encoder.encode(hash),
    encoder.encode(await computeSha256(secret)),
  );
}

/** Matches `hash` against the origin secrets that have at least `minLength` characters. */
async function findOriginActor(
  { originSecret, origins }: RequestContext["settings"],
  hash: string,
  minLength = 0,
): Promise<Actor | undefined> {
  const secretsByName = new Map([["ORIGIN_SECRET", originSecret]]);
  for (const [name, { secret }] of origins)
    secretsByName.set(`ORIGIN_${name.toUpperCase()}_SECRET`, secret);
  for (const [name, secret = ""] of secretsByName) {
    if (secret.length >= minLength && (await matchesSecretHash(hash, secret)))
      return { name, role: "origin", token_id: null };
  }
  return undefined;
}

async function findActor(
  context: RequestContext,
  token: string,
  hash: string,
): Promise<Actor | undefined> {
  if (await matchesSecretHash(hash, context.settings.adminToken))
    return { name: "ADMIN_TOKEN", role: "admin", token_id: null };
  const originActor = await findOriginActor(context.settings, hash);
  if (originActor) return originActor;
  if (!token.startsWith(TOKEN_PREFIX)) return undefined;
  const storedToken = await findToken(context.env.DB, "sha256", hash);
  if (!storedToken || storedToken.revoked_at) return undefined;
  return { name: storedToken.name, role: storedToken.role, token_id: storedToken.id };
}

export const authenticateAdmin = (context: RequestContext): Promise<Actor> =>
  authenticateToken(context, parseBearerToken(context.headers.get("Authorization")));

export async function authenticateToken(
  context: RequestContext,
  token: string | undefined,
): Promise<Actor> {
  const { isolate, request } = context;
  if (!isolate.settings.adminToken) {
    throw createUnauthorizedError("The admin API is disabled: ADMIN_TOKEN is not set.");
  }
  if (!token)
    throw createUnauthorizedError("Send an admin token as `Authorization: Bearer TOKEN`.");

  const throttle = throttles.get(isolate) ?? {
    attempts: new FailedAttemptLimiter(MAX_INVALID_TOKENS_PER_ADDRESS),
    verifiedTokens: new LRUCache<string, true>({ max: 1000 }),
  };
  throttles.set(isolate, throttle);
  const address = getClientAddressGroup(request.headers);
  const hash = await computeSha256(token);
  const cacheKey = `${address} ${hash}`;
  const verifyToken = () => findActor(context, token, hash);
  try {
    const actor = await (throttle.verifiedTokens.get(cacheKey)
      ? verifyToken()
      : throttle.attempts.runAttempt(address, verifyToken));
    if (actor) {
      throttle.verifiedTokens.set(cacheKey, true);
      return actor;
    }
  } catch (error) {
    if (!(error instanceof TooManyFailuresError)) throw error;
    // An origin on Workers shares its address with all other Workers, and its settlements must not fail.
    const originActor = await findOriginActor(
      context.settings,
      hash,
      MIN_UNTHROTTLED_SECRET_LENGTH,
    );
    if (originActor) return originActor;
    const detail = "Too many invalid admin tokens from this IP address.";
    const extras = { limit: "admin-sign-in" };
    throw new WeirError({ code: "rate_limited", detail, retryMs: error.retryMs, extras });
  }
  throttle.verifiedTokens.delete(cacheKey);
  throw createUnauthorizedError("The admin token is invalid or revoked.");
}
