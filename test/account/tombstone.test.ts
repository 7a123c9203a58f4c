/** A request that outlives its organization stores nothing, and a restored organization works. */
import { env } from "cloudflare:workers";
import { beforeEach, expect, it } from "vitest";
import { findAccount } from "../../src/database/account-config.ts";
import { createIsolate, getAccountStub } from "../support/isolate.ts";
import { eraseOrg, findInStores, resetStores } from "../support/stores.ts";

beforeEach(resetStores);

const id = "departed-org";
const LATE_OPERATIONS = [
  { reserve: { requestId: "req_1", timeoutMs: 1000, claim: { key: id, fingerprint: "" } } },
  { commit: { requestId: "req_2", renew: { holdId: "hold_2_a", forMs: 1000 } } },
];

const removeOrg = {
  erased: (gateway) => eraseOrg(gateway, id),
  deleted: ({ admin }) => admin.call("deleteOrg", { id }),
};

/** Returns the configuration that the organization's requests send to its Account. */
async function insertOrg(createdAt) {
  await env.DB.prepare("INSERT INTO orgs (id, plan_id, created_at) VALUES (?, 'free', ?)")
    .bind(id, createdAt)
    .run();
  return (await findAccount(env.DB, id)).owner;
}

async function sendLateRpcs(config) {
  const account = getAccountStub({ orgId: id });
  for (const operation of LATE_OPERATIONS) await account.applyV2(config, [operation], 1);
  await expect(async () => account.getBalance(config)).rejects.toThrow();
}

it.each(["erased", "deleted"])(
  "stores no late RPC of an organization that is %s",
  async (removal) => {
    const config = await insertOrg("2027-01-01T00:00:00.000Z");
    await removeOrg[removal](createIsolate());
    await sendLateRpcs(config);
    expect((await findInStores([id])).filter((store) => store.startsWith("ACCOUNT"))).toEqual([]);
  },
);

it("stores no late RPC of an earlier organization with the id of an erased one", async () => {
  const earlierConfig = await insertOrg("2027-01-01T00:00:00.000Z");
  await env.DB.prepare("DELETE FROM orgs").run();
  await insertOrg("2027-01-02T00:00:00.000Z");
  await eraseOrg(createIsolate(), id);
  await sendLateRpcs(earlierConfig);
  expect(await findInStores([id])).toEqual([]);
});

it.each(["erased", "deleted"])(
  "serves an organization that was %s, after a restore that has only its row",
  async (removal) => {
    const gateway = createIsolate();
    await insertOrg("2027-01-01T00:00:00.000Z");
    await removeOrg[removal](gateway);
    await insertOrg("2027-01-01T00:00:00.000Z");
    const body = { amount: 5, reference: "first" };
    expect(await gateway.admin.call("addCredit", { id, body })).toMatchObject({ balance: 5 });
  },
);
