import { decodeJwt, errors, type JWTPayload, jwtVerify } from "jose";
import { LRUCache } from "lru-cache";
import type { Caller } from "../database/caller.ts";
import { type CallerQuery, deriveKeyId, isValidId } from "../database/supplied-caller.ts";
import type { Background } from "../runtime/background.ts";
import { SingleFlight } from "../runtime/single-flight.ts";
import type { JwtSettings } from "../settings/settings.ts";
import { type KeySet, SigningKeyCache } from "./signing-keys.ts";

const MAX_CACHED_CHARACTERS = 8_000_000;
const VERIFY_TIMEOUT_MS = 7000;
/** Tolerance on `nbf` for an issuer's clock skew. `exp` has none. */
const CLOCK_SKEW_SECONDS = 30;

export const hasJwtFormat = (token: string) =>
  token.startsWith("ey") && token.split(".").length === 3;

export interface VerifiedToken {
  query: CallerQuery;
  /** Derived from the token's `sub`, so that per-key limits apply per subject. */
  keyId: string;
  /** The token's `sub`, or "" if it has none. */
  userId: string;
  scopes: string[];
  expiresAt: number;
  keys: KeySet;
  /** The token's cached `caller`, and the organization's caller that it was derived from. */
  derived?: { from: Caller; caller: Caller };
}

/** A string is the rejection reason, to be appended to "The token". */
type Verification = VerifiedToken | string;

function parseScopes({ scope, scp }: JWTPayload): string[] {
  return [scope ?? scp]
    .flat()
    .flatMap((claim) => (typeof claim === "string" ? claim.split(" ") : []));
}

/** Returns the claim at the dotted `path`. A claim's own name may contain dots, as a URL does. */
function findClaim(claims: unknown, path: string): unknown {
  if (typeof claims !== "object" || claims === null) return undefined;
  const entries = Object.entries(claims);
  const exactEntry = entries.find(([name]) => name === path);
  if (exactEntry) return exactEntry[1];
  return entries
    .filter(([name]) => path.startsWith(`${name}.`))
    .map(([name, value]) => findClaim(value, path.slice(name.length + 1)))
    .find((value) => value !== undefined);
}

function describeVerificationError(error: unknown): string {
  if (error instanceof errors.JWTExpired) return "has expired";
  if (error instanceof errors.JWTClaimValidationFailed)
    return `has ${error.reason === "missing" ? "no" : "the wrong"} "${error.claim}" claim`;
  return isUnknownKeyError(error)
    ? "is not signed by the issuer"
    : "is malformed, or uses an algorithm that is not accepted";
}

const isUnknownKeyError = (error: unknown) =>
  error instanceof errors.JWKSNoMatchingKey ||
  error instanceof errors.JWSSignatureVerificationFailed;

/** Verifies each token once in an isolate, and again when the issuer's keys have changed. */
export class JwtVerifier {
  readonly #settings: JwtSettings;
  readonly #signingKeys: SigningKeyCache;
  readonly #verifications = new SingleFlight<Verification>(VERIFY_TIMEOUT_MS);
  readonly #verified = new LRUCache<string, VerifiedToken>({
    maxSize: MAX_CACHED_CHARACTERS,
    sizeCalculation: (_, token) => token.length + 1000,
  });

  constructor(settings: JwtSettings) {
    this.#settings = settings;
    this.#signingKeys = new SigningKeyCache(settings.jwksUrl);
  }

  getCachedToken(token: string, background: Background): VerifiedToken | undefined {
    const cachedToken = this.#verified.get(token);
    return cachedToken && cachedToken.keys === this.#signingKeys.getCachedKeys(background)
      ? cachedToken
      : undefined;
  }

  /** Whether the unverified `iss` claim of `token` is `JWT_ISSUER`. */
  hasExpectedIssuer(token: string): boolean {
    try {
      return decodeJwt(token).iss === this.#settings.issuer;
    } catch {
      return false;
    }
  }

  /** Throws a 503 if verification needs the issuer and it is unavailable. */
  verifyToken(token: string, background: Background): Promise<Verification> {
    return (
      this.#verifications.joinOperation(token) ??
      this.#verifications.startOperation(token, background, () =>
        this.#verifyWithKeyRefresh(token, background),
      )
    );
  }

  async #verifyWithKeyRefresh(token: string, background: Background): Promise<Verification> {
    const cachedKeys = this.#signingKeys.getCachedKeys(background);
    let keys = cachedKeys ?? (await this.#signingKeys.refreshKeys(background));
    let result = await this.#verifyWithKeys(token, keys);
    if (cachedKeys && isUnknownKeyError(result.error)) {
      keys = await this.#signingKeys.refreshKeys(background);
      if (keys !== cachedKeys) result = await this.#verifyWithKeys(token, keys);
    }
    return result.claims
      ? this.#cacheVerifiedToken(token, result.claims, keys)
      : describeVerificationError(result.error);
  }

  /** A key set contains only public keys, so `none` and HMAC algorithms always fail. */
  async #verifyWithKeys(
    token: string,
    keys: KeySet | CryptoKey,
  ): Promise<{ claims?: JWTPayload; error?: unknown }> {
    const { issuer, audience, audienceClaim } = this.#settings;
    const options = {
      issuer,
      audience: audienceClaim === "aud" ? audience : undefined,
      requiredClaims: ["exp"],
      clockTolerance: CLOCK_SKEW_SECONDS,
    };
    try {
      return { claims: (await jwtVerify(token, keys as KeySet, options)).payload };
    } catch (error) {
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) return { error };
      // A token with no `kid` may be signed by any of the matching keys.
      for await (const key of error) {
        const result = await this.#verifyWithKeys(token, key);
        if (!isUnknownKeyError(result.error)) return result;
      }
      return { error: new errors.JWSSignatureVerificationFailed() };
    }
  }

  async #cacheVerifiedToken(
    token: string,
    claims: JWTPayload,
    keys: KeySet,
  ): Promise<Verification> {
    const { orgClaim, plan, audience, audienceClaim } = this.#settings;
    const audiences = [findClaim(claims, audienceClaim) ?? []].flat();
    if (!audiences.includes(audience))
      return `has ${audiences.length > 0 ? "the wrong" : "no"} "${audienceClaim}" claim`;
    const userId = String(claims.sub ?? "");
    const orgClaimValue = findClaim(claims, orgClaim);
    const org =
      typeof orgClaimValue === "string" || Number.isSafeInteger(orgClaimValue)
        ? String(orgClaimValue)
        : "";
    if (!isValidId(org)) return `has no organization's id in its "${orgClaim}" claim`;
    const verified = {
      query: { org, plan, isKeyless: true },
      keyId: await deriveKeyId("jwt", org, userId),
      userId,
      scopes: parseScopes(claims),
      expiresAt: Number(claims.exp) * 1000,
      keys,
    };
    this.#verified.set(token, verified);
    return verified;
  }
}
