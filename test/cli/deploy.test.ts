import { cp, readdir, readFile, symlink, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { CLI_PATH } from "../support/cli.ts";
import { startMockCloudflareApi } from "../support/cloudflare-api.ts";
import { createTempDirectory, startHttpServer } from "../support/deployment.ts";
import { runCommand } from "../support/processes.ts";

async function createProject() {
  const cwd = await createTempDirectory();
  await cp("wrangler.toml", join(cwd, "wrangler.toml"));
  for (const name of ["src", "migrations", "scripts"])
    await symlink(resolve(name), join(cwd, name));
  const readProjectFile = (name) => readFile(join(cwd, name), "utf8");
  return {
    cwd,
    readProjectFile,
    runDeploy: (args, env) =>
      runCommand(process.execPath, [CLI_PATH, "deploy", ...args], { cwd, env }),
  };
}

it("dry-runs a new environment through the real wrangler, and changes nothing", async () => {
  const { cwd, readProjectFile, runDeploy } = await createProject();
  await symlink(resolve("node_modules"), join(cwd, "node_modules"));
  const result = await runDeploy([
    "--dry-run",
    "--env",
    "staging",
    "--origin",
    "https://staging.example.com",
  ]);
  expect(result).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/"weir-staging" builds.*database "weir-staging"/s),
  });
  expect(await readProjectFile("wrangler.toml")).toBe(await readFile("wrangler.toml", "utf8"));
});

it.each(["http://localhost:3000", "https://192.0.2.1", "http://[2001:db8::1]"])(
  "rejects the origin %s, which is unreachable from a Worker",
  async (origin) => {
    const { runDeploy } = await createProject();
    expect(await runDeploy(["--dry-run", "--origin", origin])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("ORIGIN_URL needs a public host name"),
    });
  },
);

// Remote D1 splits a migration into statements with a simpler parser than local D1.
it("migrations have no semicolons or quotes in comments, and put a trigger's BEGIN and END on separate lines", async () => {
  for (const name of await readdir("migrations")) {
    const sql = await readFile(join("migrations", name), "utf8");
    expect(sql).not.toMatch(/--.*[;'"]|\bBEGIN\b.|.\bEND;/);
  }
});

async function createProjectWithMockApi(config = "") {
  const project = await createProject();
  await symlink(resolve("node_modules"), join(project.cwd, "node_modules"));
  await writeFile(
    join(project.cwd, "wrangler.toml"),
    config + (await project.readProjectFile("wrangler.toml")),
  );
  const api = await startMockCloudflareApi();
  onTestFinished(api.stopServer);
  return {
    ...project,
    account: api.account,
    runDeploy: (...args) => project.runDeploy(args, api.env),
  };
}

it("installs through the real wrangler, and never replaces secrets on an upgrade", async () => {
  const { account, readProjectFile, runDeploy } =
    await createProjectWithMockApi('account_id = "second"\n');
  const healthCheckUrls = [];
  const healthServer = await startHttpServer(
    ({ url }, response) => healthCheckUrls.push(url) && response.end('{"status":"ok"}'),
  );
  onTestFinished(healthServer.stopServer);
  expect((await runDeploy()).stderr).toContain("ORIGIN_URL is not set");
  const installed = await runDeploy(
    "--origin",
    "https://api.example.com",
    "--location",
    "weur",
    "--url",
    healthServer.url,
  );
  expect(installed).toMatchObject({ status: 0, stdout: expect.stringContaining("Uploaded weir") });
  expect(account).toMatchObject({
    databases: [{ name: "weir", primary_location_hint: "weur" }],
    applied: await readdir("migrations"),
  });
  expect([
    healthCheckUrls,
    account.requests.filter(({ path }) => path.includes("/first/")),
  ]).toEqual([["/_weir/health?origin"], []]);
  const { ADMIN_TOKEN } = JSON.parse(await readProjectFile(".wrangler/weir/secrets.weir.json"));
  const countTokenUploads = () =>
    account.requests.filter(({ body }) => body.includes(ADMIN_TOKEN)).length;
  expect(countTokenUploads()).toBe(1);
  expect(await runDeploy("--url", healthServer.url)).toMatchObject({
    status: 0,
    stdout: expect.not.stringContaining("Generated"),
  });
  expect([account.databases.length, countTokenUploads()]).toEqual([1, 1]);
});

it.each([
  ["https://api.example.com", "both ORIGIN_URL and this Worker's custom domain"],
  ["https://origin.example.com", "would replace any DNS record of api.example.com"],
  ["https://origin.example.workers.dev", "is on workers.dev"],
])("with a custom domain and no TTY, changes nothing for the origin %s", async (origin, reason) => {
  const { account, runDeploy } = await createProjectWithMockApi(
    'routes = [{ pattern = "api.example.com", custom_domain = true }]\n',
  );
  expect(await runDeploy("--origin", origin)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(reason),
  });
  expect(account.requests).toEqual([]);
});

it("imports an unsplittable migration as one file, using the environment's account and jurisdiction", async () => {
  const { cwd, account, readProjectFile, runDeploy } = await createProjectWithMockApi();
  const config = await readProjectFile("wrangler.toml");
  const bindings = config
    .match(/^\[\[(?:d1_databases|durable_objects.bindings)\]\]\n(?:\w.*\n)+/gm)
    .join("")
    .replaceAll("[[", "[[env.eu.")
    .replace('binding = "DB"', '$&\njurisdiction = "eu"');
  await writeFile(
    join(cwd, "wrangler.toml"),
    `${config}\n[env.eu]\naccount_id = "third"\nvars = { ORIGIN_URL = "https://api.example.com" }\n${bindings}`,
  );
  const healthServer = await startHttpServer((_, response) => response.end('{"status":"ok"}'));
  onTestFinished(healthServer.stopServer);
  account.unsplittableSql = "CREATE TABLE policy_changes";
  expect(await runDeploy("--env", "eu", "--url", healthServer.url)).toMatchObject({ status: 0 });
  expect(account).toMatchObject({
    databases: [{ jurisdiction: "eu" }],
    applied: await readdir("migrations"),
  });
  expect(account.requests.filter(({ path }) => path.includes("/first/"))).toEqual([]);
  const listJurisdictionUploads = () =>
    account.requests.flatMap(({ body }) => body.match(/\{"name":"OBJECT_JURISDICTION".*?\}/) ?? []);
  expect(listJurisdictionUploads().map((binding) => JSON.parse(binding))).toEqual([
    { name: "OBJECT_JURISDICTION", type: "secret_text", text: "eu" },
  ]);

  // The mock's Worker does not list that secret, like one that was deployed without it.
  expect(await runDeploy("--env", "eu", "--url", healthServer.url)).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(/jurisdiction "eu", but this Worker's Durable Objects.* do not/),
  });
  expect(listJurisdictionUploads()).toHaveLength(1);
});

it("rejects OBJECT_JURISDICTION as a variable, which an edit could change", async () => {
  const { cwd, readProjectFile, runDeploy } = await createProject();
  const config = (await readProjectFile("wrangler.toml")).replace(
    "[vars]",
    '$&\nOBJECT_JURISDICTION = "eu"',
  );
  await writeFile(join(cwd, "wrangler.toml"), config);
  expect(await runDeploy(["--dry-run"])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("Remove OBJECT_JURISDICTION from the vars"),
  });
});
