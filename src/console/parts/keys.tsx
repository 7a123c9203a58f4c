/** The parts of a key list that the console and the portal share. */
import type { Key } from "../../api/customers.ts";
import { describeLimit, describeScopes, getKeyState } from "../../display/format.ts";
import { formatDateTime } from "../format.ts";
import { Action } from "./action.tsx";
import { type Choices, Field } from "./fields.tsx";
import type { FormValues } from "./form-values.ts";
import { Badge } from "./layout.tsx";
import { Secret } from "./secret.tsx";

const GRACE_SECONDS: Choices = [
  ["86400", "24 hours"],
  ["0", "0 seconds: it has leaked"],
  ["3600", "1 hour"],
  ["604800", "7 days"],
];

interface SecretActionsProps {
  displayName: string;
  rotateKey(body: { grace_seconds: number }): Promise<{ secret: string }>;
  revokeKey(): Promise<unknown>;
}

export function RotateAndRevoke({ displayName, rotateKey, revokeKey }: SecretActionsProps) {
  async function submitRotation(values: FormValues) {
    const { secret } = await rotateKey({ grace_seconds: values.getNumber("grace_seconds") });
    return <Secret secret={secret} />;
  }
  return (
    <>
      <Action
        label="Rotate"
        title={`Rotate ${displayName}?`}
        variant="link"
        runAction={submitRotation}
      >
        <Field
          name="grace_seconds"
          label="The old secret keeps working for"
          choices={GRACE_SECONDS}
        />
      </Action>
      <Action
        label="Revoke"
        title={`Revoke ${displayName}?`}
        variant="link"
        isDestructive
        runAction={() => revokeKey().then(() => `Revoked ${displayName}.`)}
      >
        <p>Every request with this key will be rejected within 5 seconds. This cannot be undone.</p>
      </Action>
    </>
  );
}

export function KeyState({ apiKey }: { apiKey: Parameters<typeof getKeyState>[0] }) {
  const state = getKeyState(apiKey, Date.now());
  return <Badge tone={state === "active" ? "good" : "plain"}>{state}</Badge>;
}

type KeyRestrictions = Pick<Key, "daily_cap" | "allowed_ips" | "limits"> & {
  expires_at?: string | null;
};

export const listKeyRestrictions = (
  { daily_cap, expires_at, allowed_ips, limits }: KeyRestrictions,
  formatAmount: (millionths: number) => string,
) =>
  [
    daily_cap !== null && `${formatAmount(daily_cap)} a day`,
    expires_at && `until ${formatDateTime(expires_at)}`,
    allowed_ips && `from ${allowed_ips.join(", ")}`,
    ...(limits ?? []).map(describeLimit),
  ].filter((text) => typeof text === "string");

export const describeKeyScopes = ({ scopes }: Pick<Key, "scopes">) =>
  scopes?.length === 0 ? "only endpoints without a scope" : describeScopes(scopes);

export const formatLastUse = ({ last_used_at }: Pick<Key, "last_used_at">) =>
  last_used_at ? formatDateTime(last_used_at) : "Not recorded";
