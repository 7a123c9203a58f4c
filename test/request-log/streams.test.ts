import { Hono } from "hono";
import { expect, it } from "vitest";
import { weir } from "../../src/index.ts";
import { createIsolate } from "../support/isolate.ts";

async function getStreamOutcome(gateway, method = "GET") {
  const { admin, createCustomer } = createIsolate();
  const response = await gateway.sendRequest(await createCustomer("free"), "/feed", { method });
  await response.arrayBuffer().catch(() => {});
  await gateway.waitForBackgroundTasks();
  return (await admin.call("getRequest", { id: response.headers.get("X-Request-Id") })).stream;
}

it.each([
  [{ "Content-Type": "text/event-stream" }, "completed"],
  [{ "Content-Type": "application/x-ndjson" }, "completed"],
  [{ "Content-Type": "text/csv", "Transfer-Encoding": "chunked" }, "completed"],
  [{ "Content-Type": "application/json", "Transfer-Encoding": "chunked" }, null],
  [{ "Content-Type": "text/event-stream", "Content-Length": "2" }, null],
  [{ "Content-Type": "text/event-stream", "Content-Encoding": "gzip" }, null],
  [{ "Content-Type": "text/plain" }, null],
])("logs a free response with %j as the stream outcome %s", async (headers, expectedOutcome) => {
  const gateway = createIsolate({}, () => new Response("{}", { headers }));
  expect(await getStreamOutcome(gateway)).toBe(expectedOutcome);
});

it.each([
  ["GET", "failed"],
  ["HEAD", null],
])("logs a handler's aborted native stream for a %s as %s", async (method, expectedOutcome) => {
  const app = new Hono().use(weir()).all("*", (c) => {
    const { readable, writable } = new IdentityTransformStream();
    void writable.abort(new Error("The handler failed."));
    return c.body(readable, 200, { "Content-Type": "text/event-stream" });
  });
  expect(await getStreamOutcome(createIsolate({}, undefined, app), method)).toBe(expectedOutcome);
});
