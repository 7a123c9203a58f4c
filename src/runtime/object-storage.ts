/** For each list of migrations that this isolate has run in full, the resulting CREATE statements. */
const schemaCache = new WeakMap<string[], string>();

/** Reuses the cached schema if there is one, because each ALTER TABLE parses the whole schema again. */
function createSchema(sql: SqlStorage, migrations: string[]): void {
  const cachedSchema = schemaCache.get(migrations);
  if (cachedSchema) return void sql.exec(cachedSchema);
  const { lastRowId } = sql
    .exec("SELECT coalesce(max(rowid), 0) AS lastRowId FROM sqlite_master")
    .one();
  for (const migration of migrations) sql.exec(migration);
  const query = "SELECT sql FROM sqlite_master WHERE rowid > ? AND sql IS NOT NULL ORDER BY rowid";
  schemaCache.set(migrations, [...sql.exec(query, lastRowId).raw()].join(";"));
}

/**
 * Migrates an object's schema. `migrations[n]` upgrades format n to n + 1. It must never be
 * edited, and must insert no rows into an empty object.
 */
export function migrateSchema(storage: DurableObjectStorage, migrations: string[]): void {
  const format = storage.kv.get<number>("format") ?? 0;
  if (format > migrations.length) {
    throw new Error(
      `Storage format ${format} was written by a newer version of Weir: the maximum is ${migrations.length}.`,
    );
  }
  if (format === migrations.length) return;
  storage.transactionSync(() => {
    if (format === 0) createSchema(storage.sql, migrations);
    else for (const migration of migrations.slice(format)) storage.sql.exec(migration);
    storage.kv.put("format", migrations.length);
  });
}

export function queryFirstRow<Row extends object>(
  sql: SqlStorage,
  query: string,
  ...values: SqlStorageValue[]
): Row | undefined {
  return queryRows<Row>(sql, query, ...values)[0];
}

export function queryRows<Row extends object>(
  sql: SqlStorage,
  query: string,
  ...values: SqlStorageValue[]
): Row[] {
  return sql.exec(query, ...values).toArray() as Row[];
}

export const NEVER = Number.POSITIVE_INFINITY;

/** Returns the `at` column of the first row of `query`, or `NEVER` if there is none. */
export function selectTime(sql: SqlStorage, query: string): number {
  return queryFirstRow<{ at: number | null }>(sql, query)?.at ?? NEVER;
}

/** Storage capacity of one Durable Object or D1 database. */
export const MAX_STORAGE_BYTES = 10_000_000_000;

/** The values of one table row, in column order. */
export type RowValues = (string | number | null)[];
