import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { generateRequestId, getRequestShard, getRequestTime } from "../../src/http/request-id.ts";
import { formatLine } from "../../src/request-log/entry.ts";
import { getLogShard } from "../../src/request-log/object/shard.ts";
import { createIsolate } from "../support/isolate.ts";
import { createRandom } from "../support/random.ts";

const createEntry = (shard, time, fields) => ({
  id: generateRequestId(time).replace(/(?<=^.{15})./, shard.toString(16)),
  ...{ method: "GET", path: '/,"org1",\n', status: 200, latencyMs: 1, revision: 0 },
  ...fields,
});
const addEntries = (shard, entries) =>
  getLogShard(env.NOTIFIER, shard).addBatch({ text: entries.map(formatLine).join("\n") });

it("pages through shards and blocks with the same result as filtering an array", async () => {
  const [random, now, entries] = [createRandom(1), Date.now(), []];
  for (let index = 0; index < 90; index++) {
    const batch = Array.from({ length: random.nextInteger(1, 120) }, () =>
      createEntry(index % 3, now - 100_000 + index * 1000 - random.nextInteger(0, 20_000), {
        org: `org${random.nextInteger(0, 9)}`,
        key: `key${random.nextInteger(0, 999)}`,
        endpoint: random.pickItem(["a", "b", null]),
        ...random.pickItem([{}, {}, { status: 429, code: "rate_limited" }]),
      }),
    );
    entries.push(...batch);
    await addEntries(index % 3, batch);
  }
  const { admin } = createIsolate();
  const [from, to] = [now - 80_000, now - 40_000];
  const range = { from: new Date(from).toISOString(), to: new Date(to).toISOString() };
  const filters = [
    ...[{}, { org: "org1" }, { key: entries[0].key }, { org: "absent" }],
    ...[
      { endpoint: "a", status: 429 },
      { org: "org2", code: "rate_limited" },
    ],
  ];
  for (const filter of filters) {
    const expectedIds = entries
      .filter((entry) => Object.entries(filter).every(([field, value]) => entry[field] === value))
      .map(({ id }) => id)
      .filter((id) => getRequestTime(id) >= from && getRequestTime(id) < to);
    const query = { ...filter, ...range, limit: 150 };
    const listed = await Array.fromAsync(admin.listAll("listRequests", { query }));
    expect(listed.map(({ id }) => id)).toEqual(expectedIds.sort().reverse());
  }
  for (const { id, key } of entries.filter((_, index) => index % 400 === 0))
    expect(await admin.call("getRequest", { id })).toMatchObject({ key });
});

it("pages through entries that are spread unevenly over every shard", async () => {
  const random = createRandom(2);
  const entries = Array.from({ length: 400 }, () => {
    const shard = Math.floor(16 * random.nextFloat() ** 3);
    return createEntry(shard, Date.now() - random.nextInteger(1, 100), { org: "spread" });
  });
  for (const [shard, batch] of Map.groupBy(entries, ({ id }) => getRequestShard(id)))
    await addEntries(shard, batch);

  const { admin } = createIsolate();
  for (const limit of [30, 100, 1000]) {
    const query = { org: "spread", limit };
    const listed = await Array.fromAsync(admin.listAll("listRequests", { query }));
    expect(listed.map(({ id }) => id)).toEqual(
      entries
        .map(({ id }) => id)
        .sort()
        .reverse(),
    );
  }
});

it("limits an organization that floods a shard with many keys, and no other", async () => {
  const createFlood = () =>
    Array.from({ length: 1000 }, () => createEntry(9, Date.now(), { org: "flooder" }));
  for (let index = 0; index < 30; index++) await addEntries(9, createFlood());
  const batch = [createFlood()[0], createEntry(9, Date.now(), { org: "bystander" })];
  await addEntries(9, batch);
  const results = await Promise.all(
    batch.map(({ id }) => getLogShard(env.NOTIFIER, 9).findEntry(id)),
  );
  expect(results).toMatchObject([{ wasSampled: true }, { entry: { org: "bystander" } }]);
});
