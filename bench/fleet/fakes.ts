/**
 * Fakes of D1 and Durable Object storage on `node:sqlite`, which count statements and row writes.
 */
import { hash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";

function createStatementCache(sqlite) {
  const prepared = new Map();
  return (sql) => prepared.getOrInsertComputed(sql, () => sqlite.prepare(sql));
}

export const countRowsWritten = (sqlite) =>
  sqlite.prepare("SELECT total_changes() AS rows").get().rows;

/** `waitForRoundTrip` simulates the latency of one query. */
export function createFakeDatabase(waitForRoundTrip) {
  const sqlite = new DatabaseSync(":memory:");
  for (const name of readdirSync("migrations").sort())
    sqlite.exec(readFileSync(`migrations/${name}`, "utf8"));
  const getStatement = createStatementCache(sqlite);
  const executeStatement = ({ sql, values }) => {
    db.statements++;
    const parameters = sql.includes("?1")
      ? [Object.fromEntries(values.map((value, index) => [`?${index + 1}`, value]))]
      : values;
    return { results: getStatement(sql).all(...parameters) };
  };
  const bindStatement = (sql, values) => {
    const fetchAllRows = () => waitForRoundTrip().then(() => executeStatement({ sql, values }));
    const fetchFirstRow = async (column) =>
      column ? (await fetchAllRows()).results[0][column] : (await fetchAllRows()).results[0];
    return {
      sql,
      values,
      bind: (...boundValues) => bindStatement(sql, boundValues),
      all: fetchAllRows,
      run: fetchAllRows,
      first: fetchFirstRow,
    };
  };
  const db = {
    sqlite,
    statements: 0,
    prepare: (sql) => bindStatement(sql, []),
    batch: (statements) => waitForRoundTrip().then(() => statements.map(executeStatement)),
  };
  return db;
}

export function createFakeObjectStorage() {
  const sqlite = new DatabaseSync(":memory:");
  const getStatement = createStatementCache(sqlite);
  const values = new Map();
  function executeSql(sql, ...parameters) {
    const isScript = sql.includes(";") || sql.startsWith("CREATE");
    const rows = isScript ? (sqlite.exec(sql) ?? []) : getStatement(sql).all(...parameters);
    return Object.assign(rows, {
      toArray: () => rows,
      one: () => rows[0],
      raw: () => rows.map(Object.values),
      rowsWritten: 0,
    });
  }
  const kv = { get: (key) => values.get(key), put: (key, value) => values.set(key, value) };
  return {
    sqlite,
    kv,
    sql: { exec: executeSql, databaseSize: 0 },
    transactionSync: (callback) => callback(),
  };
}

/** A NOTIFIER binding. It adds each object that `factories` creates to `objects`, with its call count. */
export function createFakeServices(objects, factories, waitForRoundTrip) {
  async function callService(objectName, serviceName, method, args) {
    const object = objects.getOrInsertComputed(objectName, () => ({
      calls: 0,
      service: factories[serviceName](),
    }));
    object.calls++;
    await waitForRoundTrip();
    return object.service[method](...args);
  }
  const openService = (objectName, serviceName) =>
    new Proxy(
      {},
      {
        get: (_, method) =>
          method === "then"
            ? undefined
            : (...args) =>
                method !== Symbol.dispose && callService(objectName, serviceName, method, args),
      },
    );
  return {
    getByName: (name) => ({ openService: (serviceName) => openService(name, serviceName) }),
  };
}

/** Replaces `Date.now`, the timers and `scheduler` with versions driven by `timeline`. */
export function installVirtualClock(timeline) {
  const { setTimer, sleep } = timeline.createHost();
  Date.now = () => timeline.now;
  Object.assign(globalThis, {
    setTimeout: (callback, ms) => setTimer(ms, callback),
    clearTimeout: (cancel) => cancel?.(),
    scheduler: { wait: sleep },
  });
  crypto.subtle.digest = async (_, bytes) => hash("sha256", bytes, "buffer");
}
