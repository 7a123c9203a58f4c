/**
 * Measures a new isolate's time to first response, with and without the console page in the bundle.
 */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { createLocalWorkerOptions, getWorkerUrl, startRuntime } from "../src/cli/local/runtime.ts";
import { computeMedian } from "./measure.ts";
import type { BenchmarkResult } from "./results.ts";
import type { BenchmarkSetup } from "./testbed.ts";

const START_COUNT = 60;

export async function benchmarkStartup({
  directory,
  weirScript,
}: BenchmarkSetup): Promise<BenchmarkResult> {
  const fullScript = await readFile(weirScript, "utf8");
  const scriptWithoutConsole = fullScript.replace(/'<!doctype html>.{50000,}'/, "''");
  if (scriptWithoutConsole === fullScript)
    throw new Error("The console's page was not found in the bundle.");

  const worker = createLocalWorkerOptions({
    name: "loader",
    script: join(directory, "loader.js"),
    variables: {},
  });
  const runtime = await startRuntime(join(directory, "startup"), [
    {
      ...worker,
      durableObjects: {},
      workerLoaders: { LOADER: {} },
      bindings: {
        SCRIPTS: { full: fullScript, lean: scriptWithoutConsole },
        COMPATIBILITY_DATE: worker.compatibilityDate,
      },
    },
  ]);
  try {
    const url = await getWorkerUrl(runtime, "loader");
    const times = { full: [] as number[], lean: [] as number[] };
    for (let startIndex = 0; startIndex < START_COUNT; startIndex++) {
      for (const [name, durationsMs] of Object.entries(times)) {
        const startedAt = performance.now();
        const response = await fetch(`${url}/${name}`);
        const body = await response.text();
        if (!response.ok) throw new Error(`Worker startup failed: ${body}`);
        durationsMs.push(performance.now() - startedAt);
      }
    }
    const ratio = computeMedian(times.full.map((ms, startIndex) => ms / times.lean[startIndex]));
    return {
      checks: [
        { label: "ms to the first response", value: computeMedian(times.full) },
        { label: "times as long as without the console", value: ratio, max: 1.05 },
      ],
    };
  } finally {
    await runtime.dispose();
  }
}
