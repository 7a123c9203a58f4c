import { cp, readdir, readFile, symlink } from "node:fs/promises";
import { join, resolve } from "node:path";
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { AdminClient } from "../../src/api/client.ts";
import { createTempDirectory, startHttpServer } from "../support/deployment.ts";
import { runCommand, spawnCommand } from "../support/processes.ts";
import { countByStatus, runSequentially } from "../support/requests.ts";

let cwd;

beforeAll(async () => {
  cwd = await createTempDirectory();
  for (const name of ["src", "migrations", "scripts", "package.json", "wrangler.toml"]) {
    await cp(name, join(cwd, name), { recursive: true });
  }
  await symlink(resolve("node_modules"), join(cwd, "node_modules"));
});

async function startGateway(args = [], env = {}) {
  const gateway = spawnCommand("npm", ["start", "--", ...args], {
    cwd,
    env: { PORT: "0", ...env },
  });
  onTestFinished(() => gateway.sendInterrupt());
  const output = await gateway.waitForOutput(/Ctrl-C/);
  const [, url, key] = output.match(/^curl -i (\S+) -H "Authorization: Bearer (\w+)"$/m);
  const [, token] = output.match(/^Admin token: (\w+)$/m);
  const sendRequest = () => fetch(url, { headers: { Authorization: `Bearer ${key}` } });
  return { ...gateway, output, url, key, token, sendRequest };
}

it("starts, rate-limits the demo customer, stops cleanly, and persists its data", async () => {
  const first = await startGateway();
  expect(countByStatus(await runSequentially(25, first.sendRequest))).toEqual({ 200: 20, 429: 5 });
  expect(await runCommand("npm", ["start"], { cwd, env: { PORT: "0" } })).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("already running in this directory"),
  });
  const portalUrl = new URL(first.output.match(/^Portal: +(\S+)/m)[1]);
  expect(portalUrl.origin).not.toBe(new URL(first.url).origin);
  expect(await (await fetch(portalUrl)).text()).toContain("<html data-ui-origin");
  await first.sendInterrupt();
  await expect(first.sendRequest()).rejects.toThrow("fetch failed");

  const origin = await startHttpServer((_request, response) => response.end("my own server"));
  onTestFinished(origin.stopServer);
  const second = await startGateway([], { ORIGIN_URL: origin.url, WEBHOOK_URL: origin.url });
  expect(second.output).toMatch(/^Webhooks are signed with: whsec_/m);
  expect([second.key, second.token]).toEqual([first.key, first.token]);
  await expect
    .poll(async () => (await second.sendRequest()).text(), { timeout: 20_000, interval: 500 })
    .toBe("my own server");

  const bundleDirectory = join(cwd, ".wrangler/weir/bundle");
  for (const file of await readdir(bundleDirectory)) {
    expect(await readFile(join(bundleDirectory, file), "utf8")).not.toMatch(
      new RegExp(`${first.key}|${first.token}`),
    );
  }
});

it("starts with --prepaid", async () => {
  const gateway = await startGateway(["--prepaid"]);
  const responses = await runSequentially(25, gateway.sendRequest);
  expect(countByStatus(responses)).toEqual({ 200: 20, 429: 5 });
  expect((await responses[24].json()).error).toMatchObject({
    code: "rate_limited",
    limit: "search-minute",
  });

  const [jobCommand, pricedCommand] = [...gateway.output.matchAll(/^ {2}(curl .*)$/gm)].map(
    ([, command]) => command,
  );
  const getCommandStatus = async (command) =>
    (await runCommand("sh", ["-c", command])).stdout.split(" ")[1];
  expect(
    await runSequentially(4, (index) => getCommandStatus(index === 0 ? jobCommand : pricedCommand)),
  ).toEqual(["202", "200", "200", "402"]);
});

it("starts with a mock model, and reports its tokens, charges and 429", async () => {
  const { output } = await startGateway(["--ai"]);
  const [curlCommand, , ledgerCommand] = [...output.matchAll(/^ {2}((?:curl|npm) .*)$/gm)].map(
    ([, command]) => command,
  );
  const getCommandOutput = async (command) =>
    (await runCommand("sh", ["-c", command], { cwd })).stdout;
  const outputs = await runSequentially(5, () => getCommandOutput(curlCommand));
  expect(outputs.map((responseText) => responseText.split(" ")[1])).toEqual([
    "200",
    "200",
    "200",
    "200",
    "429",
  ]);
  expect(outputs[0]).toMatch(/x-ratelimit-remaining-tokens: 51.*data: \[DONE\]/s);
  expect(await getCommandOutput(ledgerCommand)).toMatch(/0\.000207 .*tokens=17/);
});

it("starts with --overload, and shares the slow origin among three customers", async () => {
  const { url, token } = await startGateway(["--overload"]);
  const admin = new AdminClient(new URL(url).origin, token);
  const getServedOrgIds = async () =>
    (await admin.call("getOriginStatus", { id: "slow" })).orgs
      .filter(({ started }) => started > 0)
      .map(({ org }) => org)
      .sort();
  await expect
    .poll(getServedOrgIds, { timeout: 20_000 })
    .toEqual(["demo-noisy", "demo-quiet-1", "demo-quiet-2"]);
});

it("reports an invalid setting or a port in use", async () => {
  const conflictingServer = await startHttpServer(() => {});
  onTestFinished(conflictingServer.stopServer);
  for (const [env, expectedMessage] of [
    [{ ORIGIN_URL: "localhost:3000" }, "ORIGIN_URL"],
    [{ PORT: new URL(conflictingServer.url).port }, "is in use"],
  ]) {
    expect(await runCommand("npm", ["start"], { cwd, env })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(expectedMessage),
    });
  }
});
