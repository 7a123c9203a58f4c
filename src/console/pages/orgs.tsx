import { useEffect } from "preact/hooks";
import type { OrgStatus } from "../../api/customers.ts";
import { ORG_STATUSES } from "../../api/enums.ts";
import type { OperationResult } from "../../api/operations.ts";
import { getKeyState } from "../../display/format.ts";
import { formatDateTime } from "../format.ts";
import { createHref, getCurrentPath, getParam, setParams } from "../hash-route.ts";
import { useDebouncedValue, usePagedQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { Field, toChoices } from "../parts/fields.tsx";
import { Filter, SearchBox } from "../parts/filters.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Heading } from "../parts/layout.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useDraftText } from "../parts/url-text.ts";
import { useSession } from "../session.ts";
import { TextFilter } from "./admin-filters.tsx";
import { KeyLink, OrgLink } from "./links.tsx";
import { PlanField, Status } from "./org-fields.tsx";

type SearchResult = OperationResult<"searchOrgs">;

/**
 * `searchText` may be a secret, so the URL gets only a key ID, or text that occurs in an
 * organization's name or ID.
 */
function getUrlSafeQuery(searchText: string, { data, key }: SearchResult): string | undefined {
  const isInName = data.some(({ id, name }) =>
    `${id}\n${name}`.toLowerCase().includes(searchText.trim().toLowerCase()),
  );
  return key?.id ?? (isInName ? searchText : undefined);
}

function MatchedKeyNotice({ apiKey: key }: { apiKey: NonNullable<SearchResult["key"]> }) {
  const expiresAt = key.secret_expires_at;
  const isExpired = expiresAt && Date.parse(expiresAt) <= Date.now();
  return (
    <p class="notice">
      This is the key <KeyLink org={key.org} id={key.id} name={key.name} />, which is{" "}
      {getKeyState(key, Date.now())}.
      {expiresAt &&
        ` The secret is an old one, and ${isExpired ? "stopped" : "stops"} working on ${formatDateTime(expiresAt)}.`}
    </p>
  );
}

export function Orgs() {
  const { admin, canPerform } = useSession();
  // The draft may be a secret, so it overrides the URL until the next navigation.
  const [draft, setDraft] = useDraftText();
  const debouncedDraft = useDebouncedValue(draft);
  const urlText = getParam("q") ?? "";
  const body = {
    q: draft === undefined ? urlText : (debouncedDraft ?? urlText),
    plan: getParam("plan"),
    status: getParam("status") as OrgStatus | undefined,
  };
  const pages = usePagedQuery(
    "page",
    (cursor) => admin.call("searchOrgs", { body: { ...body, cursor, limit: 25 } }),
    [body],
  );
  const { value, isStale: isBusy } = pages;
  useEffect(() => {
    if (
      draft === body.q &&
      value &&
      !isBusy &&
      getCurrentPath()[0] === "orgs" &&
      !getCurrentPath()[1]
    )
      setParams({ q: getUrlSafeQuery(body.q, value) });
  }, [value, isBusy, draft]);

  function handleSearchInput(text: string) {
    setDraft(text);
    setParams({ page: undefined });
  }

  async function createOrg(values: FormValues) {
    const id = values.getText("id");
    await admin.create("putOrg", id, {
      plan: values.getRequiredValue("plan"),
      name: values.getOptional("name"),
    });
    location.hash = createHref(["orgs", id]);
    return `Created ${id}.`;
  }

  const createAction = canPerform("putOrg") && (
    <Action
      label="New organization"
      title="New organization"
      submit="Create"
      variant="primary"
      runAction={createOrg}
    >
      <Field name="id" label="Id" hint="Your own id for this customer. It cannot be changed." />
      <Field name="name" label="Name" />
      <PlanField />
    </Action>
  );
  return (
    <>
      <Heading title="Organizations" actions={createAction} />
      <section class="card">
        <div class="filters">
          <SearchBox
            label="Search by name, id or API key"
            value={draft ?? urlText}
            onInput={handleSearchInput}
          />
          <TextFilter name="plan" label="Plan" />
          <Filter
            name="status"
            label="Status"
            choices={[["", "Any"], ...toChoices(ORG_STATUSES)]}
          />
        </div>
        {value?.key && <MatchedKeyNotice apiKey={value.key} />}
        {!value?.key &&
          value?.keys.map((key) => (
            <p key={key.id} class="notice">
              The prefix matches the key <KeyLink org={key.org} id={key.id} name={key.name} /> of{" "}
              <OrgLink org={key.org} />, which is {getKeyState(key, Date.now())}.
            </p>
          ))}
        <PagedTable
          pages={pages}
          columns={{
            Name: (org) => (
              <>
                <OrgLink org={org.id} org_name={org.name} />{" "}
                {org.name && <code class="muted">{org.id}</code>}
              </>
            ),
            Plan: (org) => org.plan,
            Status: (org) => <Status org={org} />,
          }}
          empty={
            Object.values(body).some(Boolean) ? (
              "Nothing matches. Try part of a name, or the first characters of a key."
            ) : (
              <>
                No organizations yet. Create one, or bring your customers in with{" "}
                <code>weir import</code>.
              </>
            )
          }
        />
      </section>
    </>
  );
}
