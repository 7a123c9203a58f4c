import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, expect, it } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { ORIGIN_SECRET, startDeployment } from "../support/deployment.ts";
import { sendRawRequest } from "../support/raw-http.ts";
import { parseRateLimitHeaders, withApiKey } from "../support/requests.ts";

let weir;
let customer;
let originHandler;
let originRequest;

beforeAll(async () => {
  weir = await startDeployment({
    basePath: "/base",
    isolates: 2,
    getIsolateSettings: (index) => ({ ENFORCEMENT: ["enforce", "observe"][index] }),
    origin(request, response) {
      originRequest = request;
      originHandler(request, response);
    },
  });
  customer = await weir.createCustomer("pro");
});
afterAll(() => weir.stopServer());

const substituteUrls = (text) =>
  text.replaceAll("ORIGIN", weir.origin.url).replaceAll("GATEWAY", weir.url);

function sendRequest(path, options, handler = (_request, response) => response.end("ok")) {
  originHandler = handler;
  originRequest = undefined;
  return sendRawRequest(weir.url, path, withApiKey(customer, options));
}

it.each(["/v1/Things//a%2Fb;x=1/?q=%20+a&q=&z", "//elsewhere.invalid/x"])(
  "forwards %s unmodified, under the base path",
  async (path) => {
    await sendRequest(path);
    expect(originRequest.url).toBe(`/base${path}`);
  },
);

it.each([
  "/../private",
  "/%2e%2e/private",
  "/a/..\\..\\private",
  "/..%2Fprivate",
  "/a%2fb/../../private",
  "/public/../private",
  "/public/..;/private",
  "/public/a%2fb/../../v1/search",
])("does not forward %s with a key, without a key, or in observe mode", async (path) => {
  await weir.admin.call("putEndpoint", {
    id: "public",
    body: { path: "/public/*", public_plan: "pro" },
  });
  const authenticated = await sendRequest(path);
  const unauthenticated = await Promise.all(weir.urls.map((url) => sendRawRequest(url, path)));
  expect([
    authenticated.status,
    ...unauthenticated.map(({ status }) => status),
    originRequest,
  ]).toEqual([404, 401, 404, undefined]);
});

it("sends identity headers to the origin, and strips forged ones", async () => {
  await sendRequest("/v1/things", {
    headers: {
      "Weir-Org-Id": "forged",
      Weir_Key_Id: "forged",
      "Weir-Hold-Id": "forged",
      "X-Forwarded-For": "forged",
      "X-Forwarded-Prefix": "forged",
      "X-Request-Id": "forged",
      "Proxy-Authorization": "forged",
      Connection: "X-Hop, Weir-Plan",
      "X-Hop": "forged",
      "CF-Connecting-IP": "192.0.2.1",
      "X-Custom": "kept",
    },
  });
  expect(JSON.stringify(originRequest.headers)).not.toMatch(/forged|authorization/);
  expect(originRequest.headers).toMatchObject({
    "weir-org-id": customer.orgId,
    "weir-key-id": customer.keyId,
    "weir-plan": "pro",
    "weir-origin-secret": ORIGIN_SECRET,
    "x-forwarded-host": new URL(weir.url).host,
    "x-forwarded-proto": "http",
    host: new URL(weir.origin.url).host,
    via: "1.1 weir",
    "x-custom": "kept",
    "cache-control": "no-cache",
  });
});

it.each([
  [{ "If-None-Match": '"v1"' }, "max-age=0"],
  [{ "If-Modified-Since": "Tue, 01 Jan 2030 00:00:00 GMT" }, "max-age=0"],
  [{ "If-None-Match": '"v1"', "Cache-Control": "no-cache" }, "no-cache"],
])("allows the origin to respond to %j with a 304", async (headers, cacheControl) => {
  const { status } = await sendRequest("/v1/things", { headers }, (_, response) =>
    response.writeHead(304).end(),
  );
  expect([status, originRequest.headers["cache-control"]]).toEqual([304, cacheControl]);
});

it("returns gzip bytes and multiple cookies unmodified, and strips Weir's headers", async () => {
  const body = gzipSync("squeezed".repeat(100), { level: 1 });
  const { headers, bytes } = await sendRequest(
    "/v1/things",
    { headers: { "Accept-Encoding": "gzip" } },
    (_, response) => {
      response.writeHead(200, {
        "Content-Encoding": "gzip",
        "Set-Cookie": ["a=1", "b=2"],
        "Weir-Charge": "1",
      });
      response.end(body);
    },
  );
  expect(bytes).toEqual(body);
  expect(headers).toMatchObject({ "content-encoding": "gzip", "set-cookie": ["a=1", "b=2"] });
  expect(headers).not.toHaveProperty("weir-charge");
});

it.each([0, 3_000_000])("preserves the Content-Length of a PUT of %i bytes", async (size) => {
  const { text } = await sendRequest(
    "/v1/things",
    { method: "PUT", body: Buffer.alloc(size) },
    async (request, response) => response.end(String((await buffer(request)).length)),
  );
  expect([originRequest.headers["content-length"], text]).toEqual([String(size), String(size)]);
});

it("preserves the Content-Length of a HEAD response", async () => {
  const { headers, text } = await sendRequest("/v1/things", { method: "HEAD" }, (_, response) =>
    response.writeHead(200, { "Content-Length": 1234 }).end(),
  );
  expect([originRequest.method, headers["content-length"], text]).toEqual(["HEAD", "1234", ""]);
});

it.each([
  ["ORIGIN/base/v1/next?a=1", "GATEWAY/v1/next?a=1"],
  ["ORIGIN/login", "GATEWAY/login"],
  ["/base/v1/next", "GATEWAY/v1/next"],
  ["GATEWAY/base/v1/next/", "GATEWAY/v1/next/"],
  ["GATEWAY/v1/next", "GATEWAY/v1/next"],
  ["/basement", "/basement"],
  ["next", "next"],
  ["https://elsewhere.invalid/base/x", "https://elsewhere.invalid/base/x"],
])("rewrites a redirect to %s as %s", async (location, expected) => {
  const { status, headers } = await sendRequest("/v1/things", {}, (_, response) =>
    response.writeHead(302, { Location: substituteUrls(location) }).end(),
  );
  expect([status, headers.location]).toEqual([302, substituteUrls(expected)]);
});

it("rewrites Link, Content-Location and Operation-Location to the gateway URL", async () => {
  const createLinkHeaders = (baseUrl) => ({
    link: substituteUrls(
      `<${baseUrl}/v1/x?page=2>; rel="next", <https://elsewhere.invalid/a>, <${baseUrl}/v1/x?a,b>`,
    ),
    "content-location": substituteUrls(`${baseUrl}/v1/x/1`),
    "operation-location": substituteUrls(`${baseUrl}/v1/jobs/1`),
  });
  const { headers } = await sendRequest("/v1/things", {}, (_, response) =>
    response.writeHead(202, createLinkHeaders("ORIGIN/base")).end(),
  );
  expect(headers).toMatchObject(createLinkHeaders("GATEWAY"));
});

it("streams the request and the response in full duplex", async () => {
  originHandler = (request, response) =>
    request.pipe(response.writeHead(200, { "Content-Type": "text/event-stream" }));
  const upload = new TransformStream();
  const writer = upload.writable.getWriter();
  writer.write(Buffer.from("first"));
  const response = await fetch(
    `${weir.url}/v1/things`,
    withApiKey(customer, { method: "POST", body: upload.readable, duplex: "half" }),
  );
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  expect((await reader.read()).value).toBe("first");
  await writer.close();
  expect((await reader.read()).done).toBe(true);
});

it("proxies a WebSocket and counts it once", async () => {
  const caller = await weir.createCustomer("free");
  const webSocketServer = new WebSocketServer({ server: weir.origin.server });
  webSocketServer.on("connection", (socket) =>
    socket.on("message", (text) => socket.send(`heard ${text}`)),
  );
  const socket = new WebSocket(`${weir.url.replace("http", "ws")}/v1/live`, withApiKey(caller));
  const [[handshake]] = await Promise.all([once(socket, "upgrade"), once(socket, "open")]);
  expect(handshake.headers["ratelimit-remaining"]).toBe("59");
  for (const word of ["one", "two"]) {
    socket.send(word);
    expect(String(await once(socket, "message").then(([text]) => text))).toBe(`heard ${word}`);
  }
  socket.close();
  webSocketServer.close();
  originHandler = (_, response) => response.end();
  expect(parseRateLimitHeaders(await weir.sendRequest(caller)).remaining).toBe(58);
});

it("returns 502 when the origin drops the connection", async () => {
  const { status, headers } = await sendRequest("/v1/things", {}, (request) =>
    request.socket.destroy(),
  );
  expect([status, headers["ratelimit-limit"]]).toEqual([502, "3000"]);
});

it("returns 502 for an out-of-range origin status", async () => {
  const { status, headers } = await sendRequest("/v1/things", {}, (_, response) =>
    response.writeHead(999).end(),
  );
  expect([status, headers["x-request-id"]]).toEqual([502, expect.stringMatching(/^req_/)]);
});
