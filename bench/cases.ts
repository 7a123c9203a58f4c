import { findOverAdmissions } from "../test/simulation/auditor.ts";
import { createTwoWindowLimits } from "../test/simulation/scenarios.ts";
import { runSimulation } from "../test/simulation/simulation.ts";
import { measureAccountThroughput } from "./account-throughput.ts";
import { benchmarkAdmin } from "./admin.ts";
import { benchmarkBackup } from "./backup.ts";
import { benchmarkPlanBursts } from "./bursts.ts";
import { CAPACITY_CASES } from "./capacity.ts";
import { benchmarkCheck } from "./check.ts";
import { CONFIGURATION_CASES } from "./configuration.ts";
import { benchmarkConsole } from "./console.ts";
import { DISTANCE_CASES } from "./distance.ts";
import { estimateFleetCost, measureFleetLoad } from "./fleet.ts";
import { benchmarkLeaseHeap } from "./lease-heap.ts";
import { benchmarkLoadSpikes } from "./load-spikes.ts";
import {
  benchmarkFirstEvent,
  benchmarkMeteredMemory,
  benchmarkOvershoot,
  benchmarkStreams,
} from "./metering.ts";
import { benchmarkOrdinaryTraffic } from "./ordinary-traffic.ts";
import { PER_USER_CASE } from "./per-user.ts";
import { benchmarkPostpaid } from "./postpaid.ts";
import { measureQuietPricedCost } from "./quiet-priced.ts";
import { benchmarkUsageReports } from "./reports.ts";
import { REQUEST_LOG_CASES } from "./request-log.ts";
import { RESERVATION_CASES } from "./reservations.ts";
import type { BenchmarkCase } from "./results.ts";
import { benchmarkRoundTrips } from "./round-trips.ts";
import { benchmarkSimulateCommand } from "./simulate.ts";
import { benchmarkStartup } from "./startup.ts";
import { THROUGHPUT_CASES } from "./throughput.ts";
import { benchmarkWindowBoundary } from "./window-boundary.ts";

export const CASES: Record<string, BenchmarkCase> = {
  ...THROUGHPUT_CASES,
  ...DISTANCE_CASES,
  ...CONFIGURATION_CASES,
  ...RESERVATION_CASES,
  ...CAPACITY_CASES,
  ...REQUEST_LOG_CASES,
  "per-user": PER_USER_CASE,
  check: {
    title: "POST /check beside a proxied request, on one hot key",
    runBenchmark: benchmarkCheck,
  },
  ordinary: {
    title: "One client at its plan's rate, objects 20 ms away",
    runBenchmark: benchmarkOrdinaryTraffic,
  },
  "quiet-priced": {
    title: "The bill for one priced request every 3 s (fake clock)",
    runBenchmark: measureQuietPricedCost,
  },
  postpaid: {
    title: "Tiered and postpaid requests, and flat prepaid ones",
    runBenchmark: benchmarkPostpaid,
  },
  heap: { title: "An isolate's heap with 100,000 quiet keys", runBenchmark: benchmarkLeaseHeap },
  crowd: {
    title: "One key at 20,000/s over 50 isolates (simulated)",
    async runBenchmark() {
      const seconds = 70;
      const limits = createTwoWindowLimits(250_000, 1_500_000);
      const simulation = await runSimulation({
        seed: 1,
        limits,
        isolates: 50,
        seconds,
        rates: [20_000],
        delayMs: [8, 12],
      });
      const rejected = simulation.requests.filter(({ verdict }) => verdict !== "admitted");
      return {
        checks: [
          { label: "object calls a second", value: simulation.getRpcCount() / seconds, max: 300 },
          { label: "requests rejected", value: rejected.length, max: 0 },
          {
            label: "limits exceeded",
            value: findOverAdmissions(simulation).length,
            max: 0,
          },
        ],
      };
    },
  },
  streams: {
    title: "Metered streams of 300 events, on one key with a token limit",
    runBenchmark: benchmarkStreams,
  },
  first: {
    title: "The first event of a metered stream, for a single caller",
    runBenchmark: benchmarkFirstEvent,
  },
  overshoot: {
    title: "200 parallel streams on a limit of 10,000 tokens",
    runBenchmark: benchmarkOvershoot,
  },
  memory: {
    title: "An isolate's memory under metered requests",
    runBenchmark: benchmarkMeteredMemory,
  },
  account: {
    title: "The ceiling for one organization (simulated)",
    runBenchmark: measureAccountThroughput,
  },
  trips: { title: "Sequential round trips before the origin", runBenchmark: benchmarkRoundTrips },
  reports: { title: "Usage reports over 30 days", runBenchmark: benchmarkUsageReports },
  fleet: {
    title: "20,000/s over 5,000 isolates and 100,000 keys (simulated)",
    runBenchmark: measureFleetLoad,
  },
  bill: {
    title: "100,000 keys, each seen every 30 s, over 5,000 isolates (simulated)",
    runBenchmark: estimateFleetCost,
  },
  simulate: {
    title: "weir simulate on a million lines from 20,000 callers",
    runBenchmark: benchmarkSimulateCommand,
  },
  backup: {
    title: "10,000 organizations with a million ledger entries",
    runBenchmark: benchmarkBackup,
  },
  admin: { title: "The CLI and the admin API with 100,000 keys", runBenchmark: benchmarkAdmin },
  console: {
    title: "The console with 100,000 organizations, one with 5,000 keys",
    runBenchmark: benchmarkConsole,
  },
  startup: { title: "Starting an isolate", runBenchmark: benchmarkStartup },
  bursts: { title: "A burst on each plan over four isolates", runBenchmark: benchmarkPlanBursts },
  surge: {
    title: "Thousands of concurrent requests, under CPU contention",
    runBenchmark: benchmarkLoadSpikes,
  },
  edge: {
    title: "A burst across the edge of a 20/10s window",
    async runBenchmark(setup) {
      const { weir, peer } = await benchmarkWindowBoundary(setup);
      return {
        checks: [
          { label: "admitted by Weir in the fullest 10 s", value: weir, max: 20 },
          { label: "admitted by the peer in the fullest 10 s", value: peer },
        ],
      };
    },
  },
};
