import { randomBytes } from "node:crypto";
import { json } from "node:stream/consumers";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { afterAll, expect, it } from "vitest";
import { startHttpServer } from "../support/deployment.ts";
import { describeEachEntryPoint } from "../support/entry-points.ts";
import {
  countByStatus,
  createEndpoint,
  createKey,
  runConcurrently,
  withClientAddress,
} from "../support/requests.ts";

const createLimit = (name, limit, fields) => ({ name, limit, window_seconds: 600, ...fields });

const { publicKey, privateKey } = await generateKeyPair("ES256");
const webhooks = [];
/** Serves the issuer's keys, and receives webhooks. */
const services = await startHttpServer(async (request, response) => {
  if (request.method === "POST") webhooks.push(await json(request));
  response.end(JSON.stringify({ keys: [await exportJWK(publicKey)] }));
});
afterAll(services.stopServer);

const settings = {
  JWT_JWKS_URL: services.url,
  JWT_ISSUER: services.url,
  JWT_AUDIENCE: "api",
  JWT_AUDIENCE_CLAIM: "client_id",
  JWT_ORG_CLAIM: "app.org",
  WEBHOOK_URL: services.url,
  WEBHOOK_SECRET: `whsec_${randomBytes(24).toString("base64")}`,
};

describeEachEntryPoint({ isolates: 3, settings }, (weir) => {
  const sendBurst = async (key, count, path, getInit = () => ({})) => {
    weir.handle = ({ url }, response) => response.writeHead(url.endsWith("fail") ? 500 : 200).end();
    return countByStatus(
      await runConcurrently(count, (index) => weir.sendRequest(key, path, getInit(index), index)),
    );
  };
  const getCounters = async ({ orgId }, query) =>
    (await weir.admin.call("getCounters", { id: orgId, query })).data;

  it("counts a burst under user, address, key and organization limits, in all or none", async () => {
    const limits = [
      createLimit("user", 5, { per: "user" }),
      createLimit("ip", 35, { per: "ip" }),
      createLimit("key", 1),
      createLimit("org", 99, { per: "org" }),
      createLimit("soft", 2, { per: "org", mode: "soft" }),
    ];
    const customer = await weir.createCustomer(
      { limits },
      { key: { overrides: [{ name: "key", limit: 99 }], limits: [createLimit("own", 27)] } },
    );
    const createUsers = (prefix, count) => (index) => ({
      headers: { "X-End-User-Id": prefix + (index % count) },
    });
    expect(await sendBurst(customer, 40, undefined, createUsers("a", 4))).toEqual({
      200: 20,
      429: 20,
    });
    expect(await sendBurst(customer, 20, undefined, createUsers("b", 20))).toEqual({
      200: 7,
      429: 13,
    });
    const secondKey = await createKey(weir.admin, customer.orgId, {
      overrides: [{ name: "key", limit: 99 }],
    });
    expect(await sendBurst(secondKey, 20, undefined, createUsers("c", 20))).toEqual({
      200: 8,
      429: 12,
    });
    const counters = await getCounters(customer, { key: customer.keyId, user: "a0" });
    expect(Object.fromEntries(counters.map(({ name, used }) => [name, used]))).toEqual({
      user: 5,
      key: 27,
      org: 35,
      soft: 35,
      own: 27,
    });
  });

  it("counts past a soft limit on every isolate, and sends each alert once", async () => {
    const customer = await weir.createCustomer({
      limits: [{ name: "soft", limit: 10, period: "month", mode: "soft", alert_at: [0.5, 2, 10] }],
    });
    expect(await sendBurst(customer, 30)).toEqual({ 200: 30 });
    const getLimits = async (index) =>
      JSON.parse((await weir.sendRequest(customer, "/_weir/me", {}, index)).text).limits;
    await expect
      .poll(() => runConcurrently(3, getLimits), { timeout: 10_000 })
      .toMatchObject(Array(3).fill([{ mode: "soft", limit: 10, used: 30, remaining: 0 }]));
    const getAlertShares = () =>
      webhooks
        .filter(({ type, data }) => type === "quota.threshold" && data.org === customer.orgId)
        .map(({ data }) => data.share)
        .sort();
    await expect.poll(getAlertShares, { timeout: 10_000 }).toEqual([0.5, 2]);
  });

  it("counts a JWT's subject as the end user, with nested and renamed claims", async () => {
    const { orgId } = await weir.createCustomer({
      limits: [createLimit("user", 4, { per: "user" })],
    });
    const createToken = async (sub, client_id) => ({
      secret: await new SignJWT({ iss: services.url, sub, client_id, app: { org: orgId } })
        .setProtectedHeader({ alg: "ES256" })
        .setExpirationTime("10m")
        .sign(privateKey),
    });
    for (const user of ["first", "second"])
      expect(await sendBurst(await createToken(user, "api"), 9)).toEqual({ 200: 4, 429: 5 });
    expect(await sendBurst(await createToken("third", "other"), 3)).toEqual({ 401: 3 });
  });

  it("counts requests with no end user together, and IPv6 addresses by /64", async () => {
    const perUser = await weir.createCustomer({
      limits: [createLimit("user", 4, { per: "user" })],
    });
    expect(await sendBurst(perUser, 9)).toEqual({ 200: 4, 429: 5 });
    const perAddress = await weir.createCustomer({ limits: [createLimit("ip", 4, { per: "ip" })] });
    const getInit = (index) => withClientAddress(`2001:db8:0:${index % 2}::${index + 1}`);
    expect(await sendBurst(perAddress, 18, undefined, getInit)).toEqual({ 200: 8, 429: 10 });
  });

  it("refunds a burst of origin errors exactly", async () => {
    const customer = await weir.createCustomer({
      limits: [createLimit("key", 40, { refund_on: ["5xx"] })],
    });
    expect(await sendBurst(customer, 10, "/v1/ok")).toEqual({ 200: 10 });
    expect(await sendBurst(customer, 30, "/v1/fail")).toEqual({ 500: 30 });
    await expect.poll(async () => (await getCounters(customer))[0].used).toBe(10);
    expect(await sendBurst(customer, 40, "/v1/ok")).toEqual({ 200: 30, 429: 10 });
  });

  it("applies exclusions, scope lists and required Idempotency-Keys on every isolate", async () => {
    const [excluded, scoped, idempotent] = await Promise.all(
      [{}, { scope: ["a", "b"] }, { require_idempotency_key: true }].map((fields, index) =>
        createEndpoint(weir.admin, { path: `/v1/terms${index}`, ...fields }),
      ),
    );
    const customer = await weir.createCustomer(
      { limits: [createLimit("none", 0, { endpoint: excluded.id })] },
      { key: { scopes: ["a"] } },
    );
    expect(await sendBurst(customer, 3, excluded.path)).toEqual({ 403: 3 });
    expect(await sendBurst(customer, 3, scoped.path)).toEqual({ 403: 3 });
    expect(await sendBurst(customer, 3, idempotent.path, () => ({ method: "POST" }))).toEqual({
      422: 3,
    });
  });
});
