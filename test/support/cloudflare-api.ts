import { hash } from "node:crypto";
import { text } from "node:stream/consumers";
import { startHttpServer } from "./deployment.ts";

/** Starts a mock of the Cloudflare API endpoints that the real wrangler calls to deploy. */
export async function startMockCloudflareApi() {
  const account = { requests: [], databases: [], applied: [], secrets: undefined };
  const recordMigrations = (sql) =>
    account.applied.push(...[...sql.matchAll(/values \('(\S+\.sql)'\)/gi)].map(([, name]) => name));

  function handleApiRequest(method, path, body) {
    if (path.endsWith("/d1/database") && method === "POST") {
      account.databases.push({ ...JSON.parse(body), uuid: crypto.randomUUID() });
      return account.databases.at(-1);
    }
    if (path.endsWith("/d1/database")) return account.databases;
    if (/\/d1\/database\/[^/]+$/.test(path)) return account.databases[0];
    if (path.endsWith("/query")) {
      const { sql } = JSON.parse(body);
      if (account.unsplittableSql && sql.includes(account.unsplittableSql)) return undefined;
      recordMigrations(sql);
      const results = /^\s*SELECT \*\s+FROM "?d1_migrations/.test(sql)
        ? account.applied.map((name, id) => ({ id, name }))
        : [];
      return [{ success: true, results, meta: { duration: 1 } }];
    }
    if (path === "/upload") return recordMigrations(body);
    if (path.endsWith("/import")) {
      if (JSON.parse(body).action === "init")
        return { upload_url: `${server.url}/upload`, filename: "file" };
      const meta = { duration: 1, rows_read: 0, rows_written: 0, size_after: 0 };
      return { success: true, status: "complete", messages: [], result: { num_queries: 1, meta } };
    }
    if (path.endsWith("/secrets"))
      return account.secrets?.map((name) => ({ name, type: "secret_text" }));
    const script = { tag: "tag", tags: [], last_deployed_from: "wrangler" };
    if (path.includes("/workers/services/"))
      return account.secrets && { default_environment: { environment: "production", script } };
    if (method === "PUT" && /\/scripts\/[^/]+$/.test(path)) {
      account.secrets ??= ["ADMIN_TOKEN", "ORIGIN_SECRET"].filter((name) =>
        body.includes(`"${name}"`),
      );
      return { id: "weir", deployment_id: "0".repeat(32), startup_time_ms: 1 };
    }
    if (path.endsWith("/workers/subdomain")) return { subdomain: "example" };
    if (path.includes("/workers/workers/"))
      return { subdomain: { enabled: true, previews_enabled: true } };
    if (path.endsWith("/deployments")) return { deployments: [] };
    return path.endsWith("/settings") ? { bindings: [] } : { enabled: true };
  }

  const server = await startHttpServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, "http://api");
    const body = await text(request);
    account.requests.push({ method: request.method, path: pathname, body });
    const result =
      Number(searchParams.get("page")) > 1 ? [] : handleApiRequest(request.method, pathname, body);
    const message = pathname.endsWith("/query") ? "incomplete input: SQLITE_ERROR" : "not found";
    const errors = result
      ? []
      : [{ code: pathname.includes("/services/") ? 10090 : 10007, message }];
    response
      .writeHead(result ? 200 : 404, { ETag: hash("md5", body) })
      .end(JSON.stringify({ success: Boolean(result), errors, messages: [], result }));
  });
  const env = {
    CLOUDFLARE_API_BASE_URL: server.url,
    CLOUDFLARE_API_TOKEN: "stand-in",
    CLOUDFLARE_ACCOUNT_ID: "first",
  };
  return { account, env, stopServer: server.stopServer };
}
