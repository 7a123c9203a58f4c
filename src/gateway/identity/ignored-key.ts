/**
 * Notifies a caller that a public endpoint ignored its key and handled the request as anonymous.
 */

import { hasJwtFormat } from "../../auth/jwt-verifier.ts";
import { markResponsePrivate } from "../../http/caching.ts";
import { ERROR_CATALOGUE } from "../../http/catalogue.ts";
import type { ResponseData } from "../../http/response-data.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";

export const KEY_IGNORED_HEADER = "Weir-Key-Ignored";

/** An unknown token in `Authorization` may be the origin's own credential. */
function hasWeirCredential({ context, keyOwner }: IdentifiedRequest): boolean {
  if (keyOwner || context.supplyIdentity) return keyOwner !== undefined;
  const [credential] = context.credentials;
  if (!credential?.isAccepted) return false;
  const isWeirToken = (token: string) =>
    token.startsWith("weir_") || (context.isolate.jwtVerifier !== undefined && hasJwtFormat(token));
  return credential.source.header !== "authorization" || credential.tokens.some(isWeirToken);
}

export function setKeyIgnoredHeader(
  identified: IdentifiedRequest,
  { headers, failure }: ResponseData,
): void {
  const { context, ignoredFailure } = identified;
  if (!ignoredFailure || context.settings.observeOnly || !hasWeirCredential(identified)) return;
  headers[KEY_IGNORED_HEADER] =
    ignoredFailure.detail ?? ERROR_CATALOGUE[ignoredFailure.code].detail;
  if (!failure) markResponsePrivate(context.method, headers);
}
