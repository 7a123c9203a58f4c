import { generateRequestId } from "../../src/http/request-id.ts";

/** Request ids within one period of 4.7 hours share the first five digits of their timestamp. */
export const LOG_PERIOD_MS = 16 ** 6;

/** Creates a typical entry of one of 100,000 keys, with an id that names `shard`. */
export function createLogEntry(time: number, shard: number) {
  const key = Math.floor(Math.random() * 100_000);
  const isRejected = Math.random() < 0.02;
  return {
    id: generateRequestId(Math.floor(time)).replace(/(?<=^.{15})./, shard.toString(16)),
    ...{ org: `org${key % 10_000}`, key: `key${key}`, endpoint: `e${key % 10}` },
    ...(isRejected ? { status: 429, code: "rate_limited", limit: "burst" } : { status: 200 }),
    ...{ method: "GET", path: `/v1/things/${key}`, latencyMs: 25, isReplayed: false, revision: 0 },
  };
}
