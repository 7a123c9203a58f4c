/** A request log entry, and its stored form. */
import type { Usage } from "../policy/units.ts";

export interface LogEntry {
  /** The request id, which starts with the arrival time, so that id order is time order. */
  id: string;
  org: string | null;
  key: string | null;
  endpoint: string | null;
  status: number;
  code: string | null;
  limit: string | null;
  method: string;
  path: string;
  latencyMs: number;
  /** The error's message, if it cannot contain any part of the request. */
  detail: string | null;
  isReplayed: boolean;
  /** The fields below may be set after the response. Each change raises `revision`. */
  charge: number | null;
  usage: Usage | null;
  stream: "completed" | "failed" | "disconnected" | null;
  revision: number;
}

/** Stored format: a line is a JSON array of `STORED_FIELDS`. Add a new field at the end. */
const STORED_FIELDS = [
  "id",
  "org",
  "key",
  "endpoint",
  "status",
  "code",
  "limit",
  "method",
  "path",
  "latencyMs",
  "detail",
  "isReplayed",
  "charge",
  "usage",
  "stream",
  "revision",
] as const satisfies (keyof LogEntry)[];

export const FILTER_FIELDS = ["org", "key", "endpoint", "status", "code"] as const;

export type EntryFilter = {
  [Field in (typeof FILTER_FIELDS)[number]]?: LogEntry[Field] | undefined;
};

export const formatLine = (entry: LogEntry) =>
  JSON.stringify(STORED_FIELDS.map((field) => entry[field]));

export function parseLine(line: string): LogEntry {
  const values: unknown[] = JSON.parse(line);
  const entry: Record<string, unknown> = {};
  STORED_FIELDS.forEach((field, index) => {
    entry[field] = values[index] ?? null;
  });
  return entry as unknown as LogEntry;
}

/** Reads the id without parsing the line. */
export const getLineId = (line: string) => line.slice(2, line.indexOf('"', 2));

/** The first and last arrival times of some requests, in milliseconds. */
export type TimeRange = [from: number, to: number];

export const extendRange = (range: TimeRange | undefined, [from, to]: TimeRange): TimeRange =>
  range ? [Math.min(range[0], from), Math.max(range[1], to)] : [from, to];

/** One isolate's message to one shard. Delivery is idempotent. */
export interface LogBatch {
  /** Lines from `formatLine`, separated by line feeds. */
  text: string;
  /** The arrival time range of the requests that sampling dropped. */
  sampledRange: TimeRange | undefined;
}
