/** Runs the real config caches, usage recorders and services of many isolates on a virtual clock, and prints their load. */
import { hash } from "node:crypto";
import { ConfigCache } from "../../src/config/config-cache.ts";
import { ConfigReplica } from "../../src/config/config-replica.ts";
import { RequestHost } from "../../src/runtime/host.ts";
import { UsageRecorder } from "../../src/usage/client/recorder.ts";
import { createEmptyUsageRow } from "../../src/usage/messages.ts";
import { sendUsage, UsageCollector } from "../../src/usage/object/collector.ts";
import { UsageStore } from "../../src/usage/object/usage-store.ts";
import { formatRouteLabel } from "../../src/usage/route-label.ts";
import { Timeline } from "../../test/simulation/timeline.ts";
import { createRandom } from "../../test/support/random.ts";
import {
  countRowsWritten,
  createFakeDatabase,
  createFakeObjectStorage,
  createFakeServices,
  installVirtualClock,
} from "./fakes.ts";

const [perSecond, seconds, payingOrgCount, isolateCount] = process.argv.slice(2).map(Number);
const [ISOLATE_COUNT, KEY_COUNT, ORG_COUNT] = [isolateCount, 20 * isolateCount, 2 * isolateCount];
/** Every isolate starts within this period, as after a deployment. */
const WARM_UP_SECONDS = 15;
const ROUND_TRIP_MS = 20;

const timeline = new Timeline(Date.UTC(2030, 0, 1));
installVirtualClock(timeline);
const random = createRandom(1);
const waitForRoundTrip = () => scheduler.wait(ROUND_TRIP_MS);
const background = new RequestHost({ waitUntil() {} });

const db = createFakeDatabase(waitForRoundTrip);
const [insertOrg, insertKey, insertSecret] = [
  "INSERT INTO orgs (id, plan_id) VALUES (?, 'pro')",
  "INSERT INTO keys (id, org_id, first_used_at) VALUES (?, ?, '2029-01-01')",
  "INSERT INTO key_secrets (sha256, key_id) VALUES (?, ?)",
].map((sql) => db.sqlite.prepare(sql));
for (let key = 0; key < KEY_COUNT; key++) {
  if (key < ORG_COUNT) insertOrg.run(`org${key}`);
  insertKey.run(`key${key}`, `org${key % ORG_COUNT}`);
  insertSecret.run(hash("sha256", `secret${key}`), `key${key}`);
}
// Starts with D1 marked as busy. After the warm-up, only the replicas extend `busy_until`.
db.sqlite.prepare("UPDATE load SET busy_until = ?").run(timeline.now + WARM_UP_SECONDS * 1000);

const storage = createFakeObjectStorage();
const alarm = { scheduleAlarm() {} };
const objects = new Map();
const SERVICES = {
  usage: () => new UsageStore(storage, alarm, db, 90, services),
  collector: () => new UsageCollector(services, db, background),
  directory: () => new ConfigReplica(db, background),
};
const services = createFakeServices(objects, SERVICES, waitForRoundTrip);

const isolates = Array.from({ length: ISOLATE_COUNT }, () => {
  const configCache = new ConfigCache(db, services);
  return { configCache, usageRecorder: new UsageRecorder(services) };
});

const headers = new Headers();
let [served, sent] = [0, 0];

async function simulateRequest(key) {
  const { configCache, usageRecorder } = isolates[random.nextInteger(0, ISOLATE_COUNT - 1)];
  const { orgId, keyId } = await configCache.findCallerByKey([`secret${key}`], headers, background);
  await configCache.getPolicy(background, timeline.now);
  usageRecorder.getRow(background, orgId, keyId, formatRouteLabel({ id: "e0" }), "").admitted++;
  served++;
}

function reportSpend(org) {
  const rows = [
    {
      ...createEmptyUsageRow(`org${org}`, `key${org}`, "e0", ""),
      spend: 1,
      last_at: timeline.now / 1000,
    },
  ];
  return sendUsage(services, {
    sender: `ledger/org${org}`,
    position: timeline.now,
    rows,
    funds: { org_id: `org${org}`, balance: 1, held: 0 },
  });
}

const getCounts = () => ({
  served,
  statements: db.statements,
  rows: countRowsWritten(db.sqlite) + countRowsWritten(storage.sqlite),
  calls: new Map([...objects].map(([name, { calls }]) => [name, calls])),
});

const TICK_MS = 10;
let [initialCounts, finalCounts, reported] = [undefined, undefined, 0];
for (let ms = 0; ms < (WARM_UP_SECONDS + seconds) * 1000; ms += TICK_MS) {
  timeline.scheduleAction(ms, () => {
    if (ms === WARM_UP_SECONDS * 1000) initialCounts = getCounts();
    for (; sent < (ms * perSecond) / 1000; sent++) void simulateRequest(sent % KEY_COUNT);
    for (; reported < (ms * payingOrgCount) / 30_000; reported++)
      void reportSpend(reported % ORG_COUNT);
  });
}
timeline.scheduleAction((WARM_UP_SECONDS + seconds) * 1000, async () => {
  await objects.get("(usage)").service.runScheduledTasks();
  finalCounts = getCounts();
});
await timeline.runUntilIdle();

const calls = [...finalCounts.calls].map(
  ([name, total]) => total - (initialCounts.calls.get(name) ?? 0),
);
const requests = finalCounts.served - initialCounts.served;
console.log(
  JSON.stringify({
    unserved: sent - served,
    statementsPerSecond: (finalCounts.statements - initialCounts.statements) / seconds,
    maxObjectCallsPerSecond: Math.max(...calls) / seconds,
    callsPerRequest: calls.reduce((sum, callCount) => sum + callCount) / requests,
    rowsPerRequest: (finalCounts.rows - initialCounts.rows) / requests,
  }),
);
