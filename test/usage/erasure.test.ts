import { evictDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { getUsageStore, sendUsage } from "../../src/usage/object/collector.ts";
import { advanceClock } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";
import { createKey, createMetered, createPostInit } from "../support/requests.ts";
import { eraseOrg } from "../support/stores.ts";
import {
  createOpenResponse,
  createUsageRow,
  getUsageTotals,
  serializeService,
} from "../support/usage.ts";

const createOrg = ({ admin }, id) => admin.call("putOrg", { id, body: { plan: "free" } });

it.each([false, true])(
  "anonymizes a stream that ends an hour after erasure (id reused: %s)",
  async (isReused) => {
    const { response, controller } = createOpenResponse(
      'data: {"usage":{"prompt_tokens":7,"completion_tokens":2}}\n\n',
    );
    const [gateway, lateIsolate] = [createIsolate(), createIsolate({}, () => response)];
    const customer = await createMetered(gateway.admin, { endpoint: { meter: "openai" } });
    const { orgId, keyId, path } = customer;
    const reading = (
      await lateIsolate.sendRequest(customer, path, createPostInit({ messages: [] }))
    ).text();
    const alias = await eraseOrg(gateway, orgId);
    if (isReused) {
      await createOrg(gateway, orgId);
      await gateway.sendRequest(await createKey(gateway.admin, orgId));
    }
    advanceClock(3600);
    await evictDurableObject(env.NOTIFIER.getByName("(usage)"));
    controller.close();
    await reading;
    await Promise.all([gateway.waitForBackgroundTasks(), lateIsolate.waitForBackgroundTasks()]);
    const storage = await serializeService("(usage)");
    expect([storage.includes(orgId), storage.includes(keyId)]).toEqual([isReused, false]);
    expect(await getUsageTotals(gateway, { org: alias })).toMatchObject({
      admitted: 1,
      units: { tokens: 9 },
    });
    const { admitted, units } = await getUsageTotals(gateway, { org: orgId });
    expect([admitted, units]).toEqual([Number(isReused), undefined]);
  },
);

it("separates a JWT subject's requests from before and after its organization is recreated", async () => {
  const gateway = createIsolate();
  const started_at = Date.now() / 1000;
  await createOrg(gateway, "recreated");
  const alias = await eraseOrg(gateway, "recreated");
  await createOrg(gateway, "recreated");
  advanceClock(1);
  const rows = [
    createUsageRow("recreated", "jwt_1", { started_at }),
    createUsageRow("recreated", "jwt_1", { admitted: 10 }),
    createUsageRow("recreated", "key_deleted", { admitted: 100 }),
  ];
  await sendUsage(env.NOTIFIER, { sender: "isolate", position: 1, rows });
  expect((await getUsageTotals(gateway, { org: alias })).admitted).toBe(101);
  expect((await getUsageTotals(gateway, { org: "recreated" })).admitted).toBe(10);
});

it("counts a deleted ledger's late batches once, and a new ledger's from its start", async () => {
  const gateway = createIsolate();
  const sendSpend = (position, spend) =>
    sendUsage(env.NOTIFIER, {
      sender: "ledger/payer",
      position,
      rows: [createUsageRow("payer", "jwt_1", { spend })],
    });
  await sendSpend(50, 1);
  await getUsageStore(env.NOTIFIER).anonymizeOrg("payer", "erased-1");
  advanceClock(1);
  await sendSpend(50, 1);
  await sendSpend(51, 10);
  expect(await serializeService("(usage)")).not.toContain("payer");
  await createOrg(gateway, "payer");
  await sendSpend(1, 100);
  expect((await getUsageTotals(gateway, { org: "erased-1" })).spend).toBe(11);
  expect((await getUsageTotals(gateway, { org: "payer" })).spend).toBe(100);
});
