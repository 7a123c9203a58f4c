import { Hono } from "hono";
import { describe, expect, it, vi } from "vitest";
import { weir, weirRoutes } from "../../src/index.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createEndpoint,
  createUniqueId,
  parseLimits,
  parseRateLimitHeaders,
} from "../support/requests.ts";

const URLENCODED = { "Content-Type": "application/x-www-form-urlencoded" };
const PADDING = "x".repeat(200_000);

const echoBody = async (request) => new Response(await request.bytes());

const middlewareApp = new Hono()
  .route("/", weirRoutes())
  .use(weir())
  .all("*", (c) => echoBody(c.req.raw));

const createForm = (body, headers = URLENCODED) => ({ body: new Blob([body]), headers });

async function createMultipart(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  const encoded = new Response(form);
  const headers = { "Content-Type": encoded.headers.get("Content-Type") };
  return createForm(await encoded.bytes(), headers);
}

async function createGzipForm(text) {
  const compressed = new Blob([text]).stream().pipeThrough(new CompressionStream("gzip"));
  const headers = { ...URLENCODED, "Content-Encoding": "gzip" };
  return createForm(await new Response(compressed).bytes(), headers);
}

/** POST on the returned path has `postTerms`, and DELETE has `deleteTerms`. */
async function createRoutes(gateway, postTerms, deleteTerms) {
  const path = `/${createUniqueId("items")}`;
  await createEndpoint(gateway.admin, { path, method: "POST", ...postTerms });
  await createEndpoint(gateway.admin, { path, method: "DELETE", ...deleteTerms });
  return path;
}

describe.each([
  ["gateway", undefined],
  ["middleware", middlewareApp],
])("through the %s", (_, app) => {
  it.each([
    ["a URL-encoded _method", () => createForm("a=1&_method=DELETE"), 5],
    ["an escaped _method", () => createForm("%5Fmethod=%64elete"), 5],
    ["no Content-Type", () => createForm("_method=DELETE", {}), 5],
    ["_method before 200 kB", () => createForm(`_method=DELETE&a=${PADDING}`), 5],
    ["_method at the end of 64 KiB", () => createForm("&_method=DELETE".padStart(65_536, "x")), 5],
    ["a gzip _method", () => createGzipForm(`_method=DELETE&a=${PADDING}`), 5],
    ["a multipart _method", () => createMultipart({ a: "1", _method: "delete", b: PADDING }), 5],
    ["no _method", () => createForm(`payment_method=DELETE&a=${PADDING}`), 1],
    ["_method in a value", () => createMultipart({ a: '<input name="_method">\n\nDELETE' }), 1],
    ["a late field of another name", () => createForm(`a=${PADDING}%26_method%3DX&b_method=X`), 1],
    ["a late HTML form", () => createMultipart({ a: `${PADDING}<input name="_method">` }), 1],
    ["plain text", () => createForm("_method=DELETE", { "Content-Type": "text/plain" }), 1],
  ])("a POST with %s has the right cost, and is forwarded intact", async (_name, create, cost) => {
    const gateway = createIsolate({}, echoBody, app);
    const path = await createRoutes(gateway, {}, { cost: 5 });
    const { body, headers } = await create();
    const response = await gateway.sendRequest(
      await gateway.createCustomerWithLimits("10/60s"),
      path,
      {
        method: "POST",
        headers: { ...headers, "Idempotency-Key": "form" },
        body,
      },
    );
    expect([response.status, parseRateLimitHeaders(response).remaining]).toEqual([200, 10 - cost]);
    expect((await response.bytes()).toHex()).toBe((await body.bytes()).toHex());
  });

  it.each([
    ["a URL-encoded _method", () => createForm(`a=${PADDING}&_method=DELETE`)],
    ["an escaped _method", () => createForm(`a=${PADDING};%2eMe%54hod%5B%5D=DELETE&b=${PADDING}`)],
    ["a padded _method", () => createForm(`a=1&${"+%20".repeat(50_000)}_method=DELETE`)],
    ["a truncated value", () => createForm(`${"&_method=DEL".padStart(65_536, "x")}ETE`)],
    [
      "a padded part header",
      () =>
        createForm(
          `--b\r\nContent-Disposition: form-data; name="_method"; a=${PADDING}\r\n\r\nDELETE\r\n--b--`,
          { "Content-Type": "multipart/form-data; boundary=b" },
        ),
    ],
    ["a second _method", () => createForm(`_method=POST&a=${PADDING}&_method=DELETE`)],
    ["a multipart _method", () => createMultipart({ a: PADDING, _method: "DELETE" })],
  ])(
    "a POST with %s after 64 KiB is aborted before the origin has its body",
    async (_n, create) => {
      const receivedBodies = [];
      const storeBody = async (request) => new Response(receivedBodies.push(await request.bytes()));
      const storingApp = new Hono()
        .route("/", weirRoutes())
        .use(weir())
        .all("*", (c) => storeBody(c.req.raw));
      const gateway = createIsolate({}, storeBody, app && storingApp);
      const path = await createRoutes(gateway, {}, { cost: 5 });
      const customer = await gateway.createCustomerWithLimits("10/60s");
      const init = { method: "POST", ...(await create()) };
      const response = await gateway.sendRequest(customer, path, init);
      expect([response.status, (await response.json()).param]).toEqual([422, "_method"]);
      expect(receivedBodies).toEqual([]);
    },
  );
});

it("requires the scope and the key of the method that a form names", async () => {
  const gateway = createIsolate();
  const path = await createRoutes(gateway, { public_plan: "free" }, { scope: "admin" });
  const customer = await gateway.createCustomer(
    { limits: parseLimits("10/60s") },
    { key: { scopes: [] } },
  );
  const init = { method: "POST", ...createForm("_method=DELETE") };
  const responses = [
    await gateway.sendRequest(customer, path, init),
    await gateway.fetch(path, init),
  ];
  expect([responses.map(({ status }) => status), gateway.originRequests]).toEqual([[403, 401], []]);
});

it("meters a prompt that was sent with a form's Content-Type", async () => {
  vi.spyOn(console, "warn").mockImplementation(() => {});
  const gateway = createIsolate({}, echoBody);
  const path = await createRoutes(gateway, { meter: "openai" }, {});
  const prompt = JSON.stringify({ model: "m", input: PADDING });
  const init = { method: "POST", ...createForm(prompt) };
  const response = await gateway.sendRequest(await gateway.createCustomer("free"), path, init);
  expect(await response.text()).toBe(prompt);
});
