import { expect, it, onTestFinished } from "vitest";
import { createCliRunner } from "../support/cli.ts";
import { startDeployment } from "../support/deployment.ts";

it("explains, lists and follows requests", async () => {
  const gateway = await startDeployment();
  onTestFinished(() => gateway.stopServer());
  const runCli = createCliRunner(gateway);
  const sendRequest = async (path) =>
    (await fetch(new URL(path, gateway.url))).headers.get("X-Request-Id");
  const firstId = await sendRequest("/first");
  const following = runCli("requests", "--follow", "--json", "--status", "401", "--limit", "2");
  expect((await runCli("requests", firstId)).stdout).toContain("No API key was sent");
  expect((await runCli("requests", "--code", "unauthorized")).stdout).toContain(firstId);
  const secondId = await sendRequest("/second");
  const lines = (await following).stdout.trim().split("\n");
  expect(lines.map((line) => JSON.parse(line).id)).toEqual([firstId, secondId]);
  expect(await runCli("requests", firstId, "--follow")).toMatchObject({ status: 2 });
  expect(await runCli("requests", "req_1")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("no request"),
  });
});
