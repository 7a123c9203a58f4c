/** Fixtures for tests of origin capacity in the `workers` project. */
import { env } from "cloudflare:workers";
import { afterEach, beforeEach, vi } from "vitest";
import { createIsolate } from "./isolate.ts";
import { createEndpoint } from "./requests.ts";

export const SINGLE_SLOT = { max_concurrent: 1, queue_timeout_seconds: 0 };
export const ORIGIN_METER = { meter: "origin", reserve: { rows: 1 } };

let testCount = 0;

export const getOriginName = () => `origin${testCount}`;

/** Gives each test a real clock, which the report loop needs, and a capacity object of its own. */
export function registerCapacityHooks() {
  beforeEach(() => {
    vi.useRealTimers();
    testCount++;
  });
  afterEach(() => env.DB.prepare("DELETE FROM origins").run());
}

export function createGateway(handleRequest = () => new Response("ok"), settings = {}, app) {
  const binding = { fetch: async (url, init) => handleRequest(new Request(url, init)) };
  const origins = {
    [`ORIGIN_${getOriginName().toUpperCase()}`]: binding,
    ORIGIN_UNCAPPED: binding,
  };
  return createIsolate({ ...origins, ...settings }, undefined, app);
}

export async function createCappedEndpoint({ admin }, capacity, endpoint = {}) {
  await admin.call("putOrigin", { id: getOriginName(), body: capacity });
  return createEndpoint(admin, { origin: getOriginName(), ...endpoint });
}

/** An origin whose responses are pending until `finishResponse` is called. */
export function createBlockedOrigin() {
  const [started, finished] = [Promise.withResolvers(), Promise.withResolvers()];
  const handleRequest = async () => {
    started.resolve();
    await finished.promise;
    return new Response("ok");
  };
  return { handleRequest, started: started.promise, finishResponse: finished.resolve };
}

/** An origin whose first response streams what is written to `writer`. */
export function createStreamingOrigin(headers) {
  const { readable, writable } = new TransformStream();
  const writer = writable.getWriter();
  writer.closed.catch(() => {});
  let requestCount = 0;
  const handleRequest = ({ signal }) => {
    if (requestCount++ > 0) return new Response("ok");
    signal.addEventListener("abort", () => void writer.abort(signal.reason).catch(() => {}));
    return new Response(readable, { headers });
  };
  return { handleRequest, writer };
}
