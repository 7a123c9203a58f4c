/** Checks that a backup file can be restored, in memory that does not grow with its customers. */
import {
  type BackupLayout,
  type ObjectPart,
  objectPart,
  type TablePart,
  tablePart,
} from "../../api/backup.ts";
import { ERASED_TABLE, LEDGER_END_TABLE, measureJson } from "../../api/backup-parts.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { CliError } from "../errors.ts";
import { type BackupHeader, readParts, readVerifiedHeader } from "./backup-file.ts";

/** Reserves space for the other members of a restore request. */
const MAX_PART_BYTES = BOUNDS.policyBytes - 1000;

export interface BackupSummary {
  header: BackupHeader;
  partCount: number;
  hasObjectsWithoutLocation: boolean;
}

const createError = (reason: string) =>
  new CliError(`The backup cannot be restored: ${reason}. Nothing was written.`);

const selectColumn = ({ columns, rows }: TablePart, column: string) =>
  rows.map((row) => row[columns.indexOf(column)]);

/** Checks that each ledger has no gap, sums to its balances, and has its last part. */
class LedgerVerifier {
  readonly #openLedgers = new Map<string, { lastId: number; balance: number }>();

  addPart(part: ObjectPart): void {
    const { name } = part.object;
    const ledger = this.#openLedgers.getOrInsert(name, { lastId: 0, balance: 0 });
    if (part.table === "ledger") {
      const indexes = ["id", "amount", "balance"].map((column) => part.columns.indexOf(column));
      for (const row of part.rows) {
        const [id, amount, balance] = indexes.map((index) => row[index]);
        ledger.balance += Number(amount);
        if (id !== ++ledger.lastId || balance !== ledger.balance)
          throw createError(
            `the ledger of "${name}" has an entry with id ${id} and balance ${balance}, expected ${ledger.lastId} and ${ledger.balance}`,
          );
      }
    } else if (part.table === LEDGER_END_TABLE) {
      const [lastId, balance] = part.rows[0] ?? [];
      if (lastId !== ledger.lastId || balance !== ledger.balance)
        throw createError(
          `the ledger of "${name}" ends at entry ${ledger.lastId} with balance ${ledger.balance}, expected ${lastId} and ${balance}`,
        );
    }
    if (part.table === LEDGER_END_TABLE || part.table === ERASED_TABLE)
      this.#openLedgers.delete(name);
  }

  assertAllLedgersComplete(): void {
    for (const name of this.#openLedgers.keys())
      throw createError(`the ledger of "${name}" is incomplete`);
  }
}

/** Checks `BackupLayout.references`, whose parents are the small tables of the policy. */
class ReferenceVerifier {
  readonly #references;

  constructor(references: BackupLayout["references"]) {
    this.#references = references.map((reference) => ({
      ...reference,
      values: new Set<unknown>(),
      parentIds: new Set<unknown>([null, undefined]),
    }));
  }

  addPart(partSection: string, part: TablePart): void {
    for (const { section, column, parent, values, parentIds } of this.#references) {
      if (partSection === section)
        for (const value of selectColumn(part, column)) values.add(value);
      if (partSection === parent) for (const id of selectColumn(part, "id")) parentIds.add(id);
    }
  }

  assertAllParentsExist(): void {
    for (const { section, column, parent, values, parentIds } of this.#references) {
      for (const id of values.difference(parentIds))
        throw createError(
          `${section}.${column} is "${id}", which was deleted from ${parent} during the backup`,
        );
    }
  }
}

function parsePart(section: string, value: unknown): TablePart | ObjectPart {
  const { data: part, error } = (Object(value).object ? objectPart : tablePart).safeParse(value);
  if (!part)
    throw createError(`a part of ${section} has an invalid ${error.issues[0]?.path.join(".")}`);
  if (part.rows.some((row) => row.length !== part.columns.length))
    throw createError(`a row of ${section} does not have ${part.columns.length} columns`);
  if (
    measureJson(part) > MAX_PART_BYTES &&
    Buffer.byteLength(JSON.stringify(part)) > MAX_PART_BYTES
  )
    throw createError(`a part of ${section} is larger than ${MAX_PART_BYTES} bytes`);
  return part;
}

/** Throws unless a gateway with `layout` can restore the file at `path`. */
export async function verifyBackup(path: string, layout: BackupLayout): Promise<BackupSummary> {
  const header = await readVerifiedHeader(path);
  const summary = { header, partCount: 0, hasObjectsWithoutLocation: false };
  const knownSections = new Set(layout.restore_stages.flat());
  const ledgers = new LedgerVerifier();
  const references = new ReferenceVerifier(layout.references);
  for await (const { section, part: value } of readParts(path, header)) {
    if (!knownSections.has(section)) throw createError(`the gateway has no section "${section}"`);
    const part = parsePart(section, value);
    summary.partCount++;
    references.addPart(section, part);
    if (!("object" in part)) continue;
    summary.hasObjectsWithoutLocation ||= !part.object.location;
    if (section === "accounts") ledgers.addPart(part);
  }
  ledgers.assertAllLedgersComplete();
  references.assertAllParentsExist();
  return summary;
}
