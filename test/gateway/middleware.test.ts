import { Hono } from "hono";
import { setCookie } from "hono/cookie";
import { cors } from "hono/cors";
import { HTTPException } from "hono/http-exception";
import { requestId } from "hono/request-id";
import { describe, expect, it } from "vitest";
import { weir, weirRoutes } from "../../src/index.ts";
import { limiter, rateLimit } from "../../src/limiter.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createEndpoint,
  createIdempotentInit,
  createUniqueId,
  parseRateLimitHeaders,
  runSequentially,
} from "../support/requests.ts";

const createApp = (...middleware) =>
  createIsolate(
    {},
    undefined,
    new Hono()
      .route("/", weirRoutes())
      .use(...middleware)
      .all("*", async (c) => c.json({ ...c.get("caller"), body: await c.req.text() })),
  );

const setDefaultHeaders = (c, next) => {
  c.header("X-Earlier", "kept");
  c.header("Cache-Control", "max-age=60");
  return next();
};

describe.each([
  ["weir()", weir],
  [
    "rateLimit()",
    () => rateLimit({ limits: [{ name: createUniqueId("l"), limit: 1, window_seconds: 60 }] }),
  ],
])("a rejection by %s", (_, createLimiter) => {
  it.each([[[setDefaultHeaders]], [[cors(), setDefaultHeaders]]])(
    "includes headers from preceding middleware without overriding its own (%#)",
    async (precedingMiddleware) => {
      const app = createApp(...precedingMiddleware, createLimiter());
      const customer = await app.createCustomerWithLimits("1/60s");
      const [, { status, headers }] = await runSequentially(2, () => app.sendRequest(customer));
      expect([status, headers.get("X-Earlier"), headers.get("Cache-Control")]).toEqual([
        429,
        "kept",
        "no-store",
      ]);
    },
  );
});

describe("weir()", () => {
  it("replays the handler's cookies with a new request id and the current request's CORS headers", async () => {
    const createCookieMiddleware = (name) => (c, next) => setCookie(c, name, "1") ?? next();
    const anyOrigin = cors({ origin: (origin) => origin });
    const app = createApp(
      anyOrigin,
      requestId(),
      createCookieMiddleware("before"),
      weir(),
      createCookieMiddleware("behind"),
    );
    const customer = await app.createCustomer("pro");
    const [, { headers }] = await runSequentially(2, (index) =>
      app.sendRequest(customer, "/a", {
        method: "POST",
        headers: { "Idempotency-Key": "key", Origin: `https://${index}.example` },
      }),
    );
    expect(headers.getSetCookie()).toEqual(["before=1; Path=/", "behind=1; Path=/"]);
    expect(Object.fromEntries(headers)).toMatchObject({
      "idempotent-replayed": "true",
      "x-request-id": expect.stringMatching(/^req_/),
      "access-control-allow-origin": "https://1.example",
    });
  });

  it("preserves headers from preceding middleware when the handler times out", async () => {
    const stalledApp = new Hono().use(setDefaultHeaders, weir(), () => new Promise(() => {}));
    const app = createIsolate({ ORIGIN_TIMEOUT_SECONDS: 0.05 }, undefined, stalledApp);
    const { status, headers } = await app.sendRequest(await createIsolate().createCustomer("pro"));
    expect([status, headers.get("X-Earlier")]).toEqual([504, "kept"]);
  });

  it("replays the response of a handler that does not read a large body, only for the same body", async () => {
    const app = createApp(weir(), (c) => c.text("ignored"));
    const customer = await app.createCustomer("pro");
    const createLargeBody = (lastByte) =>
      ReadableStream.from([0, 0, 0, lastByte].map((byte) => new Uint8Array(300_000).fill(byte)));
    const responses = await runSequentially(3, (index) =>
      app.sendRequest(customer, "/a", createIdempotentInit("key", createLargeBody(index % 2))),
    );
    expect(responses.map(({ status }) => status)).toEqual([200, 422, 200]);
  });

  it("preserves the Host header for the handler", async () => {
    const app = createApp(weir(), (c) => c.text(c.req.header("Host")));
    const init = { headers: { Host: "tenant.example" } };
    expect(await (await app.sendRequest(await app.createCustomer("pro"), "/a", init)).text()).toBe(
      "tenant.example",
    );
  });

  it("stores a body of ArrayBuffer, DataView and typed array chunks", async () => {
    const encodeText = (text) => new TextEncoder().encode(text).buffer;
    const chunks = [
      encodeText("ab"),
      new DataView(encodeText("cd")),
      new Uint16Array(encodeText("ef")),
    ];
    const app = createApp(weir(), () => new Response(ReadableStream.from(chunks)));
    const customer = await app.createCustomer("pro");
    expect(
      await runSequentially(2, async () =>
        (await app.sendRequest(customer, "/a", createIdempotentInit("key"))).text(),
      ),
    ).toEqual(["abcdef", "abcdef"]);
  });

  it("works after middleware that has read the body and set headers", async () => {
    const readBodyAndSetHeader = async (c, next) => {
      await c.req.text();
      c.res.headers.set("X-Earlier", "kept");
      await next();
    };
    const app = createApp(readBodyAndSetHeader, weir());
    const customer = await app.createCustomerWithLimits("1/60s");
    const responses = await runSequentially(2, () =>
      app.sendRequest(customer, "/a", createIdempotentInit("key", "read twice")),
    );
    expect(await responses[0].json()).toMatchObject({
      org: customer.orgId,
      key: customer.keyId,
      body: "read twice",
    });
    expect(responses.map(({ status, headers }) => [status, headers.get("X-Earlier")])).toEqual([
      [200, "kept"],
      [429, "kept"],
    ]);
  });

  it("accepts an identity from the app, whose keys can then be listed and revoked", async () => {
    const app = createApp(
      weir({ identify: (c) => JSON.parse(c.req.header("X-Session")) ?? undefined }),
    );
    const sendAsIdentity = (identity, path = "/a") =>
      app.fetch(path, { headers: { "X-Session": JSON.stringify(identity) } });
    const org = createUniqueId("org");
    expect([
      (await sendAsIdentity(null)).status,
      (await sendAsIdentity({ org })).status,
      (await sendAsIdentity({ org, plan: "nope" })).status,
    ]).toEqual([401, 401, 500]);
    const users = ["one", "one", "two"];
    expect(
      await runSequentially(
        3,
        async (index) =>
          parseRateLimitHeaders(await sendAsIdentity({ org, key: users[index], plan: "free" }))
            .remaining,
      ),
    ).toEqual([59, 58, 59]);
    const { path } = await createEndpoint(app.admin, { scope: "write" });
    expect((await sendAsIdentity({ org, key: "two", scopes: ["read"] }, path)).status).toBe(403);
    const [key] = (await app.admin.call("listOrgKeys", { id: org, query: { q: "one" } })).data;
    await app.admin.call("revokeKey", { id: key.id });
    expect((await sendAsIdentity({ org, key: "one" })).status).toBe(401);
  });

  it("replays only to the identity that sent the original request", async () => {
    const org = createUniqueId("org");
    const app = createApp(
      weir({ identify: (c) => ({ org, key: c.req.header("X-User"), plan: "free" }) }),
    );
    const statuses = await runSequentially(3, async (index) => {
      const headers = {
        "Idempotency-Key": "key",
        "X-User": ["one", "two", "one"][index],
        Authorization: `Bearer ${index}`,
      };
      return (await app.fetch("/a", { method: "POST", headers })).status;
    });
    expect(statuses).toEqual([200, 422, 200]);
  });

  it.each(["gzip", "br", "deflate"])(
    "replays a handler's %s-encoded body according to its Content-Encoding",
    async (encoding) => {
      const createCompressedBody = () =>
        new Blob(["text"])
          .stream()
          .pipeThrough(new CompressionStream(encoding.replace("br", "brotli")));
      const app = createApp(
        weir(),
        () =>
          new Response(createCompressedBody(), {
            encodeBody: "manual",
            headers: { "Content-Encoding": encoding },
          }),
      );
      const customer = await app.createCustomer("pro");
      const [, replay] = await runSequentially(2, () =>
        app.sendRequest(customer, "/a", createIdempotentInit("key")),
      );
      expect([replay.headers.get("Content-Encoding"), await replay.text()]).toEqual([null, "text"]);
    },
  );

  it("propagates an exception from identify to the app", async () => {
    const identifyCaller = () => Promise.reject(new HTTPException(418));
    expect((await createApp(weir({ identify: identifyCaller })).fetch("/a")).status).toBe(418);
  });
});

describe("the standalone limiter", () => {
  it("counts by key and cost, and by address where there is no key", async () => {
    const limits = [{ name: createUniqueId("limit"), limit: 3, window_seconds: 10 }];
    const app = createApp(rateLimit({ limits, key: (c) => c.req.query("user"), cost: () => 2 }));
    const paths = ["/?user=a", "/?user=a", "/?user=b", "/", "/", `/?user=${"x".repeat(1001)}`];
    const responses = await runSequentially(paths.length, (index) => app.fetch(paths[index]));
    expect(responses.map(({ status }) => status)).toEqual([200, 429, 200, 200, 429, 422]);
    expect([parseRateLimitHeaders(responses[0]), responses[1].headers.get("Retry-After")]).toEqual([
      { limit: 3, remaining: 1, reset: 10 },
      "10",
    ]);
  });

  it.each([
    [100, 3],
    [3, 100],
  ])("reports the stricter of nested limits of %i and %i", async (...limitValues) => {
    const nested = limitValues.map((limit) =>
      rateLimit({ limits: [{ name: createUniqueId("l"), limit, window_seconds: 60 }] }),
    );
    expect(parseRateLimitHeaders(await createApp(...nested).fetch("/"))).toMatchObject({
      limit: 3,
      remaining: 2,
    });
  });

  it("rejects one limit name for two windows, whose counts would overwrite each other", () => {
    const createLimiter = (limit, window_seconds) =>
      limiter({ limits: [{ name: "shared", limit, window_seconds }] });
    createLimiter(3, 60);
    createLimiter(5, 60);
    expect(() => createLimiter(3, 1)).toThrow("windows differ");
  });

  it("returns the decision as a plain object", async () => {
    const consumeUnits = limiter({ limits: [{ limit: 5, window_seconds: 60 }] });
    expect(await runSequentially(3, (index) => consumeUnits("user", [5, 1, 6][index]))).toEqual([
      { admitted: true, remaining: 0, retryAfterSeconds: 0, limit: undefined },
      { admitted: false, remaining: 0, retryAfterSeconds: 60, limit: "5-per-60s" },
      {
        admitted: false,
        remaining: 0,
        retryAfterSeconds: Number.POSITIVE_INFINITY,
        limit: "5-per-60s",
      },
    ]);
  });

  it.each([
    [[], "number of limits"],
    [[{ limit: 0, window_seconds: 1 }], "limit must be"],
    [[{ limit: 1 }], "window_seconds is required"],
    [[{ limit: 1, period: "week" }], "day or month"],
  ])("rejects the limits %j at construction", (limits, reason) => {
    expect(() => rateLimit({ limits })).toThrow(reason);
  });
});
