import { createPage } from "../../api/page.ts";
import type { Page, PageQuery } from "../../api/paging.ts";
import type { Statement } from "../../api/statements.ts";
import type { Period } from "../../limits/window.ts";
import { NEVER, queryFirstRow, queryRows } from "../../runtime/object-storage.ts";
import type { CreditPortion } from "../hold.ts";
import {
  addEntry,
  countChargedRequests,
  createFirstStatement,
  createNextStatement,
  decodeStatement,
  encodeStatement,
  getStatementEnd,
  isStatementEmpty,
  type LineDetails,
  type OpenLine,
  type OpenStatement,
  type StatementEntry,
  type StoredStatement,
  toLineView,
  toStatementView,
} from "../statement.ts";
import { mergePortions } from "./expiring-credits.ts";

/** A restart reads at most about this many ledger entries to rebuild the open statement. */
const CHECKPOINT_INTERVAL_ENTRIES = 200;

const SELECT_ENTRIES = `SELECT id, at, kind, amount, balance, endpoint, allowance FROM ledger
  WHERE id > ? ORDER BY id`;

/** A closed statement's `body` also has `tieredLines`: its tiered lines, less any later refunds. */
const SELECT_TIERED_LINES = `SELECT id, body -> 'tieredLines' AS lines FROM statements
  WHERE ? BETWEEN body ->> 'first_entry' AND body ->> 'last_entry' ORDER BY id DESC LIMIT 1`;
const UPDATE_TIERED_LINES =
  "UPDATE statements SET body = json_set(body, '$.tieredLines', json(?)) WHERE id = ?";

/**
 * The progress of creating the statements of a ledger with archives, which cannot be read in a
 * transaction. Until it ends, the open statement omits archived entries, and none is published.
 */
interface RebuildState {
  startedAt: number;
  /** The statement with the last entry that has been read. */
  statement?: StoredStatement;
}

/**
 * An organization's statements. The open one is a checkpoint plus the ledger entries after it, so
 * that a charge writes no row for it.
 */
export class Statements {
  readonly #storage: DurableObjectStorage;
  #open: OpenStatement | undefined;
  #rebuild: RebuildState | undefined;
  #checkpointId = 0;
  #isDirty = false;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage;
    const stored = storage.kv.get<StoredStatement>("statement");
    if (!stored) return;
    this.#open = decodeStatement(stored);
    this.#rebuild = storage.kv.get<RebuildState>("statementRebuild");
    this.#checkpointId = stored.lastId;
    for (const entry of this.#readEntries(stored.lastId)) this.addEntry(entry);
  }

  getOpenStatement(): OpenStatement {
    if (!this.#open) throw new Error("Statements.setMonths must be called first.");
    return this.#open;
  }

  /** Undefined until `setMonths` has been called. */
  getPeriodEnd(): number | undefined {
    return this.#open?.end;
  }

  /** When the open statement must be closed even if no request arrives. */
  getCloseTime(): number {
    const open = this.#open;
    return open && !isStatementEmpty(open) ? open.end : NEVER;
  }

  /** The id of the last entry that the rebuild has read. Undefined if none is in progress. */
  getRebuildCursor(): number | undefined {
    return this.#rebuild && (this.#rebuild.statement?.lastId ?? 0);
  }

  /** Whether the open period may have archived charges that `getChargedCount` omits. */
  get hasUncountedCharges(): boolean {
    return this.#rebuild !== undefined && this.getOpenStatement().id === 1;
  }

  /** Moves the end of the open period to the first boundary of `months` after its last entry. */
  setMonths(months: Period, now: number): void {
    if (!this.#open) this.#rebuildFromLedger(months, now);
    const end = getStatementEnd(this.getOpenStatement(), months);
    this.#isDirty ||= end !== this.getOpenStatement().end;
    this.getOpenStatement().end = end;
  }

  addEntry(entry: StatementEntry): void {
    addEntry(this.getOpenStatement(), entry);
  }

  getChargedCount(endpoint: string): number {
    return countChargedRequests(this.getOpenStatement().lines.get(endpoint));
  }

  /**
   * Calls `editLine` with the tiered line of `endpoint` in the closed period that has the ledger entry
   * `entryId`, or with undefined if it has none. Then stores the line. The statement does not change.
   */
  editClosedLine(
    endpoint: string,
    entryId: number,
    editLine: (line: OpenLine | undefined) => void,
  ): void {
    const { sql } = this.#storage;
    const row = queryFirstRow<{ id: number; lines: string | null }>(
      sql,
      SELECT_TIERED_LINES,
      entryId,
    );
    const lines: OpenLine[] = JSON.parse(row?.lines ?? "[]");
    const line = lines.find((candidate) => candidate.endpoint === endpoint);
    editLine(line);
    if (row && line) sql.exec(UPDATE_TIERED_LINES, JSON.stringify(lines), row.id);
  }

  updateLine(endpoint: string, details: LineDetails): void {
    Object.assign(this.getOpenStatement().lines.get(endpoint) ?? {}, details);
    this.#isDirty = true;
  }

  /** A negative portion records credit that was returned. */
  addSpentCredits(line: OpenLine | undefined, portions: CreditPortion[]): void {
    if (!line) return;
    line.fromCredits = mergePortions([...(line.fromCredits ?? []), ...portions]);
    this.#isDirty = true;
  }

  /** Call after appending a refund or a correction whose charge is in an earlier statement. */
  recordLateRefund(
    endpoint: string,
    { refunds, amount, allowance }: Pick<OpenLine, "refunds" | "amount" | "allowance">,
    closedLine: OpenLine | undefined,
  ): void {
    const line = this.getOpenStatement().lines.get(endpoint);
    this.updateLine(endpoint, {
      lateRefunds: (line?.lateRefunds ?? 0) + refunds,
      lateAmount: (line?.lateAmount ?? 0) + amount,
      lateAllowance: (line?.lateAllowance ?? 0) + allowance,
    });
    if (!closedLine) return;
    closedLine.refunds += refunds;
    closedLine.amount -= amount;
    closedLine.allowance -= allowance;
  }

  /** Opens the next period. Returns the closed statement, unless it is empty or left to the rebuild. */
  closePeriod(months: Period): Statement | undefined {
    const closed = this.#rebuild ? undefined : this.#storeClosedStatement(this.getOpenStatement());
    this.#open = createNextStatement(this.getOpenStatement(), months);
    this.#isDirty = true;
    return closed;
  }

  /**
   * Adds the `entries` that follow `getRebuildCursor`. Returns the statements that this closes, if
   * their periods ended after the rebuild started.
   */
  continueRebuild(entries: StatementEntry[], months: Period, now: number): Statement[] {
    const rebuild = this.#rebuild;
    if (!rebuild) return [];
    let statement = rebuild.statement
      ? decodeStatement(rebuild.statement)
      : createFirstStatement(months, entries[0]?.at ?? now);
    statement.end = getStatementEnd(statement, months);
    const closedStatements: Statement[] = [];
    const closePeriodsUntil = (time: number) => {
      for (; time >= statement.end; statement = createNextStatement(statement, months)) {
        const closed = this.#storeClosedStatement(statement);
        if (closed && statement.end > rebuild.startedAt) closedStatements.push(closed);
      }
    };
    for (const entry of entries) {
      closePeriodsUntil(entry.at);
      addEntry(statement, entry);
    }
    if (statement.lastId < this.getOpenStatement().lastId) {
      this.#saveRebuild({ ...rebuild, statement: encodeStatement(statement) });
      return closedStatements;
    }
    closePeriodsUntil(now);
    for (const [endpoint, line] of statement.lines)
      statement.lines.set(endpoint, {
        ...this.getOpenStatement().lines.get(endpoint),
        ...toLineView(line),
      });
    this.#open = statement;
    this.#isDirty = true;
    this.#saveRebuild(undefined);
    return closedStatements;
  }

  /** Lists statements newest first, starting with the open one. */
  listStatements({ cursor, limit }: PageQuery): Page<Statement> {
    const beforeId = Number(cursor ?? Number.POSITIVE_INFINITY);
    const query = `SELECT json_remove(body, '$.tieredLines') AS body FROM statements
      WHERE id < ? ORDER BY id DESC LIMIT ?`;
    const values = [Math.min(beforeId, this.getOpenStatement().id), limit + 1];
    const statements = queryRows<{ body: string }>(this.#storage.sql, query, ...values).map(
      ({ body }): Statement => JSON.parse(body),
    );
    if (this.getOpenStatement().id < beforeId)
      statements.unshift(toStatementView(this.getOpenStatement(), "open"));
    return createPage(statements, limit);
  }

  /** Writes a checkpoint if one is due. Must be called before the transaction ends. */
  flushCheckpoint(): void {
    const newEntryCount = (this.#open?.lastId ?? 0) - this.#checkpointId;
    if (this.#isDirty || this.#checkpointId === 0 || newEntryCount >= CHECKPOINT_INTERVAL_ENTRIES)
      this.writeCheckpoint();
  }

  /** Must be called before ledger entries are archived or exported. */
  writeCheckpoint(): void {
    const open = this.#open;
    if (!open?.lastId || (!this.#isDirty && open.lastId === this.#checkpointId)) return;
    this.#storage.kv.put("statement", encodeStatement(open));
    this.#checkpointId = open.lastId;
    this.#isDirty = false;
  }

  #storeClosedStatement(statement: OpenStatement): Statement | undefined {
    if (isStatementEmpty(statement)) return undefined;
    const closed = toStatementView(statement, "closed");
    const tieredLines = [...statement.lines.values()].filter(({ tiers }) => tiers);
    // A backup reads `statements` after its snapshot, so a restored table may already contain
    // `closed.id`.
    const query = "REPLACE INTO statements VALUES (?, ?)";
    this.#storage.sql.exec(query, closed.id, JSON.stringify({ ...closed, tieredLines }));
    return closed;
  }

  #saveRebuild(rebuild: RebuildState | undefined): void {
    this.#rebuild = rebuild;
    if (rebuild) this.#storage.kv.put("statementRebuild", rebuild);
    else this.#storage.kv.delete("statementRebuild");
  }

  /** Creates the statements of a ledger that has none. Archived entries are left to `continueRebuild`. */
  #rebuildFromLedger(months: Period, now: number): void {
    const { kv, sql } = this.#storage;
    const lastId = kv.get<number>("archivedTo") ?? 0;
    const query =
      "SELECT at, balance - amount AS balance FROM ledger WHERE id > ? ORDER BY id LIMIT 1";
    const { at = now, balance = 0 } =
      queryFirstRow<{ at: number; balance: number }>(sql, query, lastId) ?? {};
    if (lastId > 0) this.#saveRebuild({ startedAt: now });
    this.#open = createFirstStatement(months, at, { lastId, balance });
    for (const entry of this.#readEntries(lastId)) {
      while (entry.at >= this.getOpenStatement().end) this.closePeriod(months);
      this.addEntry(entry);
    }
    while (now >= this.getOpenStatement().end) this.closePeriod(months);
  }

  #readEntries(afterId: number): Iterable<StatementEntry> {
    const rows: Iterable<unknown> = this.#storage.sql.exec(SELECT_ENTRIES, afterId);
    return rows as Iterable<StatementEntry>;
  }
}
