import type { LedgerEntry } from "../../api/billing.ts";
import { queryFirstRow, type RowValues } from "../../runtime/object-storage.ts";
import type { Hold } from "../hold.ts";
import { findChargedHold, findEntry, insertLedgerRow } from "../ledger-rows.ts";
import type { Credit } from "../messages.ts";
import type { StatementEntry } from "../statement.ts";

const getRefundReference = (requestId: string) => `refund of ${requestId}`;

/** Append-only record of all balance changes. Each entry includes the resulting balance. */
export class Ledger {
  readonly #sql: SqlStorage;
  readonly #handleAppend: ((entry: StatementEntry) => void) | undefined;
  #lastEntry: { id: number; balance: number };

  constructor(sql: SqlStorage, handleAppend?: (entry: StatementEntry) => void) {
    // The table has CHECK (balance >= 0), and removing that would rewrite every entry. `Funds`
    // enforces the credit limit instead. No other table has a CHECK.
    sql.exec("PRAGMA ignore_check_constraints = ON");
    this.#handleAppend = handleAppend;
    this.#sql = sql;
    const query = "SELECT id, balance FROM ledger ORDER BY id DESC LIMIT 1";
    this.#lastEntry = queryFirstRow(sql, query) ?? { id: 0, balance: 0 };
  }

  getBalance(): number {
    return this.#lastEntry.balance;
  }

  getLastId(): number {
    return this.#lastEntry.id;
  }

  appendCredit({ amount, reference, actor }: Credit, now: number): void {
    this.#appendEntry(amount > 0 ? "credit" : "adjustment", amount, now, { reference, actor });
  }

  /** Records how a hold ended: with a charge, or released by the origin. */
  appendCharge(hold: Hold, now: number): void {
    const { measurement, uncollected = 0, fromAllowance: allowance = 0 } = hold;
    this.#appendEntry(
      hold.status === "released" ? "release" : "charge",
      allowance - hold.charged,
      now,
      {
        request_id: hold.requestId,
        key_id: hold.keyId,
        endpoint: hold.endpoint,
        hold_id: hold.id,
        held_at: hold.heldAt,
        uncollected,
        allowance,
        ...(measurement && {
          usage: JSON.stringify(measurement.usage),
          estimated: Number(measurement.isEstimated),
          model: hold.terms?.model ?? null,
          pricing: measurement.pricing ? JSON.stringify(measurement.pricing) : null,
        }),
      },
    );
  }

  appendRefund(
    { requestId, keyId, endpoint, charged, fromAllowance = 0 }: Hold,
    now: number,
  ): void {
    const reference = getRefundReference(requestId);
    this.#appendEntry("credit", charged - fromAllowance, now, {
      reference,
      actor: "weir",
      key_id: keyId,
      endpoint,
      allowance: 0 - fromAllowance,
    });
  }

  appendExpiry(amount: number, at: number): void {
    this.#appendEntry("expiry", -amount, at, { actor: "weir" });
  }

  /** Records a tier correction: `amount` is added to the balance, and `allowance` is drawn. */
  appendCorrection(
    { keyId, endpoint }: Hold,
    amount: number,
    allowance: number,
    now: number,
  ): void {
    const details = { actor: "weir", key_id: keyId, endpoint, allowance };
    this.#appendEntry("adjustment", amount, now, details);
  }

  hasRefund(requestId: string): boolean {
    return this.findEntry("reference", getRefundReference(requestId)) !== undefined;
  }

  /** Reconstructs a charged hold from its ledger entry. */
  findChargedHold(holdId: string): Hold | undefined {
    return findChargedHold(this.#sql, holdId);
  }

  findEntry(column: "reference" | "request_id", value: string): LedgerEntry | undefined {
    return findEntry(this.#sql, column, value);
  }

  /**
   * Appends an entry from a backup, unless it already exists. Returns false if its id or balance
   * does not follow the last entry's.
   */
  restoreEntry(rowValues: RowValues): boolean {
    const [id, , , amount, balance] = rowValues.map(Number) as [
      number,
      number,
      number,
      number,
      number,
    ];
    if (id <= this.#lastEntry.id) return true;
    if (id !== this.#lastEntry.id + 1 || balance !== this.#lastEntry.balance + amount) return false;
    insertLedgerRow(this.#sql, rowValues);
    this.#lastEntry = { id, balance };
    return true;
  }

  #appendEntry(
    kind: LedgerEntry["kind"],
    amount: number,
    at: number,
    details: Record<string, SqlStorageValue>,
  ): void {
    const nextEntry = { id: this.#lastEntry.id + 1, balance: this.#lastEntry.balance + amount };
    const row = { ...nextEntry, at, kind, amount, ...details };
    const columns = Object.keys(row);
    const query = `INSERT INTO ledger (${columns}) VALUES (${columns.map(() => "?")})`;
    this.#sql.exec(query, ...Object.values(row));
    this.#lastEntry = nextEntry;
    this.#handleAppend?.(row);
  }
}
