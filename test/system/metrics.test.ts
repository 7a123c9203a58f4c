import { spawnSync } from "node:child_process";
import { expect, it, onTestFinished } from "vitest";
import { ADMIN_TOKEN, startDeployment } from "../support/deployment.ts";
import { createPrepaidCustomer, runSequentially } from "../support/requests.ts";

it.skipIf(spawnSync("promtool").error)("serves metrics that promtool accepts", async () => {
  const weir = await startDeployment();
  onTestFinished(weir.stopServer);
  const payer = await createPrepaidCustomer(weir.admin, { balance: 4 });
  await runSequentially(2, () => weir.sendRequest(payer, payer.path));
  await weir.sendRequest({ secret: "unknown" });
  const { text } = await weir.sendRequest({ secret: ADMIN_TOKEN }, "/_weir/v1/metrics");
  expect(text).toMatch(/reason="insufficient_balance"} 1.*le="\+Inf"} 1/s);
  const { status, stderr } = spawnSync("promtool", ["check", "metrics"], {
    input: text,
    encoding: "utf8",
  });
  expect([status, stderr]).toEqual([0, ""]);
});
