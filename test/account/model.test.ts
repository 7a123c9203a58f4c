import { evictDurableObject, runDurableObjectAlarm } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { advanceClock } from "../support/clock.ts";
import { createRandom } from "../support/random.ts";

const DAILY_CAP = 60;
const DAY_MS = 86_400_000;
const TIMEOUT_MS = 25_000;
const RUNNING_TTL_MS = TIMEOUT_MS + 2000;
const JOB_TTL_MS = 3_600_000;

const sumBy = (items, getAmount) => items.reduce((total, item) => total + getAmount(item), 0);
const getCurrentDay = () => Math.floor(Date.now() / DAY_MS);

/** Reference model of an account, updated in lockstep with a real Account object. */
class AccountModel {
  credits = new Map();
  holds = new Map();
  records = new Map();
  sentRequests = [];
  requests = 0;
  /** Expected ledger entries for requests: [request id, amount, uncollected amount]. */
  entries = [];
  /** The next batch's operations, each with its expected result. */
  batch = [];
  seen = new Set();

  constructor(seed) {
    this.random = createRandom(seed);
    this.owner = { id: `model-${seed}`, recharge: null, openingBalance: null };
  }

  getAccount() {
    return env.ACCOUNT.getByName(this.owner.id);
  }

  isOpen = (hold) => !hold.closedBy && Date.now() < hold.expiresAt;
  getHeldAmount = (hold) => (this.isOpen(hold) ? hold.amount : 0);

  getTotals() {
    const holds = [...this.holds.values()];
    const balance =
      sumBy([...this.credits.values()], Number) - sumBy(holds, (hold) => hold.charged);
    return { balance, held: sumBy(holds, this.getHeldAmount) };
  }

  getAvailableAmount() {
    return this.getTotals().balance - this.getTotals().held;
  }

  getDailySpend(keyId, day = getCurrentDay()) {
    const holds = [...this.holds.values()].filter(
      (hold) => hold.keyId === keyId && hold.day === day,
    );
    return sumBy(holds, (hold) => hold.charged + this.getHeldAmount(hold));
  }

  applyCap(hold, amount) {
    return Math.min(
      amount,
      DAILY_CAP - this.getDailySpend(hold.keyId, hold.day) + this.getHeldAmount(hold),
    );
  }

  chargeHold(hold, amount, closedBy) {
    const charged = Math.min(
      this.applyCap(hold, amount),
      this.getAvailableAmount() + this.getHeldAmount(hold),
    );
    if (!this.isOpen(hold)) this.seen.add(charged < amount ? "uncollected" : "late charge");
    Object.assign(hold, { charged, closedBy });
    this.entries.push([hold.requestId, 0 - charged, amount - charged]);
  }

  getRejectionReason(record, allowsRerun, price, isPaid) {
    if (record?.body !== undefined) return `replay ${record.body}`;
    if (Date.now() < record?.runningUntil) return "idempotency_in_progress";
    if (record && !allowsRerun) return "idempotency_not_replayable";
    if (isPaid) return undefined;
    if (price.amount > this.getAvailableAmount()) return "insufficient_balance";
    return this.getDailySpend(price.keyId) + price.amount > DAILY_CAP
      ? "key_daily_cap_reached"
      : undefined;
  }

  queueReserve() {
    const { nextInteger, pickItem, nextBoolean } = this.random;
    const [requestNumber, now] = [++this.requests, Date.now()];
    const requestId = `req_${requestNumber}`;
    const key = nextBoolean(0.4)
      ? (pickItem(this.sentRequests.slice(-6))?.key ?? "first")
      : `key ${requestNumber}`;
    const price = {
      holdId: `hold_${requestNumber}_x`,
      amount: nextInteger(1, 9),
      keyId: pickItem(["a", "b"]),
      endpoint: "e",
      dailyCap: DAILY_CAP,
    };
    if (this.records.get(key)?.expiresAt <= now) this.records.delete(key);
    const previousRecord = this.records.get(key);
    const holdId = previousRecord?.holdId ?? price.holdId;
    const hold = this.holds.get(holdId);
    const isPaid = hold && (this.isOpen(hold) || hold.closedBy === "worker" || hold.charged > 0);
    const claim = { key, fingerprint: key, allowsRerun: nextBoolean(0.7) };
    const rejectionReason = this.getRejectionReason(
      previousRecord,
      claim.allowsRerun,
      price,
      isPaid,
    );
    this.batch.push([
      { reserve: { requestId, timeoutMs: TIMEOUT_MS, claim, price } },
      rejectionReason ?? `run ${holdId}`,
    ]);
    if (rejectionReason) return;

    const runningFields = { requestId, runningUntil: now + RUNNING_TTL_MS, parts: [] };
    this.records.set(key, {
      holdId,
      first: requestId,
      expiresAt: now + DAY_MS,
      ...previousRecord,
      ...runningFields,
    });
    if (previousRecord) this.seen.add(hold?.closedBy === "refund" ? "rerun after refund" : "rerun");
    if (!isPaid)
      this.holds.set(holdId, {
        ...price,
        requestId,
        day: getCurrentDay(),
        expiresAt: now + RUNNING_TTL_MS,
        charged: 0,
        isRerun: Boolean(previousRecord),
      });
    else if (this.isOpen(hold) && !hold.isJob)
      Object.assign(hold, { requestId, expiresAt: now + RUNNING_TTL_MS, isRerun: true });
    const charge = { charge: nextInteger(1, price.amount) };
    const steps = pickItem([
      [["stored", charge]],
      [["stored", { openForMs: JOB_TTL_MS }]],
      [["freed", { charge: 0 }]],
      [["lost", { charge: 0, mayHaveRun: true }]],
      [["streaming", charge], ["part"], ["stored"]],
      [
        ["streaming", charge],
        ["lost", { charge: 0, refund: true }],
      ],
      [
        ["streaming", charge],
        ["lost", { charge: 0, refund: true }],
      ],
    ]);
    this.sentRequests.push({ requestId, key, holdId, steps, body: nextInteger(0, 255) });
  }

  finalizeRecord({ requestId, key, body }, recordStatus) {
    const record = this.records.get(key);
    if (record?.requestId !== requestId || record.runningUntil === 0) return;
    record.runningUntil = ["streaming", "part"].includes(recordStatus)
      ? Date.now() + TIMEOUT_MS
      : 0;
    if (recordStatus === "part") record.parts = [7];
    if (recordStatus === "stored") record.body = [...record.parts, body].join();
    if (recordStatus === "freed" && record.first === requestId) this.records.delete(key);
  }

  finalizeHold({ requestId, holdId }, holdOutcome) {
    const hold = this.holds.get(holdId);
    if (hold?.requestId !== requestId) return;
    const isRunning = this.isOpen(hold) && !hold.isJob;
    if (holdOutcome.refund && !isRunning && (!hold.closedBy || hold.closedBy === "worker")) {
      if (hold.charged > 0) this.entries.push([null, hold.charged, 0]);
      Object.assign(hold, { charged: 0, closedBy: "refund" });
    } else if (holdOutcome.charge > 0 && !hold.closedBy && !(hold.isJob && this.isOpen(hold))) {
      this.chargeHold(hold, holdOutcome.charge, "worker");
    } else if (isRunning && holdOutcome.openForMs) {
      Object.assign(hold, { isJob: true, expiresAt: Date.now() + JOB_TTL_MS });
    } else if (isRunning && (holdOutcome.mayHaveRun || hold.isRerun)) hold.expiresAt = 0;
    else if (isRunning) this.holds.delete(holdId);
  }

  /**
   * Queues the next commit of a random recent request. It may be on time, late or duplicated, and
   * some are never sent.
   */
  queueCommit() {
    const pendingRequest = this.random.pickItem(this.sentRequests.slice(-3));
    if (!pendingRequest) return;
    const [recordStatus, holdOutcome] = pendingRequest.steps[0];
    const claim = {
      key: pendingRequest.key,
      as: recordStatus === "part" ? "streaming" : recordStatus,
      forMs: TIMEOUT_MS,
    };
    if (recordStatus === "part") {
      claim.part = { index: 0, bytes: Uint8Array.of(7) };
      pendingRequest.parts = 1;
    }
    if (recordStatus === "stored")
      Object.assign(claim, {
        parts: pendingRequest.parts,
        response: { status: 200, headers: {}, body: Uint8Array.of(pendingRequest.body) },
      });
    if (pendingRequest.steps.length > 1 && this.random.nextBoolean(0.8))
      pendingRequest.steps.shift();
    this.batch.push([
      {
        commit: {
          requestId: pendingRequest.requestId,
          claim,
          hold: holdOutcome && { id: pendingRequest.holdId, ...holdOutcome },
        },
      },
    ]);
    this.finalizeRecord(pendingRequest, recordStatus);
    if (holdOutcome) this.finalizeHold(pendingRequest, holdOutcome);
  }

  async describeResult({ reserved }, { reserve }) {
    if (reserved?.step !== "replay")
      return reserved && (reserved.failure?.code ?? `run ${reserved.holdId}`);
    if (!reserved.response.body) this.seen.add("replay in parts");
    const body =
      reserved.response.body ??
      (await this.getAccount().streamStoredBody(this.owner, reserve.claim.key));
    return `replay ${(await new Response(body).bytes()).join()}`;
  }

  async sendBatch() {
    const { nextInteger, pickItem } = this.random;
    for (let count = nextInteger(1, 5); count > 0; count--)
      this[pickItem(["queueReserve", "queueCommit", "queueCommit"])]();
    const batch = this.batch.splice(0);
    const operations = batch.map(([operation]) => operation);
    const results = await this.getAccount().applyV2(this.owner, operations, 1);
    for (const [index, [operation, expected]] of batch.entries()) {
      expect(await this.describeResult(results[index], operation)).toBe(expected);
    }
  }

  async addCredit() {
    const reference = `ref ${this.random.nextInteger(0, 90)}`;
    const amount =
      this.credits.get(reference) ??
      this.random.pickItem([-this.getAvailableAmount() || 5, 5, 20, 40]);
    const isAllowed = this.credits.has(reference) || this.getAvailableAmount() + amount >= 0;
    const result = await this.getAccount().applyCredit(this.owner, {
      amount,
      reference,
      actor: "model",
    });
    expect("value" in result).toBe(isAllowed);
    if (isAllowed) this.credits.set(reference, amount);
  }

  async settleHold() {
    const [id, hold] = this.random.pickItem([...this.holds].slice(-8)) ?? [];
    if (!hold) return;
    const amount = this.random.nextInteger(0, hold.amount);
    await this.getAccount().settleHold(this.owner, id, { amount });
    if (
      !hold.closedBy &&
      this.applyCap(hold, amount) <= this.getAvailableAmount() + this.getHeldAmount(hold)
    )
      this.chargeHold(hold, amount, "origin");
  }

  async advanceTime() {
    advanceClock(this.random.pickItem([1, 10, 30, 30, 2000, 30_000]));
  }

  restartObject = () => evictDurableObject(this.getAccount());
  runAlarm = () => runDurableObjectAlarm(this.getAccount());
}

const STEPS = [
  "addCredit",
  "sendBatch",
  "sendBatch",
  "sendBatch",
  "sendBatch",
  "settleHold",
  "advanceTime",
  "restartObject",
  "runAlarm",
];

it("the Account matches the reference model after every step", async () => {
  const coveredScenarios = new Set();
  for (const seed of [1, 2, 3, 4, 5, 6]) {
    const model = new AccountModel(seed);
    await model.addCredit();
    for (let step = 0; step < 400; step++) {
      await model[model.random.pickItem(STEPS)]();
      expect(
        { ...(await model.getAccount().getDailySpend(model.owner, "a")) },
        `seed ${seed}`,
      ).toMatchObject({ ...model.getTotals(), spent: model.getDailySpend("a") });
      expect(model.getAvailableAmount()).toBeGreaterThanOrEqual(0);
    }
    const entries = (
      await model.getAccount().listLedgerEntries(model.owner, { limit: 1000 })
    ).data.toReversed();
    let runningBalance = 0;
    for (const { amount, balance } of entries) {
      runningBalance += amount;
      expect(balance).toBe(runningBalance);
    }
    const requestEntries = entries.filter(({ key }) => key);
    expect(
      requestEntries.map((entry) => [entry.request_id, entry.amount, entry.uncollected]),
    ).toEqual(model.entries);
    for (const scenario of model.seen) coveredScenarios.add(scenario);
  }
  expect([...coveredScenarios].sort()).toEqual([
    "late charge",
    "replay in parts",
    "rerun",
    "rerun after refund",
    "uncollected",
  ]);
}, 120_000);
