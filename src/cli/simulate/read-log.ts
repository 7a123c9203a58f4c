/** Parses a log into requests in chronological order. */
import { CliError } from "../errors.ts";
import { AmbiguousDateError } from "../files/dates.ts";
import { parseTimestamp } from "../files/times.ts";
import { sanitizeForTerminal } from "../output.ts";
import { detectLogFormat } from "./formats/detect.ts";
import type { FieldNames, LineParser, LogFields } from "./formats/fields.ts";
import { readLineBatches } from "./lines.ts";

/** Maximum distance, in lines, between a line and its chronological position. */
const REORDER_BUFFER_LINES = 50_000;
/** Maximum number of lines for detecting the format, and for closing a quoted CSV cell. */
const MAX_LOOKAHEAD_LINES = 100;

/** Skipped lines of one category. */
interface SkippedLines {
  count: number;
  first?: { line: number; text: string };
}

export interface LogSummary {
  unreadable: SkippedLines;
  /** The caller field is empty. */
  without_caller: SkippedLines;
  /** Too far out of order for the reorder buffer. */
  late: SkippedLines;
}

interface Replayer<Request extends { at: number }> {
  /** Requests are buffered for sorting, so they must not retain substrings of the line. */
  prepareRequest(
    at: number,
    caller: string,
    method: string | undefined,
    target: string | undefined,
    fields: LogFields,
  ): Request;
  replayRequest(request: Request): void;
}

const hasOddQuotes = (line: string) => line.includes('"') && line.split('"').length % 2 === 0;

/** A quote in the middle of a cell is a literal character. */
const ENDS_IN_OPEN_CELL = /(?:^|[,;\t|]) *"(?:[^"]|"")*$/;

/** Such as "GET /path HTTP/1.1". */
const REQUEST_LINE = /^\s*([A-Za-z-]+) +(\S+)/;
const URL_ORIGIN = /^[a-z]+:\/\/[^/?]*\/?/i;

/** Logs write an absent value as "-". */
const toText = (value: unknown) =>
  typeof value === "string" && value !== "" && value !== "-" ? value : undefined;

/**
 * The request line takes precedence over a path field that was not named by `--path`, since nginx's
 * `$uri` is the path after internal rewrites. Any of the three fields may hold the request line.
 */
function resolveMethodAndTarget(fields: LogFields, names: FieldNames) {
  let method = toText(fields[2]);
  let target = toText(fields[3]);
  const requestLine = toText(fields[7]);
  const match = requestLine === undefined ? null : REQUEST_LINE.exec(requestLine);
  if (match) {
    if (!names.method) method ??= match[1];
    if (!names.path) target = match[2];
  } else if (!names.path) target ??= requestLine;
  if (names.method) method = method?.split(" ", 1)[0];
  if (target && target[0] !== "/") {
    const [, lineMethod, lineTarget = target] = REQUEST_LINE.exec(target) ?? [];
    if (!names.method) method ??= lineMethod;
    target = lineTarget.replace(URL_ORIGIN, "/");
  }
  return [method, target] as const;
}

export async function readLog<Request extends { at: number }>(
  path: string,
  names: FieldNames,
  replayer: Replayer<Request>,
): Promise<LogSummary> {
  const summary: LogSummary = {
    unreadable: { count: 0 },
    without_caller: { count: 0 },
    late: { count: 0 },
  };
  let reorderBuffer: Request[] = [];
  let [lineNumber, replayedUntil] = [0, Number.NEGATIVE_INFINITY];
  let format: { parseLine: LineParser; isCsv: boolean } | undefined;
  let missingFieldError: CliError | undefined;
  let pendingCsvLines: string[] = [];
  let lastTime: { value: unknown; at: number } = { value: undefined, at: Number.NaN };

  function recordSkippedLine(skipped: SkippedLines, text: string): void {
    skipped.count++;
    skipped.first ??= { line: lineNumber, text: sanitizeForTerminal(text.slice(0, 300)) };
  }

  function flushReorderBuffer(retainedCount: number): void {
    reorderBuffer.sort((a, b) => a.at - b.at);
    const readyRequests = reorderBuffer;
    reorderBuffer = readyRequests.splice(readyRequests.length - retainedCount);
    for (const request of readyRequests) replayer.replayRequest(request);
    replayedUntil = readyRequests.at(-1)?.at ?? replayedUntil;
  }

  function parseLineTime(value: unknown): number {
    try {
      // Consecutive lines often have the same time.
      if (value !== lastTime.value) lastTime = { value, at: parseTimestamp(value) };
      return lastTime.at;
    } catch (error) {
      // Skipping only the ambiguous dates would skew the result.
      if (error instanceof AmbiguousDateError)
        throw new CliError(`${path}, line ${lineNumber}: ${sanitizeForTerminal(error.message)}.`);
      throw error;
    }
  }

  function processLine(line: string, parseLine: LineParser): void {
    const fields = parseLine(line);
    if (fields === null) return;
    const at = fields ? parseLineTime(fields[0]) : Number.NaN;
    const caller = String(fields?.[1] ?? "");
    if (!fields || Number.isNaN(at)) recordSkippedLine(summary.unreadable, line);
    else if (caller === "" || caller === "-") recordSkippedLine(summary.without_caller, line);
    else if (at < replayedUntil) recordSkippedLine(summary.late, line);
    else {
      const [method, target] = resolveMethodAndTarget(fields, names);
      reorderBuffer.push(replayer.prepareRequest(at, caller, method, target, fields));
      if (reorderBuffer.length >= 2 * REORDER_BUFFER_LINES)
        flushReorderBuffer(REORDER_BUFFER_LINES);
    }
  }

  /** A quoted cell may span lines. If it is never closed, its quote is treated as a literal. */
  function processCsvLine(line: string, parseLine: LineParser): void {
    if (pendingCsvLines.length === 0 && !(hasOddQuotes(line) && ENDS_IN_OPEN_CELL.test(line)))
      processLine(line, parseLine);
    else if (pendingCsvLines.push(line) > 1 && hasOddQuotes(line))
      processLine(pendingCsvLines.splice(0).join("\n"), parseLine);
    else if (pendingCsvLines.length > MAX_LOOKAHEAD_LINES) flushPendingCsvLines(parseLine);
  }

  /**
   * A log may start with lines in another format, so a missing field is fatal only if no line has
   * it.
   */
  function tryDetectFormat(line: string) {
    try {
      return detectLogFormat(line, names);
    } catch (error) {
      if (!(error instanceof CliError)) throw error;
      missingFieldError ??= error;
      return undefined;
    }
  }

  function flushPendingCsvLines(parseLine: LineParser): void {
    for (const line of pendingCsvLines) processLine(line, parseLine);
    pendingCsvLines = [];
  }

  for await (const lines of readLineBatches(path)) {
    for (const line of lines) {
      lineNumber++;
      if (line.length < 40 && !line.trim()) continue;
      if (!format) {
        if (line.includes("\0"))
          throw new CliError(
            `${path} is not UTF-8 text, or uses a compression format other than gzip.`,
          );
        format = tryDetectFormat(line);
        // Lines before a CSV header are title lines, not errors.
        if (format?.isCsv) summary.unreadable = { count: 0 };
      }
      if (format) (format.isCsv ? processCsvLine : processLine)(line, format.parseLine);
      else if (summary.unreadable.count < MAX_LOOKAHEAD_LINES)
        recordSkippedLine(summary.unreadable, line);
      else throw missingFieldError ?? createUnknownFormatError(path, summary.unreadable);
    }
  }
  if (!format) throw missingFieldError ?? createUnknownFormatError(path, summary.unreadable);
  flushPendingCsvLines(format.parseLine);
  flushReorderBuffer(0);
  return summary;
}

const W3C_LINE = /^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d .*\b(?:GET|POST) \//;

function createUnknownFormatError(path: string, { first }: SkippedLines): CliError {
  if (!first) return new CliError(`${path} is empty.`);
  if (/^\s*\[\s*(?:\{|$)/.test(first.text))
    return new CliError(
      `${path} is a JSON array. Convert it to one object a line, for example with jq -c '.[]'.`,
    );
  if (W3C_LINE.test(first.text))
    return new CliError(
      `${path} appears to be a W3C log with no #Fields line, so its columns are unknown. Add that line at the start. It starts: ${first.text}`,
    );
  return new CliError(
    `${path} is not an access log, JSON Lines, or CSV with time and caller columns (see --time and --caller). It starts: ${first.text}`,
  );
}
