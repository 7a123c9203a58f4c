import { ConnectionError } from "../api/client.ts";
import type { Usage } from "../policy/units.ts";
import { numberFormat } from "./number-format.ts";

/** Every time is shown in UTC, the zone of date filters, daily caps and calendar periods. */
const dateTimeFormat = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
  timeZone: "UTC",
});

const timestampFormat = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
  timeZone: "UTC",
});

export const { formatCount } = numberFormat;

/** Formats the nonzero amounts of `usage`, such as "1,200 input tokens, 30 rows". */
export const formatUsage = (usage: Usage | null | undefined) =>
  Object.entries(usage ?? {})
    .filter(([, amount]) => amount !== 0)
    .map(([unit, amount]) => `${formatCount(amount)} ${unit.replaceAll("_", " ")}`)
    .join(", ");

export const formatDateTime = (iso: string) => `${dateTimeFormat.format(new Date(iso))} UTC`;

/** Like `formatDateTime`, with seconds. */
export const formatTimestamp = (iso: string) => `${timestampFormat.format(new Date(iso))} UTC`;

export const getErrorMessage = (error: unknown) =>
  error instanceof ConnectionError
    ? "The gateway cannot be reached."
    : error instanceof Error
      ? error.message
      : String(error);
