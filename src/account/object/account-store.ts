import type { CreditResult } from "../../api/billing.ts";
import type { Statement } from "../../api/statements.ts";
import { isErasedAlias } from "../../database/erased-alias.ts";
import type { Failure } from "../../http/failure.ts";
import { resolveOptions } from "../../policy/price-variants.ts";
import { priceUsage } from "../../policy/usage-charge.ts";
import { migrateSchema } from "../../runtime/object-storage.ts";
import type { Settings } from "../../settings/settings.ts";
import { Outbox } from "../../webhooks/object/outbox.ts";
import { FINISH_GRACE_MS } from "../bounds.ts";
import type { Hold, WorkerEvent } from "../hold.ts";
import { toHoldView } from "../hold-view.ts";
import { getRecordState } from "../idempotency-record.ts";
import {
  type AccountConfig,
  type CommitRequest,
  type Credit,
  type HoldExtension,
  type HoldSettlement,
  OPENING_BALANCE_FIELDS,
  type Result,
  type Settlement,
} from "../messages.ts";
import { validateSettlementForm } from "../settlement.ts";
import type { StatementEntry } from "../statement.ts";
import { applyCredit } from "./credits.ts";
import { MIGRATIONS } from "./formats.ts";
import { Funds } from "./funds.ts";
import { computeLegacyMaxCharge, needsLegacyDailyCap } from "./legacy-daily-cap.ts";
import { AutoRecharge } from "./recharge.ts";
import { RecordStore } from "./record-store.ts";

const REPLAY_MARGIN_MS = 60_000;

function toHoldEvent(settlement: HoldSettlement, requestId: string, now: number): WorkerEvent {
  if ("openForMs" in settlement)
    return { type: "defer", requestId, until: now + settlement.openForMs };
  if (settlement.refund) return { type: "refund", requestId };
  if (settlement.mayHaveRun) return { type: "abandon", requestId };
  return {
    type: "finish",
    requestId,
    charge: settlement.charge,
    measurement: settlement.measurement,
  };
}

/**
 * One organization's funds and idempotency records. Totals are cached in memory, so after an
 * exception this instance must be discarded and recreated.
 */
export class AccountStore {
  readonly funds: Funds;
  readonly records: RecordStore;
  readonly outbox: Outbox;
  readonly recharge: AutoRecharge;
  /** Whether a webhook may have been added since the alarm was last set. */
  hasPendingWebhook = false;
  readonly #storage: DurableObjectStorage;
  #config: AccountConfig | undefined;

  constructor(storage: DurableObjectStorage, settings: Settings) {
    migrateSchema(storage, MIGRATIONS);
    this.#storage = storage;
    this.#config = storage.kv.get<AccountConfig>("owner");
    this.funds = new Funds(storage);
    this.records = new RecordStore(storage);
    this.outbox = new Outbox(storage.sql, settings.webhook);
    this.recharge = new AutoRecharge(
      storage.kv,
      this.funds,
      this.outbox,
      settings.rechargeCooldownMs,
    );
  }

  get hasConfig(): boolean {
    return this.#config !== undefined;
  }

  getConfig(): AccountConfig {
    if (!this.#config) throw new Error("Account object has no stored AccountConfig.");
    return this.#config;
  }

  /**
   * Wraps every write. Even an empty transaction is a write, so rejections are handled outside it.
   */
  runTransaction<T>(operation: () => T): T {
    return this.#storage.transactionSync(() => {
      const result = operation();
      this.funds.flushChanges();
      this.records.flushByteCount();
      return result;
    });
  }

  /**
   * Applies `config` and expires holds. Runs before every operation, since the alarm can be late.
   */
  refreshState(receivedConfig: AccountConfig, now: number): void {
    const config = this.#withLatestMonths(receivedConfig);
    this.funds.allowance.refreshPeriod(config, now);
    const { statements, expiringCredits } = this.funds;
    this.funds.creditLimit = config.orgCreditLimit ?? config.planCreditLimit ?? 0;
    if (
      statements.getPeriodEnd() === undefined ||
      JSON.stringify(config) !== JSON.stringify(this.#config)
    )
      this.runTransaction(() => this.#applyConfig(config, now));
    if (now >= Math.min(statements.getOpenStatement().end, expiringCredits.getNextExpiry()))
      this.runTransaction(() => this.#closePeriods(now));
    if (now >= this.funds.holds.getNextExpiry()) this.runTransaction(() => this.#expireHolds(now));
  }

  /** Whether a request with `key` would be replayed, now and for `REPLAY_MARGIN_MS`. */
  hasStoredResponse(key: string, now: number): boolean {
    return getRecordState(this.records.findRecord(key), now + REPLAY_MARGIN_MS) === "stored";
  }

  /** Returns the rejection if the funds or the daily cap cannot cover `extension`. */
  extendHold(extension: HoldExtension, now: number): Failure | undefined {
    const hold = this.funds.holds.findRunningHold(extension.holdId);
    const change = this.funds.planExtension(hold, extension);
    this.runTransaction(() => this.funds.saveHoldChange(hold, change, now));
    const isUnfunded = change.rejection?.code === "insufficient_balance";
    this.checkLowBalance(now, isUnfunded ? extension.amount - (hold?.amount ?? 0) : 0);
    return change.rejection;
  }

  /** Must be called inside `runTransaction`. */
  applyCommit({ requestId, claim, hold, renew, isCancel }: CommitRequest, now: number): void {
    const { funds } = this;
    const record = claim && this.records.findRecord(claim.key);
    if (claim && record) this.records.applyOutcome(record, requestId, claim, now);
    if (renew) {
      const until = now + renew.forMs + FINISH_GRACE_MS;
      funds.applyHoldEvent(
        funds.holds.findHold(renew.holdId),
        { type: "renew", requestId, until },
        now,
      );
    }
    if (!hold) return;
    // A rerun reuses a previous hold's id, which a cancellation does not carry.
    const holdId = (isCancel && record?.holdId) || hold.id;
    funds.applyHoldEvent(funds.holds.findHold(holdId), toHoldEvent(hold, requestId, now), now);
    this.checkLowBalance(now);
  }

  /** `isRepeat` is true if the hold had already ended. `legacyDailyCap` is the key's cap, for a hold that stores none. */
  settleHold(
    holdId: string,
    settlement: Settlement,
    now: number,
    legacyDailyCap: number | null,
  ): Result<{ hold: Hold; isRepeat: boolean }> {
    const previousHold = this.funds.holds.findHold(holdId);
    const terms = previousHold?.terms;
    const failure = previousHold && validateSettlementForm(previousHold, settlement);
    if (failure) return { failure };
    const { amount, usage, isByOperator, ...reportedOptions } = settlement;
    const options = resolveOptions(terms?.requested ?? {}, reportedOptions);
    const priced = priceUsage(terms?.rate ?? {}, usage ?? {}, options);
    const charge = amount ?? priced.charge;
    const measurement = usage && { usage, isEstimated: false, pricing: priced.pricing };
    const maxCharge =
      legacyDailyCap !== null && needsLegacyDailyCap(previousHold)
        ? computeLegacyMaxCharge(this.#storage.sql, previousHold, {
            dailyCap: legacyDailyCap,
            storedSpend: this.funds.dailySpend.getAmount(previousHold.keyId, previousHold.heldAt),
          })
        : undefined;
    const { hold, rejection } = this.runTransaction(() =>
      this.funds.applyHoldEvent(
        previousHold,
        { type: "settle", charge, measurement, maxCharge },
        now,
      ),
    );
    if (rejection) return { failure: rejection };
    if (!hold) throw new Error(`Hold ${holdId} is missing after its settlement.`);
    this.checkLowBalance(now);
    return { value: { hold, isRepeat: hold === previousHold } };
  }

  applyCredit(credit: Credit, now: number): Result<CreditResult> {
    return this.runTransaction(() => {
      const result = applyCredit(this.funds, credit, now);
      if ("failure" in result || result.value.repeated) return result;
      this.recharge.clearLowBalanceIfFunded(this.getConfig(), now);
      if (credit.amount < 0) this.checkLowBalance(now);
      return result;
    });
  }

  continueStatementRebuild(entries: StatementEntry[], now: number): void {
    const { months = "month" } = this.getConfig();
    this.runTransaction(() => {
      for (const statement of this.funds.statements.continueRebuild(entries, months, now))
        this.#notifyStatementClosed(statement, now);
    });
  }

  /** Queues `balance.low` if it is due. */
  checkLowBalance(now: number, rejectedPrice = 0): void {
    if (!this.recharge.isNotificationDue(this.getConfig(), rejectedPrice, now)) return;
    this.runTransaction(() => this.recharge.notifyLowBalance(this.getConfig(), rejectedPrice, now));
    this.hasPendingWebhook = true;
  }

  /** An isolate's cached configuration can predate an anchor edit that this object has applied. */
  #withLatestMonths(config: AccountConfig): AccountConfig {
    const { months = "month", anchorEditCount = 0 } = this.#config ?? {};
    const isStale = (config.anchorEditCount ?? 0) < anchorEditCount;
    return isStale ? { ...config, months, anchorEditCount } : config;
  }

  #applyConfig(config: AccountConfig, now: number): void {
    this.#storage.kv.put("owner", config);
    this.#config = config;
    this.funds.statements.setMonths(config.months ?? "month", now);
    this.#closePeriods(now);
    if (!config.recharge) this.recharge.cancelRecharge();
    // The reference makes this credit idempotent across configuration changes.
    if (config.openingBalance)
      applyCredit(this.funds, { amount: config.openingBalance, ...OPENING_BALANCE_FIELDS }, now);
  }

  /** Closes each period that has ended and expires credits, in the order of their times. */
  #closePeriods(now: number): void {
    const { statements, expiringCredits } = this.funds;
    const lastId = this.funds.ledger.getLastId();
    while (now >= Math.min(statements.getOpenStatement().end, expiringCredits.getNextExpiry())) {
      if (expiringCredits.getNextExpiry() < statements.getOpenStatement().end) {
        this.funds.expireCredits(expiringCredits.getNextExpiry());
        continue;
      }
      const statement = statements.closePeriod(this.getConfig().months ?? "month");
      if (statement) this.#notifyStatementClosed(statement, now);
    }
    // Expired credit can leave the funds under the auto-recharge threshold.
    if (this.funds.ledger.getLastId() !== lastId) this.checkLowBalance(now);
  }

  #notifyStatementClosed(statement: Statement, now: number): void {
    if (statement.lines.length === 0 && statement.amount_due === 0) return;
    // An erased organization's alias only stores totals, so it gets no `statement.closed` webhook.
    if (isErasedAlias(this.getConfig().id)) return;
    this.outbox.enqueueMessage("statement.closed", { org: this.getConfig().id, statement }, now);
    this.hasPendingWebhook = true;
  }

  #expireHolds(now: number): void {
    this.funds.holds.expireOverdueHolds(now, (openHold) => {
      const { hold } = this.funds.applyHoldEvent(openHold, { type: "expire" }, now);
      if (!hold || openHold.status !== "job") return;
      this.outbox.enqueueMessage(
        "hold.expired",
        { org: this.getConfig().id, hold: toHoldView(hold) },
        now,
      );
      this.hasPendingWebhook = true;
    });
  }
}
