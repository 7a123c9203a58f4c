import { evictDurableObject, listDurableObjectIds, runDurableObjectAlarm } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { describe, expect, it } from "vitest";
import { computeSha256 } from "../../src/runtime/secrets.ts";
import { advanceClock, setClock } from "../support/clock.ts";
import { interceptObjectCalls } from "../support/intercept.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import {
  countByStatus,
  createIdempotentInit,
  createPrepaidCustomer,
  parseRateLimitHeaders,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

const MIDNIGHT_SECONDS = 12 * 3600;

async function createFixture(origin, options, settings) {
  const gateway = createIsolate(settings, origin);
  const payer = await createPrepaidCustomer(gateway.admin, options);
  const sendRequest = (init) => gateway.sendRequest(payer, payer.path, init);
  const getLastHoldId = () => gateway.originRequests.at(-1).headers.get("Weir-Hold-Id");
  return { gateway, payer, sendRequest, getLastHoldId };
}

const createStaticOrigin = (status, headers) => () => new Response(null, { status, headers });

it.each([
  [200, undefined, 7, 0],
  [204, undefined, 7, 0],
  [202, undefined, 10, 3],
  [302, undefined, 10, 0],
  [400, undefined, 10, 0],
  [500, undefined, 10, 0],
  [200, "1", 9, 0],
  [200, "0", 10, 0],
  [202, "2", 8, 0],
  [500, "2", 8, 0],
  [200, "99", 7, 0],
  [200, "-1", 7, 0],
  [500, "1.5", 10, 0],
])(
  "status %i with Weir-Charge %s results in a balance of %i with %i held",
  async (status, charge, balance, held) => {
    const { payer, sendRequest } = await createFixture(
      createStaticOrigin(status, charge ? { "Weir-Charge": charge } : {}),
    );
    const response = await sendRequest();
    expect([response.status, response.headers.has("Weir-Charge")]).toEqual([status, false]);
    expect(await payer.getTotals()).toEqual({ balance, held });
  },
);

it("charges nothing when the origin is unavailable", async () => {
  const { payer, sendRequest } = await createFixture(() => Promise.reject(new Error("down")));
  expect([(await sendRequest()).status, await payer.getTotals()]).toEqual([
    502,
    { balance: 10, held: 0 },
  ]);
});

it("reports amount_needed, counts the rejected request, and records the request id of each charge", async () => {
  const { gateway, payer, sendRequest } = await createFixture(undefined, { balance: 4 });
  const [paid, rejected] = await runSequentially(2, () => sendRequest());
  expect(await rejected.json()).toMatchObject({
    status: 402,
    code: "insufficient_balance",
    amount_needed: 2,
  });
  expect([parseRateLimitHeaders(rejected).remaining, gateway.originRequests.length]).toEqual([
    9998, 1,
  ]);
  const request_id = paid.headers.get("X-Request-Id");
  const { data } = await gateway.admin.call("listLedger", {
    id: payer.orgId,
    query: { request_id },
  });
  expect(data).toMatchObject([
    { kind: "charge", amount: -3, balance: 1, key: payer.keyId, endpoint: payer.endpointId },
  ]);
});

it("returns 404 for an unlisted path on a plan with prices", async () => {
  const { gateway, payer } = await createFixture();
  expect((await gateway.sendRequest(payer, "/unlisted")).status).toBe(404);
});

it("creates no Account object for an unpriced, non-idempotent request", async () => {
  const gateway = createIsolate();
  const initialObjectCount = (await listDurableObjectIds(env.ACCOUNT)).length;
  const customer = await gateway.createCustomer("payg");
  await gateway.sendRequest(customer, "/v1/search", {
    headers: { "Idempotency-Key": "ignored on a GET" },
  });
  expect((await listDurableObjectIds(env.ACCOUNT)).length).toBe(initialObjectCount);
});

it("makes two Account RPCs for a priced request with an Idempotency-Key", async () => {
  const calledMethods = [];
  const ACCOUNT = interceptObjectCalls(
    env.ACCOUNT,
    (invoke, method) => calledMethods.push(method) && invoke(),
  );
  const { sendRequest } = await createFixture(undefined, {}, { ACCOUNT });
  await sendRequest(createIdempotentInit("once"));
  expect(calledMethods).toEqual(["applyCredit", "applyV2", "applyV2"]);
});

describe("credits", () => {
  it("are idempotent by reference and cannot debit held funds", async () => {
    const { payer, sendRequest } = await createFixture(createStaticOrigin(202), {
      balance: 0,
    });
    expect(await payer.addCredit(5, "invoice 1")).toEqual({ balance: 5, held: 0, repeated: false });
    expect(await payer.addCredit(5, "invoice 1")).toEqual({ balance: 5, held: 0, repeated: true });
    await expect(payer.addCredit(6, "invoice 1")).rejects.toThrow("already used");
    await sendRequest();
    await expect(payer.addCredit(-3)).rejects.toThrow("(2 millionths) that is not on hold");
    expect(await payer.addCredit(-2)).toMatchObject({ balance: 3, held: 3 });
    expect((await payer.listLedger()).map(({ kind }) => kind)).toEqual(["adjustment", "credit"]);
  });

  it("are rejected where the balance would lose integer precision", async () => {
    const { payer } = await createFixture(undefined, { balance: 0 });
    await runSequentially(9, () => payer.addCredit(1e15));
    await expect(payer.addCredit(1)).rejects.toThrow("(9000000000000000 millionths)");
    await expect(payer.addCredit(0.5)).rejects.toThrow("an integer");
  });

  it("prevent deletion of the organization", async () => {
    const { gateway, payer } = await createFixture();
    await gateway.admin.call("revokeKey", { id: payer.keyId });
    await expect(gateway.admin.call("deleteOrg", { id: payer.orgId })).rejects.toThrow(
      "balance of 0.00001 (10 millionths)",
    );
  });
});

describe("a daily cap", () => {
  it("of 0 rejects every priced request", async () => {
    const { sendRequest } = await createFixture(undefined, { key: { daily_cap: 0 } });
    expect(await (await sendRequest()).json()).toMatchObject({
      code: "key_daily_cap_reached",
      amount_needed: 3,
    });
  });

  it("resets at midnight and is not increased by releasing a hold from the previous day", async () => {
    const { payer, sendRequest, getLastHoldId } = await createFixture(createStaticOrigin(202), {
      balance: 100,
      key: { daily_cap: 4 },
    });
    setClock(MIDNIGHT_SECONDS - 1);
    expect((await sendRequest()).status).toBe(202);
    const previousDayHoldId = getLastHoldId();
    expect(await (await sendRequest()).json()).toMatchObject({
      code: "key_daily_cap_reached",
      amount_needed: 2,
    });
    setClock(MIDNIGHT_SECONDS);
    expect((await sendRequest()).status).toBe(202);
    await payer.settleHold(previousDayHoldId, 0);
    expect((await sendRequest()).status).toBe(402);
    await payer.settleHold(getLastHoldId(), 1);
    expect((await sendRequest()).status).toBe(202);
  });
});

describe("a 202 job", () => {
  it("is settled once, by an origin with no admin token", async () => {
    const { gateway, payer, sendRequest, getLastHoldId } = await createFixture(
      createStaticOrigin(202),
    );
    await sendRequest();
    const originClient = gateway.createAdminClient(env.ORIGIN_SECRET);
    const settleHold = (amount, id = payer.orgId) =>
      originClient.call("settleHold", { id, hold: getLastHoldId(), body: { amount } });
    const otherCustomer = await createPrepaidCustomer(gateway.admin);
    await expect(settleHold(2, otherCustomer.orgId)).rejects.toMatchObject({ code: "not_found" });
    await expect(settleHold(4)).rejects.toThrow("at most the 0.000003 (3 millionths)");
    for (const _ of [1, 2])
      expect(await settleHold(2)).toMatchObject({ status: "settled", charged: 2 });
    await expect(settleHold(1)).rejects.toThrow("already settled");
    expect(await payer.getTotals()).toEqual({ balance: 8, held: 0 });
    await expect(originClient.call("getBalance", { id: payer.orgId })).rejects.toMatchObject({
      status: 403,
    });
  });

  it.each([202, 200])("can be settled before the %i response arrives", async (status) => {
    const { payer, sendRequest } = await createFixture(async (request) => {
      await payer.settleHold(request.headers.get("Weir-Hold-Id"), 2);
      return new Response(null, { status });
    });
    await sendRequest();
    expect(await payer.getTotals()).toEqual({ balance: 8, held: 0 });
  });

  it("is charged after expiry only if the balance is sufficient", async () => {
    const { payer, sendRequest, getLastHoldId } = await createFixture(createStaticOrigin(202));
    await sendRequest();
    advanceClock(86_399);
    expect(await payer.getTotals()).toEqual({ balance: 10, held: 3 });
    advanceClock(1);
    await payer.addCredit(-8);
    await expect(payer.settleHold(getLastHoldId(), 3)).rejects.toMatchObject({
      code: "insufficient_balance",
    });
    await payer.addCredit(1);
    await payer.settleHold(getLastHoldId(), 3);
    expect(await payer.getTotals()).toEqual({ balance: 0, held: 0 });
  });
});

it("releases the hold and stops returning 409 after the request's Worker terminates", async () => {
  const originReached = Promise.withResolvers();
  const { gateway, payer, sendRequest } = await createFixture(
    () => new Promise(() => originReached.resolve()),
  );
  void sendRequest(createIdempotentInit("terminated"));
  await originReached.promise;
  await evictDurableObject(getAccountStub(payer));
  const retryRequest = async () =>
    (await (await sendRequest(createIdempotentInit("terminated"))).json()).code;
  setClock(25);
  expect([await retryRequest(), await payer.getTotals()]).toEqual([
    "idempotency_in_progress",
    { balance: 10, held: 3 },
  ]);
  setClock(27);
  await runDurableObjectAlarm(getAccountStub(payer));
  expect([await retryRequest(), await payer.getTotals()]).toEqual([
    "idempotency_not_replayable",
    { balance: 10, held: 0 },
  ]);
  expect(gateway.originRequests.length).toBe(1);
});

it("caps a late charge at the available balance and records the uncollected amount", async () => {
  const [originReached, originResponse] = [Promise.withResolvers(), Promise.withResolvers()];
  const { payer, sendRequest } = await createFixture(
    () => originReached.resolve() ?? originResponse.promise,
  );
  const pendingResponse = sendRequest();
  await originReached.promise;
  setClock(30);
  await payer.addCredit(-9);
  originResponse.resolve(new Response("late"));
  expect((await pendingResponse).status).toBe(200);
  expect((await payer.listLedger())[0]).toMatchObject({
    kind: "charge",
    amount: -1,
    uncollected: 2,
    balance: 0,
  });
});

it("reports an imported balance and charges against it", async () => {
  const { gateway, payer } = await createFixture();
  const { admin } = gateway;
  const [id, secret] = ["imported", "an imported key"];
  await admin.call("importCustomers", {
    body: {
      rows: [
        { org: id, plan: payer.planId, balance: 5, key: { sha256: await computeSha256(secret) } },
      ],
    },
  });
  const getBalanceAndLedger = async () => [
    (await admin.call("getBalance", { id })).balance,
    (await admin.call("listLedger", { id })).data.map(({ amount }) => amount),
  ];
  expect(await getBalanceAndLedger()).toEqual([5, [5]]);
  await gateway.sendRequest({ secret }, payer.path);
  expect(await getBalanceAndLedger()).toEqual([2, [-3, 5]]);
});

it("reads a balance whose D1 row is missing and rejects deletion of its organization", async () => {
  const { gateway, payer } = await createFixture();
  await gateway.admin.call("revokeKey", { id: payer.keyId });
  await runDurableObjectAlarm(getAccountStub(payer));
  const { meta } = await env.DB.prepare("DELETE FROM balances WHERE org_id = ?")
    .bind(payer.orgId)
    .run();
  expect([meta.changes, await payer.getTotals()]).toEqual([1, { balance: 10, held: 0 }]);
  await expect(gateway.admin.call("deleteOrg", { id: payer.orgId })).rejects.toThrow(
    "has a ledger",
  );
});

it("batches a burst of Account operations and spends the balance exactly", async () => {
  let accountRpcCount = 0;
  const ACCOUNT = interceptObjectCalls(env.ACCOUNT, (invoke) => ++accountRpcCount && invoke());
  const { payer, sendRequest } = await createFixture(undefined, { balance: 900 }, { ACCOUNT });
  const responses = await runConcurrently(400, (index) =>
    sendRequest(createIdempotentInit(`key ${index}`)),
  );
  expect([countByStatus(responses), await payer.getTotals()]).toEqual([
    { 200: 300, 402: 100 },
    { balance: 0, held: 0 },
  ]);
  expect(accountRpcCount).toBeLessThan(100);
});

it("fails only the invalid operation in a batch", async () => {
  const { payer } = await createFixture();
  const accountConfig = { id: payer.orgId, recharge: null, openingBalance: null };
  const createReserveOperation = (name) => ({
    reserve: {
      requestId: `req_${name}`,
      timeoutMs: 1000,
      price: { holdId: `hold_${name}_x`, amount: 3, keyId: "k", endpoint: "e", dailyCap: null },
    },
  });
  const invalidOperation = { commit: { requestId: "req_a", hold: { id: "hold_a_x", charge: -1 } } };
  const results = await getAccountStub(payer).applyV2(
    accountConfig,
    [createReserveOperation("a"), invalidOperation, createReserveOperation("b")],
    1,
  );
  expect(results.map((result) => result.reserved?.step ?? result.error)).toEqual([
    "run",
    expect.stringContaining("must be a non-negative safe integer"),
    "run",
  ]);
  expect(await payer.getTotals()).toEqual({ balance: 10, held: 6 });
});
