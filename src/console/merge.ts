/** Three-way merge of two edits with a common base. */

import { formatDiffLines } from "../api/diff.ts";
import { describeLimit, describePrice } from "../display/format.ts";
import type { LimitBody, PlanBody } from "../policy/schemas.ts";

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** Ignores key order, and treats null as absent. */
const serializeValue = (root: unknown) =>
  JSON.stringify(root ?? null, (_, value: unknown) =>
    isObject(value)
      ? Object.fromEntries(
          Object.entries(value)
            .filter(([, fieldValue]) => fieldValue !== null)
            .sort(([a], [b]) => (a < b ? -1 : 1)),
        )
      : value,
  );

export const isJsonEqual = (a: unknown, b: unknown) => serializeValue(a) === serializeValue(b);

/** Maps that are omitted when their last entry is removed. */
const OPTIONAL_MAP_FIELDS = ["prices", "models", "per_million", "metadata"];

type Limit = { name: string; endpoint?: string };
type AmountFormatter = (millionths: number) => string;

function describeConflict(
  path: string[],
  value: unknown,
  local: unknown,
  formatAmount: AmountFormatter,
): string {
  const [rootField, id = ""] = path;
  if (rootField === "prices") {
    const price = (local as PlanBody).prices?.[id];
    return `price of ${id}: yours was ${price === undefined ? "removed" : describePrice(price, formatAmount)}`;
  }
  const field = path.at(-1) ?? "";
  const text =
    rootField === "limit"
      ? value && describeLimit(value as LimitBody)
      : formatDiffLines(null, { [field]: value }, formatAmount)[0]?.slice(`+ ${field}: `.length);
  return `${path.join(" ")}: yours was ${text ?? "removed"}`;
}

/** Indexes each version's limits by name, qualified by endpoint if the name is duplicated. */
function indexLimitsByName(versions: Limit[][]) {
  const isDuplicateName = (name: string) =>
    versions.some((limits) => limits.filter((limit) => limit.name === name).length > 1);
  const getLimitId = ({ name, endpoint }: Limit) =>
    isDuplicateName(name) && endpoint ? `${name} on ${endpoint}` : name;
  return versions.map((limits) =>
    Object.fromEntries(limits.map((limit) => [getLimitId(limit), limit])),
  );
}

/**
 * On a conflict, the value from `remote` is kept and the one from `local` is reported in
 * `conflicts`.
 */
export function mergeEdits<Body>(
  base: Body,
  local: Body,
  remote: Body,
  formatAmount: AmountFormatter,
) {
  const conflicts = new Set<string>();
  function mergeValues(path: string[], ...versions: unknown[]): unknown {
    const [baseValue, localValue, remoteValue] = versions;
    if (isJsonEqual(baseValue, localValue)) return remoteValue;
    if (isJsonEqual(baseValue, remoteValue) || isJsonEqual(localValue, remoteValue))
      return localValue;
    if (path.at(-1) === "limits")
      return Object.values(
        Object(
          mergeValues(
            ["limit"],
            ...indexLimitsByName(versions.map((limits) => (limits ?? []) as Limit[])),
          ),
        ),
      );
    // A limit is merged atomically: one edit's size with the other's window would be a limit that
    // neither edit specified.
    const isOneLimit = path[0] === "limit" && path.length > 1;
    const isMap = OPTIONAL_MAP_FIELDS.includes(path.at(-1) ?? "");
    const [localFields, remoteFields] = [localValue, remoteValue].map((value) =>
      isMap ? (value ?? {}) : value,
    );
    if (isObject(localFields) && isObject(remoteFields) && !isOneLimit) {
      const fields = Object.keys({ ...remoteFields, ...localFields });
      const mergedEntries = fields.map((field) => [
        field,
        mergeValues([...path, field], ...versions.map((version) => Object(version)[field])),
      ]);
      return Object.fromEntries(mergedEntries.filter(([, value]) => value !== undefined));
    }
    conflicts.add(describeConflict(path, localValue, local, formatAmount));
    return remoteValue;
  }
  return { merged: mergeValues([], base, local, remote) as Body, conflicts: [...conflicts] };
}
