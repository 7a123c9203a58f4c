import { createLocalJWKSet, type JSONWebKeySet } from "jose";
import { WeirError } from "../http/failure.ts";
import type { Background } from "../runtime/background.ts";
import { logError } from "../runtime/log.ts";
import { SingleFlight } from "../runtime/single-flight.ts";

const FETCH_TIMEOUT_MS = 3000;
/** While there is traffic, a key that the issuer removes stops working within this time. */
const REFRESH_INTERVAL_MS = 60_000;
/** Minimum interval between JWKS fetches triggered by unknown keys. */
const COOLDOWN_MS = 5000;

export type KeySet = ReturnType<typeof createLocalJWKSet>;

const createIssuerUnavailableError = () =>
  new WeirError({
    code: "service_unavailable",
    detail: "The token's issuer cannot be reached.",
    retryMs: COOLDOWN_MS,
  });

/**
 * One isolate's cache of an issuer's signing keys. It serves stale keys while the issuer is
 * unavailable.
 */
export class SigningKeyCache {
  readonly #url: string;
  readonly #fetches = new SingleFlight<void>(FETCH_TIMEOUT_MS);
  #keys: KeySet | undefined;
  #jwksText: string | undefined;
  #lastAttemptAt = Number.NEGATIVE_INFINITY;
  #cooldownEndsAt = 0;
  #hasFailed = false;

  constructor(url: string) {
    this.#url = url;
  }

  /** Returns the cached key set, which is the same object until the keys change. */
  getCachedKeys(background: Background): KeySet | undefined {
    if (this.#keys && Date.now() - this.#lastAttemptAt >= REFRESH_INTERVAL_MS)
      void this.#startFetch(background);
    return this.#keys;
  }

  /** Fetches the keys, unless the cooldown is active. Throws a 503 if the issuer is unavailable. */
  async refreshKeys(background: Background): Promise<KeySet> {
    const pendingFetch = this.#fetches.joinOperation("")?.catch(() => {});
    if (pendingFetch) await pendingFetch;
    else if (Date.now() >= this.#cooldownEndsAt) {
      // The first fetch starts no cooldown, so that a key rotation just after it is detected.
      if (this.#keys || this.#hasFailed) this.#cooldownEndsAt = Date.now() + COOLDOWN_MS;
      await this.#startFetch(background);
    }
    if (this.#hasFailed || !this.#keys) throw createIssuerUnavailableError();
    return this.#keys;
  }

  #startFetch(background: Background): Promise<void> {
    this.#lastAttemptAt = Date.now();
    return this.#fetches
      .startOperation("", background, () => this.#fetchKeys())
      .catch((error: unknown) => {
        this.#hasFailed = true;
        logError("issuer_unavailable", error, {});
      });
  }

  async #fetchKeys(): Promise<void> {
    const response = await fetch(this.#url, { headers: { Accept: "application/json" } });
    const text = await response.text();
    if (!response.ok) throw new Error(`JWT_JWKS_URL responded with status ${response.status}.`);
    if (text !== this.#jwksText) this.#keys = createLocalJWKSet(JSON.parse(text) as JSONWebKeySet);
    this.#jwksText = text;
    this.#hasFailed = false;
  }
}
