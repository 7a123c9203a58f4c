import { DurableObject } from "cloudflare:workers";
import { ERASED_TABLE, LEDGER_END_TABLE, type TableRows } from "../../api/backup-parts.ts";
import type { Balance, CreditResult, Hold, LedgerQuery } from "../../api/billing.ts";
import { createPage } from "../../api/page.ts";
import type { PageQuery, SearchQuery } from "../../api/paging.ts";
import { type Failure, WeirError } from "../../http/failure.ts";
import { Alarm } from "../../runtime/alarm.ts";
import type { RowValues } from "../../runtime/object-storage.ts";
import { applyJurisdiction } from "../../settings/jurisdiction.ts";
import { readSettings } from "../../settings/settings.ts";
import { TieredLedger } from "../archive/tiered-ledger.ts";
import { IDEMPOTENCY_LIMITS } from "../bounds.ts";
import { toHoldView, toOpenHoldView } from "../hold-view.ts";
import type {
  AccountConfig,
  Credit,
  HoldExtension,
  MeteredTerms,
  Operation,
  OperationResult,
  Result,
  Settlement,
} from "../messages.ts";
import { AccountBackup, type AccountCursor } from "./account-backup.ts";
import { AccountStore } from "./account-store.ts";
import {
  type AccountEnv,
  AccountTasks,
  BACKLOG_DELAY_MS,
  REPORT_INTERVAL_MS,
  SWEEP_LAG_MS,
} from "./account-tasks.ts";
import { ArchivedCharges } from "./archived-charges.ts";
import { applyWithFallback, BatchProcessor } from "./batch-processor.ts";
import { findDailyCap, needsLegacyDailyCap } from "./legacy-daily-cap.ts";
import { LoadMeter } from "./load-meter.ts";
import { Tombstone } from "./tombstone.ts";

const ERASED_FAILURE: Failure = {
  code: "unauthorized",
  detail: "The organization has been erased.",
};

type MaybePromise<T> = T | Promise<T>;

export interface SettlementResult {
  hold: Hold;
  terms?: MeteredTerms | undefined;
  isRepeat: boolean;
}

/** Also fails a commit, so that no client gets a success response whose charge was not stored. */
const rejectOperation = (operation: Operation): OperationResult =>
  "reserve" in operation
    ? { reserved: { step: "reject", failure: ERASED_FAILURE } }
    : { error: ERASED_FAILURE.detail };

/** The Durable Object that owns one organization's funds and stored responses. */
export class Account extends DurableObject<AccountEnv> {
  readonly #alarm = new Alarm(this.ctx);
  readonly #batchProcessor = new BatchProcessor();
  readonly #loadMeter = new LoadMeter();
  readonly #tombstone = new Tombstone(this.ctx.storage.kv);
  readonly #tasks = new AccountTasks(this.ctx.storage, this.env, {
    alarm: this.#alarm,
    tombstone: this.#tombstone,
    openStore: () => this.#getStore(),
    runOperation: (config, operation) => this.#runOperation(config, operation),
  });
  #store: AccountStore | undefined;

  constructor(ctx: DurableObjectState, env: Account["env"]) {
    super(ctx, applyJurisdiction(env));
  }

  /**
   * Applies a batch of reserve and commit operations. Idempotent. The suffix is the version of
   * messages.ts, so that a message from another release fails before it has any effect.
   */
  applyV2(
    config: AccountConfig,
    operations: Operation[],
    attempt: number,
    clientId = 0,
  ): MaybePromise<OperationResult[]> {
    return this.#tombstone.runAfterCheck(this.env.DB, config, () =>
      this.#createArchivedCharges(config).applyWithHolds(operations, (loaded) =>
        this.#loadMeter.recordBatch(
          clientId,
          applyWithFallback(loaded, (batch) => this.#applyInTransaction(config, batch, attempt)),
          Date.now(),
        ),
      ),
    );
  }

  extendHold(config: AccountConfig, extension: HoldExtension): MaybePromise<Failure | undefined> {
    return this.#runRpc(config, (store, now) => store.extendHold(extension, now));
  }

  streamStoredBody(config: AccountConfig, key: string): MaybePromise<ReadableStream<Uint8Array>> {
    return this.#runRpc(config, (store) => store.records.streamBody(key));
  }

  applyCredit(config: AccountConfig, credit: Credit): MaybePromise<Result<CreditResult>> {
    return this.#runRpc(config, (store, now) => store.applyCredit(credit, now));
  }

  /** Also returns the hold's `terms`, for settling the request's limits. */
  async settleHold(
    config: AccountConfig,
    holdId: string,
    settlement: Settlement,
  ): Promise<Result<SettlementResult>> {
    const storedHold = await this.#runRpc(config, (store) => store.funds.holds.findHold(holdId));
    const legacyDailyCap = needsLegacyDailyCap(storedHold)
      ? await findDailyCap(this.env.DB, storedHold.keyId)
      : null;
    const result = await this.#createArchivedCharges(config).runWithHold(holdId, () =>
      this.#runRpc(config, (store, now) =>
        store.settleHold(holdId, settlement, now, legacyDailyCap),
      ),
    );
    if ("failure" in result) return result;
    const { hold, isRepeat } = result.value;
    return { value: { hold: toHoldView(hold), terms: hold.terms, isRepeat } };
  }

  getBalance(config: AccountConfig): MaybePromise<Balance> {
    return this.#runRpc(config, (store) => store.funds.getTotals());
  }

  getDailySpend(config: AccountConfig, keyId: string): MaybePromise<Balance & { spent: number }> {
    return this.#runRpc(config, (store, now) => ({
      ...store.funds.getTotals(),
      spent: store.funds.dailySpend.getAmount(keyId, now),
    }));
  }

  async listLedgerEntries(config: AccountConfig, query: LedgerQuery) {
    await this.#runRpc(config, () => {});
    return this.#getTieredLedger(config.id).listEntries(query);
  }

  async exportPage(orgId: string, cursor: AccountCursor | undefined) {
    if (!cursor && this.ctx.storage.kv.get("owner")) this.#getStore().funds.writeCheckpoint();
    const page = await this.#createBackup(orgId).exportPage(cursor);
    // A restore marks the whole ledger as reported, so the usage export must include every entry.
    if (!cursor) await this.#tasks.reportLedger();
    return page;
  }

  exportLedgerRows(orgId: string, afterId: number, maxId: number): Promise<RowValues[]> {
    return this.#getTieredLedger(orgId).exportRows(afterId, maxId);
  }

  /** Imports the `parts` of a backup, in order, and returns the ledger's last id. It is idempotent. */
  async importParts(orgId: string, parts: TableRows[], backupId: string): Promise<Result<number>> {
    const lastTable = parts.at(-1)?.table;
    if (lastTable === ERASED_TABLE) return this.eraseAccount(orgId).then(() => ({ value: 0 }));
    this.#store = undefined;
    let lastId: number;
    try {
      lastId = this.#createBackup(orgId).importParts(parts, { orgId, backupId });
    } catch (error) {
      if (error instanceof WeirError) return error.toResult();
      throw error;
    }
    while (!(await this.#tasks.archiveEntries(orgId, lastId)));
    if (lastTable === LEDGER_END_TABLE) {
      const { funds, outbox, recharge } = this.#getStore();
      const sweepAt = Date.now() + IDEMPOTENCY_LIMITS.ttlMs;
      this.#alarm.scheduleAlarm(
        Math.min(
          funds.holds.getNextExpiry(),
          funds.getDueTime(),
          outbox.getDueTime(),
          recharge.getCooldownEnd(),
          sweepAt,
        ),
      );
    }
    return { value: lastId };
  }

  /** The first step of an erasure: rejects all further operations for `config`, and returns the ledger's last id. */
  async closeAccount(config: AccountConfig): Promise<number> {
    if (!this.#tombstone.isErased(config))
      this.#runOperation(config, () => this.#tombstone.markErased(config));
    await this.#tasks.reportLedger();
    return this.#getStore().funds.ledger.getLastId();
  }

  eraseAccount(orgId: string): Promise<void> {
    return this.#tasks.runExclusively(async () => {
      await this.#getTieredLedger(orgId).eraseArchives();
      await this.ctx.blockConcurrencyWhile(async () => {
        this.#store = undefined;
        await this.#alarm.deleteAll();
        this.#tombstone.recordErasure();
      });
    });
  }

  /** Call after the organization's row is deleted. Erases what its requests stored since `eraseAccount`. */
  async eraseDeletedAccount(config: AccountConfig): Promise<void> {
    this.#tombstone.markErased(config);
    const storedConfig = this.ctx.storage.kv.get<AccountConfig>("owner");
    if (storedConfig && this.#tombstone.isErased(storedConfig)) await this.eraseAccount(config.id);
  }

  async listStatements(config: AccountConfig, query: PageQuery) {
    // The first operation on a ledger with no statements starts their rebuild.
    await this.#runRpc(config, () => {});
    await this.#tasks.rebuildStatements();
    return this.#runRpc(config, (store) => store.funds.statements.listStatements(query));
  }

  listHolds(config: AccountConfig, query: SearchQuery) {
    return this.#runRpc(config, (store) =>
      createPage(store.funds.holds.listOpenHolds(query).map(toOpenHoldView), query.limit),
    );
  }

  /** Responds to the health check, and writes no storage. */
  checkHealth(): void {}

  /** Applies a new auto-recharge setting, whose threshold the balance may already be below. */
  checkLowBalance(config: AccountConfig): MaybePromise<void> {
    return this.#runRpc(config, (store, now) => store.checkLowBalance(now));
  }

  override alarm(): Promise<void> {
    return this.#alarm.runAlarmHandler(() => this.#tasks.runScheduledTasks());
  }

  #applyInTransaction(
    config: AccountConfig,
    operations: Operation[],
    attempt: number,
  ): OperationResult[] {
    const reserveRequests = operations.flatMap((operation) =>
      "reserve" in operation ? operation.reserve : [],
    );
    // A commit can arrive long after its request began, so its `config` may be stale.
    const isCurrent = reserveRequests.length > 0 || !this.#getStore().hasConfig;
    const currentConfig = isCurrent ? config : this.#getStore().getConfig();
    if (this.#tombstone.isErased(currentConfig)) return operations.map(rejectOperation);
    return this.#runOperation(currentConfig, (store, now) => {
      if (reserveRequests.some((request) => request.claim)) {
        this.#alarm.scheduleAlarm(now + IDEMPOTENCY_LIMITS.ttlMs + SWEEP_LAG_MS);
      }
      return this.#batchProcessor.applyOperations(store, operations, attempt, now);
    });
  }

  #createArchivedCharges({ id }: AccountConfig): ArchivedCharges {
    return new ArchivedCharges(() => this.#getStore(), this.#getTieredLedger(id));
  }

  #createBackup(orgId: string): AccountBackup {
    return new AccountBackup(this.ctx.storage, this.#getTieredLedger(orgId), this.#tombstone);
  }

  #getTieredLedger(orgId: string): TieredLedger {
    return new TieredLedger(this.ctx.storage, this.env.NOTIFIER, orgId);
  }

  #getStore(): AccountStore {
    this.#store ??= new AccountStore(this.ctx.storage, readSettings(this.env));
    return this.#store;
  }

  /**
   * Calls `#runOperation` after the tombstone check, since `config` may belong to a restored
   * organization.
   */
  #runRpc<T>(config: AccountConfig, operation: (store: AccountStore, now: number) => T) {
    return this.#tombstone.runAfterCheck(this.env.DB, config, () =>
      this.#runOperation(config, operation),
    );
  }

  /** Runs a synchronous `operation`, then schedules the alarm for any resulting tasks. */
  #runOperation<T>(config: AccountConfig, operation: (store: AccountStore, now: number) => T): T {
    if (this.#tombstone.isErased(config)) throw new WeirError(ERASED_FAILURE);
    const store = this.#getStore();
    const now = Date.now();
    const { ledger, holds } = store.funds;
    const [lastId, held] = [ledger.getLastId(), holds.getHeldAmount()];
    try {
      store.refreshState(config, now);
      const result = operation(store, now);
      // Each change of the alarm is a billed write, so the time that is usually earliest is
      // scheduled first.
      this.#alarm.scheduleAlarm(holds.getNextExpiry());
      if (ledger.getLastId() !== lastId || holds.getHeldAmount() !== held)
        this.#alarm.scheduleAlarm(now + REPORT_INTERVAL_MS);
      if (store.hasPendingWebhook) this.#alarm.scheduleAlarm(store.outbox.getDueTime());
      store.hasPendingWebhook = false;
      this.#alarm.scheduleAlarm(store.funds.getDueTime());
      if (store.funds.statements.getRebuildCursor() !== undefined)
        this.#alarm.scheduleAlarm(now + BACKLOG_DELAY_MS);
      return result;
    } catch (error) {
      this.#store = undefined;
      throw error;
    }
  }
}
