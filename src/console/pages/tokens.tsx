import type { Token } from "../../api/access.ts";
import { TOKEN_ROLES } from "../../api/roles.ts";
import { formatDateTime } from "../format.ts";
import { getParam } from "../hash-route.ts";
import { usePagedQuery } from "../loading.ts";
import { Action } from "../parts/action.tsx";
import { EditAction } from "../parts/editor.tsx";
import { Field, toChoices } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";
import { Badge, Heading } from "../parts/layout.tsx";
import { Secret } from "../parts/secret.tsx";
import { PagedTable } from "../parts/table.tsx";
import { useSession } from "../session.ts";
import { TextFilter } from "./admin-filters.tsx";

type TokenBody = Pick<Token, "name" | "role">;

const parseTokenForm = (values: FormValues): TokenBody => ({
  name: values.getRequiredValue("name"),
  role: values.getText("role") as Token["role"],
});

const TokenFields = ({ token }: { token?: TokenBody | undefined }) => (
  <>
    <Field name="name" label="Name" initial={token?.name} hint="The audit log shows it." />
    <Field
      name="role"
      label="Role"
      initial={token?.role ?? "viewer"}
      choices={toChoices(TOKEN_ROLES)}
      hint="A viewer only reads. Signup creates customers, support also lifts limits, billing also moves money."
    />
  </>
);

function TokenActions({ token }: { token: Token }) {
  const { admin, actor } = useSession();
  const { id, name } = token;
  return (
    <>
      <EditAction
        label="Edit"
        title={`Edit the token ${name}`}
        variant="link"
        resource={token}
        refetchResource={() => admin.call("getToken", { id })}
        toFormBody={({ name, role }) => ({ name, role })}
        parseForm={parseTokenForm}
        saveResource={async (body, expected = token) => {
          await admin.call("patchToken", { id, body, expected });
          return `Saved ${body.name}.`;
        }}
      >
        {(body) => <TokenFields token={body} />}
      </EditAction>
      <Action
        label="Revoke"
        title={`Revoke the token ${name}?`}
        variant="link"
        isDestructive
        runAction={() => admin.call("revokeToken", { id }).then(() => `Revoked ${name}.`)}
      >
        <p>
          It stops working immediately and permanently.{" "}
          {id === actor.token_id && "You are signed in with it."}
        </p>
      </Action>
    </>
  );
}

export function Tokens() {
  const { admin } = useSession();
  const q = getParam("q");
  const pages = usePagedQuery(
    "page",
    (cursor) => admin.call("listTokens", { query: { q, cursor, limit: 25 } }),
    [q],
  );
  async function createToken(values: FormValues) {
    const body = parseTokenForm(values);
    return <Secret secret={(await admin.call("createToken", { body })).secret} />;
  }
  const createAction = (
    <Action
      label="New token"
      title="New admin token"
      submit="Create"
      variant="primary"
      runAction={createToken}
    >
      <TokenFields />
    </Action>
  );
  return (
    <>
      <Heading
        title="Admin tokens"
        note="Give each person and program its own."
        actions={createAction}
      />
      <section class="card">
        <TextFilter name="q" label="Search by name" />
        <PagedTable
          pages={pages}
          empty={q ? "No token matches." : "No named tokens yet. Only ADMIN_TOKEN can sign in."}
          columns={{
            Name: (token) => <strong>{token.name}</strong>,
            Id: (token) => <code class="muted">{token.id}</code>,
            Role: (token) => token.role,
            Created: (token) => formatDateTime(token.created_at),
            ">": (token) =>
              token.revoked_at ? <Badge>revoked</Badge> : <TokenActions token={token} />,
          }}
        />
      </section>
    </>
  );
}
