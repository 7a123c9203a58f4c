/** Access control of every route in `PORTAL_ROUTES`. A new route is tested without an edit here. */
import { env } from "cloudflare:workers";
import { describe, expect, it, vi } from "vitest";
import { SESSION_LIMITS } from "../../src/admin/portal/authenticate.ts";
import { PORTAL_OPERATIONS } from "../../src/api/portal-operations.ts";
import { PORTAL_PERMISSIONS, PORTAL_ROUTES } from "../../src/api/portal-routes.ts";
import { advanceClock } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";
import { createPortalClient, createSession, getOutcome } from "../support/portal.ts";
import {
  createEndpoint,
  createUniqueId,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";
import { eraseOrg } from "../support/stores.ts";

const BODIES = {
  setAutoRecharge: { auto_recharge: { threshold: 1, amount: 5 } },
  createLimitRequest: { limit: "daily", requested: 500 },
};

/** Every operator-only value contains "internal". */
async function createActiveCustomer(gateway) {
  const { admin } = gateway;
  const endpoint = await createEndpoint(admin);
  const metadata = { note: "internal" };
  const limits = [
    { name: "daily", limit: 100, period: "day" },
    { name: "internal-shadow", limit: 1, period: "day", mode: "shadow" },
  ];
  const customer = await gateway.createCustomer(
    { limits, prices: { [endpoint.id]: 2 } },
    { org: { metadata }, key: { metadata } },
  );
  const { secret } = await admin.call("createToken", {
    body: { name: createUniqueId("internal"), role: "admin" },
  });
  await gateway
    .createAdminClient(secret)
    .call("addCredit", { id: customer.orgId, body: { amount: 50, reference: "internal" } });
  const [response] = await runSequentially(2, () => gateway.sendRequest(customer, endpoint.path));
  await gateway.waitForBackgroundTasks();
  return { ...customer, requestId: response.headers.get("X-Request-Id") };
}

const protectedRoutes = Object.entries(PORTAL_ROUTES)
  .map(([name, route]) => ({ name, ...route }))
  .filter(({ permission }) => permission !== "public");

describe.each(protectedRoutes)("$method $path", ({ name, method, path, permission }) => {
  it("rejects other organizations' ids, missing permissions, and ended sessions", async () => {
    const gateway = createIsolate({ LEASES: "false" });
    const [own, other] = [await createActiveCustomer(gateway), await createActiveCustomer(gateway)];
    const createInput = ({ keyId, requestId }) => ({
      id: path.startsWith("/keys") ? keyId : requestId,
      body: BODIES[name],
    });
    const callRoute = (session, input = createInput(own)) =>
      createPortalClient(gateway, permission === "link" ? session.link : session.token).call(
        name,
        input,
      );
    const tryRoute = (session, input) => getOutcome(callRoute(session, input));
    const createOwnSession = (body) => createSession(gateway, own, body);
    const needsPermission = permission in PORTAL_PERMISSIONS;

    if (path.includes("{id}"))
      expect(await tryRoute(await createOwnSession(), createInput(other))).toBe("404 not_found");
    const queryFields = PORTAL_OPERATIONS[name].query?.shape ?? {};
    if (queryFields.key)
      expect(await tryRoute(await createOwnSession(), { query: { key: other.keyId } })).toBe(
        "404 not_found",
      );
    expect(
      await tryRoute(await createOwnSession(), {
        ...createInput(own),
        query: { org: other.orgId },
      }),
    ).toBe("422 validation_error");

    const permissions = Object.keys(PORTAL_PERMISSIONS).filter((granted) => granted !== permission);
    expect(await tryRoute(await createOwnSession({ permissions }))).toBe(
      needsPermission ? "403 insufficient_scope" : "ok",
    );
    for (const credential of [env.ADMIN_TOKEN, own.secret, "weirpt_0", "weirpl_0"])
      expect(await tryRoute({ token: credential, link: credential })).toBe("401 unauthorized");

    const minimalSession = await createOwnSession({
      permissions: needsPermission ? [permission] : [],
    });
    const text = JSON.stringify((await callRoute(minimalSession)) ?? null);
    expect(text).not.toMatch(/internal|would_refuse|cursor_key|ADMIN_TOKEN/);
    for (const id of [other.orgId, other.keyId, other.requestId]) expect(text).not.toContain(id);

    const shortSession = await createOwnSession({ expires_in_seconds: 5 });
    advanceClock(5);
    expect(await tryRoute(shortSession)).toBe("401 unauthorized");

    const [firstSession, secondSession] = await runSequentially(2, () => createOwnSession());
    await gateway.admin.call("patchOrg", { id: own.orgId, body: { status: "suspended" } });
    expect(await tryRoute(firstSession)).toBe(
      needsPermission && method !== "GET" ? "403 org_suspended" : "ok",
    );

    await gateway.admin.call("eraseOrg", { id: own.orgId });
    expect(await tryRoute(secondSession)).toBe("401 unauthorized");
    await eraseOrg(gateway, own.orgId);
    await gateway.admin.call("putOrg", { id: own.orgId, body: { plan: own.planId } });
    expect(await tryRoute(secondSession)).toBe("401 unauthorized");
  });
});

it("hides shadow limits in usage lines, filters and cursors", async () => {
  const gateway = createIsolate({ LEASES: "false" });
  const customer = await createActiveCustomer(gateway);
  const session = await createSession(gateway, customer);
  const query = { by: "reason" };
  const operatorReport = await gateway.admin.call("getUsage", {
    query: { ...query, org: customer.orgId },
  });
  expect(operatorReport.data.map(({ reason }) => reason)).toEqual(["", "internal-shadow"]);
  expect((await session.call("getUsage", { query })).data).toMatchObject([
    { reason: "", admitted: 2 },
  ]);
  const filteredQuery = { ...query, reason: "internal-shadow" };
  expect((await session.call("getUsage", { query: filteredQuery })).data).toEqual([]);

  await gateway.sendRequest(customer);
  const page = await session.call("getUsage", { query: { by: "endpoint", limit: 1 } });
  expect(Buffer.from(page.next_cursor, "base64url").toString()).not.toContain("would_refuse");
  const nextQuery = { by: "endpoint", limit: 1, cursor: page.next_cursor };
  const nextPage = await session.call("getUsage", { query: nextQuery });
  expect([...page.data, ...nextPage.data]).toMatchObject([
    { endpoint: "(unlisted)", denied: 1 },
    { admitted: 2 },
  ]);
  const otherSession = await createSession(gateway, customer);
  expect(await getOutcome(otherSession.call("getUsage", { query: nextQuery }))).toBe(
    "422 validation_error",
  );
});

describe("sessions", () => {
  it("exchanges a link once, and neither stores nor logs a credential", async () => {
    const logSpies = ["log", "warn", "error"].map((level) => vi.spyOn(console, level));
    const gateway = createIsolate({ UI_URL: "https://account.example.com" });
    const customer = await gateway.createCustomerWithLimits();
    const session = await createSession(gateway, customer);
    expect(session.url).toBe(`https://account.example.com/_weir/portal#link=${session.link}`);
    const linkClient = createPortalClient(gateway, session.link);
    expect(await getOutcome(linkClient.call("getSession", {}))).toBe("401 unauthorized");
    const results = await Promise.allSettled(
      Array.from({ length: 5 }, () => linkClient.call("exchangeLink", {})),
    );
    const tokens = results.flatMap(({ value }) => value?.token ?? []);
    expect(tokens).toHaveLength(1);
    const pageClient = createPortalClient(gateway, tokens[0]);
    expect((await pageClient.call("getSession", {})).org.id).toBe(customer.orgId);
    expect(await getOutcome(gateway.createAdminClient(session.token).call("whoami", {}))).toBe(
      "401 unauthorized",
    );

    const tables = await env.DB.batch(
      ["portal_sessions", "audit"].map((table) => env.DB.prepare(`SELECT * FROM ${table}`)),
    );
    const recordedText = JSON.stringify([tables, logSpies.map(({ mock }) => mock.calls)]);
    for (const credential of [session.token, session.link, ...tokens])
      expect(recordedText).not.toContain(credential);
    await pageClient.call("endSession", {});
    expect(await getOutcome(session.call("getSession"))).toBe("401 unauthorized");
  });

  it("grants no more than the admin token's role, and ends when that token is revoked", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomerWithLimits();
    const token = await gateway.admin.call("createToken", {
      body: { name: "site", role: "signup" },
    });
    const admin = gateway.createAdminClient(token.secret);
    expect(
      await getOutcome(createSession(gateway, customer, { permissions: ["billing:write"] }, admin)),
    ).toBe("403 insufficient_scope");
    const session = await createSession(gateway, customer, {}, admin);
    expect((await session.call("getSession")).permissions).toEqual([
      "keys:read",
      "keys:create",
      "keys:write",
      "limits:request",
    ]);
    await gateway.admin.call("revokeToken", { id: token.id });
    expect(await getOutcome(session.call("getSession"))).toBe("401 unauthorized");
  });

  it("accepts only an http or https return_url", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomerWithLimits();
    expect(
      await getOutcome(createSession(gateway, customer, { return_url: "javascript:void 0" })),
    ).toBe("422 validation_error");
    const return_url = "http://localhost:3000/account";
    const session = await createSession(gateway, customer, { return_url });
    expect(await session.call("getSession")).toMatchObject({ return_url });
  });

  it("limits the writes of one session, and not those of another", async () => {
    const gateway = createIsolate();
    const customer = await gateway.createCustomerWithLimits();
    const [busySession, idleSession] = await runSequentially(2, () =>
      createSession(gateway, customer),
    );
    const revokeKey = (session) => getOutcome(session.call("revokeKey", { id: customer.keyId }));
    const outcomes = await runConcurrently(SESSION_LIMITS.write + 3, () => revokeKey(busySession));
    expect(outcomes.filter((outcome) => outcome !== "ok")).toEqual(
      Array(3).fill("429 rate_limited"),
    );
    expect(await revokeKey(idleSession)).toBe("ok");
    advanceClock(60);
    expect(await revokeKey(busySession)).toBe("ok");
  });

  it("serves branding without a token, and allows CORS_ORIGINS", async () => {
    const Origin = "https://app.example.com";
    const gateway = createIsolate({
      PORTAL_NAME: "<b>Acme</b>",
      PORTAL_COLOR: "#0b5fff",
      CORS_ORIGINS: Origin,
    });
    const response = await gateway.fetch("/_weir/portal/v1/branding", { headers: { Origin } });
    expect(await response.json()).toEqual({
      name: "<b>Acme</b>",
      logo_url: null,
      color: "#0b5fff",
    });
    const preflight = await gateway.fetch("/_weir/portal/v1/keys", {
      method: "OPTIONS",
      headers: { Origin, "Access-Control-Request-Method": "POST" },
    });
    expect(preflight.status).toBe(204);
    expect(preflight.headers.get("Access-Control-Allow-Origin")).toBe(Origin);
  });
});
