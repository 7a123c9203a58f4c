import { readFile, stat } from "node:fs/promises";
import { CliError } from "../errors.ts";
import { sanitizeForTerminal } from "../output.ts";

export interface FileIssue {
  line: number | undefined;
  message: string;
}

const MAX_SHOWN_ISSUES = 50;

export function createFileError(path: string, issues: FileIssue[]): CliError {
  const allLines = issues
    .toSorted((a, b) => (a.line ?? 0) - (b.line ?? 0))
    .map(({ line, message }) => `  ${line ? `line ${line}: ` : ""}${message}`);
  // An issue in a YAML anchor is reported once for each alias.
  const uniqueLines = [...new Set(allLines)];
  const lines = uniqueLines.slice(0, MAX_SHOWN_ISSUES).map(sanitizeForTerminal);
  if (uniqueLines.length > lines.length)
    lines.push(`  and ${uniqueLines.length - lines.length} more`);
  return new CliError(`Nothing was changed, because of errors in ${path}:\n${lines.join("\n")}`);
}

/** Reads a UTF-8 file, normalizing line endings to \n. */
export async function readTextFile(path: string, maxBytes: number): Promise<string> {
  const stats = await stat(path).catch(() => undefined);
  if (!stats || stats.isDirectory()) throw new CliError(`The file ${path} does not exist.`);
  if (stats.size > maxBytes)
    throw new CliError(
      `${path} has ${stats.size} bytes, which is larger than the limit of ${maxBytes}.`,
    );
  const bytes = await readFile(path);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    throw new CliError(
      `${path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).`,
    );
  }
}
