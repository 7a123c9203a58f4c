/** Each key sends the two requests that qualify it for a lease, so the bound on leases is reached. */
import { runConcurrently } from "../test/support/requests.ts";
import { connectInspector } from "./inspector.ts";
import { PRO_LIMITS } from "./limits.ts";
import type { BenchmarkResult } from "./results.ts";
import { type BenchmarkSetup, startTestbed } from "./testbed.ts";
import { createAuthHeaders } from "./wrk.ts";

const KEY_COUNT = 100_000;
/** Keys share objects, because local workerd runs out of file descriptors for 100,000. */
const KEYS_PER_ORG = 50;
const CONNECTION_COUNT = 32;
const KEYS_PER_SAMPLE = 2000;

export async function benchmarkLeaseHeap(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const limits = [
    ...PRO_LIMITS,
    { name: "org", limit: 100_000, window_seconds: 60, per: "org" as const },
  ];
  const data = { limits, keys: KEY_COUNT, keysPerOrg: KEYS_PER_ORG };
  await using testbed = await startTestbed(
    setup,
    { weir: { kind: "weir", data } },
    { inspectorPort: 0 },
  );
  const [[url], statsUrl] = [await testbed.getUrls("weir"), await testbed.getStatsUrl("weir")];
  const sendInspectorCommand = await connectInspector(testbed, "weir-0");
  await fetch(statsUrl, { method: "POST" });
  let [nextIndex, peakHeapBytes, failureCount] = [0, 0, 0];
  await runConcurrently(CONNECTION_COUNT, async () => {
    for (let index = nextIndex++; index < KEY_COUNT; index = nextIndex++) {
      // Consecutive keys belong to different organizations.
      const key =
        ((index * KEYS_PER_ORG) % KEY_COUNT) + Math.floor((index * KEYS_PER_ORG) / KEY_COUNT);
      for (const _ of [1, 2]) {
        const response = await fetch(`${url}/v1/e0/1`, { headers: createAuthHeaders(key) });
        await response.arrayBuffer();
        if (!response.ok) failureCount++;
      }
      if (index % KEYS_PER_SAMPLE > 0) continue;
      const { usedSize } = await sendInspectorCommand("Runtime.getHeapUsage");
      peakHeapBytes = Math.max(peakHeapBytes, usedSize);
    }
  });
  await sendInspectorCommand("HeapProfiler.collectGarbage");
  const { usedSize: liveHeapBytes } = await sendInspectorCommand("Runtime.getHeapUsage");
  const { leases } = await (await fetch(statsUrl)).json();
  return {
    checks: [
      { label: "MB of heap at the peak, garbage included", value: peakHeapBytes / 1e6, max: 80 },
      { label: "MB of heap at the end, after a collection", value: liveHeapBytes / 1e6, max: 80 },
      { label: "leases granted", value: leases },
      { label: "requests failed", value: failureCount, max: 0 },
    ],
  };
}
