/** Maps the headings of a customer file to its columns. */
import type { CsvTable } from "./csv-table.ts";
import { createFileError } from "./text-file.ts";

/** Each column and its heading aliases. */
const COLUMN_ALIASES = {
  org: ["org_id", "organization", "organization_id", "organisation", "customer_id"],
  plan: ["plan_id"],
  name: ["org_name", "organization_name", "customer_name"],
  status: [],
  balance: ["opening_balance"],
  billing_anchor: [],
  metadata: ["org_metadata"],
  key: ["api_key", "secret"],
  key_sha256: ["sha256", "key_hash"],
  key_name: [],
  scopes: ["scope"],
  daily_cap: ["cap"],
  expires_at: ["expires"],
  enabled: ["is_enabled", "active", "is_active"],
  disabled: ["is_disabled", "revoked", "is_revoked"],
  allowed_ips: ["ip_allowlist"],
  key_metadata: [],
};

export type Column = keyof typeof COLUMN_ALIASES;

export const normalizeHeading = (heading: string) =>
  heading.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");

const COLUMN_BY_HEADING = new Map(
  Object.entries(COLUMN_ALIASES).flatMap(([column, aliases]) =>
    [column, ...aliases].map((heading) => [normalizeHeading(heading), column as Column]),
  ),
);

/**
 * An unknown column is an error: a misspelled `scopes` would otherwise give every key full access.
 */
export function resolveColumns(
  path: string,
  { headings, headerLine, rows }: CsvTable,
  ignore = "",
) {
  const ignored = ignore.split(",").map(normalizeHeading).filter(Boolean);
  const errorMessages: string[] = [];
  const columns = headings.map((heading) =>
    ignored.includes(normalizeHeading(heading))
      ? undefined
      : COLUMN_BY_HEADING.get(normalizeHeading(heading)),
  );
  for (const [index, heading] of headings.entries()) {
    const column = columns[index];
    if (column && columns.indexOf(column) < index)
      errorMessages.push(`Two columns are both "${column}".`);
    if (column || ignored.includes(normalizeHeading(heading))) continue;
    if (heading)
      errorMessages.push(
        `The column "${heading}" is not known. Rename it, or if it restricts no key, add --ignore "${heading}".`,
      );
    else if (rows.some(({ cells }) => cells[index]))
      errorMessages.push(`Column ${index + 1} has no heading.`);
  }
  if (errorMessages.length === 0) return columns;
  errorMessages.push(`The columns are: ${Object.keys(COLUMN_ALIASES).join(", ")}.`);
  throw createFileError(
    path,
    errorMessages.map((message) => ({ line: headerLine, message })),
  );
}

export function isCustomerHeader(cells: string[]): boolean {
  const columns = cells.map((cell) => COLUMN_BY_HEADING.get(normalizeHeading(cell)));
  return columns.includes("org") && columns.includes("plan");
}
