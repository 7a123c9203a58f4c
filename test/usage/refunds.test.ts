import { runDurableObjectAlarm } from "cloudflare:test";
import { expect, it } from "vitest";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { createPrepaidCustomer } from "../support/requests.ts";
import { createOpenResponse, getUsageTotals, scrapeMetrics } from "../support/usage.ts";

it("counts a refund separately, so that weir_spend_total never decreases", async () => {
  const { response, controller } = createOpenResponse("first part");
  const gateway = createIsolate({}, () => response);
  const payer = await createPrepaidCustomer(gateway.admin);
  async function getCounters() {
    await runDurableObjectAlarm(getAccountStub(payer));
    const metrics = await scrapeMetrics(gateway, payer.endpointId);
    return [metrics["weir_spend_total{}"], metrics["weir_refunds_total{}"]];
  }
  const reading = (await gateway.sendRequest(payer, payer.path)).text().catch(() => {});
  expect(await getCounters()).toEqual([0.000003, 0]);
  controller.error(new Error("The origin disconnected."));
  await reading;
  await gateway.waitForBackgroundTasks();
  expect(await getCounters()).toEqual([0.000003, 0.000003]);
  // The report compacts the journal, so the next scrape reads the stored totals.
  expect((await getUsageTotals(gateway, { org: payer.orgId })).spend).toBe(0);
  expect(await getCounters()).toEqual([0.000003, 0.000003]);
});
