/** A restored gateway behaves as its source does. */
import { expect, it, vi } from "vitest";
import { ACCOUNT_STORAGE } from "../../src/account/object/storage-declaration.ts";
import { D1_TABLES } from "../../src/database/table-declarations.ts";
import { WEBHOOK_STORAGE } from "../../src/webhooks/object/limit-webhooks.ts";
import { advanceClock } from "../support/clock.ts";
import { mockNetwork, respondAsOrigin, SETTINGS } from "../support/history.ts";
import { createIsolate, getCounterStub, getCounterUsage } from "../support/isolate.ts";
import { acquireLease, listLeaseIds } from "../support/leases.ts";
import { createPortalClient, createSession, getOutcome } from "../support/portal.ts";
import { createRandom } from "../support/random.ts";
import { createIdempotentInit, runSequentially } from "../support/requests.ts";
import {
  createBackup,
  readAllStores,
  resetStores,
  restoreCopy,
  runDueAlarms,
} from "../support/stores.ts";
import { runOperation, runOperations } from "./history-operations.ts";
import { createWorld, ORG_IDS } from "./history-world.ts";

const RANDOM_ID = /\b(req|hold|msg)_[0-9a-f_]+/g;

/** Only an unfinished erasure fills `erasures`, and only format 1 wrote `reply_chunks`. */
const UNUSED_TABLES = ["erasures", "reply_chunks"];

/** Fails when a feature adds a table that the history does not fill. */
function expectRowsInEveryTable(stores) {
  const declaredTables = [D1_TABLES, ACCOUNT_STORAGE.tables, WEBHOOK_STORAGE.tables]
    .flatMap(Object.entries)
    .flatMap(([name, { backup }]) => (backup === "omitted" ? [] : name));
  const isEmpty = (name) => !stores.some(({ tables }) => tables[name]?.length > 0);
  expect(declaredTables.filter(isEmpty).sort()).toEqual(UNUSED_TABLES);
}

async function readOrgState({ admin }, id) {
  const listItems = (name, input) => Array.fromAsync(admin.listAll(name, input));
  const range = { from: "2100-01-01T00:00:00Z", to: "2100-03-01T00:00:00Z" };
  const usage = await admin.call("getUsage", { query: { org: id, ...range } });
  // The origin's latency is the only total that depends on real time.
  const { origin, ...totals } = usage.totals;
  const subjects = { user: "user-1", ip: "192.0.2.1" };
  return {
    org: await admin.call("getOrg", { id }),
    balance: await admin.call("getBalance", { id }),
    ledger: await listItems("listLedger", { id }),
    statements: await listItems("listStatements", { id }),
    limitRequests: await listItems("listLimitRequests", { query: { org: id } }),
    counters: (await admin.call("getCounters", { id, query: subjects })).data,
    totals,
  };
}

/**
 * Runs further operations, then passes the expiry of every job and credit, and the end of the billing
 * period. Ids that are not in `knownIds` are masked.
 */
async function runFurtherOperations(world, receiver, seed, knownIds) {
  Object.assign(receiver, { isDown: false, webhooks: [] });
  const { gateway, credentials } = world;
  const readOrgStates = () => Promise.all(ORG_IDS.map((id) => readOrgState(gateway, id)));
  const states = [await gateway.admin.call("getPolicy", {}), await readOrgStates()];
  const results = [];
  for (const credential of credentials) {
    const response = await gateway.sendRequest(credential, "/_weir/me");
    results.push(["readOwnStatus", await response.json()]);
    await gateway.sendRequest(credential, "/work");
  }
  results.push(...(await runOperations(world, createRandom(seed), 30)));
  states.push(await readOrgStates());
  advanceClock(32 * 86_400);
  await runDueAlarms();
  states.push(await readOrgStates());
  const maskIds = (value) =>
    JSON.stringify(value).replace(RANDOM_ID, (id, prefix) => (knownIds.has(id) ? id : prefix));
  return {
    results: JSON.parse(maskIds(results)),
    states: JSON.parse(maskIds(states)),
    webhooks: receiver.webhooks.map(maskIds).sort(),
  };
}

/** Adds the state that a random history may lack at its end. */
async function addPendingState(world, random, receiver) {
  const { gateway, credentials, jobs, reservationIds } = world;
  const overrides = [{ name: "week", limit: 11 }];
  await gateway.admin.call("patchOrg", { id: ORG_IDS[0], body: { plan: "per-org", overrides } });
  const largeResponsePath = "/work?bytes=1100000";
  await (
    await gateway.sendRequest(credentials[2], largeResponsePath, createIdempotentInit("large"))
  ).text();
  for (const [name, items] of Object.entries({
    startJob: jobs,
    reserveWithCheck: reservationIds,
  })) {
    for (const { length } = items; items.length === length; )
      await runOperation(world, random, name);
  }
  // One balance.low is delivered, and the other is not.
  for (const id of ORG_IDS) {
    const auto_recharge = { threshold: 1000, amount: 50 };
    await gateway.admin.call("patchOrg", { id, body: { auto_recharge } });
    await runDueAlarms();
    receiver.isDown = true;
  }
}

it.each([1, 2])("responses, balances and webhooks agree after history %i", async (seed) => {
  await resetStores();
  const receiver = mockNetwork();
  const world = await createWorld();
  const random = createRandom(seed);
  await runOperations(world, random, 40);
  await addPendingState(world, random, receiver);
  const { token } = await createSession(world.gateway, { orgId: ORG_IDS[0] });

  // The holder admits three requests under its lease, which no store has when the backup starts.
  const holder = createIsolate({ ...SETTINGS, LEASES: "true" }, respondAsOrigin);
  const leasedCustomer = await holder.createCustomer("leased");
  await acquireLease(holder, leasedCustomer);
  await runSequentially(3, () => holder.sendRequest(leasedCustomer));
  expect(await listLeaseIds(getCounterStub(leasedCustomer))).not.toEqual([]);

  const path = await createBackup(holder.admin);
  await holder.waitForBackgroundTasks();
  const backupTime = Date.now();
  const stores = await readAllStores();
  expectRowsInEveryTable(stores);
  const knownIds = new Set(JSON.stringify(stores).match(RANDOM_ID));
  async function observeGateway(gateway, sessionOutcome) {
    expect(await getCounterUsage(gateway, leasedCustomer)).toEqual([5, 5]);
    const portal = createPortalClient(gateway, token);
    expect(await getOutcome(portal.call("getSession", {}))).toBe(sessionOutcome);
    const pending = structuredClone({ jobs: world.jobs, reservationIds: world.reservationIds });
    return runFurtherOperations({ ...world, ...pending, gateway }, receiver, seed + 100, knownIds);
  }
  const expected = await observeGateway(createIsolate(SETTINGS, respondAsOrigin), "ok");
  vi.setSystemTime(backupTime);
  // A backup omits portal sessions, so that a used link cannot be used again.
  const copy = await restoreCopy(path, SETTINGS, respondAsOrigin);
  const actual = await observeGateway(copy, "401 unauthorized");

  expect(actual).toEqual(expected);
  expect(expected.results.map(([, result]) => result?.status)).toEqual(
    expect.arrayContaining([200, 429]),
  );
  expect(expected.webhooks.map((text) => JSON.parse(text).type)).toEqual(
    expect.arrayContaining(["balance.low", "statement.closed"]),
  );
});
