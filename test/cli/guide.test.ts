import { cp, readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { handleDemoChatRequest } from "../../src/cli/local/demo-model.ts";
import { CLI_PATH, createCliRunner, writeTempFile } from "../support/cli.ts";
import { ADMIN_TOKEN, createTempDirectory, startDeployment } from "../support/deployment.ts";
import { runCommand } from "../support/processes.ts";
import {
  countByStatus,
  createPostInit,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

/** Returns a function that runs the next `sh` code block of `pagePath` and returns its stdout. */
async function createBlockRunner(pagePath, cwd, getGatewayUrl) {
  const guide = await readFile(pagePath, "utf8");
  const remainingBlocks = [...guide.matchAll(/```sh\n(.*?)```/gs)].map(([, block]) => block);
  async function runNextBlock() {
    const script = `weir() { "${process.execPath}" "${CLI_PATH}" "$@"; }\n${remainingBlocks.shift()}`;
    const env = { WEIR_URL: getGatewayUrl(), WEIR_TOKEN: ADMIN_TOKEN };
    const result = await runCommand("bash", ["-eo", "pipefail", "-c", script], { cwd, env });
    expect(result).toMatchObject({ status: 0 });
    return result.stdout;
  }
  return Object.assign(runNextBlock, { remainingBlocks });
}

it("runs every command block of docs/operating.md in order", async () => {
  // Isolate 0 is in observe mode and isolate 1 in enforce mode, as before and after a cutover.
  const weir = await startDeployment({
    isolates: 2,
    getIsolateSettings: (index) => ({ ENFORCEMENT: ["observe", "enforce"][index] }),
  });
  onTestFinished(weir.stopServer);
  const cwd = await createTempDirectory();
  await cp("examples", join(cwd, "examples"), { recursive: true });
  let isolateIndex = 0;
  const runNextBlock = await createBlockRunner(
    "docs/operating.md",
    cwd,
    () => weir.urls[isolateIndex],
  );
  const sendRequests = async (secret, count) =>
    countByStatus(
      await runSequentially(count, () =>
        weir.sendRequest({ secret }, "/v1/search", {}, isolateIndex),
      ),
    );
  const [acme, globex] = ["acme-production-key-0001", "globex-production-key-0003"];

  expect(await runNextBlock()).toMatch(/Dry run: 2 changes.*\+ plan team.*Applied 2 changes/s);
  expect(await runNextBlock()).toMatch(/New organizations: 2. New keys: 3.*Reporting/s);
  expect([await sendRequests(globex, 25), await sendRequests("a key that was missed", 2)]).toEqual([
    { 200: 25 },
    { 200: 2 },
  ]);
  expect(await runNextBlock()).toMatch(/globex +burst +0 +0 +0 +5 .*unauthorized +0 +0 +0 +2 /s);

  isolateIndex = 1;
  expect(await runNextBlock()).toContain("+ trial: 10 per 60 s, shadow");
  expect(await sendRequests(acme, 13)).toEqual({ 200: 13 });
  await expect
    .poll(
      async () => {
        // Shadow limits evaluate leased requests when the lease returns, which a read forces.
        await weir.admins[1].call("getCounters", { id: "acme" });
        return (await weir.admins[1].call("getUsage", { query: { org: "acme" } })).totals
          .would_refuse;
      },
      { timeout: 5000 },
    )
    .toBe(3);
  expect(await runNextBlock()).toMatch(/acme +trial +0 +0 +0 +3 /);

  expect(await sendRequests(globex, 21)).toHaveProperty("429");
  expect(await runNextBlock()).toMatch(
    /burst .* 20 +20 .*\(full\).*REJECTED BY.*burst.*RAISE ONLY/s,
  );
  expect(await sendRequests(globex, 100)).toEqual({ 200: 100 });

  const [rotatedSecret] = (await runNextBlock()).match(/^weir_\w+$/m);
  expect([await sendRequests(globex, 1), await sendRequests(rotatedSecret, 1)]).toEqual([
    { 200: 1 },
    { 200: 1 },
  ]);
  expect(await runNextBlock()).toMatch(
    /^org,day,admitted.*acme,[\d-]+T00:00:00Z,\d+,.*25\.00.*rotateKey.*liftOrg/s,
  );
  expect(await runNextBlock()).toMatch(/^weiradm_\w+$/m);
  expect(runNextBlock.remainingBlocks).toEqual([]);
});

it("runs the command blocks of docs/ai.md", async () => {
  const weir = await startDeployment({ origin: handleDemoChatRequest });
  onTestFinished(weir.stopServer);
  const runNextBlock = await createBlockRunner(
    "docs/ai.md",
    await createTempDirectory(),
    () => weir.url,
  );
  expect(await runNextBlock()).toContain("small-*: 100000 millionths for a million input_tokens");
  const [secret] = (await runNextBlock()).match(/^weir_\w+$/m);
  await weir.sendRequest(
    { secret },
    "/v1/chat/completions",
    createPostInit({ model: "small-1", messages: [] }),
  );
  expect(await runNextBlock()).toMatch(/19\.999994 of this month.*0\.000006 +small-1 .*tokens=14/s);
});

it("applies the README's policy and returns the documented 429 response", async () => {
  const weir = await startDeployment();
  onTestFinished(weir.stopServer);
  const readme = await readFile("README.md", "utf8");
  const [, policy] = /```yaml\n(.*?)```/s.exec(readme);
  expect(await createCliRunner(weir)("apply", await writeTempFile(policy))).toMatchObject({
    status: 0,
  });
  const customer = await weir.createCustomer("free");
  const { headers, text } = (await runConcurrently(21, () => weir.sendRequest(customer))).find(
    ({ status }) => status === 429,
  );
  expect(JSON.parse(text)).toMatchObject(JSON.parse(/^\{.*/m.exec(readme)[0]));
  expect(readme).toContain(`RateLimit-Policy: ${headers.get("RateLimit-Policy")}`);
});
