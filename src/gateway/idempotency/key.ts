import { IDEMPOTENCY_LIMITS } from "../../account/bounds.ts";
import { formatEndUserId } from "../../account/end-user.ts";
import { createValidationError } from "../../http/failure.ts";
import { computeSha256 } from "../../runtime/secrets.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import type { Credential } from "../identity/credentials.ts";
import { findUserId } from "../identity/end-user.ts";
import type { OriginRequest } from "../proxy/origin.ts";
import { normalizeUserCookies } from "./cookies.ts";

export const WRITE_METHODS = new Set(["POST", "PATCH", "PUT", "DELETE"]);
const QUOTED_STRING_PATTERN = /^"((?:[^"\\]|\\["\\])*)"$/;

/** Returns the request's Idempotency-Key, quoted or unquoted, if its method supports one. */
export function parseIdempotencyKey(context: GatewayRequest): string | undefined {
  const canReplay = WRITE_METHODS.has(context.method) && !context.isDelegated;
  return canReplay ? readIdempotencyKeyHeader(context.headers) : undefined;
}

export function readIdempotencyKeyHeader(headers: Headers): string | undefined {
  const headerValue = headers.get("Idempotency-Key");
  if (headerValue === null) return undefined;
  const key = QUOTED_STRING_PATTERN.exec(headerValue)?.[1]?.replace(/\\(.)/g, "$1") ?? headerValue;
  if (key.length >= 1 && key.length <= IDEMPOTENCY_LIMITS.maxKeyLength) return key;
  throw createValidationError(
    "Idempotency-Key",
    `must be 1 to ${IDEMPOTENCY_LIMITS.maxKeyLength} characters long, got ${key.length}`,
  );
}

/** A hash of `Authorization`, or "" if that is absent or holds the credential that Weir checked. */
async function hashOriginAuthorization({
  context,
  credential,
  credentialSources,
}: OriginRequest): Promise<string> {
  const authorization = context.headers.get("Authorization");
  const containsApiKey = ({ source, tokens }: Credential) =>
    source.header === "authorization" &&
    (credentialSources.includes(source) ||
      tokens.some((token) => credential?.tokens.includes(token)));
  return authorization && !context.credentials.some(containsApiKey)
    ? computeSha256(authorization)
    : "";
}

/** Identifies who may replay the response. Undefined means anyone in the organization. */
export async function getEndUserId(originRequest: OriginRequest): Promise<string | undefined> {
  const { context, caller, kind } = originRequest;
  if (context.settings.replayTo === "organization") return undefined;
  const userId = await findUserId(context, caller);
  // A JWT's `keyId` already identifies its `sub`.
  const userHash = userId && userId !== caller?.userId ? await computeSha256(`user ${userId}`) : "";
  const subjectId = (kind === "key" ? "" : (caller?.keyId ?? "")) + userHash;
  // An app that supplies the end user has already resolved the request's session.
  if (kind === "app" && (await context.supplyIdentity?.())?.key)
    return formatEndUserId(subjectId, undefined);
  const cookies = normalizeUserCookies(context.headers.get("Cookie"));
  return formatEndUserId(
    kind === "app" ? subjectId : subjectId + (await hashOriginAuthorization(originRequest)),
    cookies ? await computeSha256(cookies) : undefined,
  );
}
