/**
 * Reference model of one organization's funds and Idempotency-Keys. It imports nothing from src/.
 */
import { assert } from "vitest";

const sumBy = (items, getValue) => items.reduce((total, item) => total + getValue(item), 0);

export class AccountModel {
  #credits = new Map();
  /**
   * Each request has `priceBounds`, the range of its hold, and `chargeBounds`, the range of its
   * charge.
   */
  #requests = [];
  #auditedLedger = [];
  #storedResponses = new Map();

  recordCredit({ reference, amount }) {
    this.#credits.getOrInsert(reference, amount);
  }

  recordRequest(request) {
    this.#requests.push(request);
  }

  #getCreditedAmount() {
    return sumBy([...this.#credits.values()], (amount) => amount);
  }

  /** A 402 needs a balance or a daily cap that charges and concurrent holds may have exhausted. */
  assertRejectionJustified(request) {
    const getMaxSpend = (other) =>
      other.finishedAt < request.startedAt
        ? other.chargeBounds[1]
        : Math.max(other.priceBounds[1], other.chargeBounds[1]);
    const others = this.#requests.filter(({ status }) => status !== 402);
    const othersOfKey = others.filter(({ keyId }) => keyId === request.keyId);
    const available = Math.min(
      this.#getCreditedAmount() - sumBy(others, getMaxSpend),
      (request.dailyCap ?? Infinity) - sumBy(othersOfKey, getMaxSpend),
    );
    assert.isBelow(available, request.priceBounds[1], "Never short: 402 with funds available");
  }

  /** Invariants 6 and 7, for `requests` that were concurrent and have an Idempotency-Key. */
  assertIdempotent(requests) {
    for (const request of requests) {
      if (request.status !== 200 || request.isReplay) continue;
      assert(!this.#storedResponses.has(request.idempotencyKey), "Ledger: a request ran twice");
      this.#storedResponses.set(request.idempotencyKey, request);
    }
    for (const request of requests) {
      const stored = this.#storedResponses.get(request.idempotencyKey);
      if (request.isReplay)
        assert.deepEqual([request.user, request.body], [stored?.user, stored?.body], "Isolation");
      if (requests.length > 1) continue;
      assert.notEqual(request.status, 409, "409 with no concurrent request");
      if (request.status === 422)
        assert(stored && stored.user !== request.user, "422 for a replayable response");
    }
  }

  /** Invariant 6. `ledger` is in chronological order. */
  assertLedgerBalances(ledger, { balance, held }) {
    const prefix = ledger.slice(0, this.#auditedLedger.length);
    assert.deepEqual(prefix, this.#auditedLedger, "Ledger: the ledger is not append-only");
    this.#auditedLedger = ledger;
    let runningBalance = 0;
    for (const entry of ledger) {
      runningBalance += entry.amount;
      assert.equal(entry.balance, runningBalance, `Ledger: balance at entry ${entry.id}`);
      assert.isAtLeast(runningBalance, 0, `Ledger: overdraft at entry ${entry.id}`);
    }
    assert.equal(balance, runningBalance, "Ledger: sum of the ledger");

    const spendByKey = new Map();
    for (const request of this.#requests) {
      const { requestId, keyId, dailyCap, chargeBounds } = request;
      const entries = ledger.filter(
        (entry) => entry.request_id === requestId || entry.reference === `refund of ${requestId}`,
      );
      const charge = 0 - sumBy(entries, ({ amount }) => amount);
      assert(
        charge >= chargeBounds[0] && charge <= chargeBounds[1],
        `Ledger: request ${request.index} was charged ${charge}, expected ${chargeBounds.join(" to ")}`,
      );
      if (request.finishedAt !== undefined) request.chargeBounds = [charge, charge];
      spendByKey.set(keyId, (spendByKey.get(keyId) ?? 0) + charge);
      assert.isAtMost(spendByKey.get(keyId), dailyCap ?? Infinity, "Ledger: daily cap");
    }
    const chargedAmount = sumBy([...spendByKey.values()], (amount) => amount);
    assert.equal(
      balance,
      this.#getCreditedAmount() - chargedAmount,
      "Ledger: credits less charges",
    );
    const openRequests = this.#requests.filter(({ finishedAt }) => finishedAt === undefined);
    const maxHeld = sumBy(openRequests, ({ priceBounds }) => priceBounds[1]);
    assert.isAtMost(held, Math.min(maxHeld, balance), "Ledger: amount held");
  }
}
