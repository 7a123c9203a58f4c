/** Checks the rows of a customer file against each other. */
import { isDeepStrictEqual } from "node:util";
import type { ImportRow } from "../../api/import.ts";
import { normalizeHeading } from "./customer-columns.ts";
import type { FileIssue } from "./text-file.ts";

const ORG_COLUMNS = ["plan", "name", "status", "balance", "billing_anchor", "metadata"] as const;

export interface ImportLine {
  number: number;
  row: ImportRow;
}

/** Keeps separators between digits, which distinguish IDs such as 1-23 and 12-3. */
const normalizeId = (id: string) =>
  id
    .split(/(?<=\d)[^\p{L}\p{N}]+(?=\d)/u)
    .map(normalizeHeading)
    .join("-");

/** Escapes white space other than U+0020, so that two texts that look equal show their difference. */
const quoteText = (text: string) =>
  JSON.stringify(text).replace(
    /[^\S ]/g,
    (space) => `\\u${space.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

const describeDifference = (actual: unknown, expected: unknown) =>
  typeof actual === "string" && typeof expected === "string"
    ? `: ${quoteText(actual)} and ${quoteText(expected)}`
    : "";

/**
 * Merges an organization's fields, which may appear on any of its rows, and reports conflicting
 * organization or key fields.
 */
export function reconcileRows(lines: ImportLine[], issues: FileIssue[]): void {
  const orgs = new Map<string, ImportLine[]>();
  const keys = new Map<string, ImportLine>();
  for (const line of lines) {
    const { org, key } = line.row;
    const group = orgs.getOrInsert(org, []);
    group.push(line);
    const duplicate = key && keys.get(key.sha256);
    if (key && !duplicate) keys.set(key.sha256, line);
    if (
      duplicate &&
      (duplicate.row.org !== org || JSON.stringify(duplicate.row.key) !== JSON.stringify(key))
    ) {
      issues.push({
        line: line.number,
        message: `key is also on line ${duplicate.number}, with different field values`,
      });
    }
  }
  const linesBySimilarityKey = new Map<string, ImportLine>();
  for (const group of orgs.values()) {
    const namedLine = group.find(({ row }) => row.name);
    const similarityKey = namedLine && `${normalizeId(namedLine.row.org)} ${namedLine.row.name}`;
    const duplicate = similarityKey && linesBySimilarityKey.get(similarityKey);
    if (duplicate)
      issues.push({
        line: namedLine.number,
        message: `org is spelt "${duplicate.row.org}" on line ${duplicate.number}`,
      });
    else if (similarityKey) linesBySimilarityKey.set(similarityKey, namedLine);

    for (const column of ORG_COLUMNS) {
      const firstLine = group.find(({ row }) => row[column] !== undefined);
      for (const { number, row } of firstLine ? group : []) {
        const expectedValue = firstLine?.row[column];
        if (row[column] === undefined) Object.assign(row, { [column]: expectedValue });
        else if (!isDeepStrictEqual(row[column], expectedValue)) {
          issues.push({
            line: number,
            message: `${column} differs from line ${firstLine?.number}, for the same org${describeDifference(row[column], expectedValue)}`,
          });
        }
      }
    }
  }
}
