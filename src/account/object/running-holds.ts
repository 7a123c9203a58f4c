import { queryRows } from "../../runtime/object-storage.ts";
import { getFirstRequestId, type Hold } from "../hold.ts";
import type { Ledger } from "./ledger.ts";

const HOLDS_PER_PAGE = 32;

interface Page {
  id: number;
  holds: Map<string, Hold>;
  isStored: boolean;
}

const createPage = (id: number): Page => ({ id, holds: new Map(), isStored: false });

/**
 * Holds of in-flight requests. Most last milliseconds, so they are read from memory and stored many
 * per row. Page 0 also stores the totals that change with every hold, so that opening one writes a
 * single row. A charge does not rewrite page 0: its ledger entry shows that the hold has ended.
 */
export class RunningHolds {
  readonly #sql: SqlStorage;
  readonly #pagesByHoldId = new Map<string, Page>();
  readonly #dirtyPages = new Set<Page>();
  readonly #firstPage = createPage(0);
  #overflowPage = createPage(1);
  #storedTotals = "{}";
  #hasChargedHolds = false;

  constructor(sql: SqlStorage, ledger: Ledger) {
    this.#sql = sql;
    const query = "SELECT page, holds, totals FROM running_holds ORDER BY page";
    for (const row of queryRows<{ page: number; holds: string; totals: string | null }>(
      sql,
      query,
    )) {
      const page = row.page === 0 ? this.#firstPage : createPage(row.page);
      page.isStored = true;
      if (page === this.#firstPage) this.#storedTotals = row.totals ?? "{}";
      else this.#overflowPage = page;
      for (const hold of JSON.parse(row.holds) as Hold[]) {
        if (this.#isEndedByCharge(page, hold) && ledger.findChargedHold(hold.id))
          this.#hasChargedHolds = true;
        else this.#addToPage(page, hold);
      }
    }
  }

  listHolds(): Hold[] {
    return [...new Set(this.#pagesByHoldId.values())].flatMap((page) => [...page.holds.values()]);
  }

  /** The JSON that was last passed to `flushPages`. */
  getStoredTotals(): string {
    return this.#storedTotals;
  }

  getHold(id: string): Hold | undefined {
    return this.#pagesByHoldId.get(id)?.holds.get(id);
  }

  addHold(hold: Hold): void {
    if (this.#overflowPage.holds.size >= HOLDS_PER_PAGE)
      this.#overflowPage = createPage(this.#overflowPage.id + 1);
    const page = this.#firstPage.holds.size < HOLDS_PER_PAGE ? this.#firstPage : this.#overflowPage;
    this.#addToPage(page, hold);
    this.#dirtyPages.add(page);
  }

  /** Returns false if `hold` is not running. `isCharged` is true if it gets a ledger entry. */
  deleteHold(hold: Hold, isCharged: boolean): boolean {
    const page = this.#pagesByHoldId.get(hold.id);
    if (!page) return false;
    page.holds.delete(hold.id);
    this.#pagesByHoldId.delete(hold.id);
    if (isCharged && this.#isEndedByCharge(page, hold)) this.#hasChargedHolds = true;
    else this.#dirtyPages.add(page);
    return true;
  }

  /** Removes charged holds from page 0. Must be called before their ledger entries are moved. */
  deleteChargedHolds(): void {
    if (this.#hasChargedHolds) this.#writePage(this.#firstPage);
  }

  /** Persists the dirty pages and `totals`. Must be called before the transaction ends. */
  flushPages(totals: string): void {
    if (totals !== this.#storedTotals) this.#dirtyPages.add(this.#firstPage);
    this.#storedTotals = totals;
    for (const page of this.#dirtyPages) this.#writePage(page);
    this.#dirtyPages.clear();
  }

  /** A rerun reuses the id of a hold that may have a ledger entry already, so it is excluded. */
  #isEndedByCharge(page: Page, hold: Hold): boolean {
    return page === this.#firstPage && getFirstRequestId(hold.id) === hold.requestId;
  }

  #addToPage(page: Page, hold: Hold): void {
    page.holds.set(hold.id, hold);
    this.#pagesByHoldId.set(hold.id, page);
  }

  #writePage(page: Page): void {
    const isFirstPage = page === this.#firstPage;
    const isNeeded = isFirstPage || page.holds.size > 0;
    if (isNeeded) {
      const holds = JSON.stringify([...page.holds.values()]);
      const totals = isFirstPage ? this.#storedTotals : null;
      this.#sql.exec("REPLACE INTO running_holds VALUES (?, ?, ?)", page.id, holds, totals);
    } else if (page.isStored) {
      this.#sql.exec("DELETE FROM running_holds WHERE page = ?", page.id);
    }
    page.isStored = isNeeded;
    if (isFirstPage) this.#hasChargedHolds = false;
  }
}
