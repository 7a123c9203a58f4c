import type { Key } from "../../api/customers.ts";
import { describeOverride } from "../../display/format.ts";
import { getParam } from "../hash-route.ts";
import { useIsSearchable, usePagedQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { EditAction } from "../parts/editor.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { pickEditedFields } from "../parts/key-form.tsx";
import {
  describeKeyScopes,
  formatLastUse,
  KeyState,
  listKeyRestrictions,
  RotateAndRevoke,
} from "../parts/keys.tsx";
import { Card } from "../parts/layout.tsx";
import { Secret } from "../parts/secret.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { TextFilter } from "./admin-filters.tsx";
import { KeyForm, parseKeyForm, pickKeyFields } from "./key-fields.tsx";
import { KeyLink } from "./links.tsx";

function KeyActions({ apiKey: key }: { apiKey: Key }) {
  const { admin } = useSession();
  const { id } = key;
  const displayName = key.name || id;
  return (
    <>
      <EditAction
        label="Edit"
        title={`Edit ${displayName}`}
        variant="link"
        resource={key}
        refetchResource={() => admin.call("getKey", { id })}
        toFormBody={pickKeyFields}
        parseForm={parseKeyForm}
        isReviewConditional
        previewChanges={async ({ expires_at }, _values, base = key) =>
          expires_at && expires_at !== base.expires_at && Date.parse(expires_at) <= Date.now() ? (
            <p class="notice">The expiry is in the past, so the key stops working when you save.</p>
          ) : undefined
        }
        saveResource={(body, expected) =>
          admin
            .call("patchKey", { id, body: pickEditedFields(body, expected ?? key), expected })
            .then(() => `Saved ${body.name || id}.`)
        }
      >
        {(body) => <KeyForm apiKey={body} />}
      </EditAction>
      <RotateAndRevoke
        displayName={displayName}
        rotateKey={(body) => admin.call("rotateKey", { id, body, expected: key })}
        revokeKey={() => admin.call("revokeKey", { id })}
      />
    </>
  );
}

export function OrgKeys({ id, keyId }: { id: string; keyId: string | undefined }) {
  const { admin, canPerform, formatAmount } = useSession();
  const q = keyId ?? getParam("key_name");
  const pages = usePagedQuery(
    "keys",
    (cursor) => admin.call("listOrgKeys", { id, query: { q, cursor, limit: 10 } }),
    [q],
  );

  const isSearchable = useIsSearchable(pages, q);

  const createKey = async (values: FormValues) => (
    <Secret secret={(await admin.call("createKey", { id, body: parseKeyForm(values) })).secret} />
  );
  const createAction = canPerform("createKey") && (
    <Action label="Create key" title="Create a key" submit="Create" runAction={createKey}>
      <KeyForm />
    </Action>
  );
  return (
    <Card title="Keys" actions={createAction}>
      {!keyId && isSearchable && (
        <TextFilter name="key_name" label="Filter by name" pageParam="keys" />
      )}
      <PagedTable
        pages={pages}
        empty={
          q ? "No key matches." : "No keys yet. Create one, so that this customer can use the API."
        }
        columns={{
          Name: (key) => <KeyLink org={id} id={key.id} name={key.name} />,
          Secret: (key) => key.prefix && <code>{key.prefix}…</code>,
          Scopes: describeKeyScopes,
          Bounds: (key) =>
            [
              ...listKeyRestrictions(key, formatAmount),
              ...(key.overrides ?? []).map(describeOverride),
            ].join(" · "),
          "Last used": formatLastUse,
          State: (key) => <KeyState apiKey={key} />,
          ">": (key) => !key.revoked_at && canPerform("revokeKey") && <KeyActions apiKey={key} />,
        }}
      />
    </Card>
  );
}
