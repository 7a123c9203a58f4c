/**
 * 0.2.0 stored no daily cap with a hold, and deleted the spend totals of past days. So the settlement
 * of such a hold uses the key's current cap, and sums the spend of the hold's day from the ledger.
 */
import { DAY_MS } from "../../limits/window.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import { getReservedAmount, type Hold, isHoldOpen } from "../hold.ts";

/** Below the 3 s timeout of the RPC that waits for the query. */
const QUERY_TIMEOUT_MS = 2000;

const SELECT_DAY_SPEND = `SELECT
  (SELECT total(amount) FROM holds WHERE key_id = ?1 AND held_at >= ?2 AND held_at < ?3) +
  (SELECT total(coalesce(allowance, 0) - amount) FROM ledger AS charges
    WHERE kind = 'charge' AND key_id = ?1 AND coalesce(held_at, at) >= ?2 AND coalesce(held_at, at) < ?3
    AND NOT EXISTS (SELECT 1 FROM ledger WHERE reference = 'refund of ' || charges.request_id)) AS amount`;

/** Whether `hold` has no stored cap, and a settlement could charge more than it reserves. */
export const needsLegacyDailyCap = (hold: Hold | undefined): hold is Hold =>
  hold !== undefined &&
  hold.dailyCap === undefined &&
  (hold.status === "expired" || (isHoldOpen(hold) && hold.terms !== undefined));

/** Returns null if the key has no cap, or does not exist. */
export function findDailyCap(db: D1Database, keyId: string): Promise<number | null> {
  const query = db.prepare("SELECT daily_cap FROM keys WHERE id = ?").bind(keyId);
  return withTimeout(query.first<number>("daily_cap"), QUERY_TIMEOUT_MS);
}

/**
 * Returns the most that `hold` may be charged under `dailyCap`. `storedSpend` is the stored total of
 * its day, which is complete unless that day has ended.
 */
export function computeLegacyMaxCharge(
  sql: SqlStorage,
  hold: Hold,
  { dailyCap, storedSpend }: { dailyCap: number; storedSpend: number },
): number {
  const dayStart = hold.heldAt - (hold.heldAt % DAY_MS);
  const { amount } = sql.exec(SELECT_DAY_SPEND, hold.keyId, dayStart, dayStart + DAY_MS).one();
  return getReservedAmount(hold) + Math.max(0, dailyCap - Math.max(Number(amount), storedSpend));
}
