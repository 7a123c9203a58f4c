import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { ApiError, ConnectionError, WeirClient } from "../../src/client/index.ts";
import { createIsolate, GATEWAY_URL } from "../support/isolate.ts";
import { createPrepaidCustomer, createUniqueId } from "../support/requests.ts";

/** `interceptRequest` receives a function that forwards the request, and the attempt's number. */
function createFixture(interceptRequest = (forwardRequest) => forwardRequest(), options = {}) {
  const gateway = createIsolate();
  const requests = [];
  const fetch = (request) =>
    interceptRequest(
      () => gateway.fetch(request.url.slice(GATEWAY_URL.length), request),
      requests.push(request),
    );
  const client = new WeirClient({ url: GATEWAY_URL, token: env.ADMIN_TOKEN, fetch, ...options });
  return { gateway, client, requests };
}

async function dropFirstResponse(forwardRequest, attempt) {
  const response = await forwardRequest();
  if (attempt === 1) throw new Error("Network connection lost.");
  return response;
}

it("follows cursors through every page", async () => {
  const { gateway, client, requests } = createFixture();
  const id = createUniqueId("org");
  await gateway.admin.call("putOrg", { id, body: { plan: "free" } });
  const names = ["a", "b", "c", "d", "e"];
  for (const name of names) await gateway.admin.call("createKey", { id, body: { name } });
  const keys = await Array.fromAsync(client.listAll("listOrgKeys", { id, query: { limit: 2 } }));
  expect([keys.map(({ name }) => name).sort(), requests.length]).toEqual([names, 3]);
});

it("retries a credit whose response was lost, and credits once", async () => {
  const { gateway, client, requests } = createFixture(dropFirstResponse);
  const { orgId: id } = await createPrepaidCustomer(gateway.admin, { balance: 10 });
  const result = await client.call("addCredit", { id, body: { amount: 5, reference: "invoice" } });
  expect([result.balance, requests.length]).toEqual([15, 2]);
});

it.each([
  ["createKey", ({ orgId }) => ({ id: orgId, body: {} })],
  ["rotateKey", ({ keyId }) => ({ id: keyId, body: {} })],
  ["putOrg", ({ orgId }) => ({ id: orgId, body: { plan: "pro" } })],
  ["resetCounters", ({ orgId }) => ({ id: orgId, body: {} })],
])("does not retry %s", async (name, createInput) => {
  const { gateway, client, requests } = createFixture(dropFirstResponse);
  const input = createInput(await gateway.createCustomer("free"));
  await expect(client.call(name, input)).rejects.toBeInstanceOf(ConnectionError);
  expect(requests).toHaveLength(1);
});

it.each([
  [503, {}, 3],
  [503, { "Retry-After": "60" }, 1],
  [500, {}, 1],
  [429, {}, 1],
  [302, { Location: "/elsewhere" }, 1],
])("after a %i with %j, makes %i attempts at a read", async (status, headers, attemptCount) => {
  const { client, requests } = createFixture(() => new Response(null, { status, headers }));
  await expect(client.call("whoami", {})).rejects.toMatchObject({ name: "ApiError", status });
  expect(requests).toHaveLength(attemptCount);
});

it.each([
  ["headers", () => new Promise(() => {})],
  ["body", () => new Response(new ReadableStream())],
])("times out and aborts while waiting for the %s", async (_, stallResponse) => {
  const { client, requests } = createFixture(stallResponse, { timeoutMs: 20, maxRetries: 1 });
  await expect(client.call("whoami", {})).rejects.toThrow("whoami timed out after 20 ms.");
  expect(requests.map(({ signal }) => signal.aborted)).toEqual([true, true]);
});

it("returns text results, and throws the gateway's validation issues", async () => {
  const { client } = createFixture();
  expect(await client.call("getMetrics", {})).toContain("# TYPE weir_");
  const error = await client.call("putOrg", { id: "a", body: {} }).catch((reason) => reason);
  expect(error).toBeInstanceOf(ApiError);
  expect(error).toMatchObject({ status: 422, mistakes: [{ path: ["plan"] }] });
});

it.each([undefined, "", ".", ".."])("rejects the id %j without a request", async (id) => {
  const { client, requests } = createFixture();
  await expect(client.call("listOrgKeys", { id })).rejects.toThrow("id must be");
  expect(requests).toEqual([]);
});

it.each([
  [{ url: undefined }, "url must be"],
  [{ url: "localhost:8787" }, "url must be"],
  [{ url: `${GATEWAY_URL}?a` }, "url must be"],
  [{ token: undefined }, "token must be"],
  [{ timeoutMs: 0 }, "timeoutMs must be"],
  [{ maxRetries: -1 }, "maxRetries must be"],
  [{ timeout: 1 }, 'Unknown option "timeout"'],
])("rejects the options %j", (options, message) => {
  expect(() => createFixture(undefined, options)).toThrow(message);
});
