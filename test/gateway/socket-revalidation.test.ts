import { env } from "cloudflare:workers";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { expect, it, onTestFinished, vi } from "vitest";
import { gateway as createGateway } from "../../src/index.ts";
import { advanceClock, flushTimers } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createConcurrencyLimit,
  createEndpoint,
  createUniqueId,
  parseLimits,
} from "../support/requests.ts";

const waitForEvent = (socket, type) =>
  new Promise((resolve) => socket.addEventListener(type, resolve, { once: true }));

/** Creates a gateway that proxies to an echo server. `admin` uses another isolate. */
function createEchoGateway(settings, app) {
  const originClosed = Promise.withResolvers();
  const acceptSocket = () => {
    const [client, server] = Object.values(new WebSocketPair());
    server.accept();
    server.addEventListener("message", ({ data }) => server.send(data));
    server.addEventListener("close", originClosed.resolve);
    return new Response(null, { status: 101, webSocket: client });
  };
  const gateway = createIsolate(settings, acceptSocket, app);
  const openSocket = async (customer, path = "/live") => {
    const { webSocket } = await gateway.sendRequest(customer, path, {
      headers: { Upgrade: "websocket" },
    });
    webSocket.accept();
    return webSocket;
  };
  const waitForClose = async (socket) => {
    advanceClock(10);
    const [event] = await flushTimers(
      Promise.all([waitForEvent(socket, "close"), originClosed.promise]),
    );
    return `${event.code} ${event.reason}`;
  };
  const { admin, createCustomer } = createIsolate();
  return { admin, createCustomer, openSocket, waitForClose };
}

async function eraseOrg(admin, { orgId }) {
  while (!(await admin.call("eraseOrg", { id: orgId })).done) advanceClock(10);
}

const revokeKey = (admin, { keyId }) => admin.call("revokeKey", { id: keyId });
const updateKey =
  (body) =>
  (admin, { keyId }) =>
    admin.call("patchKey", { id: keyId, body });
const suspendOrg = (admin, { orgId }) =>
  admin.call("patchOrg", { id: orgId, body: { status: "suspended" } });

it.each([
  ["revoked", revokeKey, /revoked/],
  ["disabled", updateKey({ enabled: false }), /disabled/],
  ["expired", updateKey({ expires_at: "2100-01-15T12:00:05Z" }), /expired/],
  ["restricted to other addresses", updateKey({ allowed_ips: ["192.0.2.0/24"] }), /address/i],
  ["restricted to other scopes", updateKey({ scopes: ["other"] }), /scope/i],
  ["suspended", suspendOrg, /suspended/i],
  ["erased", eraseOrg, /no longer exists/],
])("closes both ends of a WebSocket whose key is %s", async (_, edit, reason) => {
  const { admin, createCustomer, openSocket, waitForClose } = createEchoGateway();
  const { path } = await createEndpoint(admin, { scope: "live" });
  const customer = await createCustomer("free");
  const socket = await openSocket(customer, path);
  await edit(admin, customer);
  expect(await waitForClose(socket)).toMatch(new RegExp(`^1008 .*${reason.source}`, "i"));
});

it("frees the slot of a socket that it closes", async () => {
  const { admin, createCustomer, openSocket, waitForClose } = createEchoGateway();
  const customer = await createCustomer({ limits: parseLimits(createConcurrencyLimit(1)) });
  const socket = await openSocket(customer);
  await revokeKey(admin, customer);
  await waitForClose(socket);
  await vi.waitFor(async () => {
    const { data } = await admin.call("getCounters", { id: customer.orgId });
    expect(data).toMatchObject([{ used: 0, reserved: 0 }]);
  }, 5000);
});

it("keeps a valid key's socket open through several checks and an edit", async () => {
  const { admin, createCustomer, openSocket } = createEchoGateway();
  const customer = await createCustomer("free");
  const socket = await openSocket(customer);
  onTestFinished(() => socket.close());
  await updateKey({ name: "renamed" })(admin, customer);
  const countChecks = () => scheduler.wait.mock.calls.filter(([ms]) => ms === 10_000).length;
  advanceClock(10);
  await flushTimers(vi.waitUntil(() => countChecks() > 3, 5000));
  socket.send("ping");
  expect((await waitForEvent(socket, "message")).data).toBe("ping");
});

it("closes a socket whose key cannot be revalidated", async () => {
  vi.spyOn(console, "error").mockImplementation(() => {});
  let isDatabaseDown = false;
  const DB = {
    prepare: (query) => env.DB.prepare(query),
    batch: (queries) =>
      isDatabaseDown ? Promise.reject(new Error("D1_ERROR")) : env.DB.batch(queries),
  };
  const { createCustomer, openSocket, waitForClose } = createEchoGateway({ DB });
  const socket = await openSocket(await createCustomer("free"));
  isDatabaseDown = true;
  advanceClock(15 * 60);
  expect(await waitForClose(socket)).toMatch(/^1013/);
});

it("closes a socket whose JWT has expired", async () => {
  const { publicKey, privateKey } = await generateKeyPair("ES256");
  const keys = [await exportJWK(publicKey)];
  vi.spyOn(globalThis, "fetch").mockImplementation(async () => Response.json({ keys }));
  const { openSocket, waitForClose } = createEchoGateway({
    JWT_JWKS_URL: "https://issuer.example/jwks",
    JWT_ISSUER: "issuer",
    JWT_AUDIENCE: "api",
    JWT_PLAN: "free",
  });
  const claims = {
    iss: "issuer",
    aud: "api",
    sub: createUniqueId("org"),
    exp: Date.now() / 1000 + 5,
  };
  const secret = await new SignJWT(claims).setProtectedHeader({ alg: "ES256" }).sign(privateKey);
  expect(await waitForClose(await openSocket({ secret }))).toBe("1008 The token has expired.");
});

it("does not create an erased organization again, or call identify() twice", async () => {
  const orgId = createUniqueId("org");
  const identify = vi.fn(() => ({ org: orgId, key: "user", plan: "free" }));
  const { admin, openSocket, waitForClose } = createEchoGateway({}, createGateway({ identify }));
  const socket = await openSocket({ secret: "unused" });
  await eraseOrg(admin, { orgId });
  expect(await waitForClose(socket)).toMatch(/^1008/);
  await expect(admin.call("getOrg", { id: orgId })).rejects.toThrow("There is no");
  expect(identify).toHaveBeenCalledOnce();
});
