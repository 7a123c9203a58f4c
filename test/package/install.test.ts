import { appendFile, mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { build } from "esbuild";
import { afterAll, beforeAll, it } from "vitest";
import { listenOnLoopback } from "../../src/cli/local/listen.ts";
import {
  createLocalWorkerOptions,
  getWorkerUrl,
  startRuntime,
} from "../../src/cli/local/runtime.ts";
import { runCommand, spawnCommand } from "../support/processes.ts";
import { countByStatus, runSequentially, withApiKey } from "../support/requests.ts";

/** Environment of a user's shell: the system Node, without the variables that `npm run` sets. */
const env = {
  ...Object.fromEntries(
    Object.keys(process.env)
      .filter((name) => /^npm_(package|lifecycle|config_local_prefix|config_allow)/.test(name))
      .map((name) => [name, undefined]),
  ),
  PATH: process.env.PATH.split(delimiter)
    .filter((directory) => !directory.includes("node_modules"))
    .join(delimiter),
  PORT: "0",
};

let rootDirectory: string;
let tarball: string;

const createEmptyDirectory = () => mkdtemp(join(rootDirectory, "project-"));

beforeAll(async () => {
  rootDirectory = await mkdtemp(join(tmpdir(), "weir-package-"));
  const { status, stderr } = await runCommand("npm", ["pack", "--pack-destination", rootDirectory]);
  if (status !== 0) throw new Error(`npm pack exited with status ${status}: ${stderr}`);
  tarball = join(rootDirectory, (await readdir(rootDirectory))[0]);
}, 300_000);

afterAll(() => rm(rootDirectory, { recursive: true, force: true }), 60_000);

it.concurrent("packs a tarball that passes publint", async ({ expect }) => {
  expect(await runCommand("publint", [tarball, "--strict"])).toMatchObject({ status: 0 });
});

// The git URL installs the last commit, not the working tree.
it.concurrent.for([
  ["a tarball", () => tarball],
  ["a git URL", () => `git+file://${resolve(".")}`],
])(
  "installs from %s, then initializes and starts",
  async ([, getPackageSpec], { expect, onTestFinished }) => {
    const cwd = await createEmptyDirectory();
    await writeFile(join(cwd, "policy.yaml"), "mine");
    expect(
      await runCommand("npm", ["install", "--prefix", ".", getPackageSpec()], { cwd, env }),
    ).toMatchObject({ status: 0 });
    expect(await runCommand("npx", ["weir", "init"], { cwd, env })).toMatchObject({ status: 0 });
    expect(await readFile(join(cwd, "policy.yaml"), "utf8")).toBe("mine");

    const gateway = spawnCommand("npm", ["start"], { cwd, env });
    onTestFinished(() => gateway.sendInterrupt());
    const [, url, Authorization] = (await gateway.waitForOutput(/Ctrl-C/)).match(
      /^curl -i (\S+) -H "Authorization: (.+)"$/m,
    );
    expect(
      countByStatus(await runSequentially(25, () => fetch(url, { headers: { Authorization } }))),
    ).toEqual({
      200: 20,
      429: 5,
    });
    expect((await fetch(new URL("/_weir/console", url))).status).toBe(200);
    expect((await runCommand("npx", ["weir", "orgs", "list"], { cwd, env })).stdout).toContain(
      "demo-free",
    );
    expect(
      await runCommand("npm", ["run", "deploy", "--", "--dry-run"], { cwd, env }),
    ).toMatchObject({
      status: 0,
    });
  },
);

const readCodeBlock = async (path, language) =>
  new RegExp(`\`\`\`${language}\n(.*?)\`\`\``, "s").exec(await readFile(path, "utf8"))[1];

it.concurrent("from a tarball, initializes a project that type-checks, tests and reloads, and protects an Express app", async ({
  expect,
  onTestFinished,
}) => {
  const [cwd, appDirectory] = await Promise.all([createEmptyDirectory(), createEmptyDirectory()]);
  const runStep = async (directory, command, ...args) => {
    const result = await runCommand(command, args, { cwd: directory, env });
    expect(result.status, result.stdout + result.stderr).toBe(0);
    return result.stdout;
  };
  await runStep(cwd, "npm", "install", "--prefix", ".", tarball);
  await runStep(cwd, "npx", "weir", "init");
  await writeFile(join(cwd, "test/guide.test.ts"), await readCodeBlock("docs/testing.md", "ts"));
  await runStep(cwd, "npm", "run", "typecheck");
  expect(stripVTControlCharacters(await runStep(cwd, "npm", "test"))).toMatch(/Tests +2 passed/);

  const gateway = spawnCommand("npm", ["start"], { cwd, env });
  onTestFinished(() => gateway.sendInterrupt());
  const [, gatewayUrl] = (await gateway.waitForOutput(/Ctrl-C/)).match(/running at (\S+),/);
  await appendFile(join(cwd, "src/worker.ts"), "// An edit.\n");
  await gateway.waitForOutput(/Reloaded the Worker/);
  const createSecret = async (...args) =>
    JSON.parse(await runStep(cwd, "npx", "weir", ...args, "--json")).secret;
  const token = await createSecret("tokens", "create", "my-server", "--role", "service");
  const key = await createSecret("keys", "create", "demo-free");

  await runStep(appDirectory, "npm", "install", "--prefix", ".", "express", tarball);
  const example = await readCodeBlock("docs/client.md", "js express");
  expect(example.trim().split("\n").length).toBeLessThanOrEqual(10);
  await writeFile(join(appDirectory, "app.mjs"), example);
  const portProbe = createServer();
  const appUrl = await listenOnLoopback(portProbe);
  await portProbe[Symbol.asyncDispose]();
  const app = spawnCommand("node", ["app.mjs"], {
    cwd: appDirectory,
    env: { ...env, WEIR_URL: gatewayUrl, WEIR_TOKEN: token, PORT: new URL(appUrl).port },
  });
  onTestFinished(() => app.sendInterrupt());
  await app.waitForOutput(/Listening/);
  const responses = await runSequentially(25, () =>
    fetch(`${appUrl}/v1/hello`, withApiKey({ secret: key }, {})),
  );
  expect([countByStatus(responses), await responses[0].json()]).toEqual([
    { 200: 20, 429: 5 },
    { hello: "demo-free" },
  ]);
  expect((await fetch(`${appUrl}/v1/hello`)).status).toBe(401);
  await gateway.sendInterrupt();
  expect((await fetch(`${appUrl}/v1/hello`, withApiKey({ secret: key }, {}))).status).toBe(503);
});

it.concurrent.for([4, 5])(
  "runs the limiter from a tarball with Hono %i",
  async (major, { expect, onTestFinished }) => {
    const cwd = await createEmptyDirectory();
    const installArgs = ["install", "--prefix", ".", `hono@${major}`, tarball];
    expect(await runCommand("npm", installArgs, { cwd, env })).toMatchObject({ status: 0 });
    const example = await readCodeBlock("docs/library.md", "ts rate-limit");
    const [entry, script] = [join(cwd, "app.ts"), join(cwd, "app.js")];
    await writeFile(entry, example);
    await build({
      entryPoints: [entry],
      outfile: script,
      bundle: true,
      format: "esm",
      external: ["cloudflare:*"],
    });
    const durableObjects = { COUNTER: { className: "Counter", useSQLite: true } };
    const runtime = await startRuntime(cwd, [
      { ...createLocalWorkerOptions({ name: "app", script, variables: {} }), durableObjects },
    ]);
    onTestFinished(() => runtime.dispose());
    const url = await getWorkerUrl(runtime, "app");
    expect(countByStatus(await runSequentially(25, () => fetch(`${url}/v1/hello`)))).toEqual({
      200: 20,
      429: 5,
    });
  },
);

it.concurrent("packs in a fresh clone", async ({ expect }) => {
  const cwd = await createEmptyDirectory();
  await runCommand("git", ["clone", resolve("."), cwd]);
  expect(await runCommand("npm", ["pack"], { cwd, env })).toMatchObject({ status: 0 });
});
