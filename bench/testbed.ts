/** Runs the contenders of one benchmark case in a single workerd process. */
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import type { Miniflare } from "miniflare";
import { AdminClient } from "../src/api/client.ts";
import { bundleWorker } from "../src/cli/local/build.ts";
import { createLocalWorkerOptions, getWorkerUrl, startRuntime } from "../src/cli/local/runtime.ts";
import { createLoadSpikeWorker } from "../test/support/load-spike.ts";
import { startNginx } from "./nginx.ts";
import { type SeedData, seedDatabase } from "./seed.ts";

export const ADMIN_TOKEN = "bench-admin-token";

export interface Contender {
  kind: "bare" | "ceiling" | "peer" | "minimal" | "alone" | "count-after" | "slowed" | "weir";
  data: SeedData;
  settings?: Record<string, string>;
  isolates?: number;
}

export interface Testbed extends AsyncDisposable {
  runtime: Miniflare;
  /** Returns the URL of each isolate of the contender `name`. */
  getUrls(name: string): Promise<string[]>;
  getStatsUrl(name: string): Promise<string>;
}

export interface BenchmarkSetup {
  directory: string;
  originUrl: string;
  weirScript: string;
}

export async function prepareSetup(): Promise<BenchmarkSetup> {
  const directory = await mkdtemp(join(tmpdir(), "weir-bench-"));
  const [weirScript, originUrl] = await Promise.all([
    bundleWorker(join(directory, "weir")),
    startNginx(directory),
  ]);
  await build({
    entryPoints: [join(import.meta.dirname, "workers/*.ts")],
    outdir: directory,
    bundle: true,
    format: "esm",
    external: ["cloudflare:*"],
  });
  return { directory, originUrl, weirScript };
}

const getIsolateNames = (name: string, { isolates = 1 }: Contender) =>
  Array.from({ length: isolates }, (_, index) => `${name}-${index}`);

function createWorkerConfigs(
  name: string,
  contender: Contender,
  setup: BenchmarkSetup,
  addedMs: number,
) {
  const { kind, data, settings } = contender;
  const variables = {
    ORIGIN_URL: setup.originUrl,
    ADMIN_TOKEN,
    ORIGIN_SECRET: "bench-origin-secret",
    LIMITS: JSON.stringify(data.limits),
    ADDED_MS: String(addedMs),
    ...settings,
  };
  const script = kind === "weir" ? setup.weirScript : join(setup.directory, `${kind}.js`);
  const objectsFrom = `${name}-objects`;
  const hasOwnObjects = kind === "peer" || kind === "minimal";
  const objectsScript = join(setup.directory, `${hasOwnObjects ? kind : "weir"}-objects.js`);
  return [
    createLocalWorkerOptions({ name: objectsFrom, script: objectsScript, variables }),
    ...getIsolateNames(name, contender).map((isolateName) =>
      createLocalWorkerOptions({ name: isolateName, script, variables, objectsFrom }),
    ),
  ].map((worker) => ({ ...worker, d1Databases: { DB: name } }));
}

export async function startTestbed(
  setup: BenchmarkSetup,
  contenders: Record<string, Contender>,
  { addedMs = 0, inspectorPort }: { addedMs?: number; inspectorPort?: number } = {},
): Promise<Testbed> {
  const stateDirectory = await mkdtemp(join(setup.directory, "state-"));
  const entries = Object.entries(contenders);
  const workers = entries.flatMap(([name, contender]) =>
    createWorkerConfigs(name, contender, setup, addedMs),
  );
  const isolates = entries.flatMap(([name, contender]) => getIsolateNames(name, contender));
  workers.push(createLoadSpikeWorker(join(setup.directory, "surge.js"), isolates));
  const runtime = await startRuntime(stateDirectory, workers, { inspectorPort });
  for (const [name, { kind, data }] of entries) {
    if (kind === "weir" || kind === "slowed")
      await seedDatabase(await runtime.getD1Database("DB", `${name}-0`), data);
  }
  async function stopRuntime(): Promise<void> {
    await runtime.dispose();
    await rm(stateDirectory, { recursive: true, force: true });
  }
  return {
    runtime,
    getUrls: (name) =>
      Promise.all(
        getIsolateNames(name, contenders[name]).map((isolateName) =>
          getWorkerUrl(runtime, isolateName),
        ),
      ),
    getStatsUrl: (name) => getWorkerUrl(runtime, `${name}-objects`),
    [Symbol.asyncDispose]: stopRuntime,
  };
}

export const createAdminClient = async (testbed: Testbed, name: string) =>
  new AdminClient((await testbed.getUrls(name))[0], ADMIN_TOKEN);

/** Credits `org0` of each contender in `names` with more than a benchmark can spend. */
export async function fundAccounts(testbed: Testbed, ...names: string[]): Promise<void> {
  for (const name of names) {
    const admin = await createAdminClient(testbed, name);
    await admin.call("addCredit", { id: "org0", body: { amount: 1e12, reference: "bench" } });
  }
}

/** Inserts one usage row per key for each of the last `hourCount` hours. */
export async function seedUsage(
  testbed: Testbed,
  name: string,
  hourCount: number,
  orgCount: number,
  keysPerOrg: number,
) {
  const runSeedFunction = await createServiceSeeder(testbed, name, "usage");
  const startTime = Math.floor(Date.now() / 1000) - 23 * 3600;
  for (let hour = 0; hour < 24; hour++)
    await runSeedFunction("seedUsageHour", startTime + hour * 3600, orgCount, keysPerOrg);
  for (let dayCount = 1; dayCount < hourCount / 24; dayCount++)
    await runSeedFunction("copyUsageDay", startTime, dayCount);
}

/** Returns a function that runs one of `SEED_FUNCTIONS` in an object of `service`. */
export async function createServiceSeeder(
  testbed: Testbed,
  contenderName: string,
  service: string,
  instance: string | number = "",
) {
  const url = `${await testbed.getStatsUrl(contenderName)}/seed-service`;
  return async (name: string, ...args: number[]) => {
    const body = JSON.stringify({ service, instance, name, args });
    const response = await fetch(url, { method: "POST", body });
    if (!response.ok) throw new Error(`${name} failed: ${await response.text()}`);
    return response.json();
  };
}
