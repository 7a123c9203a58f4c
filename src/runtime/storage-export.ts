/** Reads a Durable Object's storage for a backup, by its declaration, in size-limited pages. */
import { chunkRows, KEYS_TABLE, measureJson, type TableRows } from "../api/backup-parts.ts";
import { migrateSchema, type RowValues } from "./object-storage.ts";
import type { ObjectStorageDeclaration } from "./store-declaration.ts";

/** The size of an object's first page. It is small, because one response has the first pages of many objects. */
const FIRST_PAGE_BYTES = 128 * 1024;
const PAGE_BYTES = 2 * 1024 * 1024;

/**
 * Stores the snapshot parts that exceed the first page. Any object may have this table, which is
 * not backed up.
 */
export const SNAPSHOT_TABLE = "snapshot_parts";
const SNAPSHOT_RETENTION_MS = 3_600_000;

export interface ExportCursor {
  /** Set while stored snapshot parts remain unread. `after` then identifies the last part read. */
  snapshot?: { id: string; partCount: number } | undefined;
  /** The index of the paged source being read. */
  sourceIndex: number;
  /** The key of the last row read from the current source. */
  after?: RowValues | undefined;
}

export interface ExportPage<Cursor = ExportCursor> {
  parts: TableRows[];
  next: Cursor | undefined;
}

/** The bytes left in one page. */
export class PageBudget {
  #remainingBytes: number;
  #acceptsOversizedItem: boolean;

  constructor(isFirstPage: boolean) {
    this.#remainingBytes = isFirstPage ? FIRST_PAGE_BYTES : PAGE_BYTES;
    this.#acceptsOversizedItem = !isFirstPage;
  }

  /** Returns whether `item` fits. A later page always accepts its first item, to make progress. */
  tryAddItem(item: unknown): boolean {
    this.#remainingBytes -= measureJson(item);
    const isAccepted = this.#remainingBytes >= 0 || this.#acceptsOversizedItem;
    this.#acceptsOversizedItem = false;
    return isAccepted;
  }
}

interface RowSource {
  table: string;
  columns: string[];
  rows: Iterable<unknown[]>;
}

interface PagedSource {
  key: string[];
  openRows(after: RowValues | undefined): RowSource;
}

const encodeCell = (cell: SqlStorageValue) =>
  cell instanceof ArrayBuffer ? { base64: new Uint8Array(cell).toBase64() } : cell;

function selectRows(
  sql: SqlStorage,
  table: string,
  clauses: string,
  values: RowValues = [],
): RowSource {
  const cursor = sql.exec(`SELECT * FROM ${table} ${clauses}`, ...values);
  function* encodeRows() {
    for (const cells of cursor.raw()) yield cells.map(encodeCell);
  }
  return { table, columns: cursor.columnNames, rows: encodeRows() };
}

const toKeySource = (rows: Iterable<unknown[]>): RowSource => ({
  table: KEYS_TABLE,
  columns: ["key", "value"],
  rows,
});

function* readSnapshotSources(
  { kv, sql }: DurableObjectStorage,
  { keys, tables }: ObjectStorageDeclaration,
): Generator<RowSource> {
  const entries = Object.entries(keys)
    .filter(([, { backup }]) => backup === "snapshot")
    .map(([key]) => [key, kv.get(key)]);
  yield toKeySource(entries.filter(([, value]) => value !== undefined));
  for (const [table, declared] of Object.entries(tables)) {
    if (declared.backup === "snapshot") yield selectRows(sql, table, "");
    if (declared.backup === "paged" && declared.snapshotWhere)
      yield selectRows(sql, table, `WHERE ${declared.snapshotWhere}`);
  }
}

function listPagedSources(
  { kv, sql }: DurableObjectStorage,
  { tables, hasDynamicKeys }: ObjectStorageDeclaration,
): PagedSource[] {
  const sources = Object.entries(tables).flatMap(([table, declared]): PagedSource[] => {
    if (declared.backup !== "paged") return [];
    const { key, snapshotWhere = "false" } = declared;
    const openRows = (after: RowValues | undefined) => {
      const range = after ? `AND (${key}) > (${key.map(() => "?")})` : "";
      return selectRows(sql, table, `WHERE NOT (${snapshotWhere}) ${range} ORDER BY ${key}`, after);
    };
    return [{ key, openRows }];
  });
  const openKeys = (after: RowValues | undefined) =>
    toKeySource(kv.list(after ? { startAfter: String(after[0]) } : {}));
  return hasDynamicKeys ? [...sources, { key: ["key"], openRows: openKeys }] : sources;
}

/** Appends the snapshot's parts to `parts` until `budget` is spent, and writes the others to `SNAPSHOT_TABLE`. */
function takeSnapshot(
  storage: DurableObjectStorage,
  declaration: ObjectStorageDeclaration,
  budget: PageBudget,
  parts: TableRows[],
): ExportCursor["snapshot"] {
  const { sql } = storage;
  const snapshot = { id: crypto.randomUUID(), partCount: 0 };
  const now = Date.now();
  for (const { rows: allRows, ...header } of readSnapshotSources(storage, declaration)) {
    for (const rows of chunkRows(allRows, FIRST_PAGE_BYTES)) {
      const part = { ...header, rows };
      if (budget.tryAddItem(part)) {
        parts.push(part);
        continue;
      }
      if (snapshot.partCount === 0) {
        sql.exec(`CREATE TABLE IF NOT EXISTS ${SNAPSHOT_TABLE} (
          id TEXT, part_index INTEGER, taken_at INTEGER, json TEXT, UNIQUE (id, part_index))`);
        sql.exec(`DELETE FROM ${SNAPSHOT_TABLE} WHERE taken_at < ?`, now - SNAPSHOT_RETENTION_MS);
      }
      const values = [snapshot.id, snapshot.partCount++, now, JSON.stringify(part)];
      sql.exec(`INSERT INTO ${SNAPSHOT_TABLE} VALUES (?, ?, ?, ?)`, ...values);
    }
  }
  return snapshot.partCount > 0 ? snapshot : undefined;
}

function readStoredSnapshot(
  sql: SqlStorage,
  snapshot: NonNullable<ExportCursor["snapshot"]>,
  after: RowValues | undefined,
  budget: PageBudget,
): ExportPage {
  const parts: TableRows[] = [];
  const query = `SELECT json FROM ${SNAPSHOT_TABLE} WHERE id = ? AND part_index = ?`;
  for (let index = Number(after?.[0] ?? -1) + 1; index < snapshot.partCount; index++) {
    const [row] = sql.exec<{ json: string }>(query, snapshot.id, index).toArray();
    if (!row) throw new Error(`Snapshot ${snapshot.id} expired after ${SNAPSHOT_RETENTION_MS} ms.`);
    const part: TableRows = JSON.parse(row.json);
    if (!budget.tryAddItem(part))
      return { parts, next: { snapshot, sourceIndex: 0, after: [index - 1] } };
    parts.push(part);
  }
  return { parts, next: { sourceIndex: 0 } };
}

/** Returns the page at `cursor`, or with no cursor the first. An unused object stays empty. */
export function exportStorage(
  storage: DurableObjectStorage,
  declaration: ObjectStorageDeclaration,
  cursor: ExportCursor | undefined,
  budget = new PageBudget(!cursor),
): ExportPage {
  const parts: TableRows[] = [];
  if (declaration.formats.length > 0) {
    if (storage.kv.get("format") === undefined) return { parts, next: undefined };
    migrateSchema(storage, declaration.formats);
  }
  if (cursor?.snapshot)
    return readStoredSnapshot(storage.sql, cursor.snapshot, cursor.after, budget);
  const snapshot = cursor ? undefined : takeSnapshot(storage, declaration, budget, parts);
  if (snapshot) return { parts, next: { snapshot, sourceIndex: 0 } };

  for (const [sourceIndex, { key, openRows }] of listPagedSources(storage, declaration).entries()) {
    if (sourceIndex < (cursor?.sourceIndex ?? 0)) continue;
    let after = sourceIndex === cursor?.sourceIndex ? cursor.after : undefined;
    const { rows, ...header } = openRows(after);
    const keyIndexes = key.map((column) => header.columns.indexOf(column));
    const part: TableRows = { ...header, rows: [] };
    for (const row of rows) {
      if (!budget.tryAddItem(row)) return { parts, next: { sourceIndex, after } };
      if (part.rows.push(row) === 1) parts.push(part);
      after = keyIndexes.map((index) => row[index]) as RowValues;
    }
  }
  return { parts, next: undefined };
}
