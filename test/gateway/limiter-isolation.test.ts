import { Hono } from "hono";
import { describe, expect, it, vi } from "vitest";
import { weir, weirRoutes } from "../../src/index.ts";
import { limiter, rateLimit } from "../../src/limiter.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createIdempotentInit,
  createPrepaidCustomer,
  createUniqueId,
  parseRateLimitHeaders,
  runSequentially,
} from "../support/requests.ts";

const TEN_PER_MINUTE = { limit: 10, window_seconds: 60 };

const createApp = (...middleware) => new Hono().use(...middleware).all("*", (c) => c.text("ok"));

describe("a reserved cost above the limit", () => {
  it.each([[[TEN_PER_MINUTE]], [[{ limit: 2, concurrent: true }, TEN_PER_MINUTE]]])(
    "is rejected and counts nothing (%#)",
    async (limits) => {
      const take = limiter({ limits });
      const key = createUniqueId("user");
      const reservation = await take.reserve(key, 50);
      expect(reservation).toMatchObject({
        admitted: false,
        limit: "10-per-60s",
        retryAfterSeconds: Number.POSITIVE_INFINITY,
      });
      await reservation.settle();
      expect(await take.reserve(key, 10)).toMatchObject({ admitted: true, remaining: 0 });
    },
  );

  it.each([{}, { countIf: () => true }])("is rejected by rateLimit (%#)", async (options) => {
    const key = createUniqueId("user");
    const app = createApp(
      rateLimit({ limits: [TEN_PER_MINUTE], key: () => key, cost: () => 50, ...options }),
    );
    const response = await app.request("/");
    expect([(await response.json()).code, parseRateLimitHeaders(response).remaining]).toEqual([
      "cost_exceeds_limit",
      10,
    ]);
  });
});

describe("a concurrent limit of rateLimit()", () => {
  const createSlotLimiter = () =>
    rateLimit({ limits: [{ name: createUniqueId("slots"), limit: 1, concurrent: true }] });
  const waitForFreeSlot = (app) =>
    vi.waitFor(async () => expect(await (await app.request("/")).text()).toBe("ok"));

  it("is released after a HEAD request", async () => {
    const app = createApp(createSlotLimiter());
    expect((await app.request("/", { method: "HEAD" })).status).toBe(200);
    await waitForFreeSlot(app);
  });

  it("is released when the client cancels a streamed body", async () => {
    const { readable, writable } = new IdentityTransformStream();
    const app = new Hono()
      .use(createSlotLimiter())
      .get("/stream", () => new Response(readable))
      .get("/", (c) => c.text("ok"));
    const writer = writable.getWriter();
    const writeChunk = () => writer.write(new Uint8Array([1])).catch(() => {});
    const reader = (await app.request("/stream")).body.getReader();
    void writeChunk();
    expect((await reader.read()).value).toEqual(new Uint8Array([1]));
    expect((await app.request("/")).status).toBe(429);
    await reader.cancel();
    void writeChunk();
    await waitForFreeSlot(app);
  });

  it("forwards the body of another concurrent limiter", async () => {
    const app = createApp(createSlotLimiter(), createSlotLimiter());
    expect(await (await app.request("/")).text()).toBe("ok");
    await waitForFreeSlot(app);
  });
});

describe("unnamed limits", () => {
  it("keep their counts when the limiter is created again for each request", async () => {
    const key = createUniqueId("user");
    const verdicts = await runSequentially(2, () => limiter({ limits: [TEN_PER_MINUTE] })(key));
    expect(verdicts.map(({ remaining }) => remaining)).toEqual([9, 8]);
  });

  it.each([
    [limiter, limiter],
    [rateLimit, rateLimit],
    [limiter, rateLimit],
  ])("cannot be equal in two limiters (%#)", (createFirst, createSecond) => {
    createFirst({ limits: [TEN_PER_MINUTE] });
    expect(() => createSecond({ limits: [TEN_PER_MINUTE] })).toThrow(/"10-per-60s".*`name`/);
  });

  it("keep their counts when a limiter is inserted before them, and under their default name", async () => {
    const key = createUniqueId("user");
    await limiter({ limits: [TEN_PER_MINUTE] })(key, 4);
    const inserted = limiter({ limits: [{ ...TEN_PER_MINUTE, name: "inserted" }] });
    const unnamed = limiter({ limits: [TEN_PER_MINUTE] });
    const named = limiter({ limits: [{ ...TEN_PER_MINUTE, name: "10-per-60s" }] });
    const verdicts = await Promise.all([inserted, unnamed, named].map((take) => take.peek(key)));
    expect(verdicts.map(({ remaining }) => remaining)).toEqual([10, 6, 6]);
  });

  it("can come from a limits function only if no other rateLimit has one", async () => {
    const createLimiterWithOptions = (spec) =>
      createApp(rateLimit({ limits: () => [spec], key: () => createUniqueId("user") })).onError(
        (error, c) => c.text(error.message, 500),
      );
    expect((await createLimiterWithOptions(TEN_PER_MINUTE).request("/")).status).toBe(200);
    const [unnamed, named] = [TEN_PER_MINUTE, { ...TEN_PER_MINUTE, name: "named" }].map(
      createLimiterWithOptions,
    );
    expect(await (await unnamed.request("/")).text()).toContain("`name`");
    expect((await named.request("/")).status).toBe(200);
  });
});

describe("a rejection by rateLimit() behind weir()", () => {
  it.each([{}, { onRefused: (c) => c.text("Slow down", 429) }])(
    "has the rejecting limit's headers, is free, and is recorded as rate limited (%#)",
    async (options) => {
      const name = createUniqueId("inner");
      const inner = rateLimit({ limits: [{ name, limit: 1, window_seconds: 60 }], ...options });
      const app = new Hono().route("/", weirRoutes()).route("/", createApp(weir(), inner));
      const gateway = createIsolate({}, undefined, app);
      const payer = await createPrepaidCustomer(gateway.admin);
      const [, rejected] = await runSequentially(2, (index) =>
        gateway.sendRequest(payer, payer.path, createIdempotentInit(`key-${index}`)),
      );
      expect([
        rejected.status,
        parseRateLimitHeaders(rejected),
        rejected.headers.get("Retry-After"),
      ]).toEqual([429, { limit: 1, remaining: 0, reset: 60 }, "60"]);
      await gateway.waitForBackgroundTasks();
      expect(await payer.getTotals()).toMatchObject({ balance: 7, held: 0 });
      const query = { org: payer.orgId, by: "reason" };
      expect((await gateway.admin.call("getUsage", { query })).data).toMatchObject([
        { reason: "", admitted: 1 },
        { reason: name, admitted: 0, refused: 1 },
      ]);
    },
  );

  it("has the gateway's request id and error format", async () => {
    const inner = rateLimit({
      limits: [{ name: createUniqueId("l"), limit: 1, window_seconds: 60 }],
    });
    const app = new Hono().route("/", weirRoutes()).route("/", createApp(weir(), inner));
    const gateway = createIsolate({ ERROR_FORMAT: "envelope" }, undefined, app);
    const customer = await gateway.createCustomer("free");
    const [, rejected] = await runSequentially(2, () => gateway.sendRequest(customer));
    expect(await rejected.json()).toEqual({
      error: expect.objectContaining({ request_id: rejected.headers.get("X-Request-Id") }),
    });
  });
});
