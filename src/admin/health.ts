import { PACKAGE_VERSION } from "../api/package-version.ts";
import { hasPermission } from "../api/roles.ts";
import type { RequestContext } from "../gateway/context.ts";
import type { Isolate } from "../gateway/isolate.ts";
import { createJsonResponse, type ResponseData } from "../http/response-data.ts";
import { callObject } from "../runtime/object-connection.ts";
import { MAX_STORAGE_BYTES } from "../runtime/object-storage.ts";
import { getObjectStub } from "../runtime/objects.ts";
import { withTimeout } from "../runtime/timeout.ts";
import { getUsageStore } from "../usage/object/collector.ts";
import { authenticateAdmin } from "./authenticate.ts";

const PROBE_TIMEOUT_MS = 3000;
const CACHE_TTL_MS = 5000;
const ORIGIN_TIMEOUT_MS = 10_000;
const STORAGE_WARNING_RATIO = 0.8;
/** Not a valid organization or key ID, so it cannot collide with one. */
const PROBE_OBJECT_NAME = "(health)";

type Checks = Record<string, string>;

type CachedResult = { cachedAt: number; value: Promise<unknown> };

const resultCaches = new WeakMap<Isolate, Map<string, CachedResult>>();

/** Caches the result of `load` for `CACHE_TTL_MS`, since the health endpoint is unauthenticated. */
function getCachedResult<T>(
  { isolate, background }: RequestContext,
  name: string,
  load: () => Promise<T>,
): Promise<T> {
  const cache = resultCaches.get(isolate) ?? new Map<string, CachedResult>();
  resultCaches.set(isolate, cache);
  let entry = cache.get(name);
  if (!entry || Date.now() - entry.cachedAt >= CACHE_TTL_MS) {
    entry = { cachedAt: Date.now(), value: load() };
    cache.set(name, entry);
    background.waitUntil(entry.value);
  }
  return withTimeout(entry.value as Promise<T>, 2 * ORIGIN_TIMEOUT_MS);
}

async function probeDependencies(context: RequestContext, needsOrigin: boolean): Promise<Checks> {
  const { DB, COUNTER, ACCOUNT, ORIGIN } = context.env;
  const runCheck = async (check: () => PromiseLike<unknown>) => {
    try {
      await check();
      return "ok";
    } catch (error) {
      return context.toFailure(error).detail ?? String(error);
    }
  };
  const [database, counter, account] = await Promise.all([
    // Each queried table is created by a different migration.
    runCheck(() =>
      withTimeout(
        DB.prepare("SELECT 1 FROM changes, audit, load LIMIT 1").first(),
        PROBE_TIMEOUT_MS,
      ),
    ),
    runCheck(() => callObject(() => getObjectStub(COUNTER, PROBE_OBJECT_NAME, null).listRowIds())),
    runCheck(() => callObject(() => getObjectStub(ACCOUNT, PROBE_OBJECT_NAME, null).checkHealth())),
  ]);
  const hasOrigin = !needsOrigin || ORIGIN || context.settings.originUrl;
  return { settings: hasOrigin ? "ok" : "ORIGIN_URL is missing.", database, counter, account };
}

/** Ledger size is not monitored, since old entries move to archive objects. */
async function getStorageSizes({ env }: RequestContext) {
  const sizePromises = {
    configuration: env.DB.prepare("SELECT 1")
      .run()
      .then(({ meta }) => meta.size_after),
    usage: getUsageStore(env.NOTIFIER).getSizeBytes(),
  };
  const stores = await Promise.all(
    Object.entries(sizePromises).map(async ([store, sizePromise]) => {
      const bytes = await withTimeout(sizePromise, PROBE_TIMEOUT_MS).catch(() => null);
      // A full usage store continues in further objects, so it has no maximum size and no `share`.
      return { store, bytes, share: store === "usage" ? null : bytes && bytes / MAX_STORAGE_BYTES };
    }),
  );
  const warnings = stores
    .filter(({ share }) => Number(share) >= STORAGE_WARNING_RATIO)
    .map(({ store, share }) => `The ${store} store is ${Math.floor(Number(share) * 100)}% full.`);
  return { stores, warnings };
}

/** Checks whether the origin responds to `GET /`, with any status. */
async function probeOrigin({
  env,
  settings: { originUrl, originSecret },
  gatewayOrigin,
}: RequestContext) {
  if (!originUrl && !env.ORIGIN) return { is_reached: false, detail: "ORIGIN_URL is missing." };
  const headers = originSecret ? { "Weir-Origin-Secret": originSecret } : undefined;
  const request = new Request(`${originUrl ?? gatewayOrigin}/`, { headers, redirect: "manual" });
  try {
    const response = await withTimeout(
      env.ORIGIN ? env.ORIGIN.fetch(request) : fetch(request),
      ORIGIN_TIMEOUT_MS,
    );
    const { status } = response;
    // Cloudflare generates the response for an unreachable origin, including a 404 for a Worker in
    // the same account.
    const isShortBody = Number(response.headers.get("Content-Length") ?? Number.NaN) < 100;
    const text = isShortBody ? await response.text() : await response.body?.cancel();
    const is_reached = !(status >= 520 && status <= 530) && !/^error code: 10\d\d/.test(text ?? "");
    return {
      is_reached,
      detail: is_reached
        ? `The origin responded with ${status}.`
        : `Cloudflare responded with ${status} ${text ?? ""}`,
    };
  } catch {
    return { is_reached: false, detail: "The origin did not respond." };
  }
}

/**
 * Responds with 200 if all of Weir's dependencies respond, otherwise 503. Details require an admin
 * token.
 */
export async function handleHealthCheck(
  context: RequestContext,
  needsOrigin: boolean,
): Promise<ResponseData> {
  const { isolate, request } = context;
  const isAdmin =
    request.headers.has("Authorization") &&
    hasPermission((await authenticateAdmin(context)).role, "read");
  const checks = await getCachedResult(context, "checks", () =>
    probeDependencies(context, needsOrigin),
  );
  const isHealthy = Object.values(checks).every((check) => check === "ok");
  const details = isAdmin && {
    checks,
    ...(await getStorageSizes(context)),
    failing_objects: {
      counter: isolate.limiter.countFailingObjects(),
      account: isolate.accounts.countFailingObjects(),
    },
  };
  const origin = needsOrigin &&
    new URL(request.url).searchParams.has("origin") && {
      origin: await getCachedResult(context, "origin", () => probeOrigin(context)),
    };
  const response = createJsonResponse(
    { status: isHealthy ? "ok" : "degraded", version: PACKAGE_VERSION, ...details, ...origin },
    isHealthy ? 200 : 503,
  );
  if (!isHealthy) response.headers["Retry-After"] = String(CACHE_TTL_MS / 1000);
  return response;
}
