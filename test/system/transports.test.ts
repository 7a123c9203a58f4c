/** The proxy, /check, and the nginx and Caddy examples must reach the same decisions. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { createTempDirectory, startDeployment, startHttpServer } from "../support/deployment.ts";
import {
  countByStatus,
  createEndpoint,
  createPrepaidCustomer,
  createUniqueId,
  parseLimits,
  runConcurrently,
} from "../support/requests.ts";

const TRANSPORTS = ["proxy", "check", "nginx", "caddy"];
const COMPARED_HEADERS =
  /^(?:ratelimit-(?:limit|remaining|policy)|www-authenticate|cache-control|x-should-retry)$/;

const SERVERS = {
  nginx: {
    example: "nginx.conf",
    wrapConfig: (config, directory) => `daemon off; master_process off; pid nginx.pid; events {}
      http {
        access_log off;
        ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${directory};`).join(" ")}
        ${config}
      }`,
    getArguments: (path, directory) => ["-p", directory, "-e", "stderr", "-c", path],
  },
  caddy: {
    example: "Caddyfile",
    wrapConfig: (config) => `{\nadmin off\nlog {\nlevel ERROR\n}\n}\n${config}`,
    getArguments: (path) => ["run", "--adapter", "caddyfile", "--config", path],
  },
};

async function startReverseProxy(name, weir, token) {
  const { example, wrapConfig, getArguments } = SERVERS[name];
  const { url, stopServer } = await startHttpServer();
  stopServer();
  const config = (await readFile(join("examples", example), "utf8"))
    .replace("127.0.0.1:8080", new URL(url).host)
    .replace("127.0.0.1:8787", new URL(weir.url).host)
    .replace("127.0.0.1:3000", new URL(weir.origin.url).host)
    .replaceAll("SERVICE_TOKEN", token);
  const directory = await createTempDirectory();
  const path = join(directory, example);
  await writeFile(path, wrapConfig(config, directory));
  const env = { PATH: `${process.env.PATH}:/usr/sbin`, HOME: directory };
  const child = spawn(name, getArguments(path, directory), { env });
  let output = "";
  child.stderr.on("data", (chunk) => {
    output += chunk;
  });
  await once(child, "spawn");
  await vi.waitFor(() => fetch(url).catch(() => expect.fail(`${name}: ${output}`)), 20_000);
  return { url, stopServer: () => child.kill("SIGKILL") };
}

async function echoRequest(request, response) {
  const body = (await Array.fromAsync(request)).join("");
  response.end(JSON.stringify({ url: request.url, headers: request.headers, body }));
}

describe.each(["problem", "envelope"])("with ERROR_FORMAT=%s", (format) => {
  let weir;
  let token;
  const servers = {};

  beforeAll(async () => {
    const settings = { ERROR_FORMAT: format, DOCS_URL: "https://docs.example.com" };
    weir = await startDeployment({ isolates: 2, settings, origin: echoRequest });
    token = (await weir.admin.call("createToken", { body: { name: "a", role: "service" } })).secret;
    for (const name of ["nginx", "caddy"])
      servers[name] = await startReverseProxy(name, weir, token);
  });

  afterAll(async () => {
    for (const server of Object.values(servers)) server.stopServer();
    await weir.stopServer();
  });

  async function sendRequest(transport, { secret, path = "/things" }, init = {}) {
    if (transport === "check") {
      const response = await fetch(`${weir.urls[1]}/_weir/v1/check`, {
        method: "POST",
        headers: { Authorization: `Bearer ${token}` },
        body: JSON.stringify({ key: secret, method: "GET", path, ip: "127.0.0.1" }),
      });
      const { status, headers, body } = await response.json();
      return { status, headers: new Headers(headers), body };
    }
    const headers = { ...(secret && { "X-API-Key": secret }), ...init.headers };
    const response = await fetch((servers[transport] ?? weir).url + path, { ...init, headers });
    return { status: response.status, headers: response.headers, body: await response.json() };
  }

  /** Omits what differs between any two requests. */
  function normalizeResponse({ status, headers, body }) {
    const requestId = headers.get("X-Request-Id");
    expect(requestId).toMatch(/^req_\w+$/);
    const text = JSON.stringify(body)
      .replaceAll(requestId, "")
      .replace(/\d+ seconds?/g, "");
    return {
      status,
      headers: [...headers].filter(([name]) => COMPARED_HEADERS.test(name)),
      hasTimes: ["RateLimit-Reset", "Retry-After"].map((name) => headers.has(name)),
      body: status === 200 ? null : text,
    };
  }

  it("gives the same statuses, headers and bodies", async () => {
    const { admin } = weir;
    const plan = createUniqueId("plan");
    await admin.call("putPlan", { id: plan, body: { limits: parseLimits("2/600s") } });
    const endpoint = await createEndpoint(admin, { scope: "read" });
    const scenarios = {
      "no key": async () => ({}),
      "unknown key": async () => ({ secret: "unknown" }),
      "limit reached": () => weir.createCustomer(plan),
      "missing scope": async () => ({
        ...(await weir.createCustomer(plan, { key: { scopes: ["other"] } })),
        path: endpoint.path,
      }),
      "other address": () => weir.createCustomer(plan, { key: { allowed_ips: ["192.0.2.1"] } }),
      suspended: () => weir.createCustomer(plan, { org: { status: "suspended" } }),
      "balance spent": () => createPrepaidCustomer(admin, { balance: 7, endpoint }),
      "unlisted path": async () => ({
        ...(await createPrepaidCustomer(admin, { endpoint })),
        path: "/unlisted.html",
      }),
    };
    const statuses = {};
    for (const [name, createCustomer] of Object.entries(scenarios)) {
      const results = [];
      for (const transport of TRANSPORTS) {
        const customer = await createCustomer();
        const responses = [];
        while (responses.length < 3)
          responses.push(normalizeResponse(await sendRequest(transport, customer)));
        results.push(responses);
        // The `/check` request omits the name of the header that contained the key.
        const expected = JSON.stringify(results[0]).replaceAll(
          "key in `X-API-Key: KEY`",
          transport === "check" ? "key in the request" : "$&",
        );
        expect(responses, `${name} through ${transport}`).toEqual(JSON.parse(expected));
      }
      statuses[name] = results[0].map(({ status }) => status).join();
    }
    expect(statuses).toEqual({
      "no key": "401,401,401",
      "unknown key": "401,401,401",
      "limit reached": "200,200,429",
      "missing scope": "403,403,429",
      "other address": "403,403,403",
      suspended: "403,403,403",
      "balance spent": "200,200,402",
      "unlisted path": "404,404,404",
    });
  });

  it("admits exactly the limit of a burst over every transport", async () => {
    const customer = await weir.createCustomer({ limits: parseLimits("20/600s") });
    const responses = await runConcurrently(80, (index) =>
      sendRequest(TRANSPORTS[index % 4], customer),
    );
    expect(countByStatus(responses)).toEqual({ 200: 20, 429: 60 });
  });

  it.each(["nginx", "caddy"])(
    "%s forwards no identity or address from the caller",
    async (name) => {
      const headers = {
        "Weir-Org-Id": "forged",
        Weir_Org_Id: "forged",
        "Weir-Metadata": "forged",
        "X-Forwarded-Uri": "/forged",
        "X-Forwarded-For": "192.0.2.1",
        "CF-Connecting-IP": "192.0.2.1",
      };
      const customer = await weir.createCustomer("free");
      const init = { method: "POST", headers, body: "payload" };
      const { body } = await sendRequest(name, { ...customer, path: "/things?a=1" }, init);
      expect(body).toMatchObject({
        url: "/things?a=1",
        body: "payload",
        headers: { "weir-org-id": customer.orgId, "x-forwarded-for": "127.0.0.1" },
      });
      const getWeirHeaderNames = ({ headers }) =>
        Object.keys(headers)
          .filter((header) => /^weir|api-key/.test(header))
          .sort();
      expect(getWeirHeaderNames(body)).toEqual(["weir-key-id", "weir-org-id", "weir-plan"]);
      const { path } = await createEndpoint(weir.admin, { public_plan: "free" });
      expect(getWeirHeaderNames((await sendRequest(name, { path }, init)).body)).toEqual([
        "weir-plan",
      ]);
      const restricted = await weir.createCustomer("free", { key: { allowed_ips: ["192.0.2.1"] } });
      expect((await sendRequest(name, restricted, init)).status).toBe(403);
    },
  );
});
