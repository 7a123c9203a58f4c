/** Parses the date part of a time. */
import { CellError } from "./cells.ts";

export class AmbiguousDateError extends CellError {}

const MONTH_NAMES =
  "january february march april may june july august september october november december".split(
    " ",
  );
const WEEKDAY_NAMES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

const WEEKDAY = new RegExp(`^(${WEEKDAY_NAMES.join("|")}) `);
const YEAR = String.raw`(?<year>\d{4})`;
const MONTH = String.raw`(?<month>\d\d?)`;
const MONTH_NAME = "(?<month>[a-z]+)";
const DAY = String.raw`(?<day>\d\d?)`;

/** A text is ambiguous if two patterns parse it as different dates. */
const DATE_PATTERNS = [
  String.raw`${YEAR}(?<month>\d\d)(?<day>\d\d)`,
  `${YEAR}[-/.]${MONTH}[-/.]${DAY}`,
  `${DAY}[-/.]${MONTH}[-/.]${YEAR}`,
  `${MONTH}[-/]${DAY}[-/]${YEAR}`,
  `${DAY}[-/ ]${MONTH_NAME}[-/ ]${YEAR}`,
  `${MONTH_NAME} ${DAY} ${YEAR}`,
].map((pattern) => new RegExp(`^${pattern}$`));

/** A log repeats few dates over many lines. Only valid dates are cached. */
const midnightByDate = new Map<string, number>();

/** Returns the month's number from 1, or 0 for an unknown name. */
function parseMonth(text: string): number {
  if (/^\d/.test(text)) return Number(text);
  return MONTH_NAMES.findIndex((name) => text === name || text === name.slice(0, 3)) + 1;
}

function listMatchingDates(text: string): Temporal.PlainDate[] {
  return DATE_PATTERNS.flatMap((pattern) => {
    const { year, month, day } = pattern.exec(text)?.groups ?? {};
    if (!month) return [];
    try {
      return new Temporal.PlainDate(Number(year), parseMonth(month), Number(day));
    } catch {
      return [];
    }
  });
}

/**
 * Returns the date's UTC midnight in epoch milliseconds, or NaN if `text` is not a date.
 * Throws `AmbiguousDateError` if the day and the month could be swapped.
 */
export function parseDate(text: string): number {
  const cached = midnightByDate.get(text);
  if (cached !== undefined) return cached;
  const normalized = text.toLowerCase().replaceAll(",", "").replace(/\s+/g, " ");
  const weekday = WEEKDAY.exec(normalized)?.[1];
  const [date, otherDate] = listMatchingDates(normalized.replace(WEEKDAY, ""));
  if (date && otherDate && !date.equals(otherDate)) {
    throw new AmbiguousDateError(`"${text}" has an ambiguous day and month order. Use YYYY-MM-DD`);
  }
  if (!date || (weekday && weekday !== WEEKDAY_NAMES[date.dayOfWeek - 1])) return Number.NaN;
  return midnightByDate.getOrInsert(text, date.toZonedDateTime("UTC").epochMilliseconds);
}
