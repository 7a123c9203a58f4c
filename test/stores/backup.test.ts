import { evictDurableObject, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { existsSync } from "node:fs";
import { beforeEach, describe, expect, it } from "vitest";
import { LEDGER_COLUMNS } from "../../src/account/ledger-rows.ts";
import { ConnectionError } from "../../src/api/client.ts";
import { restoreBackup, saveBackup } from "../../src/cli/backup/transfer.ts";
import { advanceClock } from "../support/clock.ts";
import { mockNetwork, respondAsOrigin, SETTINGS, signJwt } from "../support/history.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import {
  createEndpoint,
  createIdempotentInit,
  createPrepaidCustomer,
  getStatuses,
  parseLimits,
  runSequentially,
  withClientAddress,
} from "../support/requests.ts";
import {
  createBackup,
  findInStores,
  resetStores,
  restoreCopy,
  runDueAlarms,
} from "../support/stores.ts";

beforeEach(resetStores);

const copyGateway = async ({ admin }) =>
  restoreCopy(await createBackup(admin), SETTINGS, respondAsOrigin);

/** Writes to an Account's storage directly, which is faster than thousands of requests. */
async function executeInAccount(payer, query) {
  await runInDurableObject(getAccountStub(payer), (_, { storage }) => void storage.sql.exec(query));
  await evictDurableObject(getAccountStub(payer));
}

const selectNumbers = (count) =>
  `WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${count})`;

describe("counts", () => {
  it("keeps a 7-day window, and the quotas of an address and of a JWT subject", async () => {
    mockNetwork();
    const source = createIsolate(SETTINGS);
    const weekly = await source.createCustomer({ limits: parseLimits("2/604800s") });
    const monthly = await source.createCustomer({
      limits: [{ name: "quota", limit: 2, period: "month" }],
    });
    const { path } = await createEndpoint(source.admin, { public_plan: monthly.planId });
    const subject = { secret: await signJwt(monthly.orgId, "subject") };
    const sendRequests = async (gateway) =>
      getStatuses([
        await gateway.sendRequest(weekly),
        await gateway.sendRequest(subject),
        await gateway.fetch(path, withClientAddress("192.0.2.1")),
      ]);
    expect(await sendRequests(source)).toEqual([200, 200, 200]);
    // A second backup depends on the object index that the first restore rebuilt.
    const copy = await copyGateway(await copyGateway(source));
    expect(await sendRequests(copy)).toEqual([200, 200, 200]);
    expect(await sendRequests(copy)).toEqual([429, 429, 429]);
  });

  it.each(["plan", "organization"])(
    "keeps a quota that an edit of the %s has just moved",
    async (edited) => {
      const source = createIsolate(SETTINGS);
      const quota = { name: "quota", limit: 3, period: "month" };
      const shared = { name: "shared", limit: 100, window_seconds: 60, per: "org" };
      const customer = await source.createCustomer({ limits: [quota, shared] });
      await runSequentially(2, () => source.sendRequest(customer));
      const plan = edited === "plan" ? customer.planId : "other";
      await source.admin.call("putPlan", { id: plan, body: { limits: [quota] } });
      await source.admin.call("patchOrg", { id: customer.orgId, body: { plan } });
      const copy = await copyGateway(source);
      expect(getStatuses(await runSequentially(2, () => copy.sendRequest(customer)))).toEqual([
        200, 429,
      ]);
    },
  );
});

describe("money", () => {
  it("replays a retry from before the backup, also for an organization with only JWTs", async () => {
    mockNetwork();
    const source = createIsolate(SETTINGS, respondAsOrigin);
    const payer = await createPrepaidCustomer(source.admin);
    const subject = {
      secret: await signJwt((await source.createCustomer("free")).orgId, "subject"),
    };
    const sendRequests = (gateway) =>
      runSequentially(2, async (index) => {
        const response = await gateway.sendRequest(
          [payer, subject][index],
          `${payer.path}?bytes=2500000`,
          createIdempotentInit("order"),
        );
        return [response.status, await response.text()];
      });
    const expected = await sendRequests(source);
    const copy = await copyGateway(source);
    expect(await sendRequests(copy)).toEqual(expected);
    expect(copy.originRequests).toEqual([]);
    expect(await copy.admin.call("getBalance", { id: payer.orgId })).toEqual({
      balance: 7,
      held: 0,
    });
  });

  it("sends no second balance.low, expires an open job on time, and accepts a repeated settlement", async () => {
    const receiver = mockNetwork();
    const source = createIsolate({}, respondAsOrigin);
    const payer = await createPrepaidCustomer(source.admin, {
      org: { auto_recharge: { threshold: 9, amount: 50 } },
    });
    const id = payer.orgId;
    const [settledHold, openHold] = await runSequentially(2, async () =>
      (await (await source.sendRequest(payer, `${payer.path}?job`)).text()).trim(),
    );
    const settlement = await payer.settleHold(settledHold, 2);
    await runDueAlarms();
    expect(receiver.webhooks.splice(0)).toMatchObject([{ type: "balance.low" }]);
    const [{ expires_at }] = (await source.admin.call("listHolds", { id })).data;

    const copy = await copyGateway(source);
    expect(
      await copy.admin.call("settleHold", { id, hold: settledHold, body: { amount: 2 } }),
    ).toEqual(settlement);
    expect((await copy.sendRequest(payer, payer.path)).status).toBe(200);
    await runDueAlarms();
    expect(receiver.webhooks).toEqual([]);

    await copyGateway(copy);
    advanceClock((Date.parse(expires_at) - Date.now()) / 1000);
    await runDueAlarms();
    expect(receiver.webhooks.filter(({ type }) => type === "hold.expired")).toMatchObject([
      { data: { hold: { id: openHold } } },
    ]);
  });

  it("keeps an undelivered balance.low whose alarm fires during the restore", async () => {
    const receiver = mockNetwork();
    const source = createIsolate();
    const payer = await createPrepaidCustomer(source.admin, {
      org: { auto_recharge: { threshold: 9, amount: 50 } },
    });
    await source.sendRequest(payer, payer.path);
    const path = await createBackup(source.admin);
    await runDueAlarms();
    const expected = receiver.webhooks.splice(0);
    expect(expected).toMatchObject([{ type: "balance.low" }]);

    await resetStores();
    const { admin } = createIsolate();
    const interceptOperation = async (name, input) => {
      if (input.body?.section === "plans") await runDueAlarms();
      return admin.call(name, input);
    };
    await restoreBackup({ call: interceptOperation }, path, "nearest");
    advanceClock(30);
    await runDueAlarms();
    expect(receiver.webhooks).toEqual(expected);
  });

  it("has usage equal to the ledger, with 12,000 charges unreported", async () => {
    const source = createIsolate();
    const payer = await createPrepaidCustomer(source.admin, { balance: 50_000 });
    await executeInAccount(
      payer,
      `${selectNumbers(12_000)} INSERT INTO ledger (id, at, kind, amount, balance, request_id, key_id, endpoint)
      SELECT n + 1, ${Date.now()}, 'charge', -3, 50000 - 3 * n, 'req_' || n, 'key', 'work' FROM numbers`,
    );
    const { admin } = await copyGateway(source);
    advanceClock(60);
    expect((await admin.call("getUsage", { query: { org: payer.orgId } })).totals.spend).toBe(
      36_000,
    );
    expect(await admin.call("getBalance", { id: payer.orgId })).toEqual({
      balance: 14_000,
      held: 0,
    });
  });

  it("reads an Account at one instant, although its holds take several pages", async () => {
    const source = createIsolate();
    const payer = await createPrepaidCustomer(source.admin, { balance: 50_000 });
    await executeInAccount(
      payer,
      `${selectNumbers(3000)} INSERT INTO holds SELECT printf('hold_%04d', n), 2, 'req_' || n, 'key', 'work',
      ${Date.now()}, ${Date.now() + 60_000}, 1, json_object('padding', printf('%900s', '')) FROM numbers`,
    );
    const path = await createBackup({
      async call(name, input) {
        if (input.query?.cursor?.includes("position")) await payer.settleHold("hold_3000", 1);
        return source.admin.call(name, input);
      },
    });
    expect(await payer.getTotals()).toEqual({ balance: 49_999, held: 5998 });
    const { admin } = await restoreCopy(path);
    const id = payer.orgId;
    expect(await admin.call("getBalance", { id })).toEqual({ balance: 50_000, held: 6000 });
    await admin.call("settleHold", { id, hold: "hold_3000", body: { amount: 1 } });
    expect(await admin.call("getBalance", { id })).toEqual({ balance: 49_999, held: 5998 });
  });

  it("writes nothing of a request whose ledger is inconsistent", async () => {
    const { admin } = createIsolate();
    const sendSection = (section, parts) =>
      admin.call("restoreBackup", { body: { backup_id: "test", section, parts } });
    const createEntry = (id, balance) => [
      id,
      0,
      "credit",
      5,
      balance,
      `payment ${id}`,
      ...Array(LEDGER_COLUMNS.length - 6).fill(null),
    ];
    const object = { name: "acme", org: "acme", location: null };
    await sendSection("start");
    await expect(
      sendSection("accounts", [
        {
          object,
          table: "ledger",
          columns: LEDGER_COLUMNS,
          rows: [createEntry(1, 5), createEntry(2, 11)],
        },
      ]),
    ).rejects.toThrow("inconsistent entry ids or balances");
    expect(await findInStores(["payment 1"])).toEqual([]);
  });
});

describe("weir backup", () => {
  const path = "/tmp/rejected.backup";

  it("fails, and writes no file, if a ledger is inconsistent", async () => {
    const { admin } = createIsolate();
    await executeInAccount(await createPrepaidCustomer(admin), "UPDATE ledger SET amount = 9");
    await expect(saveBackup(admin, path)).rejects.toThrow("has an entry with id 1 and balance");
    expect([path, `${path}.partial`].filter(existsSync)).toEqual([]);
  });

  it("fails if an organization's plan is deleted after the organization has been read", async () => {
    const gateway = createIsolate();
    const { orgId, planId } = await gateway.createCustomerWithLimits("1/1s");
    const interceptOperation = async (name, input) => {
      if (input.query?.section === "plans") {
        await gateway.admin.call("patchOrg", { id: orgId, body: { plan: "free" } });
        await gateway.admin.call("deletePlan", { id: planId });
      }
      return gateway.admin.call(name, input);
    };
    await expect(saveBackup({ call: interceptOperation }, path)).rejects.toThrow(
      `orgs.plan_id is "${planId}"`,
    );
  });
});

it("creates objects at their organization's location, or at the one that the operator must choose", async () => {
  const source = createIsolate();
  const located = await createPrepaidCustomer(source.admin, { org: { location: "apac" } });
  const unlocated = await createPrepaidCustomer(source.admin);
  const path = await createBackup(source.admin);
  await resetStores();
  const hints = {};
  const ACCOUNT = {
    getByName(name, options) {
      hints[name] ??= options?.locationHint ?? null;
      return env.ACCOUNT.getByName(name, options);
    },
  };
  const { admin } = createIsolate({ ACCOUNT });
  await expect(restoreBackup(admin, path, undefined)).rejects.toThrow("--location");
  expect(hints).toEqual({});
  await restoreBackup(admin, path, "weur");
  expect(hints).toEqual({ [located.orgId]: "apac", [unlocated.orgId]: "weur" });
});

it("completes a restore when the response to one of its requests is lost", async () => {
  const source = createIsolate();
  const { orgId: id } = await createPrepaidCustomer(source.admin);
  const path = await createBackup(source.admin);
  await resetStores();
  const { admin } = createIsolate();
  let attemptCount = 0;
  async function dropFirstResponse(name, input) {
    const result = await admin.call(name, input);
    if (input.body?.section === "accounts" && ++attemptCount === 1) throw new ConnectionError();
    return result;
  }
  await restoreBackup({ call: dropFirstResponse }, path, "nearest");
  expect(attemptCount).toBe(2);
  expect(await admin.call("getBalance", { id })).toEqual({ balance: 10, held: 0 });
});
