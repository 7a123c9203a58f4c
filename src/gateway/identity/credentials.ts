import { DEFAULT_KEY_SOURCES, type KeySource } from "../../http/key-sources.ts";

/** The tokens that a request has in one key source. */
export interface Credential {
  source: KeySource;
  tokens: string[];
  /**
   * False for a default source that API_KEY_FROM omits. A key there is only stripped before
   * forwarding.
   */
  isAccepted: boolean;
}

const MAX_TOKENS = 4;

export function extractCredentials(
  headers: Headers,
  query: string,
  sources: KeySource[],
): Credential[] {
  const credentials: Credential[] = [];
  const isCustom = sources !== DEFAULT_KEY_SOURCES;
  let previousHeader: string | undefined;
  let text: string | null = query;
  let index = 0;
  for (const source of isCustom ? [...sources, ...DEFAULT_KEY_SOURCES] : sources) {
    // Adjacent sources may share a header, and each read is a call into the runtime.
    if (source.header !== previousHeader) text = source.header ? headers.get(source.header) : query;
    previousHeader = source.header;
    const tokens = text ? source.parseKeys(text) : [];
    const isAccepted = index++ < sources.length;
    if (tokens.length > MAX_TOKENS) tokens.length = MAX_TOKENS;
    if (tokens.length > 0) credentials.push({ source, tokens, isAccepted });
  }
  return credentials;
}
