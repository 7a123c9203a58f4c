/**
 * Backups and storage written by a release must restore without data loss. Add a fixture; never
 * edit one.
 */

import { env } from "cloudflare:workers";
import { createHash } from "node:crypto";
import { beforeEach, expect, it } from "vitest";
import { advanceClock, setClock } from "../support/clock.ts";
import { restoreDatabase, restoreObject } from "../support/fixtures.ts";
import { mockNetwork, SETTINGS, signJwt } from "../support/history.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  createIdempotentInit,
  parseRateLimitHeaders,
  withClientAddress,
} from "../support/requests.ts";
import {
  createBackup,
  resetStores,
  restoreBackupText,
  restoreCopy,
  runDueAlarms,
} from "../support/stores.ts";
import backup1 from "./backup-1.txt?raw";
import backup2 from "./backup-2.txt?raw";
import storage1 from "./format-1.json";
import storage2 from "./format-2.json";

beforeEach(resetStores);

it("restores a format 2 backup", async () => {
  const receiver = mockNetwork();
  const gateway = await restoreBackupText(backup2, SETTINGS);
  const [id, key] = ["org-alpha", { secret: "fixture-key-of-alpha" }];
  const { admin } = gateway;
  expect(await admin.call("getBalance", { id })).toEqual({
    balance: 44,
    held: 0,
    allowance_left: 0,
  });
  expect((await admin.call("listHolds", { id })).data).toMatchObject([{ amount: 3 }]);
  expect((await admin.call("getUsage", { query: { org: id } })).totals).toMatchObject({
    admitted: 4,
    denied: 1,
    spend: 8,
  });
  const replay = await gateway.sendRequest(key, "/work?bytes=100", createIdempotentInit("stored"));
  expect(await replay.text()).toHaveLength(100);
  const responses = [
    await gateway.sendRequest({ secret: await signJwt(id, "subject") }, "/free"),
    await gateway.fetch("/status", withClientAddress("192.0.2.1")),
  ];
  expect(responses.map((response) => parseRateLimitHeaders(response).remaining)).toEqual([14, 1]);
  await runDueAlarms();
  expect(receiver.webhooks).toMatchObject([{ type: "quota.threshold" }]);
});

it("restores a format 1 backup with a job, an allowance, and a part that is too large for one request", async () => {
  const receiver = mockNetwork();
  const job = ["hold_job", 3, "req_job", "key", "search", Date.now(), Date.now() + 60_000, 1, "{}"];
  const auditColumns = ["id", "actor", "action", "target", "details", "request_id"];
  const auditRows = Array.from({ length: 200 }, (_, index) => [
    100 + index,
    "admin",
    "putPlan",
    "plans/large",
    `"${"x".repeat(130_000)}"`,
    "req",
  ]);
  const [header, ...lines] = backup1
    .replace(
      '"balance":97}',
      `"balance":97,"allowance":{"periodStart":${Date.UTC(2100, 0)},"used":4}}`,
    )
    .replace('["paid",null]', '["paid",10]')
    .split("\n")
    .slice(0, -2);
  const text = [
    header,
    `accounts ${JSON.stringify({ org: "acme", table: "holds", rows: [job], location: null })}`,
    ...lines,
    `audit ${JSON.stringify({ columns: auditColumns, rows: auditRows })}\n`,
  ].join("\n");
  const { admin } = await restoreBackupText(
    `${text}end ${createHash("sha256").update(text).digest("hex")}\n`,
    SETTINGS,
  );
  advanceClock(60);
  await runDueAlarms();
  expect(receiver.webhooks).toMatchObject([
    { type: "hold.expired", data: { org: "acme", hold: { id: "hold_job", amount: 3 } } },
  ]);
  expect(await admin.call("getBalance", { id: "acme" })).toEqual({
    balance: 97,
    held: 0,
    allowance_left: 6,
  });
  expect(
    await env.DB.prepare("SELECT count(*) FROM audit WHERE target = 'plans/large'").raw(),
  ).toEqual([[200]]);
});

it.each([
  [1, storage1, "acme", "/v1/work/now"],
  [2, storage2, "initech", "/v2/a.csv"],
])(
  "backs up and restores storage of format %i that has not been opened since the upgrade",
  async (_, fixture, id, path) => {
    setClock(10);
    await restoreDatabase(fixture);
    await Promise.all(fixture.objects.map(restoreObject));
    const readOrgState = async ({ admin }) => ({
      balance: await admin.call("getBalance", { id }),
      holds: await admin.call("listHolds", { id }),
      ledger: await admin.call("listLedger", { id }),
      counters: await admin.call("getCounters", { id }),
    });
    const source = createIsolate({ DB: env.EMPTY_DB });
    const backupPath = await createBackup(source.admin);
    const expected = await readOrgState(source);
    const copy = await restoreCopy(backupPath);
    expect(await readOrgState(copy)).toEqual(expected);
    const replay = await copy.sendRequest(
      { secret: `fixture-key-of-${id}` },
      path,
      createIdempotentInit("stored"),
    );
    expect([replay.status, await replay.text()]).toEqual([201, "stored reply"]);
  },
);
