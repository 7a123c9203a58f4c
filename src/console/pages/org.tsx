import type { Org, OrgStatus } from "../../api/customers.ts";
import { ORG_STATUSES } from "../../api/enums.ts";
import { createHref, getParam } from "../hash-route.ts";
import { useQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { Field, MetadataField, toChoices } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Heading, QueryBoundary } from "../parts/layout.tsx";
import { Statements } from "../parts/statements.tsx";
import { useSession } from "../session.ts";
import { getSelectedRange } from "../time-range.ts";
import { OrgBilling } from "./org-billing.tsx";
import { OrgEdit, PlanField, Status } from "./org-fields.tsx";
import { OrgKeys } from "./org-keys.tsx";
import { OrgLimits } from "./org-limits.tsx";
import { LiftAction } from "./org-overrides.tsx";
import { getOverrideChanges, previewPlanChange } from "./plan-change.tsx";
import { LimitRequests, OpenPortalAction } from "./portal-actions.tsx";
import { Traffic } from "./traffic.tsx";

const parseOrgForm = (values: FormValues) => ({
  name: values.getOptional("name"),
  plan: values.getRequiredValue("plan"),
  status: values.getText("status") as OrgStatus,
  metadata: values.getJson<Org["metadata"]>("metadata"),
});

function OrgActions({ org }: { org: Org }) {
  const { admin, canPerform } = useSession();
  const displayName = org.name || org.id;
  const isSuspended = org.status === "suspended";
  const actionLabel = isSuspended ? "Resume" : "Suspend";
  async function toggleSuspension() {
    const { status } = await admin.call("patchOrg", {
      id: org.id,
      body: { status: isSuspended ? "active" : "suspended" },
      expected: org,
    });
    return `${displayName} is ${status}.`;
  }
  return (
    <>
      <Action
        label={actionLabel}
        title={`${actionLabel} ${displayName}?`}
        isDestructive={!isSuspended}
        runAction={toggleSuspension}
      >
        <p>
          Within 5 seconds, its requests will{" "}
          {isSuspended ? "be admitted again" : "get 403. Its keys and balance are kept"}.
        </p>
      </Action>
      <OrgEdit
        label="Change plan"
        title="Change plan or details"
        org={org}
        fields={["name", "plan", "status", "metadata"]}
        parseForm={parseOrgForm}
        previewChanges={({ plan }, base) =>
          previewPlanChange(admin, base, plan ?? base.plan, canPerform("liftOrg"))
        }
        getReviewedFields={(base, values) => getOverrideChanges(admin, base, values)}
      >
        {(body) => (
          <>
            <Field name="name" label="Name" initial={body?.name} />
            <PlanField initial={body?.plan} />
            <Field
              name="status"
              label="Status"
              initial={body?.status}
              choices={toChoices(ORG_STATUSES)}
              hint="Only an active organization's requests are admitted."
            />
            <MetadataField initial={body?.metadata} />
          </>
        )}
      </OrgEdit>
    </>
  );
}

export function OrgPage({ id }: { id: string }) {
  const { admin, canPerform } = useSession();
  const key = getParam("key");
  return (
    <QueryBoundary from={useQuery(() => admin.call("getOrg", { id }), [id])}>
      {(org) => (
        <>
          <Heading
            title={org.name || org.id}
            note={
              <>
                <code>{org.id}</code> on the plan{" "}
                <a href={createHref(["plans", org.plan])}>{org.plan}</a> <Status org={org} />
                {canPerform("getUsage") && (
                  <>
                    {" · "}
                    <a href={createHref(["usage"], { org: id })}>Its usage</a>
                    {" · "}
                    <a href={createHref(["audit"], { org: id })}>Its changes</a>
                  </>
                )}
              </>
            }
            actions={
              <>
                {canPerform("createPortalSession") && <OpenPortalAction org={org} />}
                {canPerform("patchOrg") && <OrgActions org={org} />}
                {canPerform("liftOrg") && <LiftAction org={org} />}
              </>
            }
          />
          {key && (
            <p class="notice">
              Limits and keys are shown for <code>{key}</code> alone.{" "}
              <a href={createHref(["orgs", id])}>Show all keys</a>
            </p>
          )}
          {canPerform("listLimitRequests") && <LimitRequests orgId={id} />}
          {canPerform("getCounters") && <OrgLimits org={org} keyId={key} />}
          {canPerform("getUsage") && <Traffic org={id} range={getSelectedRange("24 hours")} />}
          <OrgKeys id={id} keyId={key} />
          {canPerform("getBalance") && <OrgBilling org={org} />}
          {canPerform("listStatements") && (
            <Statements loadPage={(query) => admin.call("listStatements", { id, query })} />
          )}
        </>
      )}
    </QueryBoundary>
  );
}
