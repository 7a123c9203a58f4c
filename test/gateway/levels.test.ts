import { evictDurableObject, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { describe, expect, it } from "vitest";
import { gateway as createGateway } from "../../src/index.ts";
import { limiter } from "../../src/limiter.ts";
import { MAX_SUBJECT_ROWS, SUBJECT_COUNT_ROW } from "../../src/limits/subjects.ts";
import { advanceClock } from "../support/clock.ts";
import { mockNetwork, SETTINGS, signJwt } from "../support/history.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  countByStatus,
  createEndpoint,
  createIdempotentInit,
  createKey,
  createUniqueId,
  getStatuses,
  parseRateLimitHeaders,
  runConcurrently,
  runSequentially,
  withClientAddress,
} from "../support/requests.ts";
import {
  createBackup,
  eraseOrg,
  findInStores,
  resetStores,
  restoreCopy,
  runDueAlarms,
} from "../support/stores.ts";

const createLimit = (name, limit, fields) => ({ name, limit, window_seconds: 600, ...fields });
const withUser = (user) => ({ headers: { "X-End-User-Id": user } });
const sendAsUsers = async (gateway, customer, users) =>
  getStatuses(
    await runSequentially(users.length, (index) =>
      gateway.sendRequest(customer, undefined, users[index] ? withUser(users[index]) : {}),
    ),
  );
const sendRequests = async (gateway, customer, count, path) =>
  getStatuses(await runSequentially(count, () => gateway.sendRequest(customer, path)));
const getUsedByName = async ({ admin }, { orgId }, query) =>
  Object.fromEntries(
    (await admin.call("getCounters", { id: orgId, query })).data.map(({ name, used }) => [
      name,
      used,
    ]),
  );

// The "stored subjects" tests clear every store, so they run before other tests leave background tasks.
describe("stored subjects", () => {
  it("rejects only new users past the bound, until idle ones expire", async () => {
    await resetStores();
    const gateway = createIsolate();
    const customer = await gateway.createCustomer({
      limits: [
        createLimit("user", 5, { per: "user" }),
        { name: "quota", limit: 99, period: "month", per: "org" },
      ],
    });
    await sendAsUsers(gateway, customer, ["a"]);
    const counter = env.COUNTER.getByName(`org/${customer.orgId}`);
    await runInDurableObject(counter, (_, { storage: { kv } }) => {
      expect(kv.get(SUBJECT_COUNT_ROW).subjectCount).toBe(1);
      kv.put(SUBJECT_COUNT_ROW, {
        ...kv.get(SUBJECT_COUNT_ROW),
        subjectCount: MAX_SUBJECT_ROWS - 1,
      });
    });
    await evictDurableObject(counter);
    expect(await sendAsUsers(gateway, customer, ["b", "c", "a"])).toEqual([200, 429, 200]);
    expect(
      (await (await gateway.sendRequest(customer, undefined, withUser("c"))).json()).type,
    ).toMatch(/too-many-end-users$/);
    expect(await getUsedByName(gateway, customer)).toEqual({ quota: 3 });
    expect(
      await sendAsUsers(gateway, await gateway.createCustomer(customer.planId), ["c"]),
    ).toEqual([200]);
    advanceClock(1300);
    await runDueAlarms();
    expect(await findInStores(["~user_"])).toEqual([]);
    expect(await sendAsUsers(gateway, customer, ["c"])).toEqual([200]);
    await gateway.waitForBackgroundTasks();
  });

  it("stores no id or address, survives a restore, and is erased", async () => {
    await resetStores();
    const source = createIsolate();
    const { id: endpoint, path } = await createEndpoint(source.admin, {
      scope: ["a", "b"],
      require_idempotency_key: true,
    });
    const limits = [
      createLimit("user", 1, { per: "user", refund_on: ["5xx"] }),
      createLimit("ip", 9, { per: "ip", mode: "soft" }),
      createLimit("key", 9),
      createLimit("none", 0, { endpoint }),
    ];
    const customer = await source.createCustomer(
      { limits },
      { key: { limits: [createLimit("own", 2)], overrides: [{ name: "key", limit: 7 }] } },
    );
    await source.sendRequest(customer, undefined, {
      headers: { "X-End-User-Id": "ann@example.com", "CF-Connecting-IP": "203.0.113.7" },
    });
    await source.waitForBackgroundTasks();
    expect(await findInStores(["ann@example.com", "203.0.113.7"])).toEqual([]);
    const policy = await source.admin.call("getPolicy", {});
    const copy = await restoreCopy(await createBackup(source.admin));
    expect(await copy.admin.call("getPolicy", {})).toEqual(policy);
    expect(await sendAsUsers(copy, customer, ["ann@example.com", "b", "c"])).toEqual([
      429, 200, 429,
    ]);
    expect((await copy.sendRequest(customer, path)).status).toBe(403);
    expect((await copy.admin.call("getKey", { id: customer.keyId })).overrides).toEqual([
      { name: "key", limit: 7 },
    ]);
    await copy.waitForBackgroundTasks();
    await eraseOrg(copy, customer.orgId);
    expect(await findInStores(["~user_", "~ip_"])).toEqual([]);
  });
});

describe("per: user and per: ip", () => {
  it("counts a user across keys, shares one budget without an id, and counts in all limits or none", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomer({
      limits: [createLimit("user", 2, { per: "user" }), createLimit("org", 6, { per: "org" })],
    });
    const secondKey = await createKey(gateway.admin, customer.orgId);
    expect(await sendAsUsers(gateway, customer, ["a", "a", "", ""])).toEqual([200, 200, 200, 200]);
    expect(await sendAsUsers(gateway, secondKey, ["a", "", "b", "c", "b"])).toEqual([
      429, 429, 200, 200, 429,
    ]);
    expect(await getUsedByName(gateway, customer, { user: "b" })).toEqual({ user: 1, org: 6 });
    const me = await (await gateway.sendRequest(customer, "/_weir/me", withUser("a"))).json();
    expect(me.limits[0]).toMatchObject({ name: "user", per: "user", used: 2, remaining: 0 });
    await gateway.admin.call("resetCounters", { id: customer.orgId, body: { user: "a" } });
    expect(await getUsedByName(gateway, customer, { user: "a" })).toEqual({ user: 0, org: 6 });
  });

  it("groups IPv6 addresses by /64, separately for each organization", async () => {
    const gateway = createIsolate();
    const first = await gateway.createCustomer({ limits: [createLimit("ip", 1, { per: "ip" })] });
    const second = await gateway.createCustomer(first.planId);
    const requests = [
      [first, "2001:db8::1"],
      [first, "2001:db8::2"],
      [first, "2001:db8:0:1::1"],
      [second, "2001:db8::1"],
    ];
    const responses = await runSequentially(4, (index) =>
      gateway.sendRequest(requests[index][0], undefined, withClientAddress(requests[index][1])),
    );
    expect(getStatuses(responses)).toEqual([200, 429, 200, 200]);
    expect(await getUsedByName(gateway, first, { ip: "2001:db8::9" })).toEqual({ ip: 1 });
  });

  it("takes the id from a JWT, from identify or from END_USER_HEADER", async () => {
    mockNetwork();
    const gateway = createIsolate({ ...SETTINGS, END_USER_HEADER: "X-Member" });
    const customer = await gateway.createCustomer({
      limits: [createLimit("user", 2, { per: "user" })],
    });
    const token = { secret: await signJwt(customer.orgId, "subject") };
    const app = createIsolate(
      {},
      undefined,
      createGateway({ identify: () => ({ org: customer.orgId, user: "subject" }) }),
    );
    expect(
      (await gateway.sendRequest(token, undefined, { headers: { "X-Member": "other" } })).status,
    ).toBe(200);
    expect((await app.fetch("/v1/things", withUser("other"))).status).toBe(200);
    expect(
      (await gateway.sendRequest(customer, undefined, { headers: { "X-Member": "subject" } }))
        .status,
    ).toBe(429);
  });

  it("takes the id from classify before any other", async () => {
    const gateway = createIsolate(
      {},
      undefined,
      createGateway({ classify: () => ({ user: "fixed" }) }),
    );
    const customer = await createIsolate().createCustomer({
      limits: [createLimit("user", 1, { per: "user" })],
    });
    expect(await sendAsUsers(gateway, customer, ["a", "b"])).toEqual([200, 429]);
  });

  it("never replays one end user's response to another", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomer("pro");
    const responses = await runSequentially(3, (index) =>
      gateway.sendRequest(customer, undefined, {
        method: "POST",
        headers: { "Idempotency-Key": "same", "X-End-User-Id": "aba"[index] },
      }),
    );
    expect([getStatuses(responses), gateway.originRequests.length]).toEqual([[200, 422, 200], 1]);
  });

  it("keeps a key's count when a user limit is added and removed", async () => {
    const gateway = createIsolate();
    const keyLimit = createLimit("key", 3);
    const customer = await gateway.createCustomer({ limits: [keyLimit] });
    const statuses = [];
    for (const limits of [
      [keyLimit],
      [keyLimit, createLimit("user", 5, { per: "user" })],
      [keyLimit],
      [keyLimit],
    ]) {
      await gateway.admin.call("putPlan", { id: customer.planId, body: { limits } });
      statuses.push((await createIsolate().sendRequest(customer)).status);
    }
    expect(statuses).toEqual([200, 200, 200, 429]);
  });

  it("enforces a shared limit over more users than an isolate caches", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomer({
      limits: [createLimit("user", 1, { per: "user" }), createLimit("key", 1050)],
    });
    const responses = await runConcurrently(1100, (index) =>
      gateway.sendRequest(customer, undefined, withUser(`u${index}`)),
    );
    expect(countByStatus(responses)).toEqual({ 200: 1050, 429: 50 });
  });
});

describe("a key's terms", () => {
  it("applies its overrides before the organization's, and its limits in addition", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomer(
      { limits: [createLimit("burst", 1)] },
      {
        org: { overrides: [{ name: "burst", limit: 3 }] },
        key: { overrides: [{ name: "burst", limit: 2 }] },
      },
    );
    expect(await sendRequests(gateway, customer, 3)).toEqual([200, 200, 429]);
    for (const [size, expected] of [
      [1, [200, 429, 429, 429]],
      [99, [200, 200, 200, 429]],
    ]) {
      const key = await createKey(gateway.admin, customer.orgId, {
        limits: [createLimit("burst", size)],
      });
      expect(await sendRequests(gateway, key, 4)).toEqual(expected);
    }
    await gateway.admin.call("patchKey", { id: customer.keyId, body: { overrides: null } });
    advanceClock(5);
    expect(await sendRequests(gateway, customer, 2)).toEqual([200, 429]);
  });

  it.each([
    [{ overrides: [{ name: "org", limit: 5 }] }, /per-key limits/],
    [{ limits: [createLimit("a", 1, { per: "org" })] }, /per/],
    [{ limits: [createLimit("a", 1, { endpoint: "missing" })] }, /does not exist/],
  ])("rejects %j", async (key, message) => {
    const plan = { limits: [createLimit("org", 1, { per: "org" })] };
    await expect(createIsolate().createCustomer(plan, { key })).rejects.toThrow(message);
  });
});

describe("a plan's terms", () => {
  it("excludes an endpoint with limit: 0, counting nothing, unless an override includes it", async () => {
    const gateway = createIsolate();
    const { id: endpoint, path } = await createEndpoint(gateway.admin, { cost: 0 });
    const customer = await gateway.createCustomer({
      limits: [createLimit("all", 5), createLimit("exports", 0, { endpoint })],
    });
    const response = await gateway.sendRequest(customer, path);
    expect([response.status, (await response.json()).type]).toEqual([
      403,
      expect.stringMatching(/endpoint-not-in-plan$/),
    ]);
    expect(await getUsedByName(gateway, customer)).toEqual({ all: 0, exports: 0 });
    const included = await gateway.createCustomer(customer.planId, {
      org: { overrides: [{ name: "exports", limit: 1 }] },
    });
    expect((await gateway.sendRequest(included, path)).status).toBe(200);
  });

  it("counts past a soft limit, and alerts above its size", async () => {
    mockNetwork();
    const gateway = createIsolate({ ...SETTINGS, LEASES: "false" });
    const customer = await gateway.createCustomer({
      limits: [{ name: "soft", limit: 2, period: "month", mode: "soft", alert_at: [1.5, 10] }],
    });
    expect(await sendRequests(gateway, customer, 5)).toEqual([200, 200, 200, 200, 200]);
    const me = await (await gateway.sendRequest(customer, "/_weir/me")).json();
    expect(me.limits).toMatchObject([{ mode: "soft", limit: 2, used: 5, remaining: 0 }]);
    await gateway.waitForBackgroundTasks();
    const bodies = await runInDurableObject(
      env.NOTIFIER.getByName(customer.orgId),
      (_, { storage }) => JSON.stringify(storage.sql.exec("SELECT name FROM notices").toArray()),
    );
    expect(bodies).toMatch(/soft\\",1\.5,/);
    expect(bodies).not.toMatch(/,10,/);
  });

  it("refunds only the listed statuses, under only the limits that list them", async () => {
    const handleOriginRequest = ({ url }) => {
      if (url.endsWith("/down")) throw new Error("Connection refused.");
      return new Response(null, { status: Number(url.slice(-3)) });
    };
    const [first, second] = [
      createIsolate({}, handleOriginRequest),
      createIsolate({}, handleOriginRequest),
    ];
    const customer = await first.createCustomer({
      limits: [createLimit("sustained", 2, { refund_on: ["5xx", 404] }), createLimit("all", 99)],
    });
    const paths = ["500", "down", "200", "404", "503", "400", "200"];
    const responses = await runSequentially(paths.length, (index) =>
      [first, second][index % 2].sendRequest(customer, `/v1/${paths[index]}`),
    );
    expect(getStatuses(responses)).toEqual([500, 502, 200, 404, 503, 400, 429]);
    expect(responses.map((response) => parseRateLimitHeaders(response).remaining)).toEqual([
      2, 2, 1, 1, 1, 0, 0,
    ]);
    expect(await getUsedByName(first, customer)).toEqual({ sustained: 2, all: 6 });
  });

  it.each([
    [{ limit: 0 }, /limit/],
    [{ refund_on: ["5x"] }, /status class/],
    [{ refund_on: ["5xx"], unit: "tokens" }, /counts requests/],
    [{ window_seconds: null, period: "day", alert_at: [2] }, /soft/],
  ])("rejects a limit with %j", async (fields, message) => {
    await expect(
      createIsolate().createCustomer({ limits: [createLimit("a", 1, fields)] }),
    ).rejects.toThrow(message);
  });
});

describe("an endpoint's terms", () => {
  it.each([
    [["a"], 403],
    [["b", "a"], 200],
    [["a+b"], 200],
  ])("with scope [b, a], responds to a key with %j with %i", async (scopes, status) => {
    const gateway = createIsolate();
    const { path } = await createEndpoint(gateway.admin, { scope: ["b", "a"] });
    expect(
      (await gateway.sendRequest(await gateway.createCustomer("pro", { key: { scopes } }), path))
        .status,
    ).toBe(status);
  });

  it("requires an Idempotency-Key", async () => {
    const gateway = createIsolate();
    const { path } = await createEndpoint(gateway.admin, { require_idempotency_key: true });
    const customer = await gateway.createCustomer("pro");
    const inits = [{ method: "POST" }, createIdempotentInit("first"), {}];
    expect(
      getStatuses(
        await runSequentially(3, (index) => gateway.sendRequest(customer, path, inits[index])),
      ),
    ).toEqual([422, 200, 200]);
  });
});

describe("take.wait", () => {
  const take = limiter({ limits: [{ name: "paced", limit: 2, window_seconds: 60 }] });

  it("resolves once the window has capacity", async () => {
    const key = createUniqueId("key");
    await take(key, 2);
    advanceClock(59.99);
    const permit = take.wait(key, { cost: 2 });
    expect(await Promise.race([permit, scheduler.wait(30).then(() => "pending")])).toBe("pending");
    advanceClock(0.01);
    expect(await permit).toMatchObject({ admitted: true, remaining: 0 });
  });

  it("rejects on a timeout, an abort or an impossible cost", async () => {
    const key = createUniqueId("key");
    await take(key, 2);
    await expect(take.wait(key, { timeoutMs: 0 })).rejects.toMatchObject({ name: "TimeoutError" });
    await expect(take.wait(key, { signal: AbortSignal.abort() })).rejects.toMatchObject({
      name: "AbortError",
    });
    await expect(take.wait(key, { cost: 3 })).rejects.toThrow(/cost 3 exceeds/);
  });
});
