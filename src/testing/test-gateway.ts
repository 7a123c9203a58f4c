import { applyD1Migrations, type D1Migration, reset } from "cloudflare:test";
import { env } from "cloudflare:workers";
import type { ClientInput } from "../api/operations.ts";
import { validateOptionNames } from "../api/option-names.ts";
import { WeirClient } from "../client/client.ts";
import { Isolate, type WeirBindings } from "../gateway/isolate.ts";
import { weirRoutes } from "../index.ts";
import type { PolicyBody } from "../policy/schemas.ts";
import { clearStandaloneLimiters } from "../standalone/standalone-counter.ts";
import { advanceClock, resetClock, runDueAlarms, skipWaitsUntil } from "./clock.ts";

const GATEWAY_URL = "https://weir.test";
const FLUSH_TIMEOUT_MS = 3000;

/** The Worker's bindings, with those that `readTestBindings` adds. */
type TestBindings = Partial<WeirBindings> & {
  ADMIN_TOKEN?: string;
  WEIR_TEST_MIGRATIONS?: D1Migration[];
  WEIR_TEST_POLICY?: PolicyBody;
};

interface App {
  fetch(request: Request, env: never, context: ExecutionContext): Response | Promise<Response>;
}

export interface TestGatewayOptions {
  /** Applied after the project's policy file. */
  policy?: PolicyBody;
  /** Settings and bindings that replace the Worker's, such as `{ ERROR_FORMAT: "envelope" }`. */
  settings?: Record<string, unknown>;
  /** Handles the requests that `gateway()` forwards. By default it responds with 200. */
  origin?(request: Request): Response | Promise<Response>;
}

export type CustomerOptions = ClientInput<"putOrg", "body"> & {
  /** The organization's id. Default: `org-1`, `org-2` and so on. */
  id?: string;
  /** In millionths of the currency. */
  balance?: number;
  key?: ClientInput<"createKey", "body">;
};

export interface TestCustomer {
  orgId: string;
  keyId: string;
  secret: string;
  /** Sends a request to the app, with the customer's key as a bearer token. */
  fetch(path: string, init?: RequestInit): Promise<Response>;
}

export interface TestGateway {
  admin: WeirClient;
  /** Sends a request to the app, with no key. */
  fetch(path: string, init?: RequestInit): Promise<Response>;
  createCustomer(options: CustomerOptions): Promise<TestCustomer>;
  /** Moves the clock forward, and runs the alarms that become due. */
  advanceTime(seconds: number): Promise<void>;
  /** Waits for the work that continues after a response, such as charges and usage. */
  flush(): Promise<void>;
}

const pendingTasks = new Set<Promise<unknown>>();

const executionContext = {
  waitUntil(task: Promise<unknown>) {
    const removeTask = () => pendingTasks.delete(task);
    pendingTasks.add(task);
    task.then(removeTask, removeTask);
  },
  passThroughOnException() {},
  props: {},
} as ExecutionContext;

const drainTasks = () => skipWaitsUntil(() => pendingTasks.size === 0, FLUSH_TIMEOUT_MS);

async function flushTasks(): Promise<void> {
  if (await drainTasks()) return;
  throw new Error(
    `Background tasks did not finish within ${FLUSH_TIMEOUT_MS} ms. Read or cancel every response body, and close every WebSocket.`,
  );
}

/** Deletes all storage, clears Weir's caches and the clock, and applies the migrations again. */
export async function resetWeir(): Promise<void> {
  const { DB, WEIR_TEST_MIGRATIONS } = env as TestBindings;
  if (DB && !WEIR_TEST_MIGRATIONS)
    throw new Error(
      "The binding WEIR_TEST_MIGRATIONS is missing. In vitest.config.ts, set miniflare.bindings to `await readTestBindings()`, from weir-gateway/testing/config.",
    );
  // The previous test's delayed writes must not reach the new storage.
  await drainTasks();
  pendingTasks.clear();
  await reset();
  Isolate.clearInstances();
  clearStandaloneLimiters();
  resetClock();
  if (DB && WEIR_TEST_MIGRATIONS) await applyD1Migrations(DB, WEIR_TEST_MIGRATIONS);
}

/** Resets Weir, applies the policy, and returns helpers that send requests to `app`. */
export async function createTestGateway(
  app: App,
  options: TestGatewayOptions = {},
): Promise<TestGateway> {
  validateOptionNames(options, ["policy", "settings", "origin"]);
  await resetWeir();
  const { policy, settings, origin = () => new Response("ok") } = options;
  const ORIGIN = {
    fetch: async (input: RequestInfo, init?: RequestInit) => origin(new Request(input, init)),
  };
  const bindings = { ...env, ORIGIN, ...settings } as TestBindings;
  const dispatchRequest = async (target: App, request: Request) =>
    target.fetch(request, bindings as never, executionContext);
  const createRequest = (path: string, init?: RequestInit) =>
    new Request(new URL(path, GATEWAY_URL), init);

  // The app need not mount the admin API itself.
  const adminRoutes = weirRoutes();
  const admin = new WeirClient({
    url: GATEWAY_URL,
    token: bindings.ADMIN_TOKEN ?? "unused",
    maxRetries: 0,
    fetch: (request) => dispatchRequest(adminRoutes, request),
  });
  for (const body of [bindings.WEIR_TEST_POLICY, policy])
    if (body) await admin.call("applyPolicy", { body });

  let customerCount = 0;
  return {
    admin,
    fetch: (path, init) => dispatchRequest(app, createRequest(path, init)),
    async createCustomer({ id = `org-${++customerCount}`, balance, key = {}, ...org }) {
      await admin.create("putOrg", id, org);
      if (balance)
        await admin.call("addCredit", { id, body: { amount: balance, reference: "test" } });
      const { id: keyId, secret } = await admin.call("createKey", { id, body: key });
      const fetchAsCustomer = (path: string, init?: RequestInit) => {
        const request = createRequest(path, init);
        request.headers.set("Authorization", `Bearer ${secret}`);
        return dispatchRequest(app, request);
      };
      return { orgId: id, keyId, secret, fetch: fetchAsCustomer };
    },
    async advanceTime(seconds) {
      await drainTasks();
      advanceClock(seconds);
      for (const namespace of [bindings.COUNTER, bindings.ACCOUNT, bindings.NOTIFIER])
        if (namespace) await runDueAlarms(namespace as unknown as DurableObjectNamespace);
    },
    flush: flushTasks,
  };
}
