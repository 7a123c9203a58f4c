/** Times `weir simulate` on a million lines of each format. */

import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { generateTraffic, LOG_FORMATS } from "../test/support/logs.ts";
import { FREE_LIMITS } from "./limits.ts";
import type { BenchmarkResult } from "./results.ts";
import type { BenchmarkSetup } from "./testbed.ts";

const LINE_COUNT = 1_000_000;

const POLICY = {
  endpoints: { search: { path: "/v1/search", cost: 2 }, user: { path: "/v1/users/{id}" } },
  plans: {
    tried: {
      limits: FREE_LIMITS,
    },
  },
};

export async function benchmarkSimulateCommand({
  directory,
}: BenchmarkSetup): Promise<BenchmarkResult> {
  const [log, policy] = [join(directory, "requests.log"), join(directory, "policy.json")];
  writeFileSync(policy, JSON.stringify(POLICY));
  const requests = generateTraffic(1, LINE_COUNT, 20_000);
  const checks = Object.entries(LOG_FORMATS).map(([format, formatLog]) => {
    const text = formatLog(requests);
    writeFileSync(log, format === "json" ? gzipSync(text, { level: 1 }) : text);
    const startedAt = performance.now();
    // The 128 MB heap limit is far smaller than the log.
    const args = [
      "--max-old-space-size=128",
      "src/cli/main.ts",
      "simulate",
      log,
      "--plan",
      "tried",
      "--policy",
      policy,
      "--json",
    ];
    const { stdout, stderr } = spawnSync(process.execPath, args, {
      encoding: "utf8",
      maxBuffer: 1e8,
    });
    const value = (performance.now() - startedAt) / 1000;
    if (!stdout || JSON.parse(stdout).requests !== LINE_COUNT) throw new Error(stderr);
    return { label: `s for ${format}`, value, max: 5 };
  });
  return { checks };
}
