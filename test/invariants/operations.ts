/** The random operations of the invariant test. Each receives the state from `createWorld`. */
import { evictDurableObject, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { assert } from "vitest";
import { restoreBackup } from "../../src/cli/backup/transfer.ts";
import { interceptObjectCalls, interceptQueries } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import { createRandom } from "../support/random.ts";
import { createKey, getRetryAfter } from "../support/requests.ts";
import { createBackup, findInStores, resetStores, runDueAlarms } from "../support/stores.ts";
import { AccountModel } from "./account-model.ts";
import { LimitModel } from "./limit-model.ts";
import { ENDPOINTS, generatePlan } from "./random-policy.ts";
import { createOrigin, finishStream, sendRequests } from "./traffic.ts";
import { VirtualClock } from "./virtual-clock.ts";

const ISOLATE_COUNT = 3;
/** `RateLimit-Remaining` may be inexact for this duration after a burst. */
const BURST_COOLDOWN_MS = 5000;

function startIsolates(world) {
  const { trackCall } = world.clock;
  const bindings = { DB: interceptQueries(env.DB, trackCall) };
  for (const name of ["COUNTER", "ACCOUNT", "NOTIFIER"]) {
    bindings[name] = interceptObjectCalls(env[name], async (invoke, method) => {
      const result = await trackCall(invoke);
      if (method === "fetch") {
        world.observed.add("exclusive lease");
        world.clock.trackSocket(result.webSocket);
      }
      return result;
    });
  }
  world.isolates = Array.from({ length: ISOLATE_COUNT }, () =>
    createIsolate(bindings, createOrigin(world)),
  );
}

const callAdmin = ({ clock, random, isolates }, operation, input) =>
  clock.runUntilSettled(random.pickItem(isolates).admin.call(operation, input));

function recordTerms(world, org, changes) {
  Object.assign(org.terms, changes);
  org.limitModel.recordEdit(org.terms);
  const sizes = org.terms.limits.map(({ name, limit }) => `${name}=${limit}`);
  world.log(`${org.id}: ${sizes.join(" ")} revoked=${org.terms.revokedKeyIds}`);
}

/** Edits the organization's plan in place, or assigns it another. */
async function editPlan(world, org = world.random.pickItem(world.orgs)) {
  const plan = generatePlan(world.random);
  if (!org.planId || world.random.nextBoolean(0.5)) org.planId = `plan-${world.nextId++}`;
  await callAdmin(world, "putPlan", { id: org.planId, body: plan });
  await callAdmin(world, "putOrg", { id: org.id, body: { plan: org.planId } });
  recordTerms(world, org, plan);
}

async function addKey(world, org) {
  const dailyCap = world.random.pickItem([null, null, 40]);
  const key = await createKey(world.isolates[0].admin, org.id, { daily_cap: dailyCap });
  org.keys.push({ ...key, dailyCap });
}

async function addCredit(world, org = world.random.pickItem(world.orgs)) {
  const body = { amount: 50, reference: `payment ${world.random.nextInteger(1, 8)}` };
  await callAdmin(world, "addCredit", { id: org.id, body });
  org.accountModel.recordCredit(body);
}

async function addOrg(world) {
  const org = {
    // A stream that a failed seed left open must not renew its hold in the next seed.
    id: `tenant-${world.seed}-${world.nextId++}-id`,
    keys: [],
    terms: { revokedKeyIds: [] },
    limitModel: new LimitModel(),
    accountModel: new AccountModel(),
  };
  world.orgs.push(org);
  await editPlan(world, org);
  for (const addResource of [addKey, addKey, addCredit]) await addResource(world, org);
}

export async function createWorld(seed, log) {
  await resetStores();
  const world = { random: createRandom(seed), clock: new VirtualClock(), log, nextId: 0 };
  Object.assign(world, { seed, orgs: [], requests: [], observed: new Set(), lastBurstAt: 0 });
  startIsolates(world);
  await callAdmin(world, "applyPolicy", { body: { endpoints: ENDPOINTS } });
  await addOrg(world);
  await addOrg(world);
  return world;
}

function pickClient({ random, orgs }) {
  const org = random.pickItem(orgs);
  const key = random.pickItem(org.keys.slice(-3));
  return { org, ...key, isolateIndex: random.nextInteger(0, ISOLATE_COUNT - 1) };
}

function generateRequest({ random }, client) {
  const endpoint = random.pickItem([
    "plain",
    "plain",
    "plain",
    "costly",
    "priced",
    "priced",
    "chat",
  ]);
  const isProxied = endpoint === "chat" || random.nextBoolean(0.75);
  const isIdempotent = isProxied && endpoint === "priced" && random.nextBoolean(0.6);
  return {
    ...client,
    endpoint,
    transport: isProxied ? "proxy" : random.pickItem(["check", "reserved check"]),
    user: random.pickItem(["user-a", "user-a", "user-b"]),
    originStatus: random.nextBoolean(0.15) ? 500 : 200,
    // Every organization uses the same Idempotency-Keys.
    idempotencyKey: isIdempotent ? `key-${random.nextInteger(1, 5)}` : undefined,
  };
}

const listOpenStreams = ({ requests }) => requests.filter(({ finishedAt }) => !finishedAt);

async function finishStreams(world, minAgeMs = 0) {
  for (const request of listOpenStreams(world))
    if (Date.now() - request.startedAt >= minAgeMs) await finishStream(world, request);
}

async function assertRetryAdmitted(world, spec, rejected) {
  const retryAfterMs = getRetryAfter(rejected) * 1000;
  const isPredictable =
    listOpenStreams(world).length === 0 && spec.org.limitModel.listVersions(rejected).length === 1;
  if (!isPredictable || retryAfterMs > 60_000) return;
  await world.clock.advanceTime(retryAfterMs);
  const [retry] = await sendRequests(world, [spec]);
  assert.notEqual(retry.status, 429, `Accurate headers: retry after ${retryAfterMs} ms`);
  world.observed.add("retry");
}

async function sendSequence(world) {
  const client = pickClient(world);
  for (let count = world.random.nextInteger(2, 10); count > 0; count--) {
    await world.clock.advanceTime(world.random.nextInteger(100, 500));
    const spec = generateRequest(world, client);
    const [request] = await sendRequests(world, [spec]);
    if (request.status === 401 || request.startedAt - world.lastBurstAt < BURST_COOLDOWN_MS)
      continue;
    if (request.status === 429) return assertRetryAdmitted(world, spec, request);
    if (client.org.limitModel.assertRemainingAccurate(request))
      world.observed.add("exact remaining");
  }
}

async function sendBurst(world) {
  const { random } = world;
  const clients = [pickClient(world), pickClient(world)];
  const specs = Array.from({ length: random.nextInteger(4, 24) }, () => ({
    ...generateRequest(world, random.pickItem(clients)),
    isolateIndex: random.nextInteger(0, ISOLATE_COUNT - 1),
  }));
  await sendRequests(world, specs);
  world.lastBurstAt = Date.now();
}

async function advanceTime(world) {
  const ms = world.random.pickItem([700, 2000, 5000, 5000, 21_000, 700_000]);
  if (ms > 5000) await finishStreams(world);
  await world.clock.advanceTime(ms);
  if (ms > 60_000) await runDueAlarms();
}

async function replaceKey(world) {
  const org = world.random.pickItem(world.orgs);
  const { keyId } = org.keys.at(-2);
  await callAdmin(world, "revokeKey", { id: keyId });
  recordTerms(world, org, { revokedKeyIds: [...org.terms.revokedKeyIds, keyId] });
  await addKey(world, org);
}

/** Aborts or evicts the objects of the latest request, which may have a lease or a stream open. */
async function restartObjects(world) {
  const { org, keyId } = world.requests.at(-1) ?? pickClient(world);
  await world.clock.waitForPendingCalls();
  for (const stub of [
    env.COUNTER.getByName(`key/${keyId}`),
    env.COUNTER.getByName(`org/${org.id}`),
    env.ACCOUNT.getByName(org.id),
  ]) {
    await runInDurableObject(stub, (_, { storage }) => storage.sync());
    if (world.random.nextBoolean(0.5)) await evictDurableObject(stub);
    else await runInDurableObject(stub, (_, state) => state.abort("restart")).catch(() => {});
  }
}

/** Invariant 8: the models are unchanged, so the restored gateway must behave like the original. */
export async function restoreGateway(world) {
  await finishStreams(world);
  // Shared leases, whose term is 1 s, would be restored as used.
  await world.clock.advanceTime(2000);
  const path = await world.clock.runUntilSettled(createBackup(world.isolates[0].admin));
  await world.clock.advanceTime(0);
  world.clock.discardTimers();
  await resetStores();
  startIsolates(world);
  await world.clock.runUntilSettled(restoreBackup(world.isolates[0].admin, path, "nearest"));
}

/** Invariant 8: erases an organization that may have leases open, and adds another. */
export async function eraseOrg(world) {
  await finishStreams(world);
  const org = world.orgs.shift();
  while (!(await callAdmin(world, "eraseOrg", { id: org.id })).done)
    await world.clock.advanceTime(5000);
  await world.clock.advanceTime(60_000);
  const identifiers = [org.id, ...org.keys.map(({ keyId }) => keyId)];
  assert.deepEqual(await findInStores(identifiers), [], `Erasure: stores that contain ${org.id}`);
  await addOrg(world);
}

export async function auditLedgers(world) {
  const { admin } = world.isolates[0];
  for (const { id, accountModel } of world.orgs) {
    const ledger = await Array.fromAsync(admin.listAll("listLedger", { id }));
    accountModel.assertLedgerBalances(ledger.toReversed(), await admin.call("getBalance", { id }));
  }
}

const WEIGHTED_OPERATIONS = [
  [sendSequence, 8],
  [sendBurst, 4],
  [advanceTime, 4],
  [editPlan, 3],
  [restartObjects, 2],
  [finishStreams, 2],
  [addCredit, 2],
  [replaceKey, 1],
].flatMap(([operation, weight]) => Array(weight).fill(operation));

export async function runOperations(world, count) {
  for (let index = 0; index < count; index++) {
    const operation = world.random.pickItem(WEIGHTED_OPERATIONS);
    world.log(operation.name);
    await operation(world);
    await finishStreams(world, 8000);
    if (index % 3 === 0) await auditLedgers(world);
  }
}
