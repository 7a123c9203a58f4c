/** Local development in a project whose `migrations_dir` is the package's, as `weir init` makes it. */
import { cp, mkdir, readFile, rename, symlink, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { afterAll, beforeAll, describe, expect, inject, it, onTestFinished } from "vitest";
import { version } from "../../package.json";
import {
  createLocalWorkerOptions,
  getWorkerUrl,
  startRuntime,
} from "../../src/cli/local/runtime.ts";
import { WeirClient } from "../../src/client/index.ts";
import { CLI_PATH, createCliRunner, writeTempFile } from "../support/cli.ts";
import { startMockCloudflareApi } from "../support/cloudflare-api.ts";
import { createTempDirectory, startHttpServer } from "../support/deployment.ts";
import { runCommand, spawnCommand } from "../support/processes.ts";
import { createCustomer, withApiKey } from "../support/requests.ts";

const POLL_OPTIONS = { timeout: 60_000, interval: 200 };

const runCli = (args, options) => runCommand(process.execPath, [CLI_PATH, ...args], options);

async function editFile(path, pattern, replacement) {
  // Editors save by renaming a temporary file.
  await writeFile(`${path}~`, (await readFile(path, "utf8")).replace(pattern, replacement));
  await rename(`${path}~`, path);
}

async function createProject() {
  const cwd = await createTempDirectory();
  expect(await runCli(["init", "--no-install"], { cwd })).toMatchObject({ status: 0 });
  await mkdir(join(cwd, "node_modules/weir-gateway"), { recursive: true });
  await symlink(resolve("node_modules/wrangler"), join(cwd, "node_modules/wrangler"));
  await symlink(resolve("migrations"), join(cwd, "node_modules/weir-gateway/migrations"));
  // The package's sources replace its build output.
  await editFile(join(cwd, "src/worker.ts"), /weir-gateway/g, resolve("src/index.ts"));
  const [, sql] = (await readFile("docs/plans.md", "utf8")).match(/```sql\n(.*?)```/s);
  await mkdir(join(cwd, "migrations"));
  await writeFile(join(cwd, "migrations/1001_business.sql"), sql);
  await writeFile(join(cwd, "migrations/20240101_postgres.sql"), "CREATE EXTENSION citext;");
  return cwd;
}

describe("weir start", () => {
  let cwd, gateway, url, admin;

  beforeAll(async () => {
    cwd = await createProject();
    gateway = spawnCommand(process.execPath, [CLI_PATH, "start"], { cwd, env: { PORT: "0" } });
    const output = await gateway.waitForOutput(/Ctrl-C/);
    [, url] = output.match(/running at (\S+),/);
    admin = new WeirClient({ url, token: output.match(/^Admin token: (\w+)$/m)[1] });
  });

  afterAll(() => gateway.sendInterrupt());

  const getStatus = async (customer) =>
    (await fetch(`${url}/v1/search`, withApiKey(customer, {}))).status;

  it("applies policy.yaml, and applies it again after an edit", async () => {
    const getLimits = async () =>
      (await admin.call("getPlan", { id: "team" })).limits.map(({ limit }) => limit);
    expect(await getLimits()).toContain(600);
    await editFile(join(cwd, "policy.yaml"), "limit: 600", "limit: 700");
    await expect.poll(getLimits, POLL_OPTIONS).toContain(700);
  });

  it("applies the project's own migration", async () => {
    expect(await getStatus(await createCustomer(admin, "business"))).toBe(200);
  });

  it("gives requests the loopback address", async () => {
    const getStatusWithRange = async (range) =>
      getStatus(await createCustomer(admin, "free", { key: { allowed_ips: [range] } }));
    expect([
      await getStatusWithRange("127.0.0.1/32"),
      await getStatusWithRange("192.0.2.0/24"),
    ]).toEqual([200, 403]);
  });

  it("reports the version in the CLI and in health", async () => {
    expect((await runCli(["--version"])).stdout).toBe(`${version}\n`);
    expect(await (await fetch(`${url}/_weir/health`)).json()).toMatchObject({ version });
  });

  it("exits with 3 from apply --dry-run --exit-code if the gateway differs", async () => {
    const applyFile = (...args) => runCli(["apply", ...args, "--exit-code"], { cwd });
    const path = await writeTempFile("plans: { added: { limits: [] } }");
    const results = await Promise.all([
      applyFile(path, "--dry-run"),
      applyFile("policy.yaml", "--dry-run"),
      applyFile(path),
    ]);
    expect(results.map(({ status }) => status)).toEqual([3, 0, 2]);
    expect(await admin.find("getPlan", "added")).toBeUndefined();
  });

  it("reloads edited code at the same URL, and keeps its data", async () => {
    const customer = await createCustomer(admin, "free");
    await editFile(
      join(cwd, "src/worker.ts"),
      "export default gateway();",
      `const app = gateway();
export default {
  fetch: (request, ...args) => request.url.endsWith("/edited") ? new Response("edited") : app.fetch(request, ...args),
};`,
    );
    await gateway.waitForOutput(/Reloaded the Worker/);
    expect([await (await fetch(`${url}/edited`)).text(), await getStatus(customer)]).toEqual([
      "edited",
      200,
    ]);
  });
});

it("deploys the project's own migration after Weir's, and warns about a file that it skips", async () => {
  const cwd = await createProject();
  await editFile(join(cwd, "wrangler.toml"), /^/, 'account_id = "second"\n');
  const api = await startMockCloudflareApi();
  onTestFinished(api.stopServer);
  const healthServer = await startHttpServer((_, response) => response.end('{"status":"ok"}'));
  onTestFinished(healthServer.stopServer);
  const args = ["deploy", "--origin", "https://api.example.com", "--url", healthServer.url];
  expect(await runCli(args, { cwd, env: api.env })).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("20240101_postgres.sql is not applied"),
  });
  const { applied } = api.account;
  expect([applied[0], applied.at(-1)]).toEqual(["0001_schema.sql", "1001_business.sql"]);
});

it("validates a policy file without a gateway", async () => {
  const runOffline = createCliRunner({ url: "" });
  expect(await runOffline("validate", "examples/policy.yaml")).toMatchObject({ status: 0 });
  const path = await writeTempFile("plans:\n  a:\n    limits: []\n    prices: { missing: 1 }");
  expect(await runOffline("validate", path)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/line 4: .*"missing", which does not exist/),
  });
});

describe("a compatibility date without disconnect detection", () => {
  const message = "set compatibility_date to 2026-11-17 or later";

  it.each([[["start"]], [["deploy", "--dry-run"]]])("is an error in weir %s", async (args) => {
    const cwd = await createTempDirectory();
    await cp("wrangler.toml", join(cwd, "wrangler.toml"));
    await editFile(join(cwd, "wrangler.toml"), /\d{4}-\d\d-\d\d/, "2026-11-16");
    expect(await runCli(args, { cwd, env: { PORT: "0" } })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(message),
    });
  });

  it.each([
    ["2026-11-16", [], message],
    ["2026-11-16", ["enable_request_signal"], '"status":401'],
    ["2026-11-17", [], '"status":401'],
  ])(
    "is checked by the Worker (%s, %j)",
    async (compatibilityDate, compatibilityFlags, expectedText) => {
      const worker = createLocalWorkerOptions({
        name: "weir",
        script: inject("build").script,
        variables: { ADMIN_TOKEN: "token" },
      });
      const runtime = await startRuntime(await createTempDirectory(), [
        { ...worker, compatibilityDate, compatibilityFlags },
      ]);
      onTestFinished(() => runtime.dispose());
      expect(
        await (await fetch(`${await getWorkerUrl(runtime, "weir")}/_weir/v1/orgs`)).text(),
      ).toContain(expectedText);
    },
  );
});
