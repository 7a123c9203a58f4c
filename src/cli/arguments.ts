/** Options and argument parsers shared by CLI commands. */
import { resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { parseMoney } from "../api/money.ts";
import { parseUsage, type Usage } from "../policy/units.ts";

export function defineCommand<Usage extends string>(
  parent: Command,
  usage: Usage,
  description: string,
) {
  return parent.command(usage).description(description).option("--json", "print JSON");
}

export function defineListCommand<Usage extends string>(
  parent: Command,
  usage: Usage,
  description: string,
) {
  return defineCommand(parent, usage, description)
    .addOption(new Option("--csv", "print CSV").conflicts("json"))
    .option("--limit <count>", "the maximum number of rows (a table stops at 100)", parseInteger);
}

/**
 * Resolves `text` against INIT_CWD, since `npm run weir` changes the working directory to the
 * project root.
 */
export function resolveFilePath(text: string): string {
  const { npm_lifecycle_event: npmScript, INIT_CWD: invocationDirectory = process.cwd() } =
    process.env;
  return npmScript === "weir" && invocationDirectory !== process.cwd()
    ? resolve(invocationDirectory, text)
    : text;
}

function parseInteger(text: string): number {
  if (/^\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Expected a non-negative integer.");
}

export function parsePositiveNumber(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("Expected a number greater than 0.");
}

export function parseFraction(text: string): number {
  const [, numberText, percent] = /^(\d*\.?\d+) ?(%)?$/.exec(text) ?? [];
  const value = Number(numberText) / (percent ? 100 : 1);
  if (value < 1) return value;
  throw new InvalidArgumentError("Expected a fraction such as 1% or 0.01.");
}

export function parseMoneyArgument(text: string): number {
  const millionths = parseMoney(text);
  if (millionths !== undefined) return millionths;
  throw new InvalidArgumentError("Expected an amount in currency units, such as 25 or 0.0035.");
}

export function parseUsageArgument(text: string): Usage {
  const usage = parseUsage(text);
  if (usage) return usage;
  throw new InvalidArgumentError("Expected amounts by unit, such as rows=120,credits=3.");
}

const UNIT_SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400 };

function tryParseDuration(text: string): number | undefined {
  const [, count, unit = "s"] = /^(\d{1,8})([smhd])$/.exec(text) ?? [];
  return count === undefined ? undefined : Number(count) * (UNIT_SECONDS[unit] ?? 1);
}

export function parseDuration(text: string): number {
  const seconds = tryParseDuration(/^\d+$/.test(text) ? `${text}s` : text);
  if (seconds !== undefined) return seconds;
  throw new InvalidArgumentError("Expected a duration such as 90s, 30m, 12h or 7d.");
}

/**
 * Creates a parser that converts a duration to a time offset from now in `direction`. Other formats
 * are validated by the gateway.
 */
const createTimeParser = (direction: 1 | -1) => (text: string) => {
  const seconds = tryParseDuration(text);
  return seconds === undefined
    ? text
    : new Date(Date.now() + direction * seconds * 1000).toISOString();
};

export const parseFutureTime = createTimeParser(1);
export const parsePastTime = createTimeParser(-1);

/**
 * `none` clears a field. Commander discards a null returned by a parser, so the value is wrapped.
 */
export type Clearable<T> = { value: T | null };

export const createClearableParser =
  <T>(parseValue: (text: string) => T) =>
  (text: string): Clearable<T> => ({ value: text === "none" ? null : parseValue(text) });

export const createMetadataOption = () =>
  new Option(
    "--metadata <json>",
    `strings for the origin, such as '{"tier":"gold"}', or none`,
  ).argParser(
    createClearableParser((text): Record<string, string> => {
      try {
        return JSON.parse(text);
      } catch {
        throw new InvalidArgumentError("Expected a JSON object of strings.");
      }
    }),
  );
