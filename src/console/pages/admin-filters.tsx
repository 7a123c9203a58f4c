/** Filters that resolve their text to an id, so that a name matches and no secret enters the URL. */
import { Filter, type FilterProps } from "../parts/filters.tsx";
import { useSession } from "../session.ts";

/** Matches more of a generated key or admin token than its display prefix. */
const SECRET_FRAGMENT_PATTERN = /weir(?:adm)?_[0-9a-f]{8}|(?<![\w-])[0-9a-f]{33,}/;
/** Minimum length of a key prefix that is unlikely to occur in ordinary filter text. */
const MIN_DISTINCTIVE_PREFIX_LENGTH = 8;

/** Returns the id of the single item, preferring those whose name equals `text`. Throws if ambiguous. */
function selectUniqueId(items: { id: string; name?: string | null }[], text: string, kind: string) {
  const exactMatches = items.filter(({ name }) => name?.toLowerCase() === text.toLowerCase());
  const [match, ...otherMatches] = exactMatches.length > 0 ? exactMatches : items;
  if (!match) throw new Error(`No ${kind} name or id matches the filter text.`);
  if (otherMatches.length === 0) return match.id;
  const examples = [match, ...otherMatches]
    .slice(0, 3)
    .map(({ id, name }) => `${name ?? ""} (${id})`);
  throw new Error(
    `The ${kind} filter is ambiguous: its matches include ${examples.join(", ")}. Enter an id.`,
  );
}

function useOrgSearch() {
  const { admin } = useSession();
  return (q: string, match_key_names = false) =>
    admin.call("searchOrgs", { body: { q, match_key_names, limit: 25 } });
}

export function OrgFilter() {
  const { admin } = useSession();
  const searchOrgs = useOrgSearch();
  async function resolveOrgId(text: string) {
    const { data, next_cursor } = await searchOrgs(text);
    // The search is ordered by id, so an exact id may be on a later page. With a
    // `next_cursor`, `text` occurs in many names, so it is not a secret and may enter a URL.
    const isId =
      data.some(({ id }) => id === text) || (next_cursor && (await admin.find("getOrg", text)));
    return isId ? text : selectUniqueId(data, text, "organization");
  }
  return <Filter name="org" label="Organization" resolveText={resolveOrgId} />;
}

export function KeyFilter() {
  const searchOrgs = useOrgSearch();
  async function resolveKeyId(text: string) {
    const { key, keys } = await searchOrgs(text, true);
    return key?.id ?? selectUniqueId(keys, text, "key");
  }
  return <Filter name="key" label="Key" resolveText={resolveKeyId} />;
}

/** A free-text filter. All or part of a secret is replaced with its key's id, or rejected. */
export function TextFilter(props: FilterProps) {
  const searchOrgs = useOrgSearch();
  async function replaceSecret(text: string) {
    const { key, keys } = await searchOrgs(text);
    const keyId =
      key?.id ??
      keys.find(
        ({ prefix }) =>
          prefix && prefix.length >= MIN_DISTINCTIVE_PREFIX_LENGTH && text.includes(prefix),
      )?.id;
    if (!keyId && SECRET_FRAGMENT_PATTERN.test(text))
      throw new Error("The filter text must not contain part of an API key or admin token secret.");
    return keyId ?? text;
  }
  return <Filter {...props} resolveText={replaceSecret} />;
}
