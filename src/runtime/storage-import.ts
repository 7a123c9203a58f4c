/** Writes what `exportStorage` read into a Durable Object's storage. */
import { KEYS_TABLE, type TableRows } from "../api/backup-parts.ts";
import { createValidationError } from "../http/failure.ts";
import { migrateSchema } from "./object-storage.ts";
import type { ObjectStorageDeclaration } from "./store-declaration.ts";

function decodeCell(cell: unknown): SqlStorageValue {
  if (typeof cell !== "object" || cell === null) return cell as SqlStorageValue;
  return Uint8Array.fromBase64((cell as { base64: string }).base64).buffer;
}

/** Writes one part of a backup, and is idempotent. Must be called inside a transaction. */
export function importPart(
  { kv, sql }: DurableObjectStorage,
  { keys, tables, hasDynamicKeys }: ObjectStorageDeclaration,
  { table, columns, rows }: TableRows,
): void {
  if (table === KEYS_TABLE) {
    for (const [key, value] of rows as [string, unknown][]) {
      if (!hasDynamicKeys && keys[key]?.backup !== "snapshot")
        throw createValidationError("backup", `has the unknown storage key "${key}"`);
      kv.put(key, value);
    }
    return;
  }
  const backup = tables[table]?.backup;
  if (backup !== "snapshot" && backup !== "paged")
    throw createValidationError("backup", `has the unknown table "${table}"`);
  // A snapshot's rows come first, and take precedence over those read later.
  const query = `INSERT INTO ${table} ("${columns.join('", "')}")
    VALUES (${columns.map(() => "?")}) ON CONFLICT DO NOTHING`;
  for (const row of rows) sql.exec(query, ...row.map(decodeCell));
}

/** Writes all of `parts`, or throws and writes none. */
export function importStorage(
  storage: DurableObjectStorage,
  declaration: ObjectStorageDeclaration,
  parts: TableRows[],
): void {
  migrateSchema(storage, declaration.formats);
  storage.transactionSync(() => {
    for (const part of parts) importPart(storage, declaration, part);
  });
}
