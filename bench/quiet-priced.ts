/** Counts billed operations on the fake clock, which only the test runner provides in workerd. */
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import type { BenchmarkResult } from "./results.ts";
import type { BenchmarkSetup } from "./testbed.ts";

export async function measureQuietPricedCost(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const outputFile = join(setup.directory, "quiet-priced.json");
  const options = ["--project=workers", "--reporter=json", `--outputFile=${outputFile}`];
  // The test fails when the target is missed, and the checks below report that.
  await promisify(execFile)("npx", ["vitest", "run", ...options, "test/account/quiet-cost"], {
    cwd: join(import.meta.dirname, ".."),
  }).catch(() => {});
  const report = JSON.parse(await readFile(outputFile, "utf8"));
  const { meta, failureMessages } = report.testResults[0].assertionResults[0];
  if (meta.dollars === undefined)
    throw new Error(`The quiet-priced measurement failed: ${failureMessages}`);
  return {
    checks: [
      { label: "Account round trips a request", value: meta.maxAccountCalls, max: 2 },
      { label: "object calls a request", value: meta.objectCalls },
      { label: "alarms a request", value: meta.alarms },
      { label: "object rows a request, with index entries and deletes", value: meta.rows },
      { label: "D1 rows a request", value: meta.d1Rows },
      { label: "dollars a million requests", value: meta.dollars, max: 6 },
    ],
  };
}
