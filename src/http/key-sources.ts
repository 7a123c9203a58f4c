/** The locations in a request from which an API key is read. */
import { parseBearerToken } from "./credentials.ts";

export interface KeySource {
  /** The source's name in a 401 message. */
  label: string;
  /** Lower-case name of the header that contains the key. Undefined for a query parameter. */
  header?: string;
  /** Returns the candidate keys in the header value or query, most likely first. */
  parseKeys(text: string): string[];
  /**
   * Returns the header value or query without the key. If undefined, the whole header is removed.
   */
  stripKey?(text: string): string;
}

export const PROTOCOL_HEADER = "sec-websocket-protocol";

const toKeyList = (text: string | null | undefined) => (text ? [text] : []);

function parseBasicCredentials(authorization: string): string[] {
  const encoded = /^basic +([\w+/=]+)$/i.exec(authorization)?.[1];
  if (!encoded) return [];
  try {
    const [user = "", ...password] = atob(encoded).split(":");
    return [user, password.join(":")].filter(Boolean);
  } catch {
    return [];
  }
}

const createAuthorizationSource = (
  label: string,
  parseKeys: KeySource["parseKeys"],
): KeySource => ({ label, header: "authorization", parseKeys });

const FIXED_SOURCES = new Map([
  [
    "bearer",
    createAuthorizationSource("`Authorization: Bearer KEY`", (value) =>
      toKeyList(parseBearerToken(value)),
    ),
  ],
  ["basic", createAuthorizationSource("HTTP Basic", parseBasicCredentials)],
  [
    "authorization",
    createAuthorizationSource("`Authorization: KEY`", (value) =>
      toKeyList(value.replace(/^[\w-]+ +/, "")),
    ),
  ],
]);

/** Removes the parameters that match `shouldRemove`, and preserves the others byte for byte. */
export const removeQueryParameters = (query: string, shouldRemove: (name: string) => boolean) =>
  query
    .split("&")
    .filter((pair) => ![...new URLSearchParams(`&${pair}`).keys()].some(shouldRemove))
    .join("&");

const createHeaderSource = (name: string): KeySource => ({
  label: `\`${name}: KEY\``,
  header: name.toLowerCase(),
  parseKeys: toKeyList,
});

const createQuerySource = (name: string): KeySource => ({
  label: `the query parameter \`${name}\``,
  // A key may contain a `+` that the client did not escape.
  parseKeys: (query) =>
    new URLSearchParams(`&${query.replaceAll("+", "%2B")}`).getAll(name).filter(Boolean),
  stripKey: (query) => removeQueryParameters(query, (parameterName) => parameterName === name),
});

export const parseSubprotocols = (header: string | null) => header?.split(/\s*,\s*/) ?? [];

const createSubprotocolSource = (prefix: string): KeySource => ({
  label: `the WebSocket subprotocol \`${prefix}KEY\``,
  header: PROTOCOL_HEADER,
  parseKeys: (header) =>
    parseSubprotocols(header)
      .filter((protocol) => protocol.startsWith(prefix) && protocol !== prefix)
      .map((protocol) => protocol.slice(prefix.length)),
  stripKey: (header) =>
    parseSubprotocols(header)
      .filter((protocol) => !protocol.startsWith(prefix))
      .join(", "),
});

const SOURCE_FACTORIES = new Map([
  ["header", createHeaderSource],
  ["query", createQuerySource],
  ["protocol", createSubprotocolSource],
]);

/** Parses one entry of API_KEY_FROM. Returns undefined if it is invalid. */
export function parseKeySource(entry: string): KeySource | undefined {
  const [, kind = "", name = ""] = /^(\w+): *([\w!#$%&'*+.^`|~-]+)$/.exec(entry) ?? [];
  return SOURCE_FACTORIES.get(kind.toLowerCase())?.(name) ?? FIXED_SOURCES.get(entry.toLowerCase());
}

/**
 * `X-API-Key` has priority, so that `Authorization` remains available for the origin's
 * authentication.
 */
export const DEFAULT_KEY_SOURCES = ["header:X-API-Key", "bearer", "basic"].flatMap(
  (entry) => parseKeySource(entry) ?? [],
);
