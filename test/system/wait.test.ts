import { expect, it, onTestFinished } from "vitest";
import { bundleTestWorker } from "../support/bundle.ts";
import { startDeployment } from "../support/deployment.ts";
import { runConcurrently } from "../support/requests.ts";

it("paces the take.wait calls of several isolates under one limit", async () => {
  const { script } = await bundleTestWorker("test/support/workers/paced-app.ts");
  const weir = await startDeployment({ script, isolates: 3, isStandaloneLimiter: true });
  onTestFinished(weir.stopServer);
  const waitForPermits = (count, timeoutMs) =>
    runConcurrently(count, async (index) =>
      (await fetch(`${weir.urls[index % 3]}/wait?ms=${timeoutMs}`)).json(),
    );
  const startedAt = Date.now();
  const results = await waitForPermits(6, 20_000);
  expect(results).toMatchObject(Array(6).fill({ admitted: true }));
  // A lower bound, which a slow machine cannot violate.
  const firstWindowResults = results.filter(({ grantedAt }) => grantedAt < startedAt + 1000);
  expect(firstWindowResults.length).toBeLessThanOrEqual(3);
  expect(await waitForPermits(3, 20)).toEqual(Array(3).fill({ error: "TimeoutError" }));
});
