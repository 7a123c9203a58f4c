/** Filters and adds the headers forwarded in each direction. */
import { isSharedCacheHit, variesBy } from "../../http/caching.ts";
import { WeirError } from "../../http/failure.ts";
import { type KeySource, PROTOCOL_HEADER, parseSubprotocols } from "../../http/key-sources.ts";
import { PREFLIGHT_HEADER_ALLOWLIST } from "../../http/preflight.ts";
import {
  type HeaderRecord,
  hasReplacementCharacter,
  mergeRawHeaders,
  type ResponseData,
} from "../../http/response-data.ts";
import { hasTokenMeter } from "../../policy/units.ts";
import type { OriginRequest, OriginResponse } from "./origin.ts";

const HOP_BY_HOP = "keep-alive|proxy-(?:connection|authenticate|authorization)|te|trailer|upgrade";

/** Some servers treat `_` as `-`, so a client must not be able to send `Weir_Org_Id` either. */
const BLOCKED_REQUEST_HEADERS = new RegExp(
  `^(?:weir[-_]|x[-_]forwarded[-_]|(?=.*_)x[-_](?:http[-_])?method|(?:${HOP_BY_HOP}|host|expect|forwarded|x-request-id)$)`,
);
const BLOCKED_RESPONSE_HEADERS = new RegExp(`^(?:weir-|(?:${HOP_BY_HOP})$)`);

const APP_CREDENTIAL_HEADERS = ["authorization", "cookie"];

/** Removes the hop-by-hop headers listed in the `Connection` header. */
function removeConnectionHeaders(headers: HeaderRecord, connection: string | undefined): void {
  if (connection === undefined || connection === "keep-alive") return;
  for (const name of connection.toLowerCase().split(",")) delete headers[name.trim()];
}

/**
 * Returns undefined if nothing remains. Deleting the property afterwards would slow every later
 * access.
 */
function stripKeysFromHeader(
  name: string,
  value: string,
  credentialSources: KeySource[],
): string | undefined {
  let remainingValue: string | undefined = value;
  for (const { header, stripKey } of credentialSources) {
    if (header === name) remainingValue = stripKey?.(remainingValue ?? "") || undefined;
  }
  return remainingValue;
}

/**
 * Builds the origin request's headers: strips the client's, adds Weir's, then calls
 * `adjustHeaders`.
 */
export function buildOriginHeaders(
  originRequest: OriginRequest,
  originSecret: string | undefined,
  adjustHeaders: (headers: HeaderRecord) => void,
): HeadersInit {
  const { context, caller, plan, endpoint, metering } = originRequest;
  const { credentialSources, holdId, upload, isPreflight } = originRequest;
  const { gatewayOrigin } = context;
  const headers: HeaderRecord = {};
  let connection: string | undefined;
  let [isWebSocket, needsRawHeaders] = [false, false];
  context.headers.forEach((value, name) => {
    if (isPreflight && !PREFLIGHT_HEADER_ALLOWLIST.test(name)) return;
    needsRawHeaders ||= hasReplacementCharacter(value);
    const strippedValue = stripKeysFromHeader(name, value, credentialSources);
    if (strippedValue === undefined) return;
    if (name === "connection") connection = value;
    else if (name === "upgrade") isWebSocket = value.toLowerCase() === "websocket";
    else if (!BLOCKED_REQUEST_HEADERS.test(name)) headers[name] = strippedValue;
  });
  const address = headers["cf-connecting-ip"];
  removeConnectionHeaders(headers, connection);

  if (upload?.isReplaced) {
    headers["content-length"] = String(upload.length);
    delete headers["content-encoding"];
  }
  // Weir must read the response, so it accepts only encodings that it can decompress.
  if (metering && hasTokenMeter(endpoint)) headers["accept-encoding"] = "gzip, br";
  if (isWebSocket) headers.Upgrade = "websocket";
  if (caller) {
    headers["Weir-Org-Id"] = caller.orgId;
    headers["Weir-Key-Id"] = caller.keyId;
    if (caller.metadataHeader) headers["Weir-Metadata"] = caller.metadataHeader;
  }
  if (plan) headers["Weir-Plan"] = plan.id;
  if (originSecret && (plan || isPreflight)) headers["Weir-Origin-Secret"] = originSecret;
  if (holdId) headers["Weir-Hold-Id"] = holdId;
  headers["X-Request-Id"] = context.requestId;
  headers.via = headers.via ? `${headers.via}, 1.1 weir` : "1.1 weir";
  const schemeEnd = gatewayOrigin.indexOf(":");
  headers["X-Forwarded-Proto"] = gatewayOrigin.slice(0, schemeEnd);
  headers["X-Forwarded-Host"] = gatewayOrigin.slice(schemeEnd + "://".length);
  if (address) headers["X-Forwarded-For"] = address;
  adjustHeaders(headers);
  return needsRawHeaders ? mergeRawHeaders(headers, context.headers) : headers;
}

/**
 * A browser fails a WebSocket if it offered subprotocols and none is selected, as when the only one
 * was its key.
 */
function selectKeySubprotocol(
  { context, credentialSources }: OriginRequest,
  headers: HeaderRecord,
): void {
  const [offered, ...others] = parseSubprotocols(context.headers.get(PROTOCOL_HEADER));
  const isKey = credentialSources.some(({ header }) => header === PROTOCOL_HEADER);
  if (offered && isKey && others.length === 0) headers[PROTOCOL_HEADER] ??= offered;
}

/** Whether the caller's credential reached the origin and is part of the response's cache key. */
function isCachedByCredential(
  { context, credential, credentialSources }: OriginRequest,
  headers: HeaderRecord,
): boolean {
  // An app's `identify` does not say which header it read.
  if (!credential)
    return APP_CREDENTIAL_HEADERS.some(
      (name) => context.headers.has(name) && variesBy(headers, name),
    );
  const { source } = credential;
  return (
    !credentialSources.includes(source) && (!source.header || variesBy(headers, source.header))
  );
}

/** Throws a 502 for a cache hit that may have been stored for another customer. */
function assertNotSharedCacheHit(
  originRequest: OriginRequest,
  { headers, body, originDurationMs }: ResponseData,
): void {
  const { context, caller, routeMatches } = originRequest;
  if (
    !isSharedCacheHit(context.method, headers) ||
    routeMatches.every((endpoint) => endpoint?.shared)
  )
    return;
  if (!caller || context.settings.observeOnly || isCachedByCredential(originRequest, headers))
    return;
  if (body instanceof ReadableStream) body.cancel().catch(() => {});
  const cause =
    "A cache in front of the origin returned a response that may be another customer's. Have the origin send `Cache-Control: private` or `Vary: Weir-Org-Id`, or set `shared: true` on the endpoint.";
  throw new WeirError({ code: "origin_unavailable", originDurationMs }, { cause });
}

/** Converts the origin's `response` into the response for the client. */
export function buildClientResponse(
  originRequest: OriginRequest,
  { response, durationMs }: OriginResponse,
  body: ResponseData["body"] = response.body,
): ResponseData {
  const { status, statusText } = response;
  const headers: HeaderRecord = {};
  const responseData: ResponseData = {
    status,
    statusText,
    headers,
    body,
    originDurationMs: durationMs,
  };
  if (status === 101) responseData.webSocket = response.webSocket;
  let connection: string | undefined;
  response.headers.forEach((value, name) => {
    if (hasReplacementCharacter(value)) responseData.rawHeaders = response.headers;
    if (name === "connection") connection = value;
    else if (name === "weir-charge") responseData.chargeHeader = value;
    else if (name === "weir-usage") responseData.usageHeader = value;
    else if (name === "set-cookie") responseData.cookies = [...(responseData.cookies ?? []), value];
    else if (!BLOCKED_RESPONSE_HEADERS.test(name)) headers[name] = value;
  });
  removeConnectionHeaders(headers, connection);
  if (status === 101) selectKeySubprotocol(originRequest, headers);
  assertNotSharedCacheHit(originRequest, responseData);
  return responseData;
}
