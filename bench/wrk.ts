import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { promisify } from "node:util";

export interface Load {
  keys: number;
  paths?: number;
  connections?: number;
  /** Delay between a response and the next request on each connection. */
  gapMs?: number;
  isIdempotent?: boolean;
  /** If set, each request is a POST with this body. */
  body?: string;
  /** Bearer token to send instead of an API key. */
  token?: string;
  /** Text after the id in each request path. */
  suffix?: string;
  /** Replaces the generated request paths. */
  path?: string;
  /** The number of end user ids that the requests cycle through. */
  users?: number;
}

export interface Sample {
  requests: number;
  seconds: number;
  rejected: number;
  failed: number;
  medianMs: number;
}

export const getBenchmarkKey = (index: number) => `bench-key-${String(index).padStart(40, "0")}`;

export const createAuthHeaders = (index: number) => ({
  Authorization: `Bearer ${getBenchmarkKey(index)}`,
});

export async function runWrk(url: string, load: Load, seconds: number): Promise<Sample> {
  if (new URL(url).hostname !== "127.0.0.1")
    throw new Error(
      `Load tests run only against loopback: the hostname of url must be 127.0.0.1, got ${url}.`,
    );
  const {
    keys,
    paths = 1,
    connections = 64,
    gapMs = 0,
    isIdempotent,
    body = "",
    token = "",
    suffix = "",
    path = "",
    users = 0,
  } = load;
  const script = join(import.meta.dirname, "load.lua");
  const { stdout } = await promisify(execFile)("wrk", [
    ...[
      "-t1",
      `-c${connections}`,
      `-d${seconds}s`,
      "--timeout",
      "20s",
      "-s",
      script,
      url + path,
      "--",
    ],
    ...[keys, paths, gapMs, body, token, suffix, users].map(String),
    ...(isIdempotent ? [randomUUID()] : []),
  ]);
  return JSON.parse(stdout.slice(stdout.lastIndexOf("{")));
}
