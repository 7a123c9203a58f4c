import { createCsvParser, createW3cParser } from "./delimited.ts";
import type { FieldNames, LineParser } from "./fields.ts";
import { createJsonParser } from "./json.ts";
import { createTextParser } from "./text.ts";

/** Returns the parser for the log format of `line`, or undefined if it is not recognized. */
export function detectLogFormat(
  line: string,
  fieldOverrides: FieldNames,
): { parseLine: LineParser; isCsv: boolean } | undefined {
  const parseLine =
    createJsonParser(line, fieldOverrides) ??
    createW3cParser(line, fieldOverrides) ??
    createTextParser(line, fieldOverrides);
  const csvParser = parseLine ? undefined : createCsvParser(line, fieldOverrides);
  return csvParser
    ? { parseLine: csvParser, isCsv: true }
    : parseLine && { parseLine, isCsv: false };
}
