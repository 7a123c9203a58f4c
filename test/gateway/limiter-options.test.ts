import { Hono } from "hono";
import { expect, it } from "vitest";
import { limiter, rateLimit } from "../../src/limiter.ts";
import {
  countByStatus,
  createUniqueId,
  parseRateLimitHeaders,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

const THREE_PER_MINUTE = [{ limit: 3, window_seconds: 60 }];

function createApp(options, handler = (c) => c.text("ok")) {
  const key = createUniqueId("user");
  return new Hono()
    .use(rateLimit({ limits: THREE_PER_MINUTE, key: () => key, ...options }))
    .all("*", handler);
}

it("admits three of ten concurrent failed logins, and does not count successful ones", async () => {
  let handlerCallCount = 0;
  const handleLogin = async (c) => {
    handlerCallCount++;
    await scheduler.wait(5);
    return c.text("", c.req.path === "/right" ? 200 : 401);
  };
  const app = createApp({ countIf: (c) => c.res.status === 401 }, handleLogin);
  const successfulLogins = await runSequentially(5, () => app.request("/right"));
  expect([
    countByStatus(successfulLogins),
    parseRateLimitHeaders(successfulLogins[4]).remaining,
  ]).toEqual([{ 200: 5 }, 3]);
  expect([
    countByStatus(await runConcurrently(10, () => app.request("/wrong"))),
    handlerCallCount,
  ]).toEqual([{ 401: 3, 429: 7 }, 8]);
  expect((await app.request("/right")).headers.get("Retry-After")).toBe("60");
});

it("supports per-request limits, skip and a custom 429 response", async () => {
  const app = createApp({
    limits: async (c) => [
      { name: "chosen", limit: c.req.path === "/pro" ? 3 : 1, window_seconds: 60 },
    ],
    skip: (c) => c.req.path === "/health",
    onRefused: (c, { limit }) => c.text(`Slow down: ${limit}`, 429),
  });
  const paths = ["/free", "/free", "/health", "/pro"];
  const responses = await runSequentially(4, (index) => app.request(paths[index]));
  expect(responses.map(({ status }) => status)).toEqual([200, 429, 200, 200]);
  expect([await responses[1].text(), responses[1].headers.get("Retry-After")]).toEqual([
    "Slow down: chosen",
    "60",
  ]);
});

it("does not count a preflight, and returns no body for it", async () => {
  const app = createApp({});
  const init = {
    method: "OPTIONS",
    headers: { Origin: "https://a.example", "Access-Control-Request-Method": "GET" },
  };
  const preflights = await runSequentially(5, () => app.request("/", init));
  expect([
    countByStatus(preflights),
    await preflights[0].text(),
    parseRateLimitHeaders(await app.request("/")).remaining,
  ]).toEqual([{ 200: 5 }, "", 2]);
});

it("counts differently named limits separately, counts once if mounted twice, and keeps counts if recreated per request", async () => {
  const key = createUniqueId("user");
  const createLimiter = (name) =>
    rateLimit({
      limits: [{ ...THREE_PER_MINUTE[0], name }],
      key: (c) => key + (c.req.query("k") ?? ""),
    });
  const [searchLimiter, login] = [createLimiter(), createLimiter("login")];
  const app = new Hono()
    .use("/search", searchLimiter, searchLimiter)
    .use("/login", login)
    .use("/anew", (c, next) => createLimiter()(c, next))
    .all("*", (c) => c.text("ok"));
  for (const path of ["/search", "/login", "/anew?k=1"])
    expect(countByStatus(await runSequentially(5, () => app.request(path)))).toEqual({
      200: 3,
      429: 2,
    });
});

it("holds a concurrency slot until the response body has been read", async () => {
  const app = createApp({ limits: [{ limit: 1, concurrent: true }] });
  const first = await app.request("/");
  expect((await app.request("/")).status).toBe(429);
  await first.text();
  expect((await app.request("/")).status).toBe(200);
});

it("peeks, resets, and settles a reservation with its actual cost", async () => {
  const rowLimiter = limiter({ limits: [{ limit: 100, window_seconds: 60 }] });
  const key = createUniqueId("user");
  const reservation = await rowLimiter.reserve(key, 80);
  expect([reservation.remaining, (await rowLimiter.reserve(key, 80)).admitted]).toEqual([
    20,
    false,
  ]);
  await reservation.settle(30);
  await reservation.settle(99);
  expect(await runSequentially(2, () => rowLimiter.peek(key))).toMatchObject([
    { remaining: 70 },
    { remaining: 70 },
  ]);
  await rowLimiter(key, 70);
  expect([await rowLimiter(key), await rowLimiter.peek(key)]).toMatchObject([
    { admitted: false },
    { admitted: false, retryAfterSeconds: 60 },
  ]);
  await rowLimiter.reset(key);
  expect(await rowLimiter(key)).toMatchObject({ admitted: true, remaining: 99 });
});

it("limits concurrent reservations", async () => {
  const jobLimiter = limiter({ limits: [{ limit: 2, concurrent: true }] });
  const key = createUniqueId("user");
  const running = (await runConcurrently(5, () => jobLimiter.reserve(key))).filter(
    ({ admitted }) => admitted,
  );
  expect(running).toHaveLength(2);
  await running[0].settle();
  expect((await jobLimiter.reserve(key)).admitted).toBe(true);
  await expect(jobLimiter(key)).rejects.toThrow("use reserve");
});

it.each([
  [() => rateLimit({ limits: THREE_PER_MINUTE, windowMs: 5 }), "windowMs"],
  [() => limiter({ limits: THREE_PER_MINUTE, key() {} }), "key"],
  [() => limiter({ limits: [{ ...THREE_PER_MINUTE[0], per: "org" }] }), "per"],
])("rejects an unknown option by name (%#)", (createLimiter, name) =>
  expect(createLimiter).toThrow(`Unknown option "${name}"`),
);
