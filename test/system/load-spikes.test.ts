import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { bundleTestWorker } from "../support/bundle.ts";
import { startDeployment } from "../support/deployment.ts";
import { createLoadSpikeWorker, sendLoadSpike } from "../support/load-spike.ts";
import { createKey, runConcurrently, runSequentially } from "../support/requests.ts";

const createQuotaPlan = (limit, per = "key") => ({
  limits: [{ name: "quota", limit, period: "month", per }],
});

describe.each(["true", "false"])(
  "4,000 concurrent requests over three isolates, LEASES=%s",
  (LEASES) => {
    let weir;

    beforeAll(async () => {
      const [app, sender] = await runConcurrently(2, (index) =>
        bundleTestWorker(`test/support/workers/${["app", "surge"][index]}.ts`),
      );
      const otherWorkers = [createLoadSpikeWorker(sender.script, ["weir0", "weir1", "weir2"])];
      weir = await startDeployment({
        isolates: 3,
        settings: { LEASES },
        script: app.script,
        otherWorkers,
      });
    });
    afterAll(() => weir.stopServer());

    const getCountedUnits = async ({ orgId }) => {
      const [{ used, leased }] = (await weir.admin.call("getCounters", { id: orgId })).data;
      return used + leased;
    };
    /** The app has no matching route, so an admitted request returns 404. */
    const sendConcurrentRequests = (requestCount, ...keys) =>
      sendLoadSpike(
        weir.runtime,
        requestCount,
        keys.map(({ secret }) => secret),
      );

    it("admit exactly a warm key's quota", async () => {
      const customer = await weir.createCustomer(createQuotaPlan(1500));
      await runSequentially(30, (index) => weir.sendRequest(customer, "/v1/echo", {}, index));
      expect([
        await sendConcurrentRequests(4000, customer),
        await getCountedUnits(customer),
      ]).toEqual([{ 404: 1470, 429: 2530 }, 1500]);
    });

    it("leave the remainder of a larger organization quota available", async () => {
      const first = await weir.createCustomer(createQuotaPlan(5000, "org"));
      const keys = [
        first,
        ...(await runSequentially(49, () => createKey(weir.admin, first.orgId))),
      ];
      expect([
        await sendConcurrentRequests(4000, ...keys),
        await sendConcurrentRequests(1100, ...keys),
        await getCountedUnits(first),
      ]).toEqual([{ 404: 4000 }, { 404: 1000, 429: 100 }, 5000]);
    });
  },
);
