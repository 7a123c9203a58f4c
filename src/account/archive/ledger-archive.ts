import type { LedgerEntry } from "../../api/billing.ts";
import { migrateSchema, type RowValues } from "../../runtime/object-storage.ts";
import { Service } from "../../runtime/services.ts";
import {
  declareCustomBackup,
  type ObjectStorageDeclaration,
} from "../../runtime/store-declaration.ts";
import type { Hold } from "../hold.ts";
import {
  type EntryRange,
  findChargedHold,
  findEntry,
  insertLedgerRow,
  queryEntries,
  queryLedgerRows,
} from "../ledger-rows.ts";

/** Append a migration for each schema change. Never edit an existing one. */
const MIGRATIONS = [
  `CREATE TABLE ledger (
    id INTEGER PRIMARY KEY, at INTEGER NOT NULL, kind TEXT NOT NULL, amount INTEGER NOT NULL,
    balance INTEGER NOT NULL, reference TEXT, actor TEXT, request_id TEXT, key_id TEXT, endpoint TEXT,
    hold_id TEXT, held_at INTEGER, uncollected INTEGER, allowance INTEGER, usage TEXT, estimated INTEGER, model TEXT
  );
  CREATE INDEX ledger_by_request ON ledger (request_id) WHERE request_id IS NOT NULL;`,

  "ALTER TABLE ledger ADD COLUMN pricing TEXT;",
];

export const ARCHIVE_STORAGE: ObjectStorageDeclaration = {
  formats: MIGRATIONS,
  tables: { ledger: declareCustomBackup("AccountBackup, as part of the organization's ledger") },
  keys: {},
  erase: { handler: "TieredLedger.eraseArchives" },
};

/** One id range of an organization's archived ledger entries, stored in a separate object. */
export class LedgerArchive extends Service {
  static readonly serviceName = "ledger";
  /** A long timeout, because one RPC may write thousands of entries or delete millions. */
  static readonly timeoutMs = 30_000;

  readonly #storage: DurableObjectStorage;

  constructor(storage: DurableObjectStorage) {
    super();
    this.#storage = storage;
  }

  #openDatabase(): SqlStorage {
    migrateSchema(this.#storage, MIGRATIONS);
    return this.#storage.sql;
  }

  /** Idempotent: entries that already exist are ignored. */
  addEntries(rows: RowValues[]): void {
    const sql = this.#openDatabase();
    this.#storage.transactionSync(() => {
      for (const rowValues of rows) insertLedgerRow(sql, rowValues);
    });
  }

  listEntries(range: EntryRange): LedgerEntry[] {
    return queryEntries(this.#openDatabase(), range);
  }

  findByRequestId(requestId: string): LedgerEntry | undefined {
    return findEntry(this.#openDatabase(), "request_id", requestId);
  }

  findChargedHold(holdId: string): Hold | undefined {
    return findChargedHold(this.#openDatabase(), holdId);
  }

  exportRows(afterId: number, maxId: number): RowValues[] {
    return queryLedgerRows(this.#openDatabase(), afterId, maxId);
  }

  eraseArchive(): Promise<void> {
    return this.#storage.deleteAll();
  }
}
