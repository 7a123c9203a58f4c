/** Exports and imports one Account object: its declared storage, and its ledger with the archives. */
import {
  ERASED_TABLE,
  LEDGER_END_COLUMNS,
  LEDGER_END_TABLE,
  type TableRows,
} from "../../api/backup-parts.ts";
import { createValidationError } from "../../http/failure.ts";
import { migrateSchema, type RowValues } from "../../runtime/object-storage.ts";
import {
  type ExportCursor,
  type ExportPage,
  exportStorage,
  PageBudget,
} from "../../runtime/storage-export.ts";
import { importPart } from "../../runtime/storage-import.ts";
import type { TieredLedger } from "../archive/tiered-ledger.ts";
import { LEDGER_COLUMNS } from "../ledger-rows.ts";
import { MIGRATIONS } from "./formats.ts";
import { Ledger } from "./ledger.ts";
import { markEntriesReported } from "./report.ts";
import { ACCOUNT_STORAGE } from "./storage-declaration.ts";
import type { Tombstone } from "./tombstone.ts";

const MAX_ENTRIES_PER_PAGE = 2000;

export interface AccountCursor {
  /** Undefined once only the ledger remains. */
  storage?: ExportCursor | undefined;
  /** The last ledger entry that has been read. */
  afterId: number;
  /** The ledger at the instant of the snapshot. */
  lastId: number;
  balance: number;
  erasureCount: number;
}

export interface RestoreState {
  orgId: string;
  backupId: string;
  /** True until the alarm detects that the restore of the whole gateway has finished. */
  isPending: boolean;
}

/**
 * Paged tables are read after the snapshot, so they can contain rows that are inconsistent with the
 * snapshot.
 */
const RECONCILE_QUERIES = [
  `DELETE FROM ended_holds WHERE id IN (SELECT id FROM holds
    UNION ALL SELECT hold.value ->> 'id' FROM running_holds, json_each(running_holds.holds) AS hold)`,
  `DELETE FROM reply_parts WHERE NOT EXISTS
    (SELECT 1 FROM claims WHERE claims.id = claim_id AND reply_parts.part < claims.parts)`,
];

const ERASED_PAGE: ExportPage<AccountCursor> = {
  parts: [{ table: ERASED_TABLE, columns: [], rows: [] }],
  next: undefined,
};

export class AccountBackup {
  readonly #storage: DurableObjectStorage;
  readonly #tieredLedger: TieredLedger;
  readonly #tombstone: Tombstone;

  constructor(storage: DurableObjectStorage, tieredLedger: TieredLedger, tombstone: Tombstone) {
    this.#storage = storage;
    this.#tieredLedger = tieredLedger;
    this.#tombstone = tombstone;
  }

  /** With no `cursor`, takes the snapshot before its first `await`. */
  async exportPage(cursor: AccountCursor | undefined): Promise<ExportPage<AccountCursor>> {
    if (!cursor && this.#storage.kv.get("format") === undefined)
      return { parts: [], next: undefined };
    const next = cursor ? { ...cursor } : this.#createCursor();
    const isErased = () => next.erasureCount !== this.#tombstone.getErasureCount();
    if (isErased()) return ERASED_PAGE;
    const budget = new PageBudget(!cursor);
    const parts: TableRows[] = [];
    if (!cursor || cursor.storage) {
      const page = exportStorage(this.#storage, ACCOUNT_STORAGE, cursor?.storage, budget);
      parts.push(...page.parts);
      next.storage = page.next;
      if (page.next) return { parts, next };
    }
    if (next.afterId < next.lastId) {
      const upTo = Math.min(next.lastId, next.afterId + MAX_ENTRIES_PER_PAGE);
      const entries = await this.#tieredLedger.exportRows(next.afterId, upTo);
      if (isErased()) return ERASED_PAGE;
      if (entries.length === 0) throw new Error(`Ledger entry ${next.afterId + 1} is missing.`);
      const rows = entries.filter((cells) => budget.tryAddItem(cells));
      if (rows.length > 0) parts.push({ table: "ledger", columns: LEDGER_COLUMNS, rows });
      next.afterId += rows.length;
    }
    if (next.afterId < next.lastId) return { parts, next };
    const rows = [[next.lastId, next.balance]];
    parts.push({ table: LEDGER_END_TABLE, columns: LEDGER_END_COLUMNS, rows });
    return { parts, next: undefined };
  }

  /** Writes all of `parts`, or throws and writes none. Returns the id of the ledger's last entry. */
  importParts(parts: TableRows[], { orgId, backupId }: Omit<RestoreState, "isPending">): number {
    const storage = this.#storage;
    const { kv, sql } = storage;
    const ledger = this.#openLedger();
    // After a complete import, requests may have changed the object, so a repeat must write nothing.
    if (kv.get<RestoreState>("restore")?.backupId === backupId) return ledger.getLastId();
    const createLedgerError = () =>
      createValidationError(
        "backup",
        `has a ledger for "${orgId}" with inconsistent entry ids or balances`,
      );
    storage.transactionSync(() => {
      for (const part of parts) {
        if (part.table === "ledger") {
          if (!part.rows.every((row) => ledger.restoreEntry(toLedgerCells(part.columns, row))))
            throw createLedgerError();
        } else if (part.table === LEDGER_END_TABLE) {
          const [lastId, balance] = part.rows[0] ?? [];
          if (lastId !== ledger.getLastId() || balance !== ledger.getBalance())
            throw createLedgerError();
          for (const query of RECONCILE_QUERIES) sql.exec(query);
          kv.put("claimBytes", sql.exec("SELECT total(bytes) AS bytes FROM claims").one().bytes);
          kv.put("restore", { orgId, backupId, isPending: true } satisfies RestoreState);
        } else importPart(storage, ACCOUNT_STORAGE, part);
      }
      markEntriesReported(kv, ledger.getLastId());
    });
    this.#tombstone.clearTombstone();
    return ledger.getLastId();
  }

  #createCursor(): AccountCursor {
    const ledger = this.#openLedger();
    const [lastId, balance] = [ledger.getLastId(), ledger.getBalance()];
    return { afterId: 0, lastId, balance, erasureCount: this.#tombstone.getErasureCount() };
  }

  #openLedger(): Ledger {
    migrateSchema(this.#storage, MIGRATIONS);
    return new Ledger(this.#storage.sql);
  }
}

/** A backup from an earlier release lacks the columns that have been appended since. */
function toLedgerCells(columns: string[], row: unknown[]): RowValues {
  if (columns.length === LEDGER_COLUMNS.length) return row as RowValues;
  return LEDGER_COLUMNS.map((column) => row[columns.indexOf(column)] ?? null) as RowValues;
}
