import { describeUsage } from "../../display/format.ts";
import { canonicalizeEndpoint } from "../../policy/canonical.ts";
import type { EndpointBody } from "../../policy/schemas.ts";
import { listRequiredScopes, toScopeField } from "../../policy/scopes.ts";
import { METERS } from "../../policy/units.ts";
import { BOOLEAN_CHOICES, Field, toChoices } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import type { PolicyKind } from "./policy-actions.tsx";

function EndpointFields({ endpoint }: { endpoint: EndpointBody | undefined }) {
  return (
    <>
      <Field
        name="path"
        label="Path"
        initial={endpoint?.path}
        hint="Such as /v1/users/{id}. A final * matches the rest."
      />
      <Field name="method" label="Method" initial={endpoint?.method} hint="Empty for any method." />
      <Field
        name="scope"
        label="Scope"
        initial={listRequiredScopes(endpoint).join(" ")}
        hint="The scopes that a scoped key needs, separated by spaces. Optional."
      />
      <Field
        name="require_idempotency_key"
        label="Require Idempotency-Key"
        initial={endpoint?.require_idempotency_key}
        choices={BOOLEAN_CHOICES}
        hint="A write without the header gets 422."
      />
      <Field
        name="cost"
        label="Cost"
        initial={endpoint?.cost ?? 1}
        hint="How much one request counts against limits. 0 is exempt."
      />
      <Field
        name="public_plan"
        label="Public plan"
        initial={endpoint?.public_plan}
        hint="Accepts requests without a key, under this plan. Optional."
      />
      <Field
        name="always_by_address"
        label="Always by address"
        initial={endpoint?.always_by_address}
        choices={BOOLEAN_CHOICES}
        hint="For a login: a valid key does not lift the public plan's limits."
      />
      <Field
        name="origin"
        label="Origin"
        initial={endpoint?.origin}
        hint="files is the setting ORIGIN_FILES_URL. Optional."
      />
      <Field
        name="timeout_seconds"
        label="Timeout"
        initial={endpoint?.timeout_seconds}
        hint="Seconds to wait for the origin's headers. Optional."
      />
      <Field
        name="shared"
        label="Shared"
        initial={endpoint?.shared}
        choices={BOOLEAN_CHOICES}
        hint="Its responses are the same for every customer."
      />
      <Field
        name="meter"
        label="Meter"
        initial={endpoint?.meter}
        choices={[["", "none"], ...toChoices(METERS)]}
        hint="Where a request's usage is read from."
      />
      <Field
        name="reserve"
        label="Reserve"
        initial={describeUsage(endpoint?.reserve)}
        hint="What a metered request reserves, such as rows=10000."
      />
      <Field
        name="include_usage"
        label="Request stream usage"
        initial={endpoint?.include_usage ?? true}
        choices={BOOLEAN_CHOICES}
        hint="Turn off for a model server that rejects stream_options."
      />
    </>
  );
}

const parseEndpointForm = (values: FormValues): EndpointBody => ({
  path: values.getText("path"),
  method: values.getOptional("method"),
  scope: toScopeField(values.getText("scope").match(/\S+/g) ?? []) ?? null,
  require_idempotency_key: values.getBoolean("require_idempotency_key"),
  cost: values.getNumber("cost"),
  public_plan: values.getOptional("public_plan"),
  always_by_address: values.getBoolean("always_by_address"),
  origin: values.getOptional("origin"),
  timeout_seconds: values.getOptionalNumber("timeout_seconds"),
  shared: values.getBoolean("shared"),
  meter: values.getOptional("meter") as EndpointBody["meter"],
  reserve: values.getOptional("reserve") ? values.getUsage("reserve") : null,
  include_usage: values.getBoolean("include_usage"),
});

export const ENDPOINT_KIND: PolicyKind<EndpointBody> = {
  name: "Endpoint",
  canonicalizeBody: canonicalizeEndpoint,
  parseForm: parseEndpointForm,
  renderFields: (endpoint) => <EndpointFields endpoint={endpoint} />,
  deletionNotice:
    "Its requests will go to a wider endpoint that matches them, or else be treated as unlisted.",
};
