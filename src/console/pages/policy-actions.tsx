/** Create, edit and delete actions shared by plans, endpoints and origins. */
import type { ComponentChildren } from "preact";
import { formatDiffLines } from "../../api/diff.ts";
import type { EndpointBody, OriginBody, PlanBody } from "../../policy/schemas.ts";
import { NO_POLLING, useQuery } from "../loading.ts";
import { Action, Notices } from "../parts/action.tsx";
import { EditAction } from "../parts/editor.tsx";
import { Field } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Changes } from "../parts/layout.tsx";
import { useSession } from "../session.ts";

export interface PolicyKind<Body> {
  name: "Plan" | "Endpoint" | "Origin";
  canonicalizeBody(body: Body): Body;
  parseForm(values: FormValues): Body;
  renderFields(body: Body | undefined): ComponentChildren;
  /** Confirmation text that describes the effect of deletion. */
  deletionNotice: string;
}

export function useEndpoints() {
  const { admin } = useSession();
  return useQuery(() => Array.fromAsync(admin.listAll("listEndpoints", {})), [], NO_POLLING);
}

/** Renders a create action if `item` is undefined, otherwise edit and delete actions. */
export function PolicyActions<Body extends PlanBody | EndpointBody | OriginBody>({
  kind,
  item,
}: {
  kind: PolicyKind<Body>;
  item?: Body & { id: string };
}) {
  const { admin, canPerform, formatAmount } = useSession();
  if (!canPerform(`put${kind.name}`)) return null;
  const resourceName = kind.name.toLowerCase();
  const getResourceId = (values: FormValues) => item?.id ?? values.getRequiredValue("id");

  async function previewChanges(body: Body, values: FormValues) {
    const id = getResourceId(values);
    if (!item) await admin.assertIdAvailable(`get${kind.name}`, id);
    const { changes, effects, warnings } = await admin.call("checkPolicy", {
      body: { [`${resourceName}s`]: { [id]: body } },
    });
    const lines = changes.flatMap(({ before, after }) =>
      formatDiffLines(before, after, formatAmount),
    );
    const warningMessages = warnings.map(({ plan, message }) =>
      kind.name === "Plan" ? message : `On the plan ${plan}: ${message}`,
    );
    return (
      <>
        <h3>
          {changes.length > 0 ? "Nothing is saved yet. This will change:" : "This changes nothing."}
        </h3>
        <Changes lines={lines} />
        <Notices messages={[...effects.map(({ message }) => message), ...warningMessages]} />
      </>
    );
  }

  async function saveResource(body: Body, expected: object | undefined, values: FormValues) {
    const [id, operation] = [getResourceId(values), `put${kind.name}` as const];
    await (expected
      ? admin.call(operation, { id, body, expected })
      : admin.create(operation, id, body));
    return `Saved the ${resourceName} ${id}.`;
  }

  return (
    <>
      <EditAction<object, Body>
        label={item ? "Edit" : `New ${resourceName}`}
        title={item ? `Edit the ${resourceName} ${item.id}` : `New ${resourceName}`}
        variant={item ? "link" : "primary"}
        isWide={kind.name === "Plan"}
        resource={item}
        refetchResource={(values): Promise<object> =>
          admin.call(`get${kind.name}`, { id: getResourceId(values) })
        }
        toFormBody={(resource) => kind.canonicalizeBody(resource as Body)}
        parseForm={(values) => kind.canonicalizeBody(kind.parseForm(values))}
        previewChanges={previewChanges}
        saveResource={saveResource}
      >
        {(body) => (
          <>
            {!item && <Field name="id" label="Id" />}
            {kind.renderFields(body)}
          </>
        )}
      </EditAction>
      {item && (
        <Action
          label="Delete"
          title={`Delete the ${resourceName} ${item.id}?`}
          variant="link"
          isDestructive
          runAction={() =>
            admin
              .call(`delete${kind.name}`, { id: item.id, expected: item })
              .then(() => `Deleted the ${resourceName} ${item.id}.`)
          }
        >
          <p>{kind.deletionNotice}</p>
        </Action>
      )}
    </>
  );
}
