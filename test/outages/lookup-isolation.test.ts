import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { CallerCache } from "../../src/config/caller-cache.ts";
import { findSuppliedCallers } from "../../src/database/supplied-caller.ts";
import { generateSecret } from "../../src/runtime/secrets.ts";
import { advanceClock } from "../support/clock.ts";
import { interceptQueries } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  countByStatus,
  createKey,
  createUniqueId,
  runConcurrently,
  runSequentially,
  withClientAddress,
} from "../support/requests.ts";

const SHARED_ADDRESS = "192.0.2.1";

const getStatus = async (gateway, customer, address = SHARED_ADDRESS) =>
  (await gateway.sendRequest(customer, "/v1/things", withClientAddress(address))).status;

function recordQueries() {
  const queries = [];
  const DB = interceptQueries(env.DB, (invoke, sql) => {
    queries.push(sql);
    return invoke();
  });
  return { DB, queries };
}

it.each([
  ["its own address", 100, () => SHARED_ADDRESS],
  ["2,000 addresses", 2000, (index) => `198.18.${index >> 8}.${index & 255}`],
])(
  "applies an organization's edit during a flood of unknown keys from %s",
  async (_, unknownKeyCount, getAddress) => {
    const [gateway, { admin }] = [createIsolate(), createIsolate()];
    const customer = await createIsolate().createCustomer("pro");
    const revoked = await createKey(admin, customer.orgId);
    const unseen = await createKey(admin, customer.orgId);
    const getStatuses = (keys) => Promise.all(keys.map((key) => getStatus(gateway, key)));
    expect(await getStatuses([customer, revoked])).toEqual([200, 200]);
    await runConcurrently(unknownKeyCount, (index) =>
      getStatus(gateway, { secret: generateSecret() }, getAddress(index)),
    );
    await admin.call("revokeKey", { id: revoked.keyId });
    advanceClock(5);
    expect(await getStatuses([customer, revoked, unseen])).toEqual([200, 401, 503]);
    await admin.call("patchOrg", { id: customer.orgId, body: { status: "suspended" } });
    advanceClock(4.5);
    expect(await getStatuses([customer, unseen])).toEqual([403, 503]);
  },
);

it("does not throttle an address for retries of one unknown key, which works once it is imported", async () => {
  const [gateway, adminGateway] = [createIsolate(), createIsolate()];
  const customer = await adminGateway.createCustomer("pro");
  const unknown = { secret: createUniqueId("not-yet-imported") };
  const statuses = await runSequentially(300, () => {
    advanceClock(0.02);
    return getStatus(gateway, unknown);
  });
  expect(statuses).toEqual(Array(300).fill(401));
  expect(await getStatus(gateway, customer)).toBe(200);
  await adminGateway.admin.call("createKey", { id: customer.orgId, body: unknown });
  advanceClock(2);
  expect(await getStatus(gateway, unknown)).toBe(200);
});

it("batches the lookups of tokens that a customer sends beside its key", async () => {
  const { DB, queries } = recordQueries();
  const gateway = createIsolate({ DB, FORWARD_API_KEY: "true" });
  const { secret } = await gateway.createCustomer("agency");
  await getStatus(gateway, { secret });
  queries.length = 0;
  const responses = await runConcurrently(200, (index) =>
    gateway.fetch("/v1/things", {
      headers: { "X-API-Key": secret, Authorization: `Bearer token-${index}` },
    }),
  );
  expect(countByStatus(responses)).toEqual({ 200: 200 });
  expect(queries.length).toBeLessThan(50);
});

it("reads 200 identities in one statement, and fails only the invalid ones", async () => {
  const { DB, queries } = recordQueries();
  const valid = Array.from({ length: 200 }, () => ({
    org: createUniqueId("org"),
    key: "user\0\ud800",
    plan: "free",
  }));
  const invalid = [
    { org: "not an id" },
    { org: createUniqueId("org"), plan: "absent" },
    { org: createUniqueId("org") },
  ];
  const created = await findSuppliedCallers(DB, [...invalid, ...valid]);
  expect(created.splice(0, 3)).toEqual([expect.any(Error), expect.any(Error), undefined]);
  expect([created.map((row) => row.org_id), queries.length]).toEqual([
    valid.map(({ org }) => org),
    2,
  ]);
  queries.length = 0;
  expect(await findSuppliedCallers(DB, valid)).toEqual(created);
  expect(queries.flatMap((sql) => sql.split(";"))).toHaveLength(1);
});

it("bounds the caller cache by size, and exempts an evicted key from the throttle", () => {
  const cache = new CallerCache();
  cache.recordHit("small", {}, {}, true);
  const largeRow = { scopes: "s".repeat(13_000) };
  for (let index = 0; index < 2000; index++) cache.recordHit(`large ${index}`, {}, largeRow, true);
  expect([cache.getCaller("small"), cache.wasResolved("small")]).toEqual([undefined, true]);
  cache.recordMiss("small", Date.now());
  expect(cache.wasResolved("small")).toBe(false);
});

it.each([
  [32, 200],
  [31, 429],
])(
  "responds to an origin secret of %i characters from a throttled address with %i",
  async (length, expectedStatus) => {
    const ORIGIN_SECRET = generateSecret().slice(-length);
    const gateway = createIsolate({ ORIGIN_SECRET });
    const getWhoamiStatus = async (secret) =>
      (await gateway.sendRequest({ secret }, "/_weir/v1/whoami", withClientAddress(SHARED_ADDRESS)))
        .status;
    await runSequentially(20, (index) => getWhoamiStatus(`invalid ${index}`));
    expect([await getWhoamiStatus("invalid"), await getWhoamiStatus(ORIGIN_SECRET)]).toEqual([
      429,
      expectedStatus,
    ]);
  },
);

it("looks up a key once, while other organizations change and other reads overtake it", async () => {
  const adminGateway = createIsolate();
  const [cached, uncached, edited] = await runConcurrently(3, () =>
    adminGateway.createCustomer("pro"),
  );
  const editOrg = ({ orgId }) =>
    adminGateway.admin.call("patchOrg", {
      id: orgId,
      body: { metadata: { name: createUniqueId("name") } },
    });
  let lookupCount = 0;
  let isEditing = false;
  const DB = interceptQueries(env.DB, async (invoke, sql) => {
    if (isEditing && sql.includes("WHERE sha256 IN") && ++lookupCount < 5) {
      await editOrg(edited);
      advanceClock(4);
      await getStatus(gateway, cached);
      await editOrg(edited);
      if (lookupCount === 1) await adminGateway.admin.call("revokeKey", { id: cached.keyId });
    }
    return invoke();
  });
  const gateway = createIsolate({ DB });
  await getStatus(gateway, cached);
  isEditing = true;
  expect([await getStatus(gateway, uncached), lookupCount]).toEqual([200, 1]);
  isEditing = false;
  expect(await getStatus(gateway, cached)).toBe(401);
});
