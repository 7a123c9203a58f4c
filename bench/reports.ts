import { runSequentially } from "../test/support/requests.ts";
import { measureDurationMs, measureMedianMs } from "./measure.ts";
import type { BenchmarkResult } from "./results.ts";
import { type BenchmarkSetup, createAdminClient, seedUsage, startTestbed } from "./testbed.ts";

const HOUR_COUNT = 30 * 24;
const [ORG_COUNT, KEYS_PER_ORG] = [700, Number(process.env.USAGE_KEYS_EACH ?? 10)];

/** Seeds five million rows by default. `USAGE_KEYS_EACH=1` seeds a tenth of that. */
export async function benchmarkUsageReports(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data: { limits: [], keys: ORG_COUNT } },
  });
  await seedUsage(testbed, "weir", HOUR_COUNT, ORG_COUNT, KEYS_PER_ORG);
  const admin = await createAdminClient(testbed, "weir");
  const formatDaysAgo = (days: number) => new Date(Date.now() - days * 86_400_000).toISOString();
  const consoleQueries = [
    { by: "day", from: formatDaysAgo(30) },
    { by: "org,reason", top: "refused", from: formatDaysAgo(30), limit: 8 },
    { by: "org,reason", top: "would_refuse", from: formatDaysAgo(30), limit: 8 },
    { org: "org5", by: "hour", from: formatDaysAgo(7), limit: 1000 },
    { org: "org5", by: "day", from: formatDaysAgo(30) },
    { org: "org5", by: "reason" },
  ] as const;
  const reads = [
    ...consoleQueries.map((query) => () => admin.call("getUsage", { query })),
    () => admin.call("getWatchlist", {}),
  ];
  const durationsMs: number[] = await runSequentially(reads.length, (index: number) =>
    measureMedianMs(reads[index], 3),
  );
  const measureExportMs = (days: number) =>
    measureDurationMs(() =>
      Array.fromAsync(
        admin.listAll("getUsage", {
          query: { by: "day,org,key,endpoint", from: formatDaysAgo(days) },
        }),
      ),
    );
  const [threeDayExportMs, thirtyDayExportMs] = [
    await measureExportMs(3),
    await measureExportMs(30),
  ];
  return {
    checks: [
      { label: "rows by key and hour", value: HOUR_COUNT * ORG_COUNT * KEYS_PER_ORG },
      { label: "ms for the console's slowest query", value: Math.max(...durationsMs), max: 200 },
      {
        label: "s to export 30 days by day, organization, key and endpoint",
        value: thirtyDayExportMs / 1000,
      },
      {
        label: "times as long as 3 days take",
        value: thirtyDayExportMs / threeDayExportMs,
        max: 12,
      },
    ],
  };
}
