/** Seeded random operations on the state from `createWorld`. */
import { advanceClock } from "../support/clock.ts";
import { createSession } from "../support/portal.ts";
import { createPostInit, withClientAddress } from "../support/requests.ts";
import { runDueAlarms } from "../support/stores.ts";
import { CHAT_PATH, createCappedKey, ORG_IDS } from "./history-world.ts";

async function describeResponse(response) {
  const names = ["RateLimit-Remaining", "RateLimit-Reset", "Retry-After", "Idempotent-Replayed"];
  const headers = Object.fromEntries(names.map((name) => [name, response.headers.get(name)]));
  const text = await response.text();
  return { status: response.status, headers, body: text.slice(0, 600), length: text.length };
}

const pickAddress = (random) => `192.0.2.${random.nextInteger(1, 2)}`;
const pickUser = (random) => `user-${random.nextInteger(1, 2)}`;

const OPERATIONS = {
  async sendRequest({ gateway, credentials }, random) {
    const path = random.pickItem(["/free", "/work", "/report?rows=2"]);
    return describeResponse(await gateway.sendRequest(random.pickItem(credentials), path));
  },
  async sendIdempotentRequest({ gateway, credentials }, random) {
    const keyIndex = random.nextInteger(0, credentials.length - 1);
    // The larger response is stored in more than one part.
    const path = `/work?bytes=${keyIndex === 0 ? 1_100_000 : 100}`;
    const init = { method: "POST", headers: { "Idempotency-Key": `key ${keyIndex}` }, body: "{}" };
    return describeResponse(await gateway.sendRequest(credentials[keyIndex], path, init));
  },
  async sendPublicRequest({ gateway }, random) {
    return describeResponse(await gateway.fetch("/status", withClientAddress(pickAddress(random))));
  },
  async sendModelRequest({ gateway, credentials }, random) {
    const model = random.pickItem(["small", "large-1"]);
    const tier = model === "small" && random.pickItem([{}, { service_tier: "priority" }]);
    const headers = { "X-End-User-Id": pickUser(random), "CF-Connecting-IP": pickAddress(random) };
    const init = createPostInit({ model, max_tokens: 2, ...tier }, headers);
    return describeResponse(
      await gateway.sendRequest(random.pickItem(credentials), CHAT_PATH, init),
    );
  },
  /** Leaves a hold, reserved tokens and a concurrency slot open. */
  async reserveWithCheck({ gateway, credentials, reservationIds }, random) {
    const caller = { key: random.pickItem(credentials).secret, user: pickUser(random) };
    const body = {
      ...caller,
      method: "POST",
      path: CHAT_PATH,
      ip: pickAddress(random),
      reserve: true,
    };
    const { reservation_id, ...result } = await gateway.admin.call("check", { body });
    if (reservation_id) reservationIds.push(reservation_id);
    return result;
  },
  completeCheck({ gateway, reservationIds }, random) {
    const reservation_id = reservationIds.shift();
    const body = {
      reservation_id,
      status: random.pickItem([200, 500]),
      usage: { output_tokens: 1 },
    };
    return reservation_id && gateway.admin.call("completeCheck", { body });
  },
  async startJob({ gateway, credentials, jobs }, random) {
    const credential = random.pickItem(credentials);
    const path = random.pickItem(["/work?job", "/report?job"]);
    const result = await describeResponse(await gateway.sendRequest(credential, path));
    const body = path === "/work?job" ? { amount: 2 } : { usage: { rows: 2 } };
    if (result.status === 202) jobs.push({ id: credential.org, hold: result.body.trim(), body });
    return result;
  },
  settleJob({ gateway, jobs }, random) {
    const job = random.pickItem(jobs);
    const body = random.pickItem([{ amount: 0 }, job?.body]);
    return job && gateway.admin.call("settleHold", { ...job, body });
  },
  addCredit({ gateway }, random) {
    const paymentNumber = random.nextInteger(1, 4);
    const expires_at = paymentNumber % 2 ? "2100-02-01T00:00:00Z" : null;
    const body = { amount: 12, reference: `payment ${paymentNumber}`, expires_at };
    return gateway.admin.call("addCredit", { id: random.pickItem(ORG_IDS), body });
  },
  async editOrg({ gateway }, random) {
    const body = random.pickItem([
      { plan: "per-key" },
      { plan: "per-org" },
      { overrides: [{ name: "week", limit: random.nextInteger(8, 12) }] },
    ]);
    await gateway.admin.call("patchOrg", { id: random.pickItem(ORG_IDS), body });
  },
  async repeatKeyCreation({ gateway }, random) {
    const { id, secret } = await createCappedKey(gateway.admin, random.pickItem(ORG_IDS));
    return { id, secret };
  },
  /** The capped key rejects a `daily_cap` above 20, which only its row in `key_bounds` records. */
  async editKeyInPortal({ gateway, credentials }, random) {
    const { org, keyId } = random.pickItem(credentials.filter((credential) => credential.keyId));
    const session = await createSession(gateway, { orgId: org });
    const limits = [{ name: "own", limit: random.nextInteger(10, 14), period: "day" }];
    const body = random.pickItem([{ daily_cap: random.pickItem([18, 20, 40]) }, { limits }]);
    return (await session.call("patchKey", { id: keyId, body })).operator_bounds;
  },
  async requestHigherLimit({ gateway }, random) {
    const session = await createSession(gateway, { orgId: random.pickItem(ORG_IDS) });
    const body = { limit: "month", requested: random.pickItem([100, 200]) };
    return session.call("createLimitRequest", { body });
  },
  async advanceTime(_, random) {
    advanceClock(random.pickItem([20, 90, 2000]));
    await runDueAlarms();
  },
};

const WEIGHTED_NAMES = [
  ...Object.keys(OPERATIONS),
  ...Array(3).fill("sendRequest"),
  "sendIdempotentRequest",
  "sendModelRequest",
];

/** Returns the operation's name, and its result or the message of a rejection by the API. */
export async function runOperation(world, random, name) {
  advanceClock(1);
  const result = await Promise.resolve(OPERATIONS[name](world, random)).catch((error) => {
    if (![402, 403, 422].includes(error.status)) throw error;
    return error.message;
  });
  await world.gateway.waitForBackgroundTasks();
  return [name, result];
}

/** Runs `count` operations in random order, among them each of `OPERATIONS` at least once. */
export async function runOperations(world, random, count) {
  const names = Object.keys(OPERATIONS);
  while (names.length < count) names.push(random.pickItem(WEIGHTED_NAMES));
  const results = [];
  while (names.length > 0) {
    const [name] = names.splice(random.nextInteger(0, names.length - 1), 1);
    results.push(await runOperation(world, random, name));
  }
  return results;
}
