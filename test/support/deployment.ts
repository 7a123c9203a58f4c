import { cp, mkdtemp } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { inject } from "vitest";
import { AdminClient } from "../../src/api/client.ts";
import { listenOnLoopback } from "../../src/cli/local/listen.ts";
import {
  createLocalWorkerOptions,
  getWorkerUrl,
  startRuntime,
} from "../../src/cli/local/runtime.ts";
import { createCustomer, withApiKey } from "./requests.ts";

export const ADMIN_TOKEN = "test-admin-token";
export const ORIGIN_SECRET = "test-origin-secret";

export const createTempDirectory = () => mkdtemp(join(inject("build").dir, "scratch-"));

export async function createMigratedState() {
  const stateDirectory = await createTempDirectory();
  await cp(inject("build").template, stateDirectory, { recursive: true });
  return stateDirectory;
}

export async function startHttpServer(handler) {
  const server = createServer(handler);
  const url = await listenOnLoopback(server);
  const stopServer = () => {
    server.closeAllConnections();
    server.close();
  };
  return { server, url, stopServer: stopServer };
}

/**
 * Runs the deployment bundle in real workerd, as `isolates` isolates that share one D1 database and
 * one set of Durable Objects.
 */
export async function startDeployment({
  isolates = 1,
  settings = {},
  getIsolateSettings = () => ({}),
  basePath = "",
  script = inject("build").script,
  originWorker,
  otherWorkers = [],
  isStandaloneLimiter,
  origin: handler = (_request, response) => response.end("ok"),
} = {}) {
  const stateDirectory = await createMigratedState();
  const origin = await startHttpServer(handler);
  const variables = { ORIGIN_URL: origin.url + basePath, ADMIN_TOKEN, ORIGIN_SECRET, ...settings };
  const workers = Array.from({ length: isolates }, (_, index) => ({
    name: `weir${index}`,
    script,
    variables: { ...variables, ...getIsolateSettings(index) },
    ...(index > 0 && { objectsFrom: "weir0" }),
  }));
  const createBindings = ({ objectsFrom }) => ({
    ...(originWorker && { serviceBindings: { ORIGIN: originWorker.name } }),
    ...(isStandaloneLimiter && {
      d1Databases: {},
      durableObjects: {
        COUNTER: { className: "Counter", useSQLite: true, scriptName: objectsFrom },
      },
    }),
  });
  const logs = [];
  const runtime = await startRuntime(
    stateDirectory,
    [
      ...workers.map((worker) => ({
        ...createLocalWorkerOptions(worker),
        ...createBindings(worker),
      })),
      ...(originWorker ? [originWorker] : []),
      ...otherWorkers,
    ],
    {
      onLog: (line) => logs.push(line),
    },
  );
  const urls = await Promise.all(workers.map(({ name }) => getWorkerUrl(runtime, name)));
  const admins = urls.map((url) => new AdminClient(url, ADMIN_TOKEN));
  const [admin] = admins;
  return {
    url: urls[0],
    urls,
    admin,
    admins,
    origin,
    logs,
    runtime,
    createCustomer: (plan, options) => createCustomer(admin, plan, options),
    /** Sends a request through isolate `requestIndex % isolates` and buffers the response body. */
    async sendRequest(customer, path = "/v1/things", init = {}, requestIndex = 0) {
      const response = await fetch(
        urls[requestIndex % isolates] + path,
        withApiKey(customer, init),
      );
      const bytes = Buffer.from(await response.arrayBuffer());
      return { status: response.status, headers: response.headers, bytes, text: bytes.toString() };
    },
    async stopServer() {
      await runtime.dispose();
      origin.stopServer();
    },
  };
}
