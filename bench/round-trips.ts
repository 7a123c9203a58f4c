/**
 * Counts a request's sequential storage round trips by adding `ROUND_TRIP_MS` of latency to each.
 */

import { setTimeout } from "node:timers/promises";
import { runSequentially } from "../test/support/requests.ts";
import type { BenchmarkResult } from "./results.ts";
import { type BenchmarkSetup, startTestbed } from "./testbed.ts";
import { createAuthHeaders } from "./wrk.ts";

const ROUND_TRIP_MS = 200;

export async function benchmarkRoundTrips(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const data = { limits: [{ name: "minute", limit: 1_000_000, window_seconds: 60 }], keys: 3 };
  await using testbed = await startTestbed(setup, {
    weir: { kind: "slowed", data, isolates: 2, settings: { TRIP_MS: String(ROUND_TRIP_MS) } },
  });
  const [firstUrl, secondUrl] = await testbed.getUrls("weir");
  async function countRoundTrips(url: string, key: number): Promise<number> {
    const sentAt = performance.now();
    const response = await fetch(`${url}/v1/e0/1`, {
      headers: createAuthHeaders(key),
    });
    if (!response.ok) throw new Error(await response.text());
    await response.arrayBuffer();
    return Math.floor((performance.now() - sentAt) / ROUND_TRIP_MS);
  }
  // Warm up the runtime without warming the second isolate.
  await countRoundTrips(firstUrl, 2);
  await countRoundTrips(firstUrl, 0);
  const [newIsolate, newKey] = [
    await countRoundTrips(secondUrl, 0),
    await countRoundTrips(secondUrl, 1),
  ];
  const afterIdle = await setTimeout(6000).then(() => countRoundTrips(secondUrl, 0));
  const onLease = (
    await runSequentially(40, () => setTimeout(20).then(() => countRoundTrips(secondUrl, 0)))
  ).at(-1);
  // The first isolate has cached this key, so after a refresh it waits only for the Counter.
  await countRoundTrips(firstUrl, 2);
  const withRecall = await countRoundTrips(firstUrl, 0);
  return {
    checks: [
      { label: "round trips on a new isolate", value: newIsolate, max: 2 },
      { label: "round trips for a new key", value: newKey, max: 2 },
      { label: "round trips after an idle period", value: afterIdle, max: 1 },
      { label: "round trips on a lease", value: onLease, max: 0 },
      { label: "round trips when a lease is recalled", value: withRecall, max: 2 },
    ],
  };
}
