/**
 * Sends a burst on each default plan over four isolates, while some isolates hold unused leases.
 */

import {
  createCustomer,
  runConcurrently,
  runSequentially,
  withApiKey,
} from "../test/support/requests.ts";
import type { BenchmarkResult, Check } from "./results.ts";
import { type BenchmarkSetup, createAdminClient, startTestbed } from "./testbed.ts";

const LOWEST_LIMIT_BY_PLAN = {
  free: 20,
  starter: 120,
  pro: 500,
  agency: 1500,
  scale: 1500,
  payg: 20,
};

export async function benchmarkPlanBursts(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data: { limits: [], keys: 0 }, isolates: 4 },
  });
  const urls = await testbed.getUrls("weir");
  const admin = await createAdminClient(testbed, "weir");
  const checks: Check[] = [];
  let maxLatencyMs = 0;
  for (const [plan, limit] of Object.entries(LOWEST_LIMIT_BY_PLAN)) {
    const customer = await createCustomer(admin, plan);
    let [sentCount, admittedCount] = [0, 0];
    const sendRequest = async (url: string) => {
      sentCount++;
      const sentAt = performance.now();
      const response = await fetch(`${url}/v1/search`, withApiKey(customer));
      await response.arrayBuffer();
      maxLatencyMs = Math.max(maxLatencyMs, performance.now() - sentAt);
      if (response.ok) admittedCount++;
    };
    // Halfway through, three isolates become idle, and the fourth must wait for their leases to be
    // released.
    await runConcurrently(limit > 100 ? 32 : 4, (worker) =>
      runSequentially(limit > 100 ? Math.floor(limit / 64) : 4, () =>
        sendRequest(urls[worker % 4]),
      ),
    );
    await runConcurrently(64, async () => {
      while (sentCount < limit + 100) await sendRequest(urls[0]);
    });
    checks.push({ label: `admitted on ${plan}`, value: admittedCount, min: limit, max: limit });
  }
  return {
    checks: [...checks, { label: "ms for the slowest request", value: maxLatencyMs, max: 1500 }],
  };
}
