/** One evenly paced client for each contender, all at the same time, since the load is light. */
import { setTimeout } from "node:timers/promises";
import { LEASE_RETURN_SECONDS } from "./comparison.ts";
import { FREE_LIMITS } from "./limits.ts";
import { measureDurationMs } from "./measure.ts";
import type { BenchmarkResult, Check } from "./results.ts";
import { createBurstAndSustainedLimits } from "./seed.ts";
import { type BenchmarkSetup, type Contender, startTestbed, type Testbed } from "./testbed.ts";
import { createAuthHeaders } from "./wrk.ts";

/**
 * A client's first two requests use no lease, which would skew the `payg` mean in a shorter run.
 */
const DURATION_SECONDS = 240;
const ROUND_TRIP_MS = 20;
const RATE_FRACTION = 0.98;

interface Client extends Contender {
  perSecond: number;
  /** How many consecutive requests reach one isolate. */
  requestsPerIsolate?: number;
}

const PAYG_LIMITS = [
  { name: "minute", limit: 20, window_seconds: 60, per: "org" as const },
  { name: "day", limit: 1000, window_seconds: 86_400, per: "org" as const },
];
const PLANS: Record<string, Client> = {
  free: {
    kind: "weir",
    data: { limits: FREE_LIMITS, keys: 1 },
    perSecond: 1,
  },
  payg: { kind: "weir", data: { limits: PAYG_LIMITS, keys: 1 }, perSecond: 1 / 3 },
  starter: {
    kind: "weir",
    data: { limits: createBurstAndSustainedLimits(120, 600), keys: 1 },
    perSecond: 10,
  },
};
const ROAMING_CLIENTS: Record<string, Client> = {
  "every-10": { ...PLANS.free, isolates: 2, requestsPerIsolate: 10 },
  "every-3": { ...PLANS.free, isolates: 2, requestsPerIsolate: 3 },
  alternating: { ...PLANS.free, isolates: 2, requestsPerIsolate: 1 },
};

/** Returns the mean latency, and each count per request, from the first request on. */
async function runClient(testbed: Testbed, name: string, client: Client) {
  const { perSecond, requestsPerIsolate = 1 } = client;
  const [urls, statsUrl] = [await testbed.getUrls(name), await testbed.getStatsUrl(name)];
  // Starting an isolate and connecting to it are not part of a request's latency.
  for (const url of urls) await (await fetch(`${url}/_weir/health`)).arrayBuffer();
  await fetch(statsUrl, { method: "POST" });
  const intervalMs = 1000 / (perSecond * RATE_FRACTION);
  const requestCount = Math.floor((DURATION_SECONDS * 1000) / intervalMs);
  let totalMs = 0;
  for (let index = 0; index < requestCount; index++) {
    const url = urls[Math.floor(index / requestsPerIsolate) % urls.length];
    const sendRequest = async () => {
      const response = await fetch(`${url}/v1/e0/1`, { headers: createAuthHeaders(0) });
      const body = await response.text();
      if (!response.ok) throw new Error(`${name}: request ${index} failed: ${body}`);
    };
    const [latencyMs] = await Promise.all([measureDurationMs(sendRequest), setTimeout(intervalMs)]);
    // The first request also loads the configuration and creates the object.
    if (index > 0) totalMs += latencyMs;
  }
  await setTimeout(LEASE_RETURN_SECONDS * 1000);
  const { calls, rows, blockedRequests } = await (await fetch(statsUrl)).json();
  return {
    meanMs: totalMs / (requestCount - 1),
    calls: calls / requestCount,
    rows: rows / requestCount,
    unblockedShare: 1 - blockedRequests / requestCount,
  };
}

export async function benchmarkOrdinaryTraffic(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const clients: Record<string, Client> = { ...PLANS, ...ROAMING_CLIENTS };
  for (const [name, plan] of Object.entries(PLANS)) {
    clients[`${name}-unleased`] = { ...plan, settings: { LEASES: "false" } };
    clients[`${name}-bare`] = { ...plan, kind: "bare" };
  }
  await using testbed = await startTestbed(setup, clients, { addedMs: ROUND_TRIP_MS });
  const runs = Object.entries(clients).map(async ([name, client], index) => {
    // The offset keeps the clients' requests from queueing behind each other.
    await setTimeout(index * 1083);
    return [name, await runClient(testbed, name, client)] as const;
  });
  const results = Object.fromEntries(await Promise.all(runs));
  const checks = Object.keys(PLANS).flatMap((name): Check[] => {
    const { calls, rows, unblockedShare, meanMs } = results[name];
    const [unleased, bare] = [results[`${name}-unleased`], results[`${name}-bare`]];
    const latencyRatio = (meanMs - bare.meanMs) / (unleased.meanMs - bare.meanMs);
    const min = name === "free" ? 0.9 : 0.8;
    return [
      { label: `${name}: of requests wait for no object`, value: unblockedShare, min },
      { label: `${name}: object calls a request`, value: calls, max: 0.25 },
      { label: `${name}: rows a request`, value: rows, max: 0.25 },
      { label: `${name}: of the latency added with no lease`, value: latencyRatio, max: 0.2 },
    ];
  });
  for (const name of Object.keys(ROAMING_CLIENTS)) {
    const { calls, unblockedShare } = results[name];
    checks.push(
      { label: `${name}: of requests wait for no object`, value: unblockedShare },
      { label: `${name}: object calls a request`, value: calls, max: 1.2 },
    );
  }
  return { checks };
}
