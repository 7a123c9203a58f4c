/**
 * Sends more concurrent requests, over three isolates, than an object could process individually.
 */

import { setTimeout } from "node:timers/promises";
import { sendLoadSpike } from "../test/support/load-spike.ts";
import { runSequentially, withApiKey } from "../test/support/requests.ts";
import type { BenchmarkResult, Check } from "./results.ts";
import { type BenchmarkSetup, createAdminClient, startTestbed } from "./testbed.ts";
import { getBenchmarkKey } from "./wrk.ts";

const QUOTA = 1500;
const ISOLATE_COUNT = 3;

interface LoadSpike {
  requestCount: number;
  keys: number;
  isWarm: boolean;
  leases: boolean;
}

const LOAD_SPIKES: LoadSpike[] = [4000, 10_000].flatMap((requestCount) =>
  [1, 1000].flatMap((keys) =>
    [true, false].flatMap((isWarm) =>
      [true, false].map((leases) => ({ requestCount, keys, isWarm, leases })),
    ),
  ),
);

async function runLoadSpike(
  setup: BenchmarkSetup,
  { requestCount, keys, isWarm, leases }: LoadSpike,
) {
  const limits = [
    { name: "quota", limit: QUOTA, window_seconds: 3600, per: keys > 1 ? "org" : "key" },
    { name: "high", limit: 100_000, window_seconds: 3600 },
  ] as const;
  const data = { limits: [...limits], keys, isOneOrg: true };
  const settings = leases ? {} : { LEASES: "false" };
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data, settings, isolates: ISOLATE_COUNT },
  });
  const urls = await testbed.getUrls("weir");
  const admin = await createAdminClient(testbed, "weir");
  const secrets = Array.from({ length: keys }, (_, index) => getBenchmarkKey(index));
  if (isWarm) {
    // /_weir/me caches a key without consuming its limits.
    await runSequentially(keys * ISOLATE_COUNT, async (index) => {
      await (
        await fetch(
          `${urls[index % ISOLATE_COUNT]}/_weir/me`,
          withApiKey({ secret: secrets[Math.floor(index / ISOLATE_COUNT)] }),
        )
      ).text();
    });
  }
  const statsUrl = await testbed.getStatsUrl("weir");
  await fetch(statsUrl, { method: "POST" });
  const statuses = await sendLoadSpike(testbed.runtime, requestCount, secrets);
  // Wait for the remaining leases to be released.
  await setTimeout(1500);
  const { calls: objectCalls } = await (await fetch(statsUrl)).json();
  const { data: counters } = await admin.call("getCounters", {
    id: "org0",
    query: { key: "key0" },
  });
  const [admitted = 0, rejected = 0] = [statuses[200], statuses[429]];
  return {
    admitted,
    failed: requestCount - admitted - rejected,
    counted: counters[0].used + counters[0].leased,
    share: objectCalls / requestCount,
  };
}

export async function benchmarkLoadSpikes(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const checks: Check[] = [];
  for (const spike of LOAD_SPIKES) {
    const { admitted, failed, counted, share } = await runLoadSpike(setup, spike);
    const name = `${spike.requestCount} requests, ${spike.keys} ${spike.isWarm ? "warm" : "cold"} keys, leases ${spike.leases ? "on" : "off"}`;
    checks.push(
      { label: `admitted of ${name}`, value: admitted, min: QUOTA, max: QUOTA },
      { label: "counted", value: counted, min: admitted, max: admitted },
      { label: "neither 200 nor 429", value: failed, max: 0 },
      { label: "object calls a request", value: share, max: 0.1 },
    );
  }
  return { checks };
}
