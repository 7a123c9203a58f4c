/** Authenticates a portal request, and applies the rate limits of its session. */
import { LRUCache } from "lru-cache";
import { FailedAttemptLimiter, TooManyFailuresError } from "../../auth/failed-attempts.ts";
import {
  type CredentialKind,
  findSession,
  type PortalSession,
} from "../../database/portal-session-store.ts";
import type { RequestContext } from "../../gateway/context.ts";
import type { Isolate } from "../../gateway/isolate.ts";
import { getClientAddressGroup } from "../../http/address.ts";
import { parseBearerToken } from "../../http/credentials.ts";
import { WeirError } from "../../http/failure.ts";
import { SlidingLog } from "../../limits/sliding-log.ts";
import { computeSha256, generateRandomHex } from "../../runtime/secrets.ts";

const CREDENTIAL_PREFIXES = { token: "weirpt_", link: "weirpl_" };
const MAX_INVALID_TOKENS_PER_ADDRESS = 100;
const MAX_TRACKED_ENTRIES = 10_000;

const WINDOW_MS = 60_000;
/** Requests for each session in `WINDOW_MS`, in each isolate. */
export const SESSION_LIMITS = { read: 300, write: 60 };
/** An organization's sessions together get this multiple of `SESSION_LIMITS`. */
const ORG_LIMIT_FACTOR = 4;

interface PortalThrottle {
  attempts: FailedAttemptLimiter;
  /** By token hash, so that a session over its limit is rejected without a D1 read. */
  knownSessions: LRUCache<string, Pick<PortalSession, "id" | "org_id">>;
  requestLogs: LRUCache<string, SlidingLog>;
}

const throttles = new WeakMap<Isolate, PortalThrottle>();

function getThrottle(isolate: Isolate): PortalThrottle {
  const throttle: PortalThrottle = throttles.get(isolate) ?? {
    attempts: new FailedAttemptLimiter(MAX_INVALID_TOKENS_PER_ADDRESS),
    knownSessions: new LRUCache({ max: MAX_TRACKED_ENTRIES }),
    requestLogs: new LRUCache({ max: MAX_TRACKED_ENTRIES }),
  };
  throttles.set(isolate, throttle);
  return throttle;
}

export const generateCredential = (kind: CredentialKind) =>
  CREDENTIAL_PREFIXES[kind] + generateRandomHex(24);

export const createInvalidCredentialError = (kind: CredentialKind) =>
  new WeirError({
    code: "unauthorized",
    detail:
      kind === "link"
        ? "The portal link is invalid, expired or already used."
        : "The portal token is missing, invalid or expired. Send it as `Authorization: Bearer TOKEN`.",
  });

const createRateLimitError = (limit: string, detail: string, retryMs: number) =>
  new WeirError({ code: "rate_limited", detail, retryMs, extras: { limit } });

function consumeRequestLimit(
  { requestLogs }: PortalThrottle,
  { id, org_id }: Pick<PortalSession, "id" | "org_id">,
  method: string,
): void {
  const now = Date.now();
  const kind = method === "GET" ? "read" : "write";
  const limitsByOwner = {
    [`session ${id}`]: SESSION_LIMITS[kind],
    [`org ${org_id}`]: SESSION_LIMITS[kind] * ORG_LIMIT_FACTOR,
  };
  const logs = Object.entries(limitsByOwner).map(([owner, limit]) => {
    const log = requestLogs.get(`${kind} ${owner}`) ?? new SlidingLog();
    requestLogs.set(`${kind} ${owner}`, log);
    log.trimEntries(WINDOW_MS, now);
    const retryMs = log.getMsUntilUsageAtMost(limit - 1, WINDOW_MS, now);
    if (retryMs > 0) throw createRateLimitError("portal", `Too many portal ${kind}s.`, retryMs);
    return log;
  });
  for (const log of logs) log.addEntries([[now, 1]]);
}

export async function authenticateSession(
  context: RequestContext,
  kind: CredentialKind,
): Promise<PortalSession> {
  const { headers, request } = context;
  const credential = parseBearerToken(headers.get("Authorization"));
  if (!credential?.startsWith(CREDENTIAL_PREFIXES[kind])) throw createInvalidCredentialError(kind);
  const hash = await computeSha256(credential);
  const throttle = getThrottle(context.isolate);
  const knownSession = throttle.knownSessions.get(hash);
  if (knownSession) consumeRequestLimit(throttle, knownSession, request.method);
  async function readSession() {
    const stored = await findSession(context.env.DB, kind, hash);
    return stored && Date.parse(stored.expires_at) > Date.now() ? stored : undefined;
  }
  let session: PortalSession | undefined;
  try {
    session = await (knownSession
      ? readSession()
      : throttle.attempts.runAttempt(getClientAddressGroup(headers), readSession));
  } catch (error) {
    if (!(error instanceof TooManyFailuresError)) throw error;
    const detail = "Too many invalid portal tokens from this IP address.";
    throw createRateLimitError("portal-sign-in", detail, error.retryMs);
  }
  if (!session) {
    // Later attempts count against the address, and no longer against the organization.
    throttle.knownSessions.delete(hash);
    throw createInvalidCredentialError(kind);
  }
  throttle.knownSessions.set(hash, { id: session.id, org_id: session.org_id });
  if (!knownSession) consumeRequestLimit(throttle, session, request.method);
  return session;
}
