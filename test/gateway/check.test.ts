/** Decisions without proxying: /check, /check/complete and /forward-auth. */
import { env } from "cloudflare:workers";
import { describe, expect, it } from "vitest";
import { ROUTES } from "../../src/api/routes.ts";
import { advanceClock } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createConcurrencyLimit,
  createEndpoint,
  createMetered,
  createPostInit,
  createPrepaidCustomer,
  createTokenLimit,
  createUniqueId,
  parseLimits,
  runConcurrently,
} from "../support/requests.ts";

async function createService(token, settings) {
  const gateway = createIsolate(settings);
  token ??= await gateway.admin.call("createToken", {
    body: { name: createUniqueId("app"), role: "service" },
  });
  async function postJson(path, body, headers) {
    const init = createPostInit(body, { Authorization: `Bearer ${token.secret}`, ...headers });
    const response = await gateway.fetch(`/_weir/v1${path}`, init);
    await gateway.waitForBackgroundTasks();
    return { httpStatus: response.status, ...(await response.json()) };
  }
  return {
    ...gateway,
    token,
    postJson,
    check: ({ secret, path = "/things" }, fields, headers) =>
      postJson("/check", { key: secret, method: "POST", path, ...fields }, headers),
    complete: ({ reservation_id }, status, usage) =>
      postJson("/check/complete", { reservation_id, status, usage }),
    forwardAuth: ({ secret, path = "/things" }, headers) =>
      gateway.fetch("/_weir/v1/forward-auth", {
        headers: {
          "Weir-Service-Token": token.secret,
          "X-Forwarded-Method": "POST",
          "X-Forwarded-Uri": path,
          "X-API-Key": secret,
          ...headers,
        },
      }),
  };
}

describe("a service token", () => {
  it("reaches only the decision routes", async () => {
    const service = await createService();
    const headers = { Authorization: `Bearer ${service.token.secret}` };
    const reachable = [];
    for (const [name, { method, path }] of Object.entries(ROUTES)) {
      const response = await service.fetch(`/_weir/v1${path}`, { method, headers });
      if (response.status !== 403) reachable.push(name);
    }
    expect(reachable).toEqual(["check", "completeCheck"]);
    const health = await service.fetch("/_weir/health", { headers });
    expect(await health.json()).not.toHaveProperty("checks");
  });

  it("is rejected within 5 s of its revocation, and a viewer's always is", async () => {
    const service = await createService();
    const customer = await service.createCustomer("free");
    expect((await service.check(customer)).allowed).toBe(true);
    await createIsolate().admin.call("revokeToken", { id: service.token.id });
    advanceClock(4.9);
    expect((await service.check(customer)).httpStatus).toBe(401);
    expect((await service.forwardAuth(customer)).status).toBe(401);
    const viewer = await service.admin.call("createToken", { body: { name: "v", role: "viewer" } });
    expect((await (await createService(viewer)).check(customer)).httpStatus).toBe(403);
  });

  it("needs no D1 query for a warm check", async () => {
    let queryCount = 0;
    const DB = new Proxy(env.DB, {
      get: (db, name) => {
        queryCount++;
        return db[name].bind(db);
      },
    });
    const service = await createService(undefined, { DB });
    const customer = await service.createCustomer("free");
    await service.check(customer);
    queryCount = 0;
    expect((await service.check(customer)).allowed).toBe(true);
    expect(queryCount).toBe(0);
  });
});

describe("POST /check", () => {
  it.each([
    [{ method: undefined }, "method"],
    [{ path: "things" }, "path"],
    [{ ip: "10.1" }, "ip"],
    [{ cost: -1 }, "cost"],
    [{ endpoint: "missing" }, "endpoint"],
    [{ reserve: "yes" }, "reserve"],
  ])("rejects %j and names the field", async (fields, param) => {
    const service = await createService();
    const customer = await service.createCustomer("free");
    expect(await service.check(customer, fields)).toMatchObject({ httpStatus: 422, param });
  });

  it("counts and charges once for retries on any isolate", async () => {
    const service = await createService();
    const customer = await createPrepaidCustomer(service.admin);
    const headers = { "Idempotency-Key": "one" };
    const first = await service.check(customer, { cost: 2 }, headers);
    expect(first).toMatchObject({ allowed: true, body: null, caller: { org: customer.orgId } });
    const otherIsolate = await createService(service.token);
    expect(await otherIsolate.check(customer, { cost: 2 }, headers)).toEqual(first);
    expect((await service.check(customer, {}, headers)).code).toBe("idempotency_key_reused");
    expect(await customer.getTotals()).toEqual({ balance: 4, held: 0 });
    expect((await service.check(customer)).headers["RateLimit-Remaining"]).toBe("9997");
  });

  it("requires the caller's Idempotency-Key, and does not count its own as that", async () => {
    const service = await createService();
    const endpoint = await createEndpoint(service.admin, { require_idempotency_key: true });
    const customer = await createPrepaidCustomer(service.admin, { endpoint });
    expect((await service.check(customer, {}, { "Idempotency-Key": "own" })).status).toBe(422);
    expect((await service.check(customer, { idempotency_key: "" })).status).toBe(422);
    expect((await service.check(customer, { idempotency_key: "a" })).status).toBe(200);
    expect((await customer.getTotals()).balance).toBe(7);
  });

  it("names no header when it rejects an unknown key", async () => {
    const { body } = await (await createService()).check({ secret: "unknown" });
    expect(body.detail).toMatch(/^The API key in the request is not known/);
  });

  it("counts and refunds an anonymous request once", async () => {
    const service = await createService();
    const planId = createUniqueId("public");
    const limits = [{ ...parseLimits("5/60s")[0], refund_on: ["5xx"] }];
    await service.admin.call("putPlan", { id: planId, body: { limits } });
    const { path } = await createEndpoint(service.admin, { public_plan: planId });
    const [fields, headers] = [{ ip: "192.0.2.1", reserve: true }, { "Idempotency-Key": "one" }];
    const getRemaining = async (...options) =>
      (await service.check({ path }, ...options)).headers["RateLimit-Remaining"];
    const first = await service.check({ path }, fields, headers);
    const otherIsolate = await createService(service.token);
    expect(await otherIsolate.check({ path }, fields, headers)).toEqual(first);
    expect(await getRemaining({ ...fields, ip: "192.0.2.2" }, headers)).toBe("4");
    expect(await getRemaining(fields)).toBe("3");
    for (const { complete } of [service, otherIsolate]) await complete(first, 500);
    expect(await getRemaining(fields)).toBe("3");
  });

  it.each(["user", "ip"])("applies a limit per %s", async (per) => {
    const service = await createService();
    const customer = await service.createCustomer({
      limits: [{ ...parseLimits("1/60s")[0], per }],
    });
    const statuses = [];
    for (const subject of ["192.0.2.1", "192.0.2.2", "192.0.2.1"])
      statuses.push((await service.check(customer, { [per]: subject })).status);
    expect(statuses).toEqual([200, 200, 429]);
  });

  it("rejects a path that the origin may route differently", async () => {
    const service = await createService();
    const customer = await service.createCustomer("free");
    for (const path of ["/paid/../free", "/paid/%2E%2e/free", "/paid\\x", "/free#/x"])
      expect(await service.check({ ...customer, path })).toMatchObject({ status: 404 });
  });
});

describe("a reservation", () => {
  it.each([
    [200, { balance: 7, held: 0 }],
    [500, { balance: 10, held: 0 }],
    [202, { held: 3 }],
  ])("with a flat price, completed repeatedly with %d, leaves %j", async (status, totals) => {
    const service = await createService();
    const customer = await createPrepaidCustomer(service.admin);
    const result = await service.check(customer, { reserve: true });
    expect((await customer.getTotals()).held).toBe(3);
    const otherIsolate = await createService(service.token);
    for (const { complete } of [otherIsolate, service])
      expect(await complete(result, status)).toEqual({
        httpStatus: 200,
        request_id: result.request_id,
      });
    expect(await customer.getTotals()).toMatchObject(totals);
  });

  async function setUpMeter(meter = "openai") {
    const service = await createService();
    const customer = await createMetered(service.admin, {
      endpoint: { meter, reserve: { output_tokens: 100 } },
      price: { per_million: { output_tokens: 1e6 } },
      limits: [createTokenLimit(1000, "output_tokens"), createConcurrencyLimit(1)],
    });
    return { service, customer };
  }

  it.each(["openai", "origin"])("with the meter %s is charged its usage once", async (meter) => {
    const { service, customer } = await setUpMeter(meter);
    expect(await service.check(customer)).toMatchObject({ httpStatus: 422, param: "reserve" });
    expect((await service.forwardAuth(customer)).status).toBe(500);
    const result = await service.check(customer, { reserve: true });
    expect((await service.check(customer, { reserve: true })).status).toBe(429);
    expect((await service.complete(result, 200, { typo: 1 })).param).toBe("usage");
    const otherIsolate = await createService(service.token);
    await runConcurrently(3, () => otherIsolate.complete(result, 200, { output_tokens: 30 }));
    await service.complete(result, 200, { output_tokens: 90 });
    const { data } = await service.admin.call("getCounters", { id: customer.orgId });
    expect(data.map(({ used }) => used).sort()).toEqual([0, 30]);
    expect(await customer.getState()).toMatchObject({ charged: 30, held: 0, reserved: 0 });
  });

  it("expires if it is never completed", async () => {
    const { service, customer } = await setUpMeter();
    await service.check(customer, { reserve: true });
    advanceClock(55);
    expect((await service.check(customer, { reserve: true })).status).toBe(429);
    expect((await customer.getState()).held).toBe(100);
    advanceClock(600);
    expect(await customer.getState()).toMatchObject({ charged: 0, held: 0, reserved: 0 });
    expect((await service.check(customer, { reserve: true })).allowed).toBe(true);
  });

  it("is refunded once under refund_on", async () => {
    const service = await createService();
    const limits = [{ ...parseLimits("5/60s")[0], refund_on: ["5xx"] }];
    const customer = await service.createCustomer({ limits });
    await service.check(customer);
    const result = await service.check(customer, { reserve: true });
    for (const status of [500, 500]) await service.complete(result, status);
    expect((await service.check(customer)).headers["RateLimit-Remaining"]).toBe("3");
  });

  it("cannot be altered", async () => {
    const service = await createService();
    const { reservation_id } = await service.check(await service.createCustomer("free"), {
      reserve: true,
    });
    const altered = { reservation_id: reservation_id.replace(".", ".e") };
    expect((await service.complete(altered, 200)).param).toBe("reservation_id");
  });
});

describe("/forward-auth", () => {
  it("requires but does not replay the caller's Idempotency-Key", async () => {
    const service = await createService();
    const endpoint = await createEndpoint(service.admin, { require_idempotency_key: true });
    const customer = await createPrepaidCustomer(service.admin, { endpoint });
    expect((await service.forwardAuth(customer)).status).toBe(422);
    for (const key of ["same", "same"]) {
      const { headers } = await service.forwardAuth(customer, { "Idempotency-Key": key });
      expect(headers.get("Weir-Org-Id")).toBe(customer.orgId);
    }
    expect((await customer.getTotals()).balance).toBe(4);
  });

  it("trusts only the last forwarded address", async () => {
    const service = await createService();
    const customer = await service.createCustomer("free", { key: { allowed_ips: ["192.0.2.1"] } });
    const getStatus = async (headers) => (await service.forwardAuth(customer, headers)).status;
    expect(await getStatus({ "X-Forwarded-For": "192.0.2.9, 192.0.2.1" })).toBe(200);
    expect(await getStatus({ "X-Forwarded-For": "192.0.2.1, 192.0.2.9" })).toBe(403);
    expect(await getStatus({ "CF-Connecting-IP": "192.0.2.1" })).toBe(403);
    expect(await getStatus({ "X-Forwarded-Uri": "" })).toBe(422);
  });
});
