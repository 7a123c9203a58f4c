import { hash } from "node:crypto";
import type { ImportRow } from "../../api/import.ts";
import { parseList } from "../../display/format.ts";
import { getKeyPrefix } from "../../policy/key-format.ts";
import type { ValidationIssue } from "../../policy/validation.ts";
import { CliError } from "../errors.ts";
import {
  type AmountUnit,
  CellError,
  parseAmountCell,
  parseBooleanCell,
  parseHashCell,
  parseKeyCell,
  parseMetadataCell,
  parseScopesCell,
  rejectScientificNotation,
} from "./cells.ts";
import { parseCsvTable } from "./csv-table.ts";
import { type Column, isCustomerHeader, resolveColumns } from "./customer-columns.ts";
import { type ImportLine, reconcileRows } from "./customer-rows.ts";
import { createFileError, type FileIssue, readTextFile } from "./text-file.ts";
import { parseTimeCell } from "./times.ts";

const MAX_BYTES = 100_000_000;

type Cells = Partial<Record<Column, string>>;

const KEY_COLUMNS = [
  "key_name",
  "scopes",
  "daily_cap",
  "expires_at",
  "allowed_ips",
  "key_metadata",
] as const;

export interface CustomerFile {
  lines: ImportLine[];
  issues: FileIssue[];
  /** Returns the CSV column name for the import row field at `path`. */
  getColumnName(path: ValidationIssue["path"]): string;
}

interface ReadOptions {
  plans: string[];
  amounts?: AmountUnit;
  ignore?: string;
}

/** The key is hashed locally, so the plaintext is never sent. */
function parseKeyFields(
  cells: Cells,
  parseColumn: <T>(column: Column, parseCell: (text: string) => T) => T | undefined,
  parseAmount: (text: string) => number,
): ImportRow["key"] {
  const secret = parseColumn("key", parseKeyCell);
  const computedHash = secret && hash("sha256", secret);
  const sha256 =
    parseColumn("key_sha256", (text) => {
      if (computedHash && computedHash !== parseHashCell(text))
        throw new CellError("does not match the SHA-256 of the key column");
      return parseHashCell(text);
    }) ?? computedHash;
  if (!cells.key && !cells.key_sha256) {
    for (const column of KEY_COLUMNS) {
      parseColumn(column, () => {
        throw new CellError("is given, but the row has no key or key_sha256");
      });
    }
  }
  const enabled =
    parseColumn("enabled", parseBooleanCell) !== false &&
    !parseColumn("disabled", parseBooleanCell);
  if (!sha256) return undefined;
  return {
    sha256,
    prefix: secret && getKeyPrefix(secret),
    name: cells.key_name,
    scopes: parseColumn("scopes", parseScopesCell),
    daily_cap: parseColumn("daily_cap", parseAmount),
    expires_at: parseColumn("expires_at", parseTimeCell),
    ...(!enabled && { enabled }),
    allowed_ips: parseColumn("allowed_ips", parseList),
    metadata: parseColumn("key_metadata", parseMetadataCell),
  };
}

function getColumnName([field, part]: ValidationIssue["path"]): string {
  if (field !== "key" || part === undefined) return String(field);
  return part === "name" || part === "sha256" || part === "metadata" ? `key_${part}` : String(part);
}

export async function readCustomerFile(path: string, options: ReadOptions): Promise<CustomerFile> {
  const text = await readTextFile(path, MAX_BYTES);
  if (!text.trim()) throw new CliError(`${path} is empty.`);
  const table = parseCsvTable(path, text, isCustomerHeader);
  if (!table) {
    throw createFileError(path, [
      {
        line: undefined,
        message:
          'No header row with the columns "org" and "plan" was found near the top of this UTF-8 text.',
      },
    ]);
  }
  const columns = resolveColumns(path, table, options.ignore);
  const parseAmount = (text: string) => parseAmountCell(text, options.amounts, table.delimiter);
  const resolvePlanId = (text: string) =>
    options.plans.includes(text)
      ? text
      : (options.plans.find((id) => id.toLowerCase() === text.toLowerCase()) ?? text);
  const lines: ImportLine[] = [];
  const issues: FileIssue[] = [];

  for (const { line, cells: values } of table.rows) {
    if (values.slice(columns.length).some(Boolean)) {
      issues.push({
        line,
        message: `The row has more cells than the header. Put a cell that contains "${table.delimiter}" in quotes.`,
      });
      continue;
    }
    const cells: Cells = {};
    columns.forEach((column, index) => {
      if (column && values[index]) cells[column] = values[index];
    });
    const parseColumn = <T>(column: Column, parseCell: (text: string) => T) => {
      try {
        const text = cells[column];
        return text === undefined ? undefined : parseCell(text);
      } catch (error) {
        if (!(error instanceof CellError)) throw error;
        issues.push({ line, message: `${column} ${error.message}` });
        return undefined;
      }
    };
    // Missing or unknown values are reported by the gateway's validation.
    const row = {
      org: parseColumn("org", rejectScientificNotation),
      plan: parseColumn("plan", resolvePlanId),
      name: cells.name?.normalize(),
      status: cells.status?.toLowerCase(),
      balance: parseColumn("balance", parseAmount),
      billing_anchor: parseColumn("billing_anchor", parseTimeCell),
      metadata: parseColumn("metadata", parseMetadataCell),
      key: parseKeyFields(cells, parseColumn, parseAmount),
    } as ImportRow;
    if (row.org) lines.push({ number: line, row });
    else if (!cells.org) issues.push({ line, message: "org is required" });
  }
  reconcileRows(lines, issues);
  if (table.rows.length === 0)
    issues.push({ line: table.headerLine, message: "There are no rows under the header." });
  return { lines, issues, getColumnName };
}
