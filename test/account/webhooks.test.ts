import { evictDurableObject, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { Webhook } from "standardwebhooks";
import { describe, expect, it, vi } from "vitest";
import { readSettings } from "../../src/settings/settings.ts";
import { LimitWebhooks } from "../../src/webhooks/object/limit-webhooks.ts";
import { Outbox } from "../../src/webhooks/object/outbox.ts";
import { setClock } from "../support/clock.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { createKey, createPrepaidCustomer, runSequentially } from "../support/requests.ts";

/**
 * Mocks the webhook receiver. `runAlarmAt(seconds)` sets the clock, runs the alarm of `stub` and returns
 * the accepted events.
 */
function mockWebhookReceiver(stub) {
  const receiver = { status: 200, attempts: [], accepted: [] };
  vi.spyOn(globalThis, "fetch").mockImplementation(async (_url, { headers, body }) => {
    receiver.attempts.push(headers["webhook-id"]);
    if (receiver.status === 200) receiver.accepted.push(JSON.parse(body));
    return new Response(null, { status: receiver.status });
  });
  receiver.runAlarmAt = async (seconds) => {
    setClock(seconds);
    await runDurableObjectAlarm(stub);
    return receiver.accepted;
  };
  return receiver;
}

async function createFixture(options, origin) {
  const gateway = createIsolate({}, origin);
  const payer = await createPrepaidCustomer(gateway.admin, options);
  return {
    gateway,
    payer,
    receiver: mockWebhookReceiver(getAccountStub(payer)),
    sendRequest: () => gateway.sendRequest(payer, payer.path),
  };
}

const createRechargeOptions = (threshold) => ({
  org: { auto_recharge: { threshold, amount: 50 } },
});

describe("balance.low", () => {
  it("is sent once below the threshold, resent after the cooldown, and stops after a credit", async () => {
    const { payer, receiver, sendRequest } = await createFixture(createRechargeOptions(5));
    await sendRequest();
    expect(await receiver.runAlarmAt(0)).toEqual([]);
    await runSequentially(3, sendRequest);
    expect(await receiver.runAlarmAt(3599)).toMatchObject([
      { type: "balance.low", data: { org: payer.orgId, threshold: 5, amount: 50 } },
    ]);
    expect(await receiver.runAlarmAt(3600)).toHaveLength(2);
    await payer.addCredit(5);
    expect(await receiver.runAlarmAt(7200)).toHaveLength(2);
    await sendRequest();
    expect(await receiver.runAlarmAt(7201)).toHaveLength(3);
  });

  it("is never sent for a suspended organization", async () => {
    const { gateway, payer, receiver } = await createFixture(createRechargeOptions(5));
    await gateway.admin.call("patchOrg", { id: payer.orgId, body: { status: "suspended" } });
    await payer.addCredit(-10);
    expect(await receiver.runAlarmAt(7200)).toEqual([]);
    await gateway.admin.call("patchOrg", { id: payer.orgId, body: { status: "active" } });
    expect(await receiver.runAlarmAt(7201)).toHaveLength(1);
  });

  it("is cancelled if the organization is suspended through SQL before delivery", async () => {
    const { payer, receiver, sendRequest } = await createFixture(createRechargeOptions(9));
    await sendRequest();
    await env.DB.prepare("UPDATE orgs SET status = 'suspended' WHERE id = ?")
      .bind(payer.orgId)
      .run();
    expect(await receiver.runAlarmAt(1)).toEqual([]);
  });

  it("is sent when a request is rejected, even above the threshold", async () => {
    const { receiver, sendRequest } = await createFixture({
      ...createRechargeOptions(1),
      balance: 2,
    });
    await runSequentially(3, sendRequest);
    expect(await receiver.runAlarmAt(0)).toHaveLength(1);
  });

  it("is retried across restarts with the same id, without queuing duplicates", async () => {
    const { payer, receiver, sendRequest } = await createFixture(createRechargeOptions(9));
    receiver.status = 500;
    await sendRequest();
    for (const seconds of [0, 1, 2, 4000, 8000]) {
      await receiver.runAlarmAt(seconds);
      await evictDurableObject(getAccountStub(payer));
    }
    receiver.status = 200;
    expect(await receiver.runAlarmAt(9000)).toHaveLength(1);
    expect([receiver.attempts.length, new Set(receiver.attempts).size]).toEqual([5, 1]);
  });

  it("is resent if the balance drops again between a credit and the acknowledgement", async () => {
    const { payer, receiver, sendRequest } = await createFixture(createRechargeOptions(9));
    receiver.status = 500;
    await sendRequest();
    await receiver.runAlarmAt(0);
    await payer.addCredit(3);
    await sendRequest();
    for (const seconds of [2, 7]) await receiver.runAlarmAt(seconds);
    receiver.status = 200;
    expect([(await receiver.runAlarmAt(12)).length, new Set(receiver.attempts).size]).toEqual([
      1, 1,
    ]);
    expect([(await receiver.runAlarmAt(17)).length, new Set(receiver.attempts).size]).toEqual([
      2, 2,
    ]);
    expect(await receiver.runAlarmAt(3600)).toHaveLength(2);
  });

  it("stops when auto-recharge is disabled through SQL, without a further request", async () => {
    const { payer, receiver, sendRequest } = await createFixture(createRechargeOptions(9));
    await sendRequest();
    await receiver.runAlarmAt(0);
    await env.DB.prepare(
      "UPDATE orgs SET recharge_threshold = NULL, recharge_amount = NULL WHERE id = ?",
    )
      .bind(payer.orgId)
      .run();
    expect(await receiver.runAlarmAt(3600)).toHaveLength(1);
  });
});

it("hold.expired is sent for a job that was never settled", async () => {
  const { gateway, receiver, sendRequest } = await createFixture(
    {},
    () => new Response(null, { status: 202 }),
  );
  await sendRequest();
  expect(await receiver.runAlarmAt(86_399)).toEqual([]);
  const id = gateway.originRequests[0].headers.get("Weir-Hold-Id");
  expect(await receiver.runAlarmAt(86_400)).toMatchObject([
    { type: "hold.expired", data: { hold: { id, amount: 3 } } },
  ]);
});

it("limit.reached is sent once per hour per organization and limit, across keys and isolates", async () => {
  const gateways = [createIsolate(), createIsolate()];
  const first = await gateways[0].createCustomerWithLimits("1/86400s");
  const keys = [first, await createKey(gateways[0].admin, first.orgId)];
  const receiver = mockWebhookReceiver(env.NOTIFIER.getByName(first.orgId));
  async function exceedLimitAt(seconds) {
    setClock(seconds);
    await runSequentially(6, (index) => gateways[index % 2].sendRequest(keys[index % 2]));
    await Promise.all(gateways.map((gateway) => gateway.waitForBackgroundTasks()));
    return receiver.runAlarmAt(seconds);
  }
  expect(await exceedLimitAt(0)).toMatchObject([
    { type: "limit.reached", data: { org: first.orgId, limit: "limit0" } },
  ]);
  expect(await exceedLimitAt(3599)).toHaveLength(1);
  expect(await exceedLimitAt(3600)).toHaveLength(2);
});

it.each([
  [503, { "Retry-After": "600" }, [1, 1, 2]],
  [410, {}, [1, 1, 1]],
])("honours receiver status %i with headers %j", async (status, headers, attempts) => {
  const { receiver, sendRequest } = await createFixture(createRechargeOptions(9));
  vi.spyOn(console, "error").mockImplementation(() => {});
  const fetchSpy = vi
    .spyOn(globalThis, "fetch")
    .mockImplementation(async () => new Response(null, { status, headers }));
  await sendRequest();
  expect(
    await runSequentially(3, (index) =>
      receiver.runAlarmAt([0, 599, 600][index]).then(() => fetchSpy.mock.calls.length),
    ),
  ).toEqual(attempts);
  expect(fetchSpy.mock.calls[0][1].headers["User-Agent"]).toContain("Weir");
});

it("quota.threshold is sent once per threshold and period", async () => {
  const gateways = [createIsolate(), createIsolate()];
  const quota = { name: "daily", limit: 10, period: "day", per: "org", alert_at: [0.8, 1] };
  const customer = await gateways[0].createCustomerWithLimits(quota);
  const receiver = mockWebhookReceiver(env.NOTIFIER.getByName(customer.orgId));
  async function collectAlertThresholds(requestCount, seconds) {
    setClock(seconds);
    await runSequentially(requestCount, (index) => gateways[index % 2].sendRequest(customer));
    await Promise.all(gateways.map((gateway) => gateway.waitForBackgroundTasks()));
    const thresholdEvents = (await receiver.runAlarmAt(seconds)).filter(
      ({ type }) => type === "quota.threshold",
    );
    return thresholdEvents.map(({ data }) => data.share);
  }
  expect(await collectAlertThresholds(7, 0)).toEqual([]);
  expect(await collectAlertThresholds(2, 10)).toEqual([0.8]);
  expect(await collectAlertThresholds(5, 20)).toEqual([0.8, 1]);
  expect(await collectAlertThresholds(8, 86_400)).toEqual([0.8, 1, 0.8]);
});

it("reschedules a failed alarm, so that its webhook is still delivered", async () => {
  const { payer, receiver, sendRequest } = await createFixture(createRechargeOptions(9));
  const errorSpy = vi.spyOn(console, "error").mockImplementation(() => {});
  await sendRequest();
  vi.spyOn(Outbox.prototype, "sendDueMessages").mockRejectedValueOnce(new Error("storage failed"));
  expect(await receiver.runAlarmAt(86_400)).toEqual([]);
  expect(JSON.parse(errorSpy.mock.calls[0][0]).event).toBe("alarm_failed");
  const alarmTime = await runInDurableObject(getAccountStub(payer), (_, state) =>
    state.storage.getAlarm(),
  );
  expect(alarmTime - Date.now()).toBe(60_000);
  expect(await receiver.runAlarmAt(86_460)).toHaveLength(1);
});

it("signs with both secrets during a rotation", async () => {
  const secrets = ["A", "B"].map((letter) => `whsec_${letter.repeat(32)}`);
  const { webhook } = readSettings({ ...env, WEBHOOK_SECRET: secrets.join(", ") });
  const fetchSpy = vi.spyOn(globalThis, "fetch").mockImplementation(async () => new Response());
  await runInDurableObject(env.NOTIFIER.getByName("rotation"), (_, state) =>
    new LimitWebhooks(state.storage, { scheduleAlarm() {} }, webhook).notifyLimitReached({
      org: "rotation",
      key: "k",
      endpoint: "e",
      limit: "l",
    }),
  );
  await runInDurableObject(env.NOTIFIER.getByName("rotation"), (_, state) =>
    new LimitWebhooks(state.storage, { scheduleAlarm() {} }, webhook).runScheduledTasks(),
  );
  const [[, { headers, body }]] = fetchSpy.mock.calls;
  for (const secret of secrets)
    expect(new Webhook(secret).verify(body, headers).type).toBe("limit.reached");
});
