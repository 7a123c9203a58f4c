/**
 * Measures contenders in alternating rounds, then counts their object calls and row writes in a
 * separate round.
 */

import { setTimeout } from "node:timers/promises";
import { computeMedian } from "./measure.ts";
import { type BenchmarkSetup, type Contender, startTestbed, type Testbed } from "./testbed.ts";
import { type Load, runWrk, type Sample } from "./wrk.ts";

export interface RunOptions {
  rounds: number;
  seconds: number;
}

export interface Comparison {
  contenders: Record<string, Contender & { load?: Partial<Load> }>;
  load: Load;
  addedMs?: number;
  /** Whether over 90% of requests are expected to be rejected. */
  isFlood?: boolean;
  /**
   * Duration of the unmeasured warm-up before each run, since idle objects and caches go cold
   * between runs.
   */
  warmUpSeconds?: number;
  /**
   * Whether each run is followed by idle time, so that its lease returns and the eviction of its
   * objects fall in no other contender's round.
   */
  hasCooldown?: boolean;
  prepareTestbed?(testbed: Testbed): Promise<void>;
}

export interface Metrics {
  perSecond: number;
  medianMs: number;
  /** Requests per second in each round. */
  rounds: number[];
  /** The following four values are per request. */
  calls: number;
  rows: number;
  blockedRequests: number;
  leases: number;
}

/**
 * Returns the median per-round ratio of `a` to `b`. Pairing by round cancels drift in machine
 * speed.
 */
export const computeRateRatio = (a: Metrics, b: Metrics) =>
  computeMedian(a.rounds.map((rate, round) => rate / b.rounds[round]));

async function runLoad(
  testbed: Testbed,
  comparison: Comparison,
  name: string,
  seconds: number,
): Promise<Sample> {
  const { load } = comparison.contenders[name];
  const samples = await Promise.all(
    (await testbed.getUrls(name)).map((url) =>
      runWrk(url, { ...comparison.load, ...load }, seconds),
    ),
  );
  const sumField = (field: keyof Sample) =>
    samples.reduce((total, sample) => total + sample[field], 0);
  const [requests, rejected, failed] = [
    sumField("requests"),
    sumField("rejected"),
    sumField("failed"),
  ];
  const isExpectedOutcome = comparison.isFlood ? rejected > requests * 0.9 : rejected === 0;
  if (!isExpectedOutcome || failed > 0) {
    throw new Error(
      `${name}: of ${requests} requests, ${rejected} were rejected and ${failed} failed.`,
    );
  }
  return { ...samples[0], requests };
}

/** An isolate holds an exclusive lease for up to 22 s after its last request. */
export const LEASE_RETURN_SECONDS = 23;

/** The runtime closes an object's database 10 s after its last call. */
const EVICTION_SECONDS = 12;

async function waitForCooldown({ contenders, hasCooldown }: Comparison, name: string) {
  const leaseSeconds = contenders[name].kind === "weir" ? LEASE_RETURN_SECONDS : 0;
  if (hasCooldown) await setTimeout(1000 * (leaseSeconds + EVICTION_SECONDS));
}

async function measureObjectCalls(
  testbed: Testbed,
  comparison: Comparison,
  name: string,
  seconds: number,
) {
  const url = await testbed.getStatsUrl(name);
  await runLoad(testbed, comparison, name, comparison.warmUpSeconds ?? 1);
  await fetch(url, { method: "POST" });
  const { requests } = await runLoad(testbed, comparison, name, seconds);
  // Wait for the remaining leases to be released.
  await Promise.all([setTimeout(3500), waitForCooldown(comparison, name)]);
  const counts: Record<string, number> = await (await fetch(url)).json();
  return Object.fromEntries(Object.entries(counts).map(([key, total]) => [key, total / requests]));
}

export async function compareContenders(
  setup: BenchmarkSetup,
  comparison: Comparison,
  { rounds, seconds }: RunOptions,
) {
  await using testbed = await startTestbed(setup, comparison.contenders, comparison);
  await comparison.prepareTestbed?.(testbed);
  const names = Object.keys(comparison.contenders);
  for (const name of names) {
    await runLoad(testbed, comparison, name, 3 * (comparison.warmUpSeconds ?? 1));
    await waitForCooldown(comparison, name);
  }
  const samples = new Map(names.map((name) => [name, [] as Sample[]]));
  for (let round = 0; round < rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) {
      await runLoad(testbed, comparison, name, comparison.warmUpSeconds ?? 1);
      samples.get(name)?.push(await runLoad(testbed, comparison, name, seconds));
      await waitForCooldown(comparison, name);
    }
  }
  const scores: Record<string, Metrics> = {};
  for (const [name, contenderSamples] of samples) {
    const rates = contenderSamples.map((sample) => sample.requests / sample.seconds);
    const hasObjects = !["bare", "ceiling"].includes(comparison.contenders[name].kind);
    // Only leases make the counts depend on the length of a round.
    const countingSeconds =
      comparison.contenders[name].kind === "weir" ? seconds : Math.min(seconds, 3);
    scores[name] = {
      calls: 0,
      rows: 0,
      blockedRequests: 0,
      leases: 0,
      ...(hasObjects && (await measureObjectCalls(testbed, comparison, name, countingSeconds))),
      rounds: rates,
      perSecond: computeMedian(rates),
      medianMs: computeMedian(contenderSamples.map((sample) => sample.medianMs)),
    };
  }
  return scores;
}
