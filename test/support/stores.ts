/** Reads every store directly, and backs the test runtime up and restores it with the CLI's code. */
import {
  applyD1Migrations,
  listDurableObjectIds,
  reset,
  runDurableObjectAlarm,
  runInDurableObject,
} from "cloudflare:test";
import { env } from "cloudflare:workers";
import { writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { restoreBackup, saveBackup } from "../../src/cli/backup/transfer.ts";
import { advanceClock } from "./clock.ts";
import { createIsolate } from "./isolate.ts";

async function listObjects() {
  const objects = [];
  for (const binding of ["ACCOUNT", "COUNTER", "NOTIFIER"]) {
    for (const id of await listDurableObjectIds(env[binding]))
      objects.push({ binding, stub: env[binding].get(id) });
  }
  return objects;
}

const LIST_TABLES = `SELECT name FROM sqlite_master WHERE type = 'table'
  AND name NOT GLOB '_cf_*' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '__*' AND name != 'd1_migrations'`;

const decodeBlob = (cell) => (cell instanceof ArrayBuffer ? new TextDecoder().decode(cell) : cell);

/** Returns `{ binding, tables, keys }` for D1 and for each Durable Object that exists. */
export async function readAllStores() {
  const database = { binding: "DB", tables: {}, keys: {} };
  for (const [name] of await env.DB.prepare(LIST_TABLES).raw())
    database.tables[name] = await env.DB.prepare(`SELECT * FROM ${name}`).raw();
  const stores = [database];
  for (const { binding, stub } of await listObjects()) {
    const contents = await runInDurableObject(stub, (_, { storage: { kv, sql } }) => {
      const tables = {};
      for (const { name } of sql.exec(LIST_TABLES).toArray())
        tables[name] = [...sql.exec(`SELECT * FROM ${name}`).raw()].map((row) =>
          row.map(decodeBlob),
        );
      return { tables, keys: Object.fromEntries(kv.list()) };
    });
    stores.push({ binding, ...contents });
  }
  return stores;
}

/** Returns the tables and storage keys that contain any of `texts`. */
export async function findInStores(texts) {
  return (await readAllStores()).flatMap(({ binding, tables, keys }) =>
    [...Object.entries(tables), ...Object.entries(keys)]
      .filter((entry) => texts.some((text) => JSON.stringify(entry).includes(text)))
      .map(([name]) => `${binding} ${name}`),
  );
}

/** Runs each alarm that is due by the test clock, until none is. */
export async function runDueAlarms() {
  for (const { stub } of await listObjects()) {
    const getAlarm = () => runInDurableObject(stub, (_, { storage }) => storage.getAlarm());
    while (((await getAlarm()) ?? Number.POSITIVE_INFINITY) <= Date.now())
      await runDurableObjectAlarm(stub);
  }
}

/** Resets every store to the state of a new installation. */
export async function resetStores() {
  // `reset` keeps the storage of an evicted object, so each object is started first.
  for (const { stub } of await listObjects()) await runInDurableObject(stub, () => {});
  await reset();
  await applyD1Migrations(env.DB, env.MIGRATIONS);
}

export async function createBackup(admin) {
  const path = `/tmp/${crypto.randomUUID()}.backup`;
  await saveBackup(admin, path);
  return path;
}

/** Empties every store, restores the file at `path`, and returns a new isolate. */
export async function restoreCopy(path, settings, origin) {
  await resetStores();
  const copy = createIsolate(settings, origin);
  await restoreBackup(copy.admin, path, "nearest");
  return copy;
}

/** Like `restoreCopy`, for the uncompressed `text` of a backup. */
export function restoreBackupText(text, settings) {
  writeFileSync("/tmp/fixture.backup", gzipSync(text, { level: 1 }));
  return restoreCopy("/tmp/fixture.backup", settings);
}

/** Erases `id`, and returns its alias. */
export async function eraseOrg({ admin }, id) {
  for (;;) {
    const { done, alias } = await admin.call("eraseOrg", { id });
    if (done) return alias;
    advanceClock(5);
  }
}
