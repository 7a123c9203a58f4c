import { expect, it } from "vitest";
import { createIsolate } from "../support/isolate.ts";
import { createMetered, createTokenLimit } from "../support/requests.ts";

const ORIGIN_SECRET = "origin-secret-of-the-settlement-test";

async function startRequest(createResponse) {
  const gateway = createIsolate({ ORIGIN_SECRET }, createResponse);
  const customer = await createMetered(gateway.admin, {
    endpoint: { meter: "origin", reserve: { rows: 100 } },
    price: { per_million: { rows: 1e6 } },
    limits: [createTokenLimit(1000, "rows")],
  });
  const response = await gateway.sendRequest(customer, customer.path);
  const hold = gateway.originRequests[0].headers.get("Weir-Hold-Id");
  return { gateway, customer, response, hold };
}

it("settles a metered job by usage, and not by amount", async () => {
  const { gateway, customer, hold } = await startRequest(() => new Response(null, { status: 202 }));
  await expect(customer.settleHold(hold, { amount: 30 })).rejects.toThrow("send usage");
  await customer.settleHold(hold, { usage: { rows: 30 } });
  await gateway.waitForBackgroundTasks();
  expect(await customer.getState()).toMatchObject({ charged: 30, rows: 30, reserved: 0 });
});

it("lets only the origin settle a running stream", async () => {
  let controller;
  const { gateway, customer, response, hold } = await startRequest(() => {
    const body = new ReadableStream({ start: (created) => (controller = created) });
    controller.enqueue(new TextEncoder().encode("first part"));
    return new Response(body, { headers: { "Weir-Usage": "later" } });
  });
  for (const body of [{ amount: 0 }, { amount: 5 }, { usage: { rows: 5 } }])
    await expect(customer.settleHold(hold, body)).rejects.toThrow("running metered request");
  await gateway
    .createAdminClient(ORIGIN_SECRET)
    .call("settleHold", { id: customer.orgId, hold, body: { usage: { rows: 30 } } });
  controller.close();
  await response.text();
  await gateway.waitForBackgroundTasks();
  expect(await customer.getState()).toMatchObject({ charged: 30, held: 0, rows: 30, reserved: 0 });
});
