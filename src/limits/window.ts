/**
 * Billing months that start on the day and time of `anchor`, or on the last day of a shorter month.
 */
interface BillingMonths {
  anchor: number;
  /** Start and end of the transitional period that was current when `anchor` was changed. */
  bridge?: [from: number, until: number];
}

export type Period = "day" | "month" | BillingMonths;

/** A sliding window's length in milliseconds, or a calendar period in UTC. */
export type Window = number | Period;

const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

function getBillingPeriodStart(anchor: number, timestamp: number, periodsAhead: number): number {
  const [date, day] = [new Date(timestamp), new Date(anchor).getUTCDate()];
  const timeOfDay = anchor - Math.floor(anchor / DAY_MS) * DAY_MS;
  const getMonthBoundary = (monthsAhead: number) => {
    const [year, month] = [date.getUTCFullYear(), date.getUTCMonth() + monthsAhead];
    return Math.min(Date.UTC(year, month, day), Date.UTC(year, month + 1, 0)) + timeOfDay;
  };
  return getMonthBoundary(periodsAhead - (timestamp < getMonthBoundary(0) ? 1 : 0));
}

function getPeriodStart(period: Period, timestamp: number, periodsAhead: 0 | 1): number {
  if (period === "day") return (Math.floor(timestamp / DAY_MS) + periodsAhead) * DAY_MS;
  if (period === "month") return getBillingPeriodStart(0, timestamp, periodsAhead);
  const { anchor, bridge } = period;
  if (!bridge || timestamp >= bridge[1])
    return getBillingPeriodStart(anchor, timestamp, periodsAhead);
  if (timestamp >= bridge[0]) return bridge[periodsAhead];
  return Math.min(getBillingPeriodStart(anchor, timestamp, periodsAhead), bridge[0]);
}

/**
 * Returns the billing months after the anchor changes at `timestamp`. The current period extends to
 * the first new boundary at or after its previous end, so that no month gets a second quota.
 */
function changeBillingAnchor(
  months: Period,
  anchor: number,
  timestamp: number,
): Required<BillingMonths> {
  const until = getBillingPeriodStart(anchor, getPeriodStart(months, timestamp, 1) - 1, 1);
  return { anchor, bridge: [getPeriodStart(months, timestamp, 0), until] };
}

/**
 * Applies anchor edits, oldest first, to `initialMonths`. An edit replaces the previous one if that
 * one's anchor has not started a period yet, so corrections do not lengthen the period repeatedly.
 */
export function applyAnchorEdits(
  initialMonths: Period,
  edits: { anchor: number; editedAt: number }[],
): Period {
  let baseMonths = initialMonths;
  let editedMonths: Required<BillingMonths> | undefined;
  for (const { anchor, editedAt } of edits) {
    if (editedMonths && editedAt >= editedMonths.bridge[1]) baseMonths = editedMonths;
    editedMonths = changeBillingAnchor(baseMonths, anchor, editedAt);
  }
  return editedMonths ?? initialMonths;
}

/** Returns the earliest timestamp that is inside `window` at `now`. */
export function getWindowStart(window: Window, now: number): number {
  return typeof window === "number" ? now - window + 1 : getPeriodStart(window, now, 0);
}

/** Returns the time at which a request made at `timestamp` expires from `window`. */
export function getEntryExpiry(window: Window, timestamp: number): number {
  return typeof window === "number" ? timestamp + window : getPeriodStart(window, timestamp, 1);
}

/** Returns the duration of `window`. A month counts as 31 days. */
export function getWindowDurationMs(window: Window): number {
  if (typeof window === "number") return window;
  return window === "day" ? DAY_MS : 31 * DAY_MS;
}

/** Returns the longest time that `window` counts a request. An anchor edit can exceed 31 days. */
export function getMaxWindowDurationMs(window: Window): number {
  const bridge = typeof window === "object" ? window.bridge : undefined;
  return Math.max(getWindowDurationMs(window), bridge ? bridge[1] - bridge[0] : 0);
}

/** Returns the bucket size for merging the entries of a large log. */
export function getBucketSizeMs(window: Window): number {
  return typeof window === "number" ? Math.ceil(window / 1000) : HOUR_MS;
}
