/** Measures the latency of the CLI and the admin API with 100,000 keys. */

import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { measureDurationMs, measureMedianMs } from "./measure.ts";
import type { BenchmarkResult } from "./results.ts";
import { ADMIN_TOKEN, type BenchmarkSetup, createAdminClient, startTestbed } from "./testbed.ts";

const KEY_COUNT = 100_000;

export async function benchmarkAdmin(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data: { limits: [], keys: 0 } },
  });
  const [url] = await testbed.getUrls("weir");
  const env = { ...process.env, WEIR_URL: url, WEIR_TOKEN: ADMIN_TOKEN };
  const runCli = (...args: string[]) =>
    promisify(execFile)(process.execPath, ["src/cli/main.ts", ...args], { env });
  const file = join(setup.directory, "customers.csv");
  const rows = Array.from(
    { length: KEY_COUNT },
    (_, index) =>
      `org${index},Customer ${index},pro,sk_live_${crypto.randomUUID()},read,${index % 50}.25`,
  );
  await writeFile(file, ["org,name,plan,key,scopes,balance", ...rows].join("\n"));
  const importMs = await measureDurationMs(() => runCli("import", file, "--amounts", "currency"));

  const admin = await createAdminClient(testbed, "weir");
  const pageMs: number[] = [];
  for (const listOperation of ["listOrgs", "listKeys"] as const) {
    const cursor = listOperation === "listOrgs" ? "org9" : "key_f";
    for (const query of [
      {},
      { cursor },
      { cursor, limit: 1000 },
      { q: "matches nothing" },
      { q: "sk_live_" },
      { q: "s" },
    ]) {
      pageMs.push(await measureMedianMs(() => admin.call(listOperation, { query })));
    }
  }
  return {
    checks: [
      {
        label: "s to import 100,000 organizations, keys and balances",
        value: importMs / 1000,
        max: 60,
      },
      { label: "ms for the first page of a list", value: pageMs[0], max: 100 },
      {
        label: "ms for the slowest page, searches included",
        value: Math.max(...pageMs),
        max: 100,
      },
      {
        label: "ms for `weir --help`",
        value: await measureMedianMs(() => runCli("--help")),
        max: 300,
      },
      {
        label: "ms for `weir status`",
        value: await measureMedianMs(() => runCli("status", "org7")),
      },
    ],
  };
}
