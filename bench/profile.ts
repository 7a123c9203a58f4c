/** Prints a CPU profile of Weir's JavaScript: node bench/profile.ts [keys] [limit per 10 s] */

import { rmSync } from "node:fs";
import type { Profiler } from "node:inspector";
import { connectInspector } from "./inspector.ts";
import { createBurstAndSustainedLimits } from "./seed.ts";
import { prepareSetup, startTestbed } from "./testbed.ts";
import { runWrk } from "./wrk.ts";

const [keys = 1, limit = 1_000_000] = process.argv.slice(2).map(Number);
const limits = createBurstAndSustainedLimits(limit, limit * 6);
const setup = await prepareSetup();
const testbed = await startTestbed(
  setup,
  { weir: { kind: "weir", data: { limits, keys } } },
  { inspectorPort: 0 },
);
const [url] = await testbed.getUrls("weir");
await runWrk(url, { keys }, 8);

const sendInspectorCommand = await connectInspector(testbed, "weir-0");
await sendInspectorCommand("Profiler.enable");
await sendInspectorCommand("Profiler.setSamplingInterval", { interval: 200 });
await sendInspectorCommand("Profiler.start");
const { requests, seconds } = await runWrk(url, { keys }, 8);
const { nodes }: Profiler.Profile = (await sendInspectorCommand("Profiler.stop")).profile;

const hits = new Map<string, number>();
for (const { callFrame, hitCount = 0 } of nodes) {
  const name = `${callFrame.functionName || "(anonymous)"}:${callFrame.lineNumber + 1}`;
  hits.set(name, (hits.get(name) ?? 0) + hitCount);
}
const total = [...hits.values()].reduce((sum, count) => sum + count);
for (const [name, count] of [...hits].sort((a, b) => b[1] - a[1]).slice(0, 25)) {
  console.log(
    `${(((count / total) * seconds * 1e6) / requests).toFixed(1).padStart(7)} µs  ${name}`,
  );
}
await testbed[Symbol.asyncDispose]();
rmSync(setup.directory, { recursive: true });
process.exit();
