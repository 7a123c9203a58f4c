import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { createIsolate } from "../support/isolate.ts";
import { createBackup, restoreCopy } from "../support/stores.ts";

it("restores tables whose rows are large, in pages and requests of bounded size", async () => {
  const { admin, createCustomer } = createIsolate();
  const { orgId } = await createCustomer("free");
  const scopes = Array.from({ length: 100 }, (_, index) => `scope${index}`.padEnd(128, "x"));
  const insertRows = (count, query, ...values) =>
    env.DB.prepare(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${count})
      INSERT INTO ${query} FROM numbers`)
      .bind(...values)
      .run();
  const audit =
    "audit (actor, action, target, request_id, details) SELECT 'admin', 'putPlan', 'plans/large', n, ?";
  await insertRows(
    2000,
    "keys (id, org_id, scopes) SELECT 'key' || n, ?, ?",
    orgId,
    JSON.stringify(scopes),
  );
  // An entry holds a 74 KB plan as it was before and after the edit.
  await insertRows(
    200,
    audit,
    JSON.stringify({ before: "x".repeat(74_000), after: "y".repeat(74_000) }),
  );
  // After a second JSON encoding, this row exceeds D1's maximum value size.
  await insertRows(1, audit, JSON.stringify({ after: '"'.repeat(800_000) }));
  const measureTables = () =>
    env.DB.prepare(`SELECT count(*), total(length(scopes)) FROM keys
      UNION ALL SELECT count(*), total(length(details)) FROM audit WHERE target != 'backup'`).raw();
  const expected = await measureTables();

  const pageLengths = [];
  const path = await createBackup({
    async call(name, input) {
      const page = await admin.call(name, input);
      pageLengths.push(JSON.stringify(page).length);
      return page;
    },
  });
  await restoreCopy(path);
  expect(await measureTables()).toEqual(expected);
  expect(Math.max(...pageLengths)).toBeLessThan(4_000_000);
});
