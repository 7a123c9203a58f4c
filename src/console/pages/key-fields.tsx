import { useState } from "preact/hooks";
import type { KeyFields } from "../../api/customers.ts";
import type { Override } from "../../policy/schemas.ts";
import { BOOLEAN_CHOICES, Field, MetadataField } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { KeyRestrictionFields, parseCommonKeyFields, toNullIfEmpty } from "../parts/key-form.tsx";
import { QueryBoundary } from "../parts/layout.tsx";
import { parseRows, Rows } from "../parts/rows.tsx";
import { useEndpoints } from "./policy-actions.tsx";
import { UnitOptions } from "./unit-options.tsx";

function parseOverride(values: FormValues, index: number): Override {
  const prefix = `overrides[${index}]`;
  return {
    name: values.getText(`${prefix}.name`),
    limit: values.getNumber(`${prefix}.limit`),
    endpoint: values.getOptional(`${prefix}.endpoint`) ?? undefined,
    expires_at: values.getOptional(`${prefix}.expires_at`) ?? undefined,
    raise_only: values.getBoolean(`${prefix}.raise_only`) || undefined,
  };
}

function OverrideFields({ override, index }: { override: Override | undefined; index: number }) {
  const prefix = `overrides[${index}]`;
  return (
    <>
      <Field name={`${prefix}.name`} label="Plan's limit" initial={override?.name} />
      <Field name={`${prefix}.limit`} label="New size" initial={override?.limit} />
      <Field
        name={`${prefix}.endpoint`}
        label="Endpoint"
        initial={override?.endpoint}
        hint="Optional"
      />
      <Field
        name={`${prefix}.expires_at`}
        label="Until"
        initial={override?.expires_at}
        hint="Such as 2030-01-31 (UTC)"
      />
      <Field
        name={`${prefix}.raise_only`}
        label="Only raises"
        initial={override?.raise_only}
        choices={BOOLEAN_CHOICES}
      />
    </>
  );
}

export const parseKeyForm = (values: FormValues): KeyFields => ({
  ...parseCommonKeyFields(values),
  scopes: values.getBoolean("is_scoped") ? values.getAll("scope") : null,
  expires_at: values.getOptional("expires_at"),
  metadata: values.getJson("metadata"),
  enabled: values.getBoolean("enabled"),
  overrides: toNullIfEmpty(parseRows(values, "overrides", (index) => parseOverride(values, index))),
});

export function pickKeyFields({
  name,
  scopes,
  daily_cap,
  expires_at,
  allowed_ips,
  metadata,
  enabled,
  limits,
  overrides,
}: KeyFields): KeyFields {
  return { name, scopes, daily_cap, expires_at, allowed_ips, metadata, enabled, limits, overrides };
}

/**
 * The key's current scopes render before the endpoints have loaded, so that an early save keeps
 * them.
 */
function Scopes({ currentScopes }: { currentScopes: string[] }) {
  const endpoints = useEndpoints();
  const knownScopes = new Set(endpoints.value?.flatMap(({ scope }) => scope ?? []));
  const allScopes = [...new Set([...currentScopes, ...[...knownScopes].sort()])];
  return (
    <fieldset class="scopes" aria-label="Scopes">
      {allScopes.map((scope) => (
        <label key={scope} class="check">
          <input
            type="checkbox"
            name="scope"
            value={scope}
            defaultChecked={currentScopes.includes(scope)}
          />
          {scope}
          {endpoints.value && !knownScopes.has(scope) && (
            <small class="muted">No endpoint needs it.</small>
          )}
        </label>
      ))}
      <QueryBoundary from={endpoints}>
        {() => allScopes.length === 0 && <small class="muted">No endpoint has a scope yet.</small>}
      </QueryBoundary>
    </fieldset>
  );
}

export function KeyForm({ apiKey: key }: { apiKey?: KeyFields | undefined }) {
  const [isScoped, setScoped] = useState(Boolean(key?.scopes));
  return (
    <>
      <Field name="name" label="Name" initial={key?.name} hint="Such as Production." />
      <Field
        name="is_scoped"
        label="Reaches"
        initial={isScoped}
        choices={[
          ["false", "Everything"],
          ["true", "Only chosen scopes"],
        ]}
        hint={
          isScoped ? "It also reaches every listed endpoint that requires no scope." : undefined
        }
        onChange={(value) => setScoped(value === "true")}
      />
      {isScoped && <Scopes currentScopes={key?.scopes ?? []} />}
      <UnitOptions />
      <KeyRestrictionFields apiKey={key} canSetExpiry />
      <Rows
        name="overrides"
        legend="Overrides"
        itemName="key override"
        initial={key?.overrides ?? []}
      >
        {(override, index) => <OverrideFields override={override} index={index} />}
      </Rows>
      <MetadataField initial={key?.metadata} />
      <Field
        name="enabled"
        label="Enabled"
        initial={key?.enabled ?? true}
        choices={BOOLEAN_CHOICES}
      />
    </>
  );
}
