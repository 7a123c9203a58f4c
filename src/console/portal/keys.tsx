import { useState } from "preact/hooks";
import type { CustomerKey } from "../../api/portal.ts";
import { getKeyPrefix } from "../../policy/key-format.ts";
import { createHref, setParams } from "../hash-route.ts";
import {
  SLOW_POLL_INTERVAL_MS,
  useDebouncedValue,
  useIsSearchable,
  usePagedQuery,
} from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { useAmountFormatter } from "../parts/currency.ts";
import { SearchBox } from "../parts/filters.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { parseCommonKeyFields, pickEditedFields } from "../parts/key-form.tsx";
import {
  describeKeyScopes,
  formatLastUse,
  KeyState,
  listKeyRestrictions,
  RotateAndRevoke,
} from "../parts/keys.tsx";
import { Heading } from "../parts/layout.tsx";
import { Secret } from "../parts/secret.tsx";
import { PagedTable } from "../parts/table.tsx";
import { KeyFields, parseNewKeyFields } from "./key-fields.tsx";
import { usePortalSession } from "./session.ts";

/** A search is sent in a URL, so a pasted secret is truncated to the prefix that identifies its key. */
function toSearchQuery(text: string): string | undefined {
  const secret = /(?<![\w+/=-])(?!key_)(?=[\w+/=-]*\d)[\w+/=-]{24,}/.exec(text)?.[0];
  return secret ? getKeyPrefix(secret) : text.trim() || undefined;
}

function KeyActions({ apiKey }: { apiKey: CustomerKey }) {
  const { client } = usePortalSession();
  const { id } = apiKey;
  const displayName = apiKey.name || id;
  async function saveKey(values: FormValues) {
    const body = pickEditedFields(parseCommonKeyFields(values), apiKey);
    const { name } = await client.call("patchKey", { id, body });
    return `Saved ${name || id}.`;
  }
  return (
    <>
      <Action
        label="Edit"
        title={`Edit ${displayName}`}
        variant="link"
        submit="Save"
        runAction={saveKey}
      >
        <KeyFields apiKey={apiKey} />
      </Action>
      <RotateAndRevoke
        displayName={displayName}
        rotateKey={(body) => client.call("rotateKey", { id, body })}
        revokeKey={() => client.call("revokeKey", { id })}
      />
    </>
  );
}

function KeyList() {
  const { client, canPerform } = usePortalSession();
  const formatAmount = useAmountFormatter();
  // The search text is not stored in the page's URL, since it may be a secret.
  const [searchText, setSearchText] = useState("");
  const q = useDebouncedValue(toSearchQuery(searchText));
  const pages = usePagedQuery(
    "page",
    (cursor) => client.call("listKeys", { query: { q, cursor, limit: 20 } }),
    [q],
    SLOW_POLL_INTERVAL_MS,
  );
  const isSearchable = useIsSearchable(pages);
  function searchKeys(text: string) {
    setSearchText(text);
    setParams({ page: undefined });
  }
  return (
    <section class="card">
      {isSearchable && <SearchBox label="Find a key" value={searchText} onInput={searchKeys} />}
      <PagedTable
        pages={pages}
        empty={q ? "No key matches." : "No keys yet. Create one to use the API."}
        columns={{
          Name: ({ id, name }) =>
            canPerform("getLimits") ? (
              <a href={createHref(["overview"], { key: id })}>{name || id}</a>
            ) : (
              <span>{name || id}</span>
            ),
          Secret: ({ prefix }) => prefix && <code>{prefix}…</code>,
          Scopes: describeKeyScopes,
          Restrictions: (key) => listKeyRestrictions(key, formatAmount).join(" · "),
          "Last used": formatLastUse,
          State: (key) => <KeyState apiKey={key} />,
          ">": (key) => !key.revoked_at && canPerform("patchKey") && <KeyActions apiKey={key} />,
        }}
      />
    </section>
  );
}

export function KeysPage() {
  const { client, canPerform, max_keys } = usePortalSession();
  async function createKey(values: FormValues) {
    const { secret } = await client.call("createKey", { body: parseNewKeyFields(values) });
    return <Secret secret={secret} />;
  }
  const createAction = canPerform("createKey") && (
    <Action
      label="Create key"
      title="Create a key"
      variant="primary"
      submit="Create"
      runAction={createKey}
    >
      <KeyFields />
    </Action>
  );
  return (
    <>
      <Heading
        title="Keys"
        note={`Your plan's limit on keys is ${max_keys}.`}
        actions={createAction}
      />
      {canPerform("listKeys") && <KeyList />}
    </>
  );
}
