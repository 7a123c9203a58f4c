import { setTimeout } from "node:timers/promises";
import { type BenchmarkSetup, startTestbed } from "./testbed.ts";
import { createAuthHeaders } from "./wrk.ts";

const WINDOW_MS = 10_000;

/**
 * Sends one request to start the window, then 25 at 1000 ms before its end and 25 at 500 ms after
 * it.
 */
async function measureMaxAdmittedPerWindow(url: string): Promise<number> {
  const admitted: { sentAt: number; respondedAt: number }[] = [];
  async function sendRequests(requestCount: number) {
    for (let sent = 0; sent < requestCount; sent++) {
      const sentAt = performance.now();
      const response = await fetch(url, { headers: createAuthHeaders(0) });
      await response.arrayBuffer();
      if (response.ok) admitted.push({ sentAt, respondedAt: performance.now() });
    }
  }
  await sendRequests(1);
  await Promise.all(
    [-1000, 500].map((offset) => setTimeout(WINDOW_MS + offset).then(() => sendRequests(25))),
  );
  const filterInWindow = (windowStart: number) =>
    admitted.filter(
      ({ sentAt, respondedAt }) => sentAt >= windowStart && respondedAt < windowStart + WINDOW_MS,
    );
  return Math.max(...admitted.map(({ sentAt }) => filterInWindow(sentAt).length));
}

export async function benchmarkWindowBoundary(setup: BenchmarkSetup) {
  const data = { limits: [{ name: "burst", limit: 20, window_seconds: 10 }], keys: 1 };
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data },
    peer: { kind: "peer", data },
  });
  const [weir, peer] = await Promise.all(
    ["weir", "peer"].map(async (name) =>
      measureMaxAdmittedPerWindow((await testbed.getUrls(name))[0]),
    ),
  );
  return { weir, peer };
}
