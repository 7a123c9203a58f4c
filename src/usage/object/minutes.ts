/**
 * An hourly row stores its per-minute values in one JSON cell, which avoids extra row writes. The
 * cell is null if the row has a single minute, or its per-minute values have expired. Such a row
 * counts in the minute of its `last_at`.
 */
import { USAGE_COUNTS as COUNTS } from "../../api/enums.ts";
import { addAmounts, type UsageAmounts } from "../messages.ts";
import { addBoundedUnits } from "../unit-bounds.ts";
import { DAY_SECONDS, floorToMultiple } from "./table.ts";

/** The order of a stored minute's values. */
const FIELDS = ["last_at", ...COUNTS, "units", "origin", "latency"] as const;
/** Keeps 60 minutes under the 2 MB limit of a stored row. */
const MAX_UNITS_PER_MINUTE = 256;

/** Minutes are kept for the current UTC day and the previous one. `now` is in milliseconds. */
export const getFirstMinuteDay = (now: number) => Math.floor(now / 1000 / DAY_SECONDS) - 1;

/** Returns a minute's values as a JSON array. A cell is such arrays, joined with commas. */
export function serializeMinute({ units, origin, latency, ...counts }: UsageAmounts): string {
  return JSON.stringify([
    Math.floor(counts.last_at),
    ...COUNTS.map((count) => counts[count]),
    units ? addBoundedUnits({}, units, MAX_UNITS_PER_MINUTE) : null,
    origin?.some(Boolean) ? origin : null,
    latency ?? null,
  ]);
}

function decodeMinute(values: unknown[]): UsageAmounts {
  const minute: Record<string, unknown> = {};
  for (const [index, field] of FIELDS.entries()) minute[field] = values[index];
  return minute as unknown as UsageAmounts;
}

export const parseMinutes = (cell: string) =>
  (JSON.parse(`[${cell}]`) as unknown[][]).map(decodeMinute);

/** Matches the comma between two minutes. Each ends with its `latency`, an array or null. */
const MINUTE_SEPARATOR = /(?<=(?:\]|null)\]),/;

/**
 * Sums `cells` by minute. Returns null if they all belong to one minute. Each compaction merges a
 * row's whole hour, so only the minutes that occur more than once are parsed.
 */
export function mergeMinutes(cells: string[]): string | null {
  const textsByMinute = Map.groupBy(
    cells.flatMap((cell) => cell.split(MINUTE_SEPARATOR)),
    (text) => floorToMultiple(Number.parseInt(text.slice(1), 10), 60),
  );
  if (textsByMinute.size <= 1) return null;
  return [...textsByMinute]
    .sort(([left], [right]) => left - right)
    .map(([, texts]) =>
      texts.length > 1 ? serializeMinute(parseMinutes(texts.join()).reduce(addAmounts)) : texts[0],
    )
    .join();
}
