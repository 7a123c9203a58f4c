import { evictDurableObject, runDurableObjectAlarm } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { Hono } from "hono";
import { expect, it } from "vitest";
import { generateRequestId, getRequestShard } from "../../src/http/request-id.ts";
import { weir } from "../../src/index.ts";
import { advanceClock } from "../support/clock.ts";
import { interceptObjectCalls } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import { createEndpoint, parseLimits } from "../support/requests.ts";
import { readAllStores } from "../support/stores.ts";

const getId = (response) => response.headers.get("X-Request-Id");
/** Reads through another isolate, so only entries that were really sent are found. */
const getRequest = (id) => createIsolate().admin.call("getRequest", { id });
const listIds = async (query) =>
  (await Array.fromAsync(createIsolate().admin.listAll("listRequests", { query }))).map(
    ({ id }) => id,
  );
const getMissReason = async (id, gateway = createIsolate()) => {
  const headers = { Authorization: `Bearer ${env.ADMIN_TOKEN}` };
  const response = await gateway.fetch(`/_weir/v1/requests/${id}`, { headers });
  expect(response.status).toBe(404);
  return (await response.json()).reason;
};
const getShardStub = (id) => env.NOTIFIER.getByName(`(request-log)${getRequestShard(id)}`);
const isStored = async (text) => JSON.stringify(await readAllStores()).includes(text);

async function createPayer({ admin, createCustomer }, endpointBody = {}, price = 3) {
  const { id, path } = await createEndpoint(admin, endpointBody);
  const payer = await createCustomer({ limits: parseLimits("100/60s"), prices: { [id]: price } });
  await admin.call("addCredit", { id: payer.orgId, body: { amount: 100, reference: "first" } });
  return { ...payer, path };
}

it("finds a success and each kind of rejection, without a query, credential or address", async () => {
  const gateway = createIsolate();
  const customer = await gateway.createCustomerWithLimits("1/60s");
  const headers = { "CF-Connecting-IP": "203.0.113.77" };
  const responses = [
    await gateway.sendRequest(customer, "/v1/things?token=query-secret", { headers }),
    await gateway.sendRequest(customer),
    await gateway.fetch("/v1/things", { headers: { Authorization: "Bearer wrong-secret" } }),
    await gateway.sendRequest(customer, "/_weir/me"),
  ];
  await gateway.waitForBackgroundTasks();
  const [allowed, limited, unauthorized, me] = await Promise.all(
    responses.map(getId).map(getRequest),
  );
  const { orgId: org, keyId: key } = customer;
  expect(allowed).toMatchObject({
    ...{ id: getId(responses[0]), at: new Date().toISOString(), org, key, method: "GET" },
    ...{ path: "/v1/things", status: 200, code: null, limit: null, charge: null, usage: null },
  });
  expect(limited).toMatchObject({ org, key, status: 429, code: "rate_limited" });
  expect(limited.explanation).toContain(`Rejected by the limit "${limited.limit}"`);
  const adminHeaders = { Authorization: `Bearer ${env.ADMIN_TOKEN}` };
  const counters = await gateway.fetch(limited.links.limit, { headers: adminHeaders });
  expect((await counters.json()).data).toMatchObject([{ name: limited.limit, used: 1 }]);
  expect(unauthorized).toMatchObject({ org: null, status: 401, code: "unauthorized" });
  expect(me.path).toBe("/_weir/me");
  expect(await isStored(allowed.id)).toBe(true);
  for (const secret of ["query-secret", "wrong-secret", "203.0.113.77"])
    expect(await isStored(secret), secret).toBe(false);
});

it("finds a charge with its ledger entry, a replay and an origin failure", async () => {
  const gateway = createIsolate({}, (request) => {
    if (request.method === "GET") throw new Error("Connection refused.");
    return new Response("ok");
  });
  const payer = await createPayer(gateway);
  const init = { method: "POST", headers: { "Idempotency-Key": "first" } };
  const ids = [];
  for (const args of [[payer.path, init], [payer.path, init], [payer.path]])
    ids.push(getId(await gateway.sendRequest(payer, ...args)));
  await gateway.waitForBackgroundTasks();
  expect(await Promise.all(ids.map(getRequest))).toMatchObject([
    { status: 200, charge: 3, replayed: false, ledger_entry: { amount: -3, request_id: ids[0] } },
    { status: 200, charge: null, replayed: true, ledger_entry: null },
    { status: 502, code: "origin_unavailable", charge: 0 },
  ]);
});

it("records usage, through the gateway and the middleware", async () => {
  const createResponse = () => new Response("ok", { headers: { "Weir-Usage": "rows=2" } });
  const app = new Hono().use(weir()).all("*", createResponse);
  const { admin } = createIsolate();
  for (const gateway of [
    createIsolate({}, createResponse),
    createIsolate({}, createResponse, app),
  ]) {
    const meter = { meter: "origin", reserve: { rows: 5 } };
    const payer = await createPayer(createIsolate(), meter, { per_million: { rows: 4e6 } });
    const response = await gateway.sendRequest(payer, payer.path);
    await response.text();
    await gateway.waitForBackgroundTasks();
    const { data } = await admin.call("listRequests", { query: { org: payer.orgId } });
    expect(data).toMatchObject([{ id: getId(response), charge: 8, usage: { rows: 2 } }]);
  }
});

it("finds the requests that /check allows and rejects", async () => {
  const gateway = createIsolate();
  const { secret, keyId } = await gateway.createCustomerWithLimits("1/60s");
  const body = { key: secret, method: "GET", path: "/v1/things?query" };
  const results = [];
  for (const _ of [1, 2]) results.push(await gateway.admin.call("check", { body }));
  await gateway.waitForBackgroundTasks();
  expect(await Promise.all(results.map(({ request_id }) => getRequest(request_id)))).toMatchObject([
    { key: keyId, path: "/v1/things", status: 200 },
    { key: keyId, code: "rate_limited" },
  ]);
});

it("updates the entry of a stream that fails after the entry was stored", async () => {
  let controller;
  const stream = new ReadableStream({
    start(streamController) {
      controller = streamController;
      controller.enqueue(new TextEncoder().encode("data: 1\n\n"));
    },
  });
  const headers = { "Content-Type": "text/event-stream" };
  const gateway = createIsolate({}, () => new Response(stream, { headers }));
  const payer = await createPayer(gateway);
  const response = await gateway.sendRequest(payer, payer.path);
  const id = getId(response);
  expect(await gateway.admin.call("getRequest", { id })).toMatchObject({ charge: 3, stream: null });
  controller.error(new Error("Connection reset."));
  await response.text().catch(() => {});
  await gateway.waitForBackgroundTasks();
  expect(await getRequest(id)).toMatchObject({ status: 200, charge: 0, stream: "failed" });
  expect(await listIds({ org: payer.orgId })).toEqual([id]);
});

it("samples a flood, reports it, and keeps every entry of another key", async () => {
  const gateway = createIsolate();
  const flooder = await gateway.createCustomerWithLimits("1/60s");
  const bystander = await gateway.createCustomerWithLimits("100/60s");
  const [floodIds, bystanderIds] = [[], []];
  for (let index = 0; index <= 500; index++) {
    floodIds.push(getId(await gateway.sendRequest(flooder)));
    if (index % 50 === 0) bystanderIds.unshift(getId(await gateway.sendRequest(bystander)));
    advanceClock(0.001);
  }
  await gateway.waitForBackgroundTasks();
  expect(await listIds({ key: bystander.keyId, limit: 4 })).toEqual(bystanderIds);
  expect(await listIds({ key: flooder.keyId, status: 429, limit: 1000 })).toHaveLength(203);
  for (const _ of ["batch", "block"]) {
    expect(await getMissReason(floodIds[450])).toBe("sampled");
    await runDurableObjectAlarm(getShardStub(floodIds[0]));
  }
});

it("stores an entry once if a batch is retried, and survives an eviction", async () => {
  let attemptCount = 0;
  const NOTIFIER = interceptObjectCalls(env.NOTIFIER, async (invoke, _, [service]) => {
    const result = await invoke();
    if (service === "request-log" && ++attemptCount === 1)
      throw new Error("Network connection lost.");
    return result;
  });
  const gateway = createIsolate({ NOTIFIER });
  const customer = await gateway.createCustomerWithLimits("5/60s");
  const id = getId(await gateway.sendRequest(customer));
  await gateway.waitForBackgroundTasks();
  await evictDurableObject(getShardStub(id));
  expect([attemptCount, await listIds({ org: customer.orgId })]).toEqual([2, [id]]);
});

it("explains why an id is missing, and deletes expired entries", async () => {
  advanceClock(3600);
  const gateway = createIsolate();
  const id = getId(await gateway.fetch("/expiring"));
  expect(await getMissReason(id)).toBe("pending");
  await gateway.waitForBackgroundTasks();
  const unusedId = generateRequestId();
  advanceClock(7 * 86_400 - 1);
  await runDurableObjectAlarm(getShardStub(id));
  expect((await getRequest(id)).path).toBe("/expiring");
  for (const unknownId of [unusedId, "req_1", `req_${"f".repeat(32)}`])
    expect(await getMissReason(unknownId)).toBe("unknown");
  advanceClock(2);
  expect([await getMissReason(id), await listIds({})]).toEqual(["expired", []]);
  await runDurableObjectAlarm(getShardStub(id));
  expect(await isStored(id)).toBe(false);
});

it("stores nothing with a retention of 0, and still writes to Analytics Engine", async () => {
  const points = [];
  const REQUEST_ANALYTICS = { writeDataPoint: (point) => points.push(point) };
  const gateway = createIsolate({ REQUEST_LOG_RETENTION_DAYS: "0", REQUEST_ANALYTICS });
  const customer = await gateway.createCustomerWithLimits("5/60s");
  const id = getId(await gateway.sendRequest(customer, `/${"p".repeat(9000)}?secret`));
  await gateway.waitForBackgroundTasks();
  expect([await getMissReason(id, gateway), await isStored(id)]).toEqual(["disabled", false]);
  const { orgId, keyId } = customer;
  const path = `/${"p".repeat(255)}`;
  expect(points).toMatchObject([
    {
      blobs: ["response", id, orgId, keyId, expect.any(String), "GET", path, "", "", "", ""],
      doubles: [200, 0, 0],
    },
  ]);
  expect(new TextDecoder().decode(points[0].indexes[0])).toBe(orgId);
});

it("erases an organization's entries, including those that an isolate sends later", async () => {
  const [gateway, lateGateway] = [createIsolate(), createIsolate()];
  const erased = await gateway.createCustomerWithLimits("5/60s");
  const kept = await gateway.createCustomerWithLimits("5/60s");
  const [erasedId, keptId] = [
    getId(await gateway.sendRequest(erased)),
    getId(await gateway.sendRequest(kept)),
  ];
  await gateway.waitForBackgroundTasks();
  const lateId = getId(await lateGateway.sendRequest(erased));
  while (!(await gateway.admin.call("eraseOrg", { id: erased.orgId })).done) advanceClock(6);
  await lateGateway.waitForBackgroundTasks();
  expect(await Promise.all([erasedId, lateId, keptId].map(isStored))).toEqual([false, false, true]);
});

it.each([
  ["viewer", 200],
  ["support", 200],
  ["signup", 403],
])("responds to the role %s with %i", async (role, status) => {
  const gateway = createIsolate();
  const id = getId(await gateway.fetch("/v1/things"));
  const { secret } = await gateway.admin.call("createToken", { body: { name: role, role } });
  const headers = { Authorization: `Bearer ${secret}` };
  for (const path of ["requests", `requests/${id}`])
    expect((await gateway.fetch(`/_weir/v1/${path}`, { headers })).status).toBe(status);
});
