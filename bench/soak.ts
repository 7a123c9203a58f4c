/**
 * Monitors an isolate's heap under many keys, then verifies that Counter storage is cleared: node
 * bench/soak.ts [keys]
 */

import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { setTimeout } from "node:timers/promises";
import { EXPIRED_RETENTION_MS } from "../src/counter/object/row-cache.ts";
import { connectInspector } from "./inspector.ts";
import { PRO_LIMITS } from "./limits.ts";
import { prepareSetup, startTestbed } from "./testbed.ts";
import { createAuthHeaders } from "./wrk.ts";

/** Defaults to three times the capacity of an isolate's key cache. */
const KEY_COUNT = Number(process.argv[2] ?? 30_000);
const HOT_KEY_COUNT = 5;
/** Limited by local workerd, which keeps file descriptors open for every recently called object. */
const KEYS_PER_SECOND = 180;
const DURATION_SECONDS = Math.ceil(KEY_COUNT / KEYS_PER_SECOND);
const MAX_HEAP_MB = 96;

const limits = PRO_LIMITS;
const setup = await prepareSetup();
process.on("exit", () => rmSync(setup.directory, { recursive: true, force: true }));
const testbed = await startTestbed(
  setup,
  { weir: { kind: "weir", data: { limits, keys: KEY_COUNT } } },
  { inspectorPort: 0 },
);
const [url] = await testbed.getUrls("weir");
const sendInspectorCommand = await connectInspector(testbed, "weir-0");

const statuses = new Map<number, number>();
async function sendRequest(key: number): Promise<void> {
  await setTimeout(Math.random() * 900);
  const response = await fetch(`${url}/v1/e0/1`, {
    headers: createAuthHeaders(key),
  });
  await response.arrayBuffer();
  statuses.set(response.status, (statuses.get(response.status) ?? 0) + 1);
}

let peakHeapMb = 0;
for (let second = 0; second < DURATION_SECONDS; second++) {
  const coldKeys = Array.from(
    { length: KEYS_PER_SECOND },
    (_, index) => (second * KEYS_PER_SECOND + index) % KEY_COUNT,
  );
  const hotKeys = Array.from({ length: HOT_KEY_COUNT * 10 }, (_, index) => index % HOT_KEY_COUNT);
  await Promise.all([...[...coldKeys, ...hotKeys].map(sendRequest), setTimeout(1000)]);
  if (second % 10 < 9) continue;
  const heapMb = (await sendInspectorCommand("Runtime.getHeapUsage")).usedSize / 1e6;
  peakHeapMb = Math.max(peakHeapMb, heapMb);
  if (second % 30 === 29)
    console.log(
      `${second + 1} s: heap ${heapMb.toFixed(0)} MB, at most ${peakHeapMb.toFixed(0)} MB so far`,
    );
}
console.log("Responses by status:", Object.fromEntries(statuses));

// One cleanup may run just before the longest window expires, so wait for two cleanup intervals.
await setTimeout(75_000 + 2 * EXPIRED_RETENTION_MS);
await testbed.runtime.dispose();
const files = readdirSync(setup.directory, { recursive: true, encoding: "utf8" }).filter((path) =>
  /Counter\/\w{64}\.sqlite$/.test(path),
);
const nonEmptyFiles = files.filter((path) => {
  const db = new DatabaseSync(join(setup.directory, path));
  const hasRows =
    db.prepare("SELECT 1 FROM sqlite_master WHERE name = '_cf_KV'").get() &&
    db.prepare("SELECT 1 FROM _cf_KV").get();
  db.close();
  return hasRows;
});
console.log(
  `After the traffic: ${nonEmptyFiles.length} objects still hold counts, in ${files.length} local files.`,
);
process.exit(peakHeapMb < MAX_HEAP_MB && nonEmptyFiles.length === 0 && statuses.size === 1 ? 0 : 1);
