import { spawnSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { OFFLINE_ENV } from "../src/cli/wrangler.ts";
import { CASES } from "./cases.ts";
import { type Bar, renderChart } from "./chart.ts";
import type { BenchmarkResult, Check } from "./results.ts";
import { prepareSetup } from "./testbed.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: "string", default: "3" },
    seconds: { type: "string", default: "3" },
    chart: { type: "string" },
  },
});
const names = positionals.length > 0 ? positionals : Object.keys(CASES);
const runOptions = { rounds: Number(values.rounds), seconds: Number(values.seconds) };

function exitWithError(message: string): never {
  console.error(message);
  process.exit(2);
}

if (!names.every((name) => name in CASES))
  exitWithError(
    `Benchmark cases must be among ${Object.keys(CASES).join(", ")}, got ${names.join(", ")}.`,
  );
if (
  !Object.values(runOptions).every((value) => Number.isInteger(value) && value >= 1 && value <= 60)
) {
  exitWithError(
    `--rounds and --seconds must be integers from 1 to 60, got ${JSON.stringify(runOptions)}.`,
  );
}
if (spawnSync("wrk").error)
  exitWithError("The benchmark requires wrk and nginx: apt-get install wrk nginx-light");

const formatNumber = (value: number) =>
  value.toLocaleString("en", { maximumSignificantDigits: Number.isInteger(value) ? 21 : 3 });

const isTargetMet = ({ value, min = value, max = value }: Check) => value >= min && value <= max;

function printResult({ scores = {}, checks }: BenchmarkResult): void {
  for (const [name, { perSecond, medianMs, calls, rows }] of Object.entries(scores)) {
    console.log(
      `  ${name.padEnd(10)} ${formatNumber(perSecond).padStart(6)}/s, median ${formatNumber(medianMs)} ms, ${formatNumber(calls)} calls and ${formatNumber(rows)} rows a request`,
    );
  }
  for (const check of checks) {
    const bound = check.min ?? check.max;
    const comparator =
      check.min === undefined ? "at most" : check.max === undefined ? "at least" : "exactly";
    const target =
      bound === undefined
        ? ""
        : ` (${comparator} ${bound}: ${isTargetMet(check) ? "met" : "MISSED"})`;
    console.log(`  => ${formatNumber(check.value)} ${check.label}${target}`);
  }
}

Object.assign(process.env, OFFLINE_ENV);
const setup = await prepareSetup();
process.on("exit", () => rmSync(setup.directory, { recursive: true, force: true }));
let missedCount = 0;
const bars: Bar[] = [];
for (const name of names) {
  console.log(`\n${CASES[name].title} [${name}]`);
  const result = await CASES[name].runBenchmark(setup, runOptions);
  printResult(result);
  const { weir, peer } = result.scores ?? {};
  if (weir && peer)
    bars.push({ title: CASES[name].title, weir: weir.perSecond, peer: peer.perSecond });
  missedCount += result.checks.filter((check) => !isTargetMet(check)).length;
}
if (values.chart) writeFileSync(values.chart, renderChart(bars));
console.log(missedCount > 0 ? `\nTargets missed: ${missedCount}.` : "\nEvery target was met.");
process.exit(missedCount > 0 ? 1 : 0);
