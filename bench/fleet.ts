import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { computeBill } from "../test/support/prices.ts";
import type { BenchmarkResult } from "./results.ts";

/** Runs the fleet simulation in a child process, because it replaces the global clock. */
export function simulateFleet(
  perSecond: number,
  seconds: number,
  payingOrgCount: number,
  isolateCount = 5000,
) {
  const script = join(import.meta.dirname, "fleet/simulate.ts");
  const args = [
    "--max-old-space-size=8000",
    "--no-warnings",
    `--import=${import.meta.resolve("./fleet/register-runtime.ts")}`,
    script,
    ...[perSecond, seconds, payingOrgCount, isolateCount].map(String),
  ];
  return JSON.parse(execFileSync(process.execPath, args, { encoding: "utf8" }));
}

/** One call and one row write per request, plus an alarm that is set and fires every 11 minutes. */
const COUNTER_OPERATIONS_PER_REQUEST = 1 + 30 / 660;

export async function measureFleetLoad(): Promise<BenchmarkResult> {
  const result = simulateFleet(20_000, 20, 10_000);
  return {
    checks: [
      { label: "requests unserved", value: result.unserved, max: 0 },
      { label: "D1 statements a second", value: result.statementsPerSecond, max: 200 },
      {
        label: "calls a second to the busiest service",
        value: result.maxObjectCallsPerSecond,
        max: 500,
      },
    ],
  };
}

export async function estimateFleetCost(): Promise<BenchmarkResult> {
  const { callsPerRequest, rowsPerRequest } = simulateFleet(100_000 / 30, 285, 0);
  const dollars = computeBill({
    calls: callsPerRequest + COUNTER_OPERATIONS_PER_REQUEST,
    rows: rowsPerRequest + COUNTER_OPERATIONS_PER_REQUEST,
  });
  return {
    checks: [
      { label: "calls to services a request", value: callsPerRequest },
      { label: "rows of usage a request", value: rowsPerRequest },
      { label: "dollars a million requests", value: dollars, max: 2 },
    ],
  };
}
