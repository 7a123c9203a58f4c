/**
 * The rules of docs/postpaid.md and docs/billing.md, with no code of the gateway's. Money is a list
 * of single units, each of which names its source: an allowance, an expiry time, or PERMANENT.
 */
const DAY_MS = 86_400_000;
const PERMANENT = Number.POSITIVE_INFINITY;

const isAllowance = (unit) => typeof unit === "object";
const isExpiring = (unit) => !isAllowance(unit) && unit !== PERMANENT;
/** Sorts units in the order in which they are spent. */
const getRank = (unit) => (isAllowance(unit) ? 0 : Math.min(unit, Number.MAX_SAFE_INTEGER));
const sortUnits = (units) => units.sort((left, right) => getRank(left) - getRank(right));

/** Returns the first midnight at or after `time` on which a month anchored on `anchorDay` starts. */
function findBoundary(anchorDay, time) {
  for (let midnight = Math.ceil(time / DAY_MS) * DAY_MS; ; midnight += DAY_MS) {
    const day = new Date(midnight).getUTCDate();
    const isLastDay = new Date(midnight + DAY_MS).getUTCDate() === 1;
    if (day === anchorDay || (isLastDay && day < anchorDay)) return midnight;
  }
}

export class BillingModel {
  periods = [];
  balance = 0;
  allowanceAmount = 0;
  /** The expiry time of each unit of credit that is neither spent nor on hold. */
  credits = [];
  #pricesByEndpoint;
  #now;
  #anchorDay = 1;
  /** Set from an anchor edit until the first period of the new anchor. */
  #pendingEdit;
  #allowance;

  constructor(pricesByEndpoint, now) {
    this.#pricesByEndpoint = pricesByEndpoint;
    this.#now = now;
    const end = findBoundary(1, now);
    this.#openPeriod(findBoundary(1, end - 31 * DAY_MS));
  }

  getPeriod() {
    return this.periods.at(-1);
  }

  getRemainingAllowance() {
    return Math.max(0, this.allowanceAmount - this.#allowance.used);
  }

  advanceTo(now) {
    for (;;) {
      const time = Math.min(this.getPeriod().end, ...this.credits);
      if (time > now) break;
      this.#now = time;
      if (time === this.getPeriod().end) {
        this.#anchorDay = this.#pendingEdit?.anchorDay ?? this.#anchorDay;
        this.#pendingEdit = undefined;
        this.#openPeriod(time);
      }
      this.#expireCredits();
    }
    this.#now = now;
  }

  /** An edit replaces a pending one, so the previous anchor may turn out to have started a period. */
  changeAnchor(anchorDay) {
    const previousEnd = findBoundary(this.#anchorDay, this.#now + 1);
    const previousStart = findBoundary(this.#anchorDay, previousEnd - 31 * DAY_MS);
    if (previousStart > this.#allowance.start) {
      const start = Math.max(previousStart, this.#allowance.lastUsedAt + 1);
      if (this.getPeriod().lastEntryAt < previousStart) {
        this.getPeriod().end = previousStart;
        this.#openPeriod(previousStart);
      }
      this.#allowance = { start, used: 0, lastUsedAt: 0 };
    }
    this.#pendingEdit = { anchorDay };
    this.getPeriod().end = findBoundary(anchorDay, previousEnd);
  }

  addCredit(amount, expiresAt) {
    this.#changeBalance("credits", amount);
    if (expiresAt) this.credits = sortUnits([...this.credits, ...Array(amount).fill(expiresAt)]);
  }

  /** Spends credit until at most `maxTotal` remains. */
  repayDebt(maxTotal = this.balance) {
    this.credits.splice(0, Math.max(0, this.credits.length - Math.max(0, maxTotal)));
  }

  createHold(endpoint) {
    return { endpoint, units: [], heldAt: this.#now };
  }

  /** A hold keeps the allowance of its own period, and a later period covers only an increase. */
  resizeHold(hold, amount) {
    const isCurrent = hold.heldAt >= this.#allowance.start;
    const kept = hold.units.filter(isAllowance).slice(0, amount);
    const maxNewAllowance = isCurrent ? amount : Math.max(0, amount - hold.units.length);
    const releasedAllowance = hold.units.filter(isAllowance).length - kept.length;
    if (isCurrent) this.#useAllowance(-releasedAllowance);
    this.#returnUnits(hold.units.filter(isExpiring));
    hold.units = [...kept, ...this.#drawUnits(amount - kept.length, maxNewAllowance)];
  }

  releaseHold(hold) {
    this.resizeHold(hold, 0);
    this.finishOperation();
  }

  chargeHold(hold) {
    const line = this.getPeriod().lines[hold.endpoint];
    this.resizeHold(hold, this.#getPrice(hold.endpoint, ++line.count));
    line.units.push(...hold.units);
    hold.period = this.getPeriod();
    this.#recordUnits(hold.units, 1);
    this.finishOperation();
  }

  refundCharge(hold) {
    const { endpoint, units, period } = hold;
    this.resizeHold(hold, 0);
    this.#recordUnits(units, -1);
    const isLate = period !== this.getPeriod();
    const line = period.lines[endpoint];
    const lastPrice = this.#getPrice(endpoint, line.count--);
    // Reverses the units that an earlier correction already refunded.
    const excessUnits = units.filter((unit) => !removeUnit(line.units, unit));
    if (!isLate) this.#useAllowance(excessUnits.filter(isAllowance).length);
    for (const unit of excessUnits.filter(isExpiring)) removeUnit(this.credits, unit);
    this.#recordUnits(excessUnits, 1);
    const owedAmount = lastPrice - units.length + excessUnits.length;
    const returned = owedAmount > 0 ? sortUnits(line.units).splice(-owedAmount) : [];
    this.#returnUnits(isLate ? returned.filter(isExpiring) : returned);
    this.#recordUnits(returned, -1);
    const drawn = this.#drawUnits(Math.max(0, -owedAmount));
    line.units.push(...drawn);
    this.#recordUnits(drawn, 1);
    this.finishOperation();
  }

  finishOperation() {
    this.#expireCredits();
    this.repayDebt();
  }

  #getPrice(endpoint, position) {
    const prices = this.#pricesByEndpoint[endpoint];
    return prices[position - 1] ?? prices.at(-1);
  }

  #openPeriod(start) {
    const end = findBoundary(this.#anchorDay, start + 1);
    const endpoints = Object.keys(this.#pricesByEndpoint);
    const lines = Object.fromEntries(endpoints.map((name) => [name, { count: 0, units: [] }]));
    const totals = { total: 0, allowance: 0, credits: 0, adjustments: 0 };
    this.periods.push({ start, end, lines, totals, balance: this.balance, lastEntryAt: 0 });
    this.#allowance = { start, used: 0, lastUsedAt: 0 };
  }

  #useAllowance(amount) {
    this.#allowance.used = Math.max(0, this.#allowance.used + amount);
    if (amount !== 0) this.#allowance.lastUsedAt = this.#now;
  }

  #drawUnits(amount, maxAllowance = amount) {
    const fromAllowance = Math.min(amount, maxAllowance, this.getRemainingAllowance());
    this.#useAllowance(fromAllowance);
    const units = [
      ...Array(fromAllowance).fill(this.#allowance),
      ...this.credits.splice(0, amount - fromAllowance),
    ];
    return [...units, ...Array(amount - units.length).fill(PERMANENT)];
  }

  #returnUnits(units) {
    this.#useAllowance(-units.filter(isAllowance).length);
    this.credits = sortUnits([...this.credits, ...units.filter(isExpiring)]);
  }

  /** `sign` is 1 for a charge and -1 for a refund. */
  #recordUnits(units, sign) {
    const allowance = units.filter(isAllowance).length;
    this.getPeriod().totals.allowance += sign * allowance;
    this.getPeriod().totals.total += sign * units.length;
    this.#changeBalance(undefined, sign * (allowance - units.length));
  }

  #expireCredits() {
    const expiredAmount = this.credits.filter((expiresAt) => expiresAt <= this.#now).length;
    this.credits.splice(0, expiredAmount);
    if (expiredAmount > 0) this.#changeBalance("adjustments", -expiredAmount);
  }

  #changeBalance(totalName, amount) {
    if (totalName) this.getPeriod().totals[totalName] += amount;
    this.balance += amount;
    Object.assign(this.getPeriod(), { balance: this.balance, lastEntryAt: this.#now });
  }
}

/** Removes one unit of the same source as `unit`. Returns false if there is none. */
function removeUnit(units, unit) {
  const index = units.findIndex((other) => getRank(other) === getRank(unit));
  if (index >= 0) units.splice(index, 1);
  return index >= 0;
}
