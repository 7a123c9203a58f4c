import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { restoreBackup } from "../../src/cli/backup/transfer.ts";
import { createCliRunner, writeTempFile } from "../support/cli.ts";
import { createTempDirectory, startDeployment } from "../support/deployment.ts";
import { createIdempotentInit, createMetered, runSequentially } from "../support/requests.ts";

/** Low enough that most entries of a restored ledger are in its archive. */
const settings = { LEDGER_ENTRIES_AT_HAND: "3" };

let source;
let customer;
let path;
let holdId;

beforeAll(async () => {
  source = await startDeployment({
    settings,
    origin({ url, headers }, response) {
      if (url.endsWith("?job")) holdId = headers["weir-hold-id"];
      response.writeHead(url.endsWith("?job") ? 202 : 200).end("a reply");
    },
  });
  customer = await createMetered(source.admin, {
    price: 3,
    allowance: 4,
    limits: [{ name: "quota", limit: 1000, period: "month" }],
    org: {
      name: "Initech\u2028Europe\u2029",
      metadata: { contact: "billing desk" },
      overrides: [{ name: "quota", limit: 900 }],
    },
  });
  await runSequentially(12, (index) =>
    source.sendRequest(customer, customer.path, createIdempotentInit(`key ${index}`)),
  );
  await source.sendRequest(customer, `${customer.path}?job`);
  // Reading the counters releases the lease, which a backup would otherwise count as fully used.
  await customer.getState();
  const activeCustomer = await source.createCustomer("agency");
  let isFinished = false;
  const traffic = (async () => {
    while (!isFinished)
      await Promise.all([source.sendRequest(activeCustomer), source.createCustomer("free")]);
  })();
  path = join(await createTempDirectory(), "backup.gz");
  expect(await createCliRunner(source)("backup", path)).toMatchObject({ status: 0 });
  isFinished = true;
  await traffic;
});
afterAll(() => source.stopServer());

async function readAccountSnapshot({ admin }) {
  const id = customer.orgId;
  const [{ data: counters }, { totals }] = await Promise.all([
    admin.call("getCounters", { id }),
    admin.call("getUsage", { query: { org: id } }),
  ]);
  return Promise.all([
    admin.call("getPolicy", {}),
    admin.call("getOrg", { id }),
    admin.call("getBalance", { id }),
    admin.call("listHolds", { id }),
    admin.call("listAudit", { query: { org: id } }),
    Array.fromAsync(admin.listAll("listLedger", { id, query: { limit: 4 } })),
    counters.map(({ used, limit }) => [used, limit]),
    totals.admitted,
  ]);
}

it("restores all data after an interrupted restore, and only into an empty gateway", async () => {
  const target = await startDeployment({ settings });
  onTestFinished(target.stopServer);
  const corruptPath = `${path}.damaged`;
  await writeFile(corruptPath, (await readFile(path)).subarray(0, -30));
  expect((await createCliRunner(target)("restore", corruptPath)).stderr).toContain("is corrupt");
  const failingClient = {
    call: (name, input) =>
      input.body?.section === "keys"
        ? Promise.reject(new Error("cut off"))
        : target.admin.call(name, input),
  };
  await expect(restoreBackup(failingClient, path, "nearest")).rejects.toThrow("cut off");
  expect(await createCliRunner(target)("restore", path)).toMatchObject({ status: 0 });
  expect(await readAccountSnapshot(target)).toEqual(await readAccountSnapshot(source));
  expect((await createCliRunner(target)("restore", path)).stderr).toContain("no organizations");

  const id = customer.orgId;
  const oldest = (await customer.listLedger()).at(-2);
  expect(
    (await target.admin.call("listLedger", { id, query: { request_id: oldest.request_id } })).data,
  ).toEqual([oldest]);
  expect(
    await target.admin.call("addCredit", { id, body: { amount: 1_000_000, reference: "first" } }),
  ).toMatchObject({ repeated: true });
  expect(
    await target.admin.call("settleHold", { id, hold: holdId, body: { amount: 2 } }),
  ).toMatchObject({ charged: 2 });
  expect((await target.sendRequest(customer, customer.path)).status).toBe(200);
  expect((await target.admin.call("getUsage", { query: { org: id } })).totals.spend).toBe(36);
});

it("exports the ledger entries of all organizations in a time range", async () => {
  const entries = await customer.listLedger();
  const [to, from] = [entries[2].at, entries[8].at];
  const { stdout } = await createCliRunner(source)(
    "ledger",
    "--all",
    "--from",
    from,
    "--to",
    to,
    "--csv",
  );
  const ids = entries
    .filter(({ at }) => at >= from && at < to)
    .map(({ id }) => `${customer.orgId},${id}`);
  expect(
    stdout
      .trim()
      .split("\n")
      .map((line) => line.split(",", 2).join()),
  ).toEqual(["org,id", ...ids]);
});

it("erases a customer and retains its ledger amounts under an alias", async () => {
  const getAmounts = (entries) => entries.map(({ amount, balance }) => [amount, balance]);
  const amountsBeforeErasure = getAmounts(await customer.listLedger());
  const { alias } = JSON.parse(
    (await createCliRunner(source)("orgs", "erase", customer.orgId, "--yes", "--json")).stdout,
  );
  expect(
    getAmounts(await Array.fromAsync(source.admin.listAll("listLedger", { id: alias }))),
  ).toEqual(amountsBeforeErasure);
  expect((await source.admin.call("getUsage", { query: { org: alias } })).totals).toMatchObject({
    admitted: 13,
    spend: 36,
  });
  expect((await source.sendRequest(customer, customer.path)).status).toBe(401);
  await createCliRunner(source)("backup", path);
  const backupText = String(gunzipSync(await readFile(path)));
  for (const identifier of [customer.orgId, customer.keyId, "Initech", "billing desk"])
    expect(backupText).not.toContain(identifier);
});

it("restores a backup of format 1", async () => {
  const target = await startDeployment();
  onTestFinished(target.stopServer);
  await restoreBackup(
    target.admin,
    await writeTempFile(gzipSync(await readFile("test/formats/backup-1.txt"))),
    "nearest",
  );
  expect((await target.sendRequest({ secret: "fixture-key-of-acme" }, "/v1/search")).status).toBe(
    200,
  );
  expect(await target.admin.call("getBalance", { id: "acme" })).toEqual({ balance: 94, held: 0 });
});
