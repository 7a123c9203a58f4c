/** Parses times as databases, spreadsheets and access logs write them. The default zone is UTC. */
import { CellError } from "./cells.ts";
import { parseDate } from "./dates.ts";

const NEVER_PATTERN = /^(?:never|none|null|\\n|infinity)$/i;
const COMPACT = /^(\d{4})(\d\d)(\d\d)T?(\d\d)(\d\d)(\d\d)Z?$/;
const EPOCH_PATTERN = /^\d{9,19}(?:[.,]\d+)?$/;
/** Days since the end of 1899, which is how a spreadsheet stores a time. */
const SERIAL = /^[3-6]\d{4}[.,]\d{6,}$/;
const SERIAL_DAY_PATTERN = /^[3-6]\d{4}(?:[.,]\d+)?$/;
const SERIAL_OF_1970 = 25_569;
const DATE_AND_CLOCK =
  /^\[?(.*?\d),?[T :]\s*(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?\s*([ap]m)?\s*(?:Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?(?: [a-z]{3,4})?)?\]?$/i;
const ISO_DATE_AND_HOUR = /^(?:\d{4}-\d\d-\d\d|\d{8})[T ]\d/i;
/** RFC 2822, which allows a year of two digits, a named zone and a comment. */
const EMAIL_TIME =
  /^((?:[a-z]{3},\s+)?\d\d?\s+[a-z]{3})\s+(\d\d|\d{4})\s+([\d:]+)\s+([+-]\d{4}|UT|GMT|Z|[ECMP][SD]T)(?:\s*\([^()]*\))?$/i;

/** Converts seconds, milliseconds, microseconds or nanoseconds, by magnitude, to milliseconds. */
function convertEpoch(value: number): number {
  const ms =
    value < 1e11 ? value * 1000 : value < 1e14 ? value : value < 1e17 ? value / 1000 : value / 1e6;
  // A float can be slightly below the whole millisecond that was written.
  return Math.floor(ms + 0.0005);
}

function parseDateAndClock(text: string): number {
  const [
    ,
    dateFormat,
    hour,
    minute,
    second = 0,
    fraction = "",
    meridiem,
    sign,
    zoneHours = 0,
    zoneMinutes = 0,
  ] = DATE_AND_CLOCK.exec(text) ?? [];
  if (!dateFormat) return Number.NaN;
  let hours = Number(hour);
  const isEndOfDay = hours === 24 && Number(minute) + Number(second) + Number(fraction) === 0;
  if (hours > 23 && !isEndOfDay) return Number.NaN;
  if (meridiem && hours <= 12) hours = (hours % 12) + (/p/i.test(meridiem) ? 12 : 0);
  const offsetMinutes = (sign === "-" ? -1 : 1) * (Number(zoneHours) * 60 + Number(zoneMinutes));
  const seconds = (hours * 60 + Number(minute) - offsetMinutes) * 60 + Number(second);
  return parseDate(dateFormat) + seconds * 1000 + Number(fraction.padEnd(3, "0").slice(0, 3));
}

/** Parses the rarer ISO 8601 forms: no separators, an hour alone, or a zone name in brackets. */
function parseIsoTime(text: string): number {
  const iso = text.replace(/ (?:UTC|GMT)$/i, "Z").replace(/ (?=[+-])/, "");
  try {
    if (iso.endsWith("]")) return Temporal.ZonedDateTime.from(iso).epochMilliseconds;
    const hasOffset = /[T ].*[Z+-]/i.test(iso);
    return Temporal.Instant.from(hasOffset ? iso : `${iso}Z`).epochMilliseconds;
  } catch {
    return Number.NaN;
  }
}

function parseEmailTime(text: string): number {
  const [, dayAndMonth, year = "", timeFormat, zone] = EMAIL_TIME.exec(text) ?? [];
  if (!dayAndMonth) return Number.NaN;
  const century = year.length === 4 ? "" : Number(year) > 60 ? "19" : "20";
  const zoneShiftMs = Date.parse(`1 Jan 1970 00:00 ${zone}`);
  return parseDateAndClock(`${dayAndMonth} ${century}${year} ${timeFormat}`) + zoneShiftMs;
}

/**
 * Returns epoch milliseconds, or NaN unless `value` has both a date and a time of day.
 * Throws `AmbiguousDateError` if the day and the month could be swapped.
 */
export function parseTimestamp(value: unknown): number {
  if (typeof value === "number") {
    // 14 digits may be yyyyMMddHHmmss.
    if (value >= 1e13 && value < 1e14) return parseTimestamp(String(value));
    return value >= 1e8 ? convertEpoch(value) : Number.NaN;
  }
  if (typeof value !== "string") return Number.NaN;
  const text = value.trim();
  if (COMPACT.test(text)) return parseDateAndClock(text.replace(COMPACT, "$1-$2-$3 $4:$5:$6"));
  if (EPOCH_PATTERN.test(text)) return convertEpoch(Number(text.replace(",", ".")));
  if (SERIAL.test(text))
    return Math.round((Number(text.replace(",", ".")) - SERIAL_OF_1970) * 86_400_000);
  const time = parseDateAndClock(text);
  if (!Number.isNaN(time)) return time;
  return ISO_DATE_AND_HOUR.test(text) ? parseIsoTime(text) : parseEmailTime(text);
}

/** Converts a cell with a date or a timestamp to ISO 8601. Undefined for a word such as "never". */
export function parseTimeCell(text: string): string | undefined {
  if (NEVER_PATTERN.test(text)) return undefined;
  const timestamp = parseTimestamp(text);
  const time = Number.isNaN(timestamp) ? parseDate(text.replace(/ (?:UTC|GMT)$/i, "")) : timestamp;
  if (Number.isNaN(time)) {
    const hint = SERIAL_DAY_PATTERN.test(text)
      ? ". If this is a spreadsheet's day number, format the column as a date and export it again"
      : "";
    throw new CellError(`must be a date such as 2030-01-31, not "${text}"${hint}`);
  }
  return new Date(time).toISOString();
}
