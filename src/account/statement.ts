/** The running totals of one billing period, as a fold over its ledger entries. */
import type { Statement, StatementLine } from "../api/statements.ts";
import { getEntryExpiry, getWindowStart, type Period } from "../limits/window.ts";
import type { Tier } from "../policy/tiers.ts";
import type { CreditPortion } from "./hold.ts";

/** The ledger columns that a statement needs. */
export interface StatementEntry {
  id: number;
  at: number;
  kind: string;
  amount: number;
  balance: number;
  endpoint?: string | null;
  allowance?: number | null;
}

/** The fields of a line that the ledger does not record. */
export interface LineDetails {
  /** The `refunds` whose charge is in an earlier statement. */
  lateRefunds?: number;
  /**
   * The amounts that `lateRefunds` and their corrections subtracted from `amount` and `allowance`.
   */
  lateAmount?: number;
  lateAllowance?: number;
  /** The expiring credit that the period's requests spent, less what was returned. */
  fromCredits?: CreditPortion[];
  /** The tiers that priced the latest charge. */
  tiers?: Tier[] | undefined;
}

export type OpenLine = StatementLine & LineDetails;

export interface OpenStatement {
  id: number;
  start: number;
  end: number;
  /** The statement includes the ledger entries with ids in (`afterId`, `lastId`]. */
  afterId: number;
  lastId: number;
  lastAt: number;
  openingBalance: number;
  balance: number;
  credits: number;
  adjustments: number;
  lines: Map<string, OpenLine>;
}

/** Returns the number of `line`'s requests that are charged and not refunded. */
export const countChargedRequests = (line: OpenLine | undefined) =>
  line ? line.requests - line.refunds + (line.lateRefunds ?? 0) : 0;

export type StoredStatement = Omit<OpenStatement, "lines"> & { lines: OpenLine[] };

export const encodeStatement = (statement: OpenStatement): StoredStatement => ({
  ...statement,
  lines: [...statement.lines.values()],
});

export const decodeStatement = (stored: StoredStatement): OpenStatement => ({
  ...stored,
  lines: new Map(stored.lines.map((line) => [line.endpoint, line])),
});

/** A period with no entry and nothing due has no statement. */
export const isStatementEmpty = ({ afterId, lastId, balance }: OpenStatement) =>
  lastId === afterId && balance >= 0;

/** Creates statement 1, for the period that includes `time`. */
export const createFirstStatement = (
  months: Period,
  time: number,
  previousEntry = { lastId: 0, balance: 0 },
) =>
  createStatement(1, [getWindowStart(months, time), getEntryExpiry(months, time)], previousEntry);

export function createNextStatement(previous: OpenStatement, months: Period): OpenStatement {
  const id = isStatementEmpty(previous) ? previous.id : previous.id + 1;
  return createStatement(id, [previous.end, getEntryExpiry(months, previous.end)], previous);
}

function createStatement(
  id: number,
  [start, end]: [number, number],
  { lastId, balance }: Pick<OpenStatement, "lastId" | "balance">,
): OpenStatement {
  const totals = { openingBalance: balance, balance, credits: 0, adjustments: 0 };
  return { id, start, end, afterId: lastId, lastId, lastAt: start, ...totals, lines: new Map() };
}

/** Returns the end of `statement`'s period under `months`, which an anchor edit may have changed. */
export function getStatementEnd({ lastAt, end }: OpenStatement, months: Period): number {
  const bridgeStart = typeof months === "object" ? months.bridge?.[0] : undefined;
  // The new anchor does not apply to a period before the one in which it was set.
  if (bridgeStart !== undefined && lastAt < bridgeStart) return Math.min(end, bridgeStart);
  return getEntryExpiry(months, lastAt);
}

export function addEntry(statement: OpenStatement, entry: StatementEntry): void {
  const { kind, amount, endpoint } = entry;
  statement.lastId = entry.id;
  statement.lastAt = Math.max(statement.lastAt, entry.at);
  statement.balance = entry.balance;
  if (kind === "release") return;
  if (!endpoint) {
    statement[amount > 0 ? "credits" : "adjustments"] += amount;
    return;
  }
  let line = statement.lines.get(endpoint);
  if (!line) {
    line = { endpoint, requests: 0, refunds: 0, amount: 0, allowance: 0 };
    statement.lines.set(endpoint, line);
  }
  if (kind === "charge") line.requests++;
  if (kind === "credit") line.refunds++;
  line.amount += (entry.allowance ?? 0) - amount;
  line.allowance += entry.allowance ?? 0;
}

export function toLineView(line: OpenLine): StatementLine {
  const { endpoint, requests, refunds, amount, allowance } = line;
  return { endpoint, requests, refunds, amount, allowance };
}

export function toStatementView(statement: OpenStatement, status: Statement["status"]): Statement {
  const { id, afterId, lastId, openingBalance, balance, credits, adjustments } = statement;
  const lines = [...statement.lines.values()]
    .map(toLineView)
    .sort((left, right) => (left.endpoint < right.endpoint ? -1 : 1));
  const amountDue = Math.max(0, -balance);
  return {
    id,
    status,
    period_start: new Date(statement.start).toISOString(),
    period_end: new Date(statement.end).toISOString(),
    lines,
    total: lines.reduce((sum, line) => sum + line.amount, 0),
    allowance: lines.reduce((sum, line) => sum + line.allowance, 0),
    credits,
    adjustments,
    opening_balance: openingBalance,
    closing_balance: balance,
    amount_due: amountDue,
    carried_over: Math.min(amountDue, Math.max(0, -openingBalance - credits)),
    first_entry: lastId > afterId ? afterId + 1 : null,
    last_entry: lastId > afterId ? lastId : null,
  };
}
