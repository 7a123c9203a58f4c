/**
 * A preflight has no API key, so a forwarded one is rate limited by address, and its headers are
 * filtered both ways.
 */
import type { HeaderRecord, ResponseData } from "./response-data.ts";

export const PREFLIGHT_LIMITS = [
  { name: "preflights", limit: 1200, window: 60_000, row: "(preflights)/" },
];

/**
 * The request headers that are forwarded. Other headers could be used to brute-force credentials.
 */
export const PREFLIGHT_HEADER_ALLOWLIST =
  /^(?:access-control-request-|sec-fetch-|(?:origin|host|user-agent|cf-connecting-ip)$)/;

/** Returns `Access-Control-Request-Method`, or undefined if this is not a preflight. */
export function getPreflightMethod({ method, headers }: Request): string | undefined {
  if (method !== "OPTIONS" || !headers.has("Origin")) return undefined;
  return headers.get("Access-Control-Request-Method") || undefined;
}

/**
 * Keeps only the status and CORS headers, so that a preflight cannot be used to call the API for
 * free.
 */
export function createCorsOnlyResponse(
  status: number,
  allHeaders: Iterable<[string, string]>,
): ResponseData {
  const headers: HeaderRecord = Object.fromEntries(
    [...allHeaders].filter(([name]) => name === "vary" || name.startsWith("access-control-")),
  );
  return { status, headers, body: null };
}
