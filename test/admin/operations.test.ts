import { listDurableObjectIds } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { describe, expect, it } from "vitest";
import { ROUTES } from "../../src/api/routes.ts";
import { START_TIME_MS, setClock } from "../support/clock.ts";
import { interceptQueries } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  countByStatus,
  createEndpoint,
  createKey,
  createUniqueId,
  parseLimits,
  runSequentially,
} from "../support/requests.ts";

describe("roles", () => {
  async function createRoleFixture(role) {
    const gateway = createIsolate();
    const token = await gateway.admin.call("createToken", {
      body: { name: createUniqueId(role), role },
    });
    return {
      gateway,
      token,
      client: gateway.createAdminClient(token.secret),
      ...(await gateway.createCustomer("free")),
    };
  }

  it.each([
    ["viewer", []],
    ["signup", ["createKey"]],
    ["support", ["createKey", "overrides", "liftOrg"]],
    ["billing", ["createKey", "addCredit", "recharge", "importBalance"]],
    [
      "admin",
      [
        "createKey",
        "overrides",
        "liftOrg",
        "addCredit",
        "recharge",
        "importBalance",
        "putPlan",
        "createToken",
      ],
    ],
  ])("role %s is authorized only for %j", async (role, expected) => {
    const { client, orgId: id } = await createRoleFixture(role);
    const attempts = {
      createKey: ["createKey", {}],
      overrides: ["patchOrg", { overrides: [{ name: "burst", limit: 99 }] }],
      liftOrg: ["liftOrg", { rps: 9 }],
      addCredit: ["addCredit", { amount: 1, reference: "a" }],
      recharge: ["patchOrg", { auto_recharge: { threshold: 0, amount: 1 } }],
      importBalance: ["importCustomers", { rows: [{ org: id, plan: "free", balance: 1 }] }],
      putPlan: ["putPlan", { limits: [] }],
      createToken: ["createToken", { name: "more", role: "admin" }],
    };
    const allowed = [];
    for (const [name, [operation, body]] of Object.entries(attempts)) {
      await client.call(operation, { id, body }).then(
        () => allowed.push(name),
        (error) => expect(error.code).toBe("insufficient_scope"),
      );
    }
    expect(allowed).toEqual(expected);
  });

  it("hides an opening balance from a role that cannot read balances", async () => {
    const { gateway, client, orgId: org } = await createRoleFixture("signup");
    const createImportBody = (balance) => ({ rows: [{ org, plan: "free", balance }] });
    await gateway.admin.call("importCustomers", { body: createImportBody(7) });
    for (const balance of [0, 1]) {
      await expect(
        client.call("checkImport", { body: createImportBody(balance) }),
      ).rejects.toMatchObject({
        status: 403,
      });
    }
  });

  it("applies the permission and validation of key creation to an imported key", async () => {
    const { gateway, client, orgId: org } = await createRoleFixture("signup");
    // The organization stays on `free`, whatever plan the row names.
    const importKey = (admin, fields) =>
      admin.call("importCustomers", {
        body: { rows: [{ org, plan: "payg", key: { sha256: "a".repeat(64), ...fields } }] },
      });
    const overrides = [{ name: "burst", limit: 1000 }];
    await expect(importKey(client, { overrides })).rejects.toMatchObject({ status: 403 });
    const limit = { name: "own", limit: 1, window_seconds: 1 };
    for (const [fields, param] of [
      [{ overrides: [{ name: "minute", limit: 1 }] }, "rows[0].key.overrides[0].name"],
      [{ limits: [{ ...limit, endpoint: "missing" }] }, "rows[0].key.limits[0].endpoint"],
      [{ limits: [limit, limit] }, "rows[0].key.limits[1].name"],
    ])
      await expect(importKey(gateway.admin, fields)).rejects.toThrow(param);
    expect(await importKey(gateway.admin, { overrides, limits: [limit] })).toMatchObject({
      new_keys: 1,
    });
  });

  it("records the actor of each change and rejects a revoked token immediately", async () => {
    const { gateway, token, client, orgId: id } = await createRoleFixture("support");
    await client.call("patchOrg", { id, body: { plan: "pro" } });
    const { data } = await client.call("listAudit", { query: { org: id } });
    expect(data.map(({ actor, action }) => `${actor} ${action}`)).toEqual([
      `${token.name} patchOrg`,
      "ADMIN_TOKEN createKey",
      "ADMIN_TOKEN putOrg",
    ]);
    expect(data[0]).toMatchObject({
      token_id: token.id,
      details: { before: { plan: "free" }, after: { plan: "pro" } },
    });
    await gateway.admin.call("revokeToken", { id: token.id });
    await expect(client.call("whoami", {})).rejects.toMatchObject({ status: 401 });
  });

  it("requires a token on every route", async () => {
    const gateway = createIsolate();
    const routes = Object.values(ROUTES);
    const responses = await runSequentially(routes.length, (index) =>
      gateway.fetch(`/_weir/v1${routes[index].path}`, { method: routes[index].method }),
    );
    expect(countByStatus(responses)).toEqual({ 401: routes.length });
  });
});

describe("live counters", () => {
  it("report usage without creating objects, and can be reset", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomer("free");
    const id = customer.orgId;
    const unusedKey = await createKey(gateway.admin, id);
    await runSequentially(21, () => gateway.sendRequest(customer));
    setClock(0.5);
    const initialObjectCount = (await listDurableObjectIds(env.COUNTER)).length;
    const burstCounters = (await gateway.admin.call("getCounters", { id })).data.filter(
      ({ name }) => name === "burst",
    );
    expect(burstCounters).toMatchObject([
      { key: customer.keyId, used: 20, remaining: 0, reset_seconds: 10 },
      { key: unusedKey.keyId, used: 0 },
    ]);
    expect((await listDurableObjectIds(env.COUNTER)).length).toBe(initialObjectCount);
    await gateway.admin.call("resetCounters", { id, body: { limit: "burst" } });
    expect((await gateway.sendRequest(customer)).headers.get("RateLimit-Remaining")).toBe("39");
  });

  it("report and reset a revoked key's usage of organization limits", async () => {
    const gateway = createIsolate();
    const { admin } = gateway;
    const leaked = await gateway.createCustomer("payg");
    const id = leaked.orgId;
    await runSequentially(20, () => gateway.sendRequest(leaked, "/v1/search"));
    await admin.call("revokeKey", { id: leaked.keyId });
    const getUsedCount = async (query) =>
      (await admin.call("getCounters", { id, query })).data[0].used;
    expect(await getUsedCount({})).toBe(20);
    const replacement = await createKey(admin, id);
    expect([await getUsedCount({}), await getUsedCount({ key: replacement.keyId })]).toEqual([
      20, 20,
    ]);
    const resetCounters = (body) => admin.call("resetCounters", { id, body });
    await expect(resetCounters({ endpoint: "serach" })).rejects.toThrow("serach");
    await resetCounters({ endpoint: "search" });
    expect((await gateway.sendRequest(replacement, "/v1/search")).status).toBe(200);
  });

  it("list each requested endpoint under a `*` limit", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomer("payg");
    for (const path of ["/v1/search", "/a", "/b"]) await gateway.sendRequest(customer, path);
    const { data } = await gateway.admin.call("getCounters", { id: customer.orgId });
    expect(data.map(({ name, endpoint, used }) => `${name} ${endpoint} ${used}`)).toEqual([
      "search-minute search 1",
      "search-day search 1",
      "minute (unlisted) 2",
      "day (unlisted) 2",
    ]);
  });
});

it("rejects rotation of an expired key", async () => {
  const gateway = createIsolate();
  const expires_at = new Date(START_TIME_MS + 1000).toISOString();
  const { keyId: id } = await gateway.createCustomer("free", { key: { expires_at } });
  setClock(1);
  await expect(gateway.admin.call("rotateKey", { id, body: {} })).rejects.toThrow("is expired");
});

it("a lift admits its rate on the highest-cost endpoint from creation until expiry", async () => {
  const gateway = createIsolate({ LEASES: "false" });
  const { id: endpoint, path } = await createEndpoint(gateway.admin, { cost: 3 });
  const customer = await gateway.createCustomerWithLimits(
    "30/10s",
    { name: "own", limit: 30, window_seconds: 20, endpoint },
    { name: "quota", limit: 9000, period: "day" },
  );
  await runSequentially(10, () => gateway.sendRequest(customer, path));
  const until = new Date(START_TIME_MS + 30_000).toISOString();
  const { warnings } = await gateway.admin.call("liftOrg", {
    id: customer.orgId,
    body: { rps: 10, until },
  });
  expect(warnings).toEqual([expect.stringContaining('"quota" is not lifted')]);
  expect(
    countByStatus(
      await runSequentially(
        301,
        (index) => setClock(index / 10) && gateway.sendRequest(customer, path),
      ),
    ),
  ).toEqual({ 200: 300, 429: 1 });
});

it("a lift preserves a lift that expires later, and warns when it replaces a higher one", async () => {
  const gateway = createIsolate();
  const { id: endpoint } = await createEndpoint(gateway.admin);
  const { orgId: id } = await gateway.createCustomerWithLimits({
    name: "a",
    limit: 1,
    window_seconds: 10,
    endpoint,
  });
  async function liftLimits(rps, hours) {
    const until = new Date(START_TIME_MS + hours * 3_600_000).toISOString();
    const { org, warnings } = await gateway.admin.call("liftOrg", { id, body: { rps, until } });
    return [org.overrides.map(({ limit }) => limit), warnings];
  }
  await liftLimits(49, 100);
  expect(await liftLimits(1, 1)).toEqual([[500, 11], []]);
  expect(await liftLimits(2, 100)).toEqual([[21], [expect.stringContaining("higher lift")]]);
});

describe("applying a policy", () => {
  it("warns of unreachable limits and unpriced endpoints", async () => {
    const { admin } = createIsolate();
    const [id, endpoint] = [createUniqueId("plan"), createUniqueId("endpoint")];
    await admin.call("putPlan", { id, body: { limits: parseLimits("5/10s") } });
    const plan = {
      limits: parseLimits("5/10s", { name: "org", limit: 2, window_seconds: 60, per: "org" }),
      prices: { [endpoint]: 1 },
    };
    const body = { endpoints: { [endpoint]: { path: `/${endpoint}` } }, plans: { [id]: plan } };
    const { changes, warnings } = await admin.call("checkPolicy", { body });
    expect(changes).toHaveLength(2);
    expect(warnings.map(({ message }) => message).join("\n")).toMatch(
      /never be reached.*no price.*search/s,
    );
    expect((await admin.call("getPlan", { id })).limits).toHaveLength(1);
  });

  it("writes and prunes 3,000 endpoints within D1's parameter and query limits", async () => {
    let queryCount = 0;
    const { admin } = createIsolate({
      DB: interceptQueries(env.DB, (invoke) => ++queryCount && invoke()),
    });
    const body = await admin.call("getPolicy", {});
    const endpointIds = Array.from({ length: 3000 }, (_, index) => `${"e".repeat(120)}${index}`);
    const endpoints = Object.fromEntries(endpointIds.map((id) => [id, { path: `/${id}/${id}` }]));
    await admin.call("applyPolicy", { body: { endpoints } });
    const { changes } = await admin.call("applyPolicy", { body, query: { prune: "true" } });
    expect(changes).toHaveLength(3000);
    expect(queryCount).toBeLessThan(20);
  });

  it("deletes only with prune, and deletes nothing if any resource is in use", async () => {
    const gateway = createIsolate();
    const { admin } = gateway;
    const body = await admin.call("getPolicy", {});
    const unusedEndpoint = await createEndpoint(admin);
    const { planId, orgId } = await gateway.createCustomerWithLimits("1/1s");
    expect((await admin.call("applyPolicy", { body })).changes).toEqual([]);
    const prunePolicy = () => admin.call("applyPolicy", { body, query: { prune: "true" } });
    await expect(prunePolicy()).rejects.toThrow(orgId);
    await admin.call("patchOrg", { id: orgId, body: { plan: "free" } });
    expect((await prunePolicy()).changes.map(({ id, after }) => [id, after])).toEqual([
      [unusedEndpoint.id, null],
      [planId, null],
    ]);
  });
});
