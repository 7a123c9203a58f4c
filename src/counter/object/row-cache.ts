import { CounterState } from "../../limits/counter-state.ts";
import type { Limit } from "../../limits/messages.ts";
import { isSubjectRow, MAX_SUBJECT_ROWS, SUBJECT_COUNT_ROW } from "../../limits/subjects.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { createEmptyRow, decodeRow, encodeRow, type Row, type StoredRow } from "./stored-row.ts";

export interface RowStorage {
  get(id: string): StoredRow | undefined;
  put(id: string, row: StoredRow): void;
  delete(id: string): void;
}

export type CounterId = Pick<Limit, "row" | "name">;

/**
 * Retention of expired counters, so that an intermittent client's object is not deleted and
 * recreated.
 */
export const EXPIRED_RETENTION_MS = 10 * 60_000;

const MAX_ROWS_IN_MEMORY = 256;

/**
 * Counters of renamed limits remain until they expire. To bound row size, the least recently used
 * move to overflow rows, and move back on their next use.
 */
const MAX_COUNTERS_PER_ROW = BOUNDS.limitsPerRequest;
const getOverflowRowId = ({ row, name }: CounterId) => `${row}\n${name}`;
export const isOverflowRow = (id: string) => id.includes("\n");

/** In-memory cache of a Counter object's stored rows. */
export class RowCache {
  readonly #storage: RowStorage;
  readonly #rows = new Map<string, Row>();
  readonly #dirtyRowIds = new Set<string>();
  /** Names of the counters loaded from overflow rows, keyed by the id of their main row. */
  readonly #restoredCounterNames = new Map<string, string[]>();
  #clock = 0;

  constructor(storage: RowStorage) {
    this.#storage = storage;
  }

  /** Returns the decision time, which is monotonic for these rows, even across restarts. */
  getMonotonicTime(ids: CounterId[], time: number): number {
    for (const { row } of ids) this.getRow(row);
    this.#clock = Math.max(this.#clock, time);
    return this.#clock;
  }

  getRow(id: string): Row {
    let row = this.#rows.get(id);
    if (!row) {
      const stored = this.#storage.get(id);
      this.#clock = Math.max(this.#clock, stored?.savedAt ?? 0);
      row = stored ? decodeRow(stored) : createEmptyRow();
      this.#rows.set(id, row);
    }
    return row;
  }

  getCounter(id: CounterId): CounterState {
    const { counters } = this.getRow(id.row);
    const counter = counters.get(id.name) ?? this.#readOverflowCounter(id) ?? new CounterState();
    counters.delete(id.name);
    counters.set(id.name, counter);
    return counter;
  }

  markDirty(ids: CounterId[]): void {
    for (const { row } of ids) {
      this.#dirtyRowIds.add(row);
      if (!this.#isNewSubjectRow(row)) continue;
      this.getRow(row).isStored = true;
      this.getRow(SUBJECT_COUNT_ROW).subjectCount = this.#getSubjectCount() + 1;
      this.#dirtyRowIds.add(SUBJECT_COUNT_ROW);
    }
  }

  /** Returns the new subject rows among `ids` if storing them would exceed `MAX_SUBJECT_ROWS`. */
  findExcessSubjectRows(ids: CounterId[]): Set<string> | undefined {
    if (!ids.some(({ row }) => this.#isNewSubjectRow(row))) return undefined;
    const newRows = new Set(ids.map(({ row }) => row).filter((row) => this.#isNewSubjectRow(row)));
    return this.#getSubjectCount() + newRows.size > MAX_SUBJECT_ROWS ? newRows : undefined;
  }

  /** Runs `operation`, then writes each dirty row once. */
  runTransaction<T>(operation: () => T): T {
    try {
      const result = operation();
      for (const id of this.#dirtyRowIds) this.#writeRow(id, this.getRow(id));
      if (this.#rows.size > MAX_ROWS_IN_MEMORY) this.clearRows();
      return result;
    } catch (error) {
      // Discard changes that were not persisted.
      this.clearRows();
      throw error;
    } finally {
      this.#dirtyRowIds.clear();
    }
  }

  /** Clears the in-memory rows. They are reloaded on demand. */
  clearRows(): void {
    this.#rows.clear();
    this.#restoredCounterNames.clear();
  }

  #getSubjectCount(): number {
    return this.getRow(SUBJECT_COUNT_ROW).subjectCount ?? 0;
  }

  #isNewSubjectRow(id: string): boolean {
    return isSubjectRow(id) && !this.getRow(id).isStored;
  }

  #readOverflowCounter(id: CounterId): CounterState | undefined {
    const stored = this.#storage.get(getOverflowRowId(id));
    if (!stored) return undefined;
    this.#restoredCounterNames.set(id.row, [
      ...(this.#restoredCounterNames.get(id.row) ?? []),
      id.name,
    ]);
    return decodeRow(stored).counters.get(id.name);
  }

  #writeRow(id: string, row: Row): void {
    const now = this.#clock;
    for (const name of this.#restoredCounterNames.get(id) ?? []) {
      this.#storage.delete(getOverflowRowId({ row: id, name }));
    }
    this.#restoredCounterNames.delete(id);
    for (const [name, counter] of row.counters) {
      if (counter.expiresAt + EXPIRED_RETENTION_MS <= now) row.counters.delete(name);
    }
    for (const [name, counter] of row.counters) {
      if (row.counters.size <= MAX_COUNTERS_PER_ROW) break;
      row.counters.delete(name);
      const overflowRow = { ...createEmptyRow(), counters: new Map([[name, counter]]) };
      this.#storage.put(getOverflowRowId({ row: id, name }), encodeRow(overflowRow, now));
    }
    row.receipts.trimReceipts(now);
    this.#storage.put(id, encodeRow(row, now));
  }
}
