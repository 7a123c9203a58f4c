import { expect, it, onTestFinished } from "vitest";
import { createCliRunner } from "../support/cli.ts";
import { startDeployment } from "../support/deployment.ts";
import { createMetered } from "../support/requests.ts";

it("lists statements, and exports their lines as CSV", async () => {
  const gateway = await startDeployment();
  onTestFinished(() => gateway.stopServer());
  const runCli = createCliRunner(gateway);
  const { orgId, endpointId, path, secret } = await createMetered(gateway.admin, {
    price: 1_500_000,
    balance: 1_000_000,
    credit_limit: 10_000_000,
  });
  const { secret: token } = await gateway.admin.call("createToken", {
    body: { name: "server", role: "service" },
  });
  expect((await runCli("statements", orgId, "--lines")).stdout).toContain("No charges found.");
  for (let index = 0; index < 2; index++)
    await fetch(new URL("/_weir/v1/check", gateway.url), {
      method: "POST",
      headers: { Authorization: `Bearer ${token}` },
      body: JSON.stringify({ key: secret, method: "GET", path }),
    });
  expect((await runCli("statements", orgId)).stdout).toMatch(
    /1 +open +\S+ +\S+ +3\.00 +0\.00 +1\.00 +2\.00 +0\.00/,
  );
  const { stdout } = await runCli("statements", orgId, "--lines", "--csv");
  expect(
    stdout
      .trim()
      .split(/\r?\n/)
      .slice(1)
      .map((line) => line.split(",").slice(3)),
  ).toEqual([[endpointId, "2", "0", "3.00", "0.00"]]);
  expect(await runCli("statements", "missing")).toMatchObject({ status: 1 });
});
