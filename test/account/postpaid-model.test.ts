/** Random histories against an Account object, checked against a model that shares no code with it. */
import { evictDurableObject } from "cloudflare:test";
import { expect, it } from "vitest";
import { applyAnchorEdits } from "../../src/limits/window.ts";
import { createAccountDriver } from "../support/account-driver.ts";
import { BillingModel } from "../support/billing-model.ts";
import { advanceClock } from "../support/clock.ts";
import { createRandom } from "../support/random.ts";

const DAY_MS = 86_400_000;
/** The price of each position. The last one applies to all later positions. */
const PRICES = { rising: [0, 0, 5, 5, 9], falling: [8, 8, 3, 1], flat: [4] };

const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);

const toExpectedStatement = ({ start, end, totals, balance }) => ({
  period_start: new Date(start).toISOString(),
  period_end: new Date(end).toISOString(),
  ...totals,
  closing_balance: balance,
  amount_due: Math.max(0, -balance),
});

it.each([1, 2, 3, 11, 17, 23])(
  "statements partition the ledger and match the model (seed %i)",
  async (seed) => {
    const random = createRandom(seed);
    const driver = createAccountDriver({ allowance: 0, planCreditLimit: 1e6 });
    const { config, getAccount, commitHold } = driver;
    const model = new BillingModel(PRICES, Date.now());
    const [anchorEdits, jobs, charges] = [[], [], []];
    const [openHolds, closedById] = [new Map(), new Map()];

    const takeRandomItem = (items) =>
      items.splice(random.nextInteger(0, Math.max(0, items.length - 1)), 1)[0];
    /** The model receives each hold's reserved amount, and predicts which funds cover it. */
    async function readHoldAmounts() {
      const { data } = await getAccount().listHolds(config, { limit: 1000 });
      const holdsById = new Map(data.map((hold) => [hold.id, hold]));
      expect(holdsById.size).toBe(openHolds.size);
      for (const [holdId, hold] of openHolds) {
        const { amount } = holdsById.get(holdId);
        if (amount === hold.units.length) continue;
        model.resizeHold(hold, amount);
        model.finishOperation();
      }
    }
    async function reserveRequests(count) {
      const endpoints = Array.from({ length: count }, () => random.pickItem(Object.keys(PRICES)));
      const requests = await Promise.all(
        endpoints.map((endpoint) => driver.reserveRequest(PRICES[endpoint], endpoint)),
      );
      for (const { step, holdId, endpoint } of requests) {
        expect(step).toBe("run");
        openHolds.set(holdId, model.createHold(endpoint));
      }
      await readHoldAmounts();
      return requests;
    }
    async function endHold({ holdId }, isCharged) {
      const hold = openHolds.get(holdId);
      openHolds.delete(holdId);
      if (isCharged) model.chargeHold(hold);
      else model.releaseHold(hold);
      await readHoldAmounts();
      return hold;
    }
    const steps = {
      async chargeInParallel() {
        const requests = await reserveRequests(random.nextInteger(1, 5));
        while (requests.length > 0) {
          const request = takeRandomItem(requests);
          const isSuccess = random.nextBoolean(0.8);
          await commitHold(request, { charge: isSuccess ? request.amount : 0 });
          const hold = await endHold(request, isSuccess);
          if (isSuccess) charges.push({ request, hold });
        }
      },
      async refundCharge() {
        const charge = takeRandomItem(charges);
        if (!charge) return;
        await driver.refundRequest(charge.request);
        model.refundCharge(charge.hold);
      },
      async startJob() {
        jobs.push(...(await reserveRequests(1)));
        await commitHold(jobs.at(-1), { openForMs: 1000 * DAY_MS });
      },
      async settleJob() {
        const job = takeRandomItem(jobs);
        if (!job) return;
        const settleHold = async () =>
          (await getAccount().settleHold(config, job.holdId, { amount: job.amount })).value.hold;
        const results = [await settleHold(), await settleHold()];
        const { units } = await endHold(job, true);
        expect(results).toMatchObject([{ charged: units.length }, { charged: units.length }]);
      },
      async addCredit() {
        const amount = random.nextInteger(1, 80);
        const expiresAt = random.nextBoolean(0.7)
          ? Date.now() + random.nextInteger(1, 20) * DAY_MS
          : undefined;
        await driver.addCredit(amount, expiresAt);
        model.addCredit(amount, expiresAt);
        model.repayDebt();
      },
      changePlan() {
        config.allowance = random.pickItem([0, 7, 30]);
        model.allowanceAmount = config.allowance;
      },
      changeAnchor() {
        const anchorDay = random.nextInteger(1, 31);
        anchorEdits.push({ anchor: Date.UTC(2100, 0, anchorDay), editedAt: Date.now() });
        config.months = applyAnchorEdits("month", anchorEdits);
        model.changeAnchor(anchorDay);
      },
      restartObject: () => evictDurableObject(getAccount()),
      advanceTime: () => advanceClock(random.nextInteger(1, 24) * 86_400),
    };
    const stepNames = [...Object.keys(steps), "chargeInParallel", "refundCharge", "advanceTime"];

    const history = [];
    async function compareWithModel() {
      advanceClock(1);
      model.advanceTo(Date.now());
      const message = `after ${history.length} steps, ending with ${history.slice(-4)}`;
      const [open, ...closedStatements] = await driver.listStatements();
      for (const closed of closedStatements) {
        expect(closed).toEqual(closedById.get(closed.id) ?? closed);
        closedById.set(closed.id, closed);
      }
      expect(open, message).toMatchObject(toExpectedStatement(model.getPeriod()));
      const { allowance_left = 0, expiring_credits = [] } = await driver.getBalance();
      const credits = expiring_credits.flatMap(({ amount, expires_at }) =>
        Array(amount).fill(Date.parse(expires_at)),
      );
      expect([allowance_left, credits], message).toEqual([
        model.getRemainingAllowance(),
        model.credits,
      ]);
    }
    await compareWithModel();
    while (history.length < 80 || closedById.size < 2) {
      history.push(random.pickItem(stepNames));
      await steps[history.at(-1)]();
      await compareWithModel();
    }

    const statements = (await driver.listStatements()).reverse();
    const ledger = (await getAccount().listLedgerEntries(config, { limit: 1000 })).data.reverse();
    const expected = model.periods
      .filter((period) => period.lastEntryAt || period.balance < 0 || period === model.getPeriod())
      .map(toExpectedStatement);
    const listPeriods = (items) => items.map((item) => `${item.period_start} ${item.period_end}`);
    expect(listPeriods(statements).join("\n")).toBe(listPeriods(expected).join("\n"));
    expect(statements).toMatchObject(expected);
    const partitionedIds = statements.flatMap((statement) => {
      const entryIds = ledger
        .filter(({ at }) => at >= statement.period_start && at < statement.period_end)
        .map(({ id }) => id);
      expect(statement).toMatchObject({
        first_entry: entryIds[0] ?? null,
        last_entry: entryIds.at(-1) ?? null,
      });
      return entryIds;
    });
    expect(partitionedIds).toEqual(ledger.map(({ id }) => id));
    expect(sumValues(ledger.map(({ amount }) => amount))).toBe(model.balance);
  },
  30_000,
);
