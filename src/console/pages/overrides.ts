/** Edits the overrides of an organization or a key without overwriting a concurrent edit. */

import type { WeirClient } from "../../client/client.ts";
import type { Override } from "../../policy/schemas.ts";
import { filterActiveOverrides } from "../../policy/terms.ts";
import { formatCount, formatDateTime } from "../format.ts";
import { refreshAllQueries } from "../loading.ts";
import { isJsonEqual } from "../merge.ts";
import type { Choices } from "../parts/fields.tsx";
import type { FormValues } from "../parts/form-values.ts";

export const DURATION_CHOICES: Choices = [
  ["24", "24 hours"],
  ["1", "1 hour"],
  ["168", "7 days"],
  ["720", "30 days"],
  ["", "Until removed"],
];

export const KEEP_EXPIRY = "keep";

/** `edited` is the override whose expiry is kept if `KEEP_EXPIRY` is selected. */
export function parseExpiry(values: FormValues, edited?: Override): string | null {
  if (values.getText("until") === KEEP_EXPIRY) return edited?.expires_at ?? null;
  const hours = Number(values.getText("until"));
  return hours ? new Date(Date.now() + hours * 3_600_000).toISOString() : null;
}

export const describeExpiry = ({ expires_at }: Override) =>
  expires_at ? formatDateTime(expires_at) : "removed";

/** Throws if the active overrides of the limit `name`, or of any limit, differ between the lists. */
export function assertOverridesUnchanged(seen: Override[], current: Override[], name?: string) {
  const now = Date.now();
  const selectOverrides = (overrides: Override[]) =>
    filterActiveOverrides(overrides, now).filter((override) => !name || override.name === name);
  if (isJsonEqual(selectOverrides(seen), selectOverrides(current))) return;
  const descriptions = selectOverrides(current).map(
    (override) =>
      `${override.name} ${formatCount(override.limit)} until ${describeExpiry(override)}`,
  );
  refreshAllQueries();
  throw new Error(
    `The overrides were edited concurrently, so nothing was saved. They are now: ${descriptions.join("; ") || "none"}. Cancel to load the current version.`,
  );
}

/** Reads the overrides of the key `keyId`, or else of `orgId`. `saveOverrides` sends If-Match. */
export async function fetchOverrides(admin: WeirClient, orgId: string, keyId?: string) {
  const org = await admin.call("getOrg", { id: orgId });
  const key = keyId ? await admin.call("getKey", { id: keyId }) : undefined;
  return {
    org,
    key,
    overrides: (key ?? org).overrides ?? [],
    saveOverrides: (overrides: Override[]): Promise<unknown> =>
      key
        ? admin.call("patchKey", { id: key.id, body: { overrides }, expected: key })
        : admin.call("patchOrg", { id: orgId, body: { overrides }, expected: org }),
  };
}
