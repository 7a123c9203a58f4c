/** Every table and storage key has a declaration, which backup, restore and erasure follow. */

import { runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { ACCOUNT_STORAGE } from "../../src/account/object/storage-declaration.ts";
import { COUNTER_STORAGE } from "../../src/counter/object/storage-declaration.ts";
import { D1_TABLES } from "../../src/database/table-declarations.ts";
import { migrateSchema } from "../../src/runtime/object-storage.ts";
import { SNAPSHOT_TABLE } from "../../src/runtime/storage-export.ts";
import { SERVICES } from "../../src/service-host.ts";
import { mockNetwork } from "../support/history.ts";
import { createRandom } from "../support/random.ts";
import { readAllStores } from "../support/stores.ts";
import { runOperations } from "./history-operations.ts";
import { createWorld } from "./history-world.ts";

const DECLARATIONS = {
  DB: [{ tables: D1_TABLES, keys: {} }],
  ACCOUNT: [ACCOUNT_STORAGE],
  COUNTER: [COUNTER_STORAGE],
  NOTIFIER: Object.values(SERVICES).map(({ storage }) => storage),
};
const OBJECT_DECLARATIONS = [ACCOUNT_STORAGE, COUNTER_STORAGE, ...DECLARATIONS.NOTIFIER];

/** Compares each store with the declaration of its binding that omits the fewest tables and keys. */
async function findUndeclaredStores() {
  return (await readAllStores()).flatMap(({ binding, tables, keys }) => {
    const candidates = DECLARATIONS[binding].map((declared) => [
      ...Object.keys(tables).filter((name) => name !== SNAPSHOT_TABLE && !declared.tables[name]),
      ...Object.keys(keys).filter(
        (key) => key !== "format" && !declared.hasDynamicKeys && !declared.keys[key],
      ),
    ]);
    const [undeclared] = candidates.sort((left, right) => left.length - right.length);
    return undeclared.map((name) => `${binding} ${name}`);
  });
}

it("declares exactly the tables that the D1 migrations create", async () => {
  const [database] = await readAllStores();
  expect(Object.keys(database.tables).sort()).toEqual(Object.keys(D1_TABLES).sort());
});

it("erases by cascade only where a foreign key cascades", async () => {
  for (const [table, { erase }] of Object.entries(D1_TABLES)) {
    if (erase !== "cascade") continue;
    const query = `SELECT "table" FROM pragma_foreign_key_list('${table}') WHERE on_delete = 'CASCADE'`;
    expect((await env.DB.prepare(query).raw()).flat(), table).toEqual([
      expect.toBeOneOf(["orgs", "keys"]),
    ]);
  }
});

it("declares exactly the tables that each kind of object's formats create", async () => {
  for (const { formats, tables } of OBJECT_DECLARATIONS) {
    const stub = env.NOTIFIER.getByName(crypto.randomUUID());
    const created = await runInDurableObject(stub, async (_, { storage }) => {
      migrateSchema(storage, formats);
      const query =
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_*_KV' AND name NOT GLOB '_cf_*'";
      const names = [...storage.sql.exec(query).raw()].flat();
      await storage.deleteAll();
      return names;
    });
    expect(created.sort()).toEqual(Object.keys(tables).sort());
  }
});

it("gives a new object the same schema and rows from the schema cache as from the migrations", async () => {
  const readNewObject = (createTables) =>
    runInDurableObject(env.NOTIFIER.getByName(crypto.randomUUID()), async (_, { storage }) => {
      const { sql } = storage;
      createTables(storage);
      const query = "SELECT type, name, sql FROM sqlite_master WHERE name NOT GLOB '_cf_*'";
      const schema = sql.exec(`${query} ORDER BY name`).toArray();
      const rows = schema
        .filter(({ type, name }) => type === "table" && !name.startsWith("_"))
        .map(({ name }) => sql.exec(`SELECT * FROM ${name}`).toArray());
      await storage.deleteAll();
      return { schema, rows };
    });
  for (const { formats } of OBJECT_DECLARATIONS) {
    const expected = await readNewObject(({ sql }) => formats.map((format) => sql.exec(format)));
    for (const _ of ["fills the cache", "reads the cache"])
      expect(await readNewObject((storage) => migrateSchema(storage, formats))).toEqual(expected);
  }
});

it("declares every storage key that the source writes by name", () => {
  const sources = import.meta.glob("../../src/**/*.ts", {
    query: "?raw",
    import: "default",
    eager: true,
  });
  const writtenKeys = Object.values(sources).flatMap((source) =>
    Array.from(source.matchAll(/(?:kv|storage)\.put(?:<\w+>)?\(\s*"([^"]+)"/g), ([, key]) => key),
  );
  const declaredKeys = OBJECT_DECLARATIONS.flatMap(({ keys }) => Object.keys(keys));
  // Tables and keys of earlier formats, which objects and backups can still contain.
  const legacyKeys = ["allowance"];
  expect(new Set([...writtenKeys, ...legacyKeys])).toEqual(new Set(["format", ...declaredKeys]));
});

it("finds nothing undeclared after a random history, and finds what is added without a declaration", async () => {
  mockNetwork();
  await runOperations(await createWorld(), createRandom(1), 30);
  expect(await findUndeclaredStores()).toEqual([]);

  await env.DB.exec("CREATE TABLE invoices (id TEXT)");
  await runInDurableObject(env.ACCOUNT.getByName("org-alpha"), (_, { storage }) =>
    storage.kv.put("discount", 1),
  );
  await runInDurableObject(env.NOTIFIER.getByName("(usage)"), (_, { storage }) => {
    storage.sql.exec("CREATE TABLE request_log (id TEXT)");
  });
  expect(await findUndeclaredStores()).toEqual([
    "DB invoices",
    "ACCOUNT discount",
    "NOTIFIER request_log",
  ]);
});
