import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { formatAuditLines } from "../../src/api/diff.ts";
import { formatMoney } from "../../src/api/money.ts";
import { computeEtag } from "../../src/api/version.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createEndpoint,
  createPrepaidCustomer,
  createUniqueId,
  parseLimits,
  runConcurrently,
} from "../support/requests.ts";

it.each([
  ["Plan", ({ planId }) => planId, (index) => ({ limits: parseLimits(`${index + 1}/10s`) })],
  ["Org", ({ orgId }) => orgId, (index) => ({ name: `Name ${index}` })],
  ["Key", ({ keyId }) => keyId, (index) => ({ name: `Name ${index}` })],
  ["Endpoint", ({ endpointId }) => endpointId, (index) => ({ cost: index + 2 })],
])(
  "saves exactly one of several concurrent edits to the same %s version",
  async (kind, getId, createBody) => {
    const { admin } = createIsolate();
    const id = getId(await createPrepaidCustomer(admin));
    const expected = await admin.call(`get${kind}`, { id });
    const outcomes = await runConcurrently(5, (index) =>
      createIsolate()
        .admin.call(`patch${kind}`, { id, expected, body: createBody(index) })
        .catch((error) => error),
    );
    const saved = outcomes.filter(({ status }) => status !== 412);
    expect(saved.map(computeEtag)).toEqual([computeEtag(await admin.call(`get${kind}`, { id }))]);
  },
);

it("returns an ETag, accepts its weak form, and detects a direct SQL edit", async () => {
  const gateway = createIsolate();
  const { orgId } = await gateway.createCustomer("free");
  const sendOrgRequest = (init) =>
    gateway.sendRequest({ secret: env.ADMIN_TOKEN }, `/_weir/v1/orgs/${orgId}`, init);
  const patchOrg = (etag) =>
    sendOrgRequest({ method: "PATCH", body: '{"name":"New"}', headers: { "If-Match": etag } });
  const saved = await patchOrg(`W/${(await sendOrgRequest()).headers.get("ETag")}`);
  expect([saved.status, saved.headers.get("ETag")]).toEqual([
    200,
    (await sendOrgRequest()).headers.get("ETag"),
  ]);
  await env.DB.prepare("UPDATE orgs SET status = 'suspended' WHERE id = ?").bind(orgId).run();
  expect((await patchOrg(saved.headers.get("ETag"))).status).toBe(412);
});

it("creates an organization once under concurrent requests", async () => {
  const id = createUniqueId("org");
  const outcomes = await Promise.allSettled(
    [1, 2, 3].map(() => createIsolate().admin.create("putOrg", id, { plan: "free" })),
  );
  expect(outcomes.filter(({ value }) => value)).toHaveLength(1);
});

it("reports the effects of a policy edit before it is saved", async () => {
  const { admin } = createIsolate();
  const { id: endpoint, path } = await createEndpoint(admin);
  const perEndpointLimit = { name: "each", limit: 5, window_seconds: 60, endpoint: "*" };
  const id = createUniqueId("plan");
  await admin.call("putPlan", { id, body: { limits: [perEndpointLimit] } });
  const getPolicyMessages = async (body) => {
    const { effects, warnings } = await admin.call("checkPolicy", { body });
    return [...effects, ...warnings].map(({ message }) => message).join(" ");
  };
  for (const [plan, effect] of [
    [
      { limits: [perEndpointLimit, { ...perEndpointLimit, name: "own", endpoint }] },
      'no longer subject to "each"',
    ],
    [{ limits: [perEndpointLimit], prices: { [endpoint]: 1 } }, "no endpoint lists now get 404"],
    [{ limits: [{ ...perEndpointLimit, mode: "shadow" }] }, "requests are unlimited"],
    [
      { limits: [perEndpointLimit, { name: "quota", limit: 9, period: "month", mode: "shadow" }] },
      "counts from now",
    ],
  ])
    expect(await getPolicyMessages({ plans: { [id]: plan } })).toContain(effect);
  await createPrepaidCustomer(admin);
  for (const [endpoints, effect] of [
    [{ [endpoint]: { path, cost: 6 } }, "always rejected"],
    [{ [endpoint]: { path, cost: 0 } }, "count in no limit"],
    [{ added: { path: "/added" } }, "and so are free"],
  ])
    expect(await getPolicyMessages({ endpoints })).toContain(effect);
});

it("audits previous and new values with currency amounts and names, and filters entries", async () => {
  const gateway = createIsolate({}, () => new Response(null, { status: 202 }));
  const { admin } = gateway;
  const payer = await createPrepaidCustomer(admin, {
    balance: 5e6,
    price: 2e6,
    org: { name: "Acme" },
    key: { name: "Live" },
  });
  await gateway.sendRequest(payer, payer.path);
  await payer.settleHold(gateway.originRequests[0].headers.get("Weir-Hold-Id"), 1.5e6);
  await admin.call("resetCounters", { id: payer.orgId });
  await admin.call("revokeKey", { id: payer.keyId });
  const token = await admin.call("createToken", { body: { name: "Desk", role: "viewer" } });
  await admin.call("patchToken", { id: token.id, body: { role: "support" } });
  const formatAuditEntry = async (action, org = payer.orgId) => {
    const [entry] = (await admin.call("listAudit", { query: { action, org: org || undefined } }))
      .data;
    return [entry.org_name, entry.target_name, ...formatAuditLines(entry, formatMoney)].join(" | ");
  };
  expect(await formatAuditEntry("addCredit")).toMatch(
    /^Acme \| Acme \| amount: 5.00 .*- balance: 0.00 \| \+ balance: 5.00$/,
  );
  expect(await formatAuditEntry("settleHold")).toMatch(/- held: 2.00 .*\+ charged: 1.50$/);
  expect(await formatAuditEntry("resetCounters")).toMatch(
    /- limit0 of Live .*: 1 \| \+ limit0 of Live .*: 0$/,
  );
  expect(await formatAuditEntry("revokeKey")).toBe(
    "Acme | Live | - revoked: false | + revoked: true",
  );
  expect(await formatAuditEntry("patchToken", "")).toBe(
    " | Desk | - role: viewer | + role: support",
  );
});
