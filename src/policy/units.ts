/** Usage units of a metered request: tokens, rows, or any operator-defined unit. */
import { BOUNDS } from "./bounds.ts";

export const METERS = ["origin", "openai", "anthropic", "gemini", "bedrock", "ollama"] as const;

export type TokenMeter = Exclude<(typeof METERS)[number], "origin">;

export const UNIT_PATTERN = /^[a-z][a-z0-9_]{0,39}$/;
export const UNIT_RULE =
  "must be up to 40 lower-case letters, digits and _, starting with a letter";

/** Integer amounts by unit. */
export type Usage = Record<string, number>;

/** The endpoint fields that configure metering. */
interface MeterFields {
  meter?: (typeof METERS)[number] | null | undefined;
  reserve?: Usage | null | undefined;
}

/** For each unit, the units whose amounts it includes. */
export const UNIT_SUBTYPES = new Map([
  ["input_tokens", ["cached_input_tokens", "uncached_input_tokens"]],
  ["uncached_input_tokens", ["cache_write_tokens", "audio_input_tokens"]],
  ["cache_write_tokens", ["cache_write_1h_tokens"]],
  ["output_tokens", ["audio_output_tokens"]],
]);

/** The units that a token meter reports. */
export const TOKEN_UNITS = [
  ...new Set([...UNIT_SUBTYPES].flat(2)),
  "tokens",
  "server_tool_requests",
];

/** Uses `Object.hasOwn`, since `unit` can be any name, including `constructor`. */
export const getUnitAmount = (usage: Usage, unit: string) =>
  Object.hasOwn(usage, unit) ? Number(usage[unit]) : 0;

export const hasTokenMeter = (endpoint: MeterFields | undefined) =>
  Boolean(endpoint?.meter) && endpoint?.meter !== "origin";

/** Returns the units that a request to `endpoint` reserves. Only these can cause a rejection. */
export function listReservedUnits(endpoint: MeterFields): string[] {
  return hasTokenMeter(endpoint) ? TOKEN_UNITS : Object.keys(endpoint.reserve ?? {});
}

/**
 * An origin may report units that `endpoint` does not reserve. They are counted after the response.
 */
export function canConsumeUnit(endpoint: MeterFields | undefined, unit: string): boolean {
  return endpoint?.meter === "origin" || (hasTokenMeter(endpoint) && TOKEN_UNITS.includes(unit));
}

export function isValidUsage(usage: Usage): boolean {
  const entries = Object.entries(usage);
  const isValidAmount = (amount: number) =>
    Number.isInteger(amount) && amount >= 0 && amount <= BOUNDS.limit;
  return (
    entries.length <= BOUNDS.units &&
    entries.every(([unit, amount]) => UNIT_PATTERN.test(unit) && isValidAmount(amount))
  );
}

/** Returns a copy of the argument of an application's `reportUsage`. Throws if it is invalid. */
export function copyReportedUsage(usage: Usage): Usage {
  if (isValidUsage(usage)) return { ...usage };
  const entries = Object.entries(usage).map(([unit, amount]) => `${unit}: ${amount}`);
  throw new TypeError(
    `reportUsage: usage must map at most ${BOUNDS.units} lower-case units to integers from 0 to ${BOUNDS.limit}, got { ${entries.join(", ")} }.`,
  );
}

/** Parses `rows=120, credits=3`. Returns undefined if `text` is malformed. */
export function parseUsage(text: string): Usage | undefined {
  const entries = text.split(",").map((part) => {
    const [, unit = "", amount] = /^\s*(\w+)\s*=\s*(\d+)\s*$/.exec(part) ?? [];
    return [unit.toLowerCase(), Number(amount)] as const;
  });
  const usage = Object.fromEntries(entries);
  return isValidUsage(usage) && Object.keys(usage).length === entries.length ? usage : undefined;
}
