/**
 * One organization's limits, as docs/promises.md specifies them. It imports nothing from src/.
 * Where the specification allows several outcomes, such as for 5 s after an edit, the model keeps a
 * lower and an upper bound on each count.
 */
import { assert } from "vitest";

const EDIT_DELAY_MS = 5000;
/** Another isolate may cache a rejection for this long after a refund or a settlement. */
const REJECTION_CACHE_MS = 2000;

const getWindowMs = ({ window_seconds, concurrent }) =>
  concurrent ? 0 : (window_seconds ?? Number.POSITIVE_INFINITY) * 1000;

const getSubject = ({ per }, { keyId, user }) => ({ key: keyId, user, org: "" })[per];

const sumValues = (values) => values.reduce((total, value) => total + value, 0);

export class LimitModel {
  #versions = [];
  #entries = [];

  /** `terms` is `{ limits, prices, revokedKeyIds }`. */
  recordEdit(terms) {
    const previous = this.#versions.at(-1);
    if (previous) previous.expiresAt = Date.now() + EDIT_DELAY_MS;
    this.#versions.push({ ...structuredClone(terms), expiresAt: Infinity });
    // The counts of a removed limit may or may not persist if the limit is added again.
    for (const entry of this.#entries)
      if (!terms.limits.some(({ name }) => name === entry.name)) entry.isCertain = false;
  }

  /** Returns each version of the terms that an isolate may apply to `request`. */
  listVersions({ startedAt }) {
    return this.#versions.filter(({ expiresAt }) => expiresAt > startedAt);
  }

  #listLimits(request) {
    const versions = this.listVersions(request);
    const limits = versions
      .flatMap((version) => version.limits)
      .filter(({ endpoint }) => !endpoint || endpoint === request.endpoint);
    return [...Map.groupBy(limits, ({ name }) => name).values()].map((variants) => ({
      ...variants[0],
      minSize: Math.min(...variants.map(({ limit }) => limit)),
      maxSize: Math.max(...variants.map(({ limit }) => limit)),
      isCertain: variants.length === versions.length,
      cost: variants[0].concurrent ? 1 : variants[0].unit ? request.reservedTokens : request.cost,
    }));
  }

  recordAdmission(request) {
    for (const limit of this.#listLimits(request)) {
      const { name, isCertain, cost } = limit;
      const subject = getSubject(limit, request);
      this.#entries.push({ name, subject, isCertain, cost, request });
    }
  }

  /** Returns the bounds on what `limit` counted for the subject of `request`, when it was decided. */
  #getUsedBounds(limit, request) {
    const windowMs = getWindowMs(limit);
    const bounds = this.#entries
      .filter(({ name, subject }) => name === limit.name && subject === getSubject(limit, request))
      .map(({ isCertain, cost, request: other }) => {
        const isOpen = other.finishedAt === undefined;
        const wasOpen = isOpen || other.finishedAt + REJECTION_CACHE_MS >= request.startedAt;
        const isRefunded = limit.refund_on && other.status >= 500;
        let [min, max] = [cost, cost];
        if (limit.unit) [min, max] = other.tokenBounds ?? [0, cost];
        if (isRefunded) [min, max] = [0, 0];
        if (limit.concurrent) [min, max] = [isOpen ? 1 : 0, 0];
        else if (other.startedAt + windowMs <= request.respondedAt) min = 0;
        const loggedAt = limit.unit ? other.finishedAt : other.respondedAt;
        if (loggedAt + windowMs * 1.001 < request.startedAt) max = 0;
        if (wasOpen && (limit.unit || limit.concurrent || isRefunded)) max = Math.max(max, cost);
        return [isCertain && other.status !== 503 ? min : 0, max];
      });
    return [0, 1].map((index) => sumValues(bounds.map((bound) => bound[index])));
  }

  /** Invariants 1 and 5. Call it after recording every request that was concurrent with this one. */
  assertWithinLimits(request) {
    for (const limit of this.#listLimits(request)) {
      if (!limit.isCertain || limit.cost === 0) continue;
      if (limit.refund_on && request.status >= 500) continue;
      const [minUsed] = this.#getUsedBounds(limit, request);
      assert.isAtMost(minUsed, limit.maxSize, `Never over: limit "${limit.name}"`);
    }
  }

  /** Invariants 2, 3 and 5: only admitted requests can justify a 429. */
  assertRejectionJustified(request) {
    const states = this.#listLimits(request).map((limit) => {
      const [, maxUsed] = this.#getUsedBounds(limit, request);
      return { name: limit.name, maxUsed, cost: limit.cost, size: limit.minSize };
    });
    assert(
      states.some(({ maxUsed, cost, size }) => cost > 0 && maxUsed + cost > size),
      `Never short: request ${request.index} got 429, but fits ${JSON.stringify(states)}: ${request.body}`,
    );
  }

  /** Invariant 4. Returns whether the model allowed exactly one value. */
  assertRemainingAccurate(request) {
    const limit = this.#listLimits(request).find(({ name }) => name === "sustained");
    const [minUsed, maxUsed] = this.#getUsedBounds(limit, request);
    const [min, max] = [limit.minSize - maxUsed, limit.maxSize - minUsed];
    const remaining = Number(request.headers.get("RateLimit-Remaining") ?? Number.NaN);
    assert(
      remaining >= min && remaining <= Math.max(0, max),
      `Accurate headers: RateLimit-Remaining is ${remaining}, expected ${min} to ${max}`,
    );
    return min === max;
  }
}
