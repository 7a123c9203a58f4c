import type { SearchQuery } from "../../api/paging.ts";
import { DAY_MS } from "../../limits/window.ts";
import { queryRows, selectTime } from "../../runtime/object-storage.ts";
import { getFirstRequestId, type Hold, isHoldOpen } from "../hold.ts";
import type { Ledger } from "./ledger.ts";
import type { RunningHolds } from "./running-holds.ts";

/** Retention of an ended hold, for a late or repeated settlement. */
const RETENTION_MS = 30 * DAY_MS;

const COLUMNS = `id, amount, request_id AS requestId, key_id AS keyId, endpoint, held_at AS heldAt,
  expires_at AS expiresAt, details`;
/** Format 1 also stored running holds in this table. */
const SELECT_JOB_HOLDS = `SELECT ${COLUMNS}, iif(is_job, 'job', 'running') AS status, 0 AS charged FROM holds`;
const SELECT_ENDED_HOLDS = `SELECT ${COLUMNS}, status, charged FROM ended_holds`;

/** `details` is JSON, with the fields that have no column. */
type HoldRow = Hold & { details: string | null };

const parseHoldRow = ({ details, ...columns }: HoldRow): Hold => ({
  ...columns,
  ...JSON.parse(details ?? "{}"),
});

/** The first columns of both `holds` and `ended_holds`. */
function toCommonCells({ id, amount, requestId, keyId, endpoint, heldAt, expiresAt }: Hold) {
  return [id, amount, requestId, keyId, endpoint, heldAt, expiresAt];
}

function serializeDetails(hold: Hold) {
  const { id, amount, requestId, keyId, endpoint, heldAt, expiresAt, status, charged, ...details } =
    hold;
  return JSON.stringify(details);
}

/** Returns the part of the paid balance that `hold` reserves. */
const getReservedBalance = (hold: Hold | undefined) =>
  hold && isHoldOpen(hold) ? hold.amount - (hold.fromAllowance ?? 0) : 0;

/** Stores holds in the table for their state. State changes are decided by `transitionHold`. */
export class HoldStore {
  readonly #sql: SqlStorage;
  readonly #ledger: Ledger;
  readonly #running: RunningHolds;
  readonly #openCountByEndpoint = new Map<string, number>();
  #held: number;
  #expiryDueAt: number;

  constructor(sql: SqlStorage, ledger: Ledger, running: RunningHolds) {
    this.#sql = sql;
    this.#ledger = ledger;
    this.#running = running;
    const query =
      "SELECT total(amount - coalesce(details ->> 'fromAllowance', 0)) AS sum FROM holds";
    const heldForJobs = Number(sql.exec(query).one().sum);
    this.#held = this.#running
      .listHolds()
      .reduce((sum, hold) => sum + getReservedBalance(hold), heldForJobs);
    this.#expiryDueAt = this.#findEarliestExpiry();
    const countQuery = "SELECT endpoint, count(*) FROM holds GROUP BY endpoint";
    for (const [endpoint, count] of sql.exec(countQuery).raw<[string, number]>())
      this.#addOpenCount(endpoint, count);
    for (const { endpoint } of running.listHolds()) this.#addOpenCount(endpoint, 1);
  }

  getHeldAmount(): number {
    return this.#held;
  }

  /**
   * Returns a lower bound on the earliest hold expiry. The bound is not recomputed when a hold
   * ends.
   */
  getNextExpiry(): number {
    return this.#expiryDueAt;
  }

  countOpenHolds(endpoint: string): number {
    return this.#openCountByEndpoint.get(endpoint) ?? 0;
  }

  findSmallestOpenHold(endpoint: string): Hold | undefined {
    const query = `${SELECT_JOB_HOLDS} WHERE endpoint = ? ORDER BY amount LIMIT 1`;
    const running = this.#running.listHolds().filter((hold) => hold.endpoint === endpoint);
    return [...running, ...this.#queryHolds(query, endpoint)].sort(
      (a, b) => a.amount - b.amount,
    )[0];
  }

  findRunningHold(id: string): Hold | undefined {
    return this.#running.getHold(id);
  }

  findHold(id: string): Hold | undefined {
    const hold =
      this.#running.getHold(id) ??
      this.#queryHolds(`${SELECT_JOB_HOLDS} WHERE id = ?`, id)[0] ??
      this.#queryHolds(`${SELECT_ENDED_HOLDS} WHERE id = ?`, id)[0] ??
      this.#ledger.findChargedHold(id);
    const isRefunded = hold?.charged && this.#ledger.hasRefund(hold.requestId);
    return isRefunded
      ? { ...hold, status: "refunded", charged: 0, fromAllowance: 0, fromCredits: undefined }
      : hold;
  }

  replaceHold(previousHold: Hold | undefined, nextHold: Hold | undefined, now: number): void {
    if (previousHold && !this.#running.deleteHold(previousHold, nextHold?.status === "charged")) {
      const table = isHoldOpen(previousHold) ? "holds" : "ended_holds";
      this.#sql.exec(`DELETE FROM ${table} WHERE id = ?`, previousHold.id);
    }
    this.#held += getReservedBalance(nextHold) - getReservedBalance(previousHold);
    if (previousHold && isHoldOpen(previousHold)) this.#addOpenCount(previousHold.endpoint, -1);
    if (!nextHold) return;
    if (isHoldOpen(nextHold)) this.#addOpenCount(nextHold.endpoint, 1);
    if (isHoldOpen(nextHold)) this.#expiryDueAt = Math.min(this.#expiryDueAt, nextHold.expiresAt);
    const { id, requestId, status } = nextHold;
    if (status === "running") {
      this.#running.addHold(nextHold);
    } else if (status === "job") {
      const query = "INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, ?, 1, ?)";
      this.#sql.exec(query, ...toCommonCells(nextHold), serializeDetails(nextHold));
    } else if (
      status !== "charged" ||
      getFirstRequestId(id) !== requestId ||
      nextHold.fromCredits
    ) {
      // A normal charge needs no row in `ended_holds`, since its ledger entry can be found from the hold id.
      this.insertEndedHold(nextHold, now);
    }
  }

  /** Stores an ended hold for `RETENTION_MS`. The totals do not change. */
  insertEndedHold(hold: Hold, now: number): void {
    const query = "INSERT INTO ended_holds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    const endCells = [hold.status, hold.charged, now + RETENTION_MS, serializeDetails(hold)];
    this.#sql.exec(query, ...toCommonCells(hold), ...endCells);
  }

  /** Calls `expireHold` for each open hold past its expiry. The callback must end the hold. */
  expireOverdueHolds(now: number, expireHold: (hold: Hold) => void): void {
    const jobs = this.#queryHolds(`${SELECT_JOB_HOLDS} WHERE expires_at <= ?`, now);
    const running = this.#running.listHolds().filter((hold) => hold.expiresAt <= now);
    for (const hold of [...jobs, ...running]) expireHold(hold);
    this.#expiryDueAt = this.#findEarliestExpiry();
  }

  /** Returns up to `limit + 1` open holds that match `q` after `cursor`, ordered by id. */
  listOpenHolds({ q = "", cursor = "", limit }: SearchQuery): Hold[] {
    const query = `${SELECT_JOB_HOLDS} WHERE id > ?
      AND instr(request_id || ' ' || key_id || ' ' || endpoint, ?) ORDER BY id LIMIT ?`;
    const running = this.#running
      .listHolds()
      .filter(
        ({ id, requestId, keyId, endpoint }) =>
          id > cursor && `${requestId} ${keyId} ${endpoint}`.includes(q),
      );
    return [...this.#queryHolds(query, cursor, q, limit + 1), ...running]
      .sort((a, b) => (a.id < b.id ? -1 : 1))
      .slice(0, limit + 1);
  }

  /** Lists each UTC day and key that has a hold with a daily cap that can still be charged. */
  listChargeableDays(): [day: number, keyId: string][] {
    const select = `SELECT CAST(held_at / ${DAY_MS} AS INTEGER), key_id`;
    const isCapped = "details ->> 'dailyCap' IS NOT NULL";
    const query = `${select} FROM holds WHERE ${isCapped}
      UNION ${select} FROM ended_holds WHERE status = 'expired' AND ${isCapped}`;
    const days = [...this.#sql.exec(query).raw<[number, string]>()];
    for (const { heldAt, keyId, dailyCap } of this.#running.listHolds()) {
      if (typeof dailyCap === "number") days.push([Math.floor(heldAt / DAY_MS), keyId]);
    }
    return days;
  }

  /** Deletes ended holds past their retention, and returns the time of the next deletion. */
  deleteExpiredHolds(now: number): number {
    this.#sql.exec("DELETE FROM ended_holds WHERE kept_until <= ?", now);
    return selectTime(this.#sql, "SELECT min(kept_until) AS at FROM ended_holds");
  }

  #addOpenCount(endpoint: string, count: number): void {
    this.#openCountByEndpoint.set(endpoint, this.countOpenHolds(endpoint) + count);
  }

  #queryHolds(query: string, ...values: SqlStorageValue[]): Hold[] {
    return queryRows<HoldRow>(this.#sql, query, ...values).map(parseHoldRow);
  }

  #findEarliestExpiry(): number {
    const earliestJobExpiry = selectTime(this.#sql, "SELECT min(expires_at) AS at FROM holds");
    return this.#running
      .listHolds()
      .reduce((earliest, hold) => Math.min(earliest, hold.expiresAt), earliestJobExpiry);
  }
}
