import { findAccount } from "../../database/account-config.ts";
import type { Alarm } from "../../runtime/alarm.ts";
import { logError } from "../../runtime/log.ts";
import type { ServiceNamespace } from "../../runtime/services.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import { readSettings, type Variables } from "../../settings/settings.ts";
import { TieredLedger } from "../archive/tiered-ledger.ts";
import { toStatementEntry } from "../ledger-rows.ts";
import type { AccountConfig } from "../messages.ts";
import type { RestoreState } from "./account-backup.ts";
import type { AccountStore } from "./account-store.ts";
import { getLastReportedId, hasUnreportedEntries, reportSpend } from "./report.ts";
import type { Tombstone } from "./tombstone.ts";

/** Maximum lag of spend reports and of D1's copy of the balance. */
export const REPORT_INTERVAL_MS = 30_000;
export const BACKLOG_DELAY_MS = 1000;
const REBUILD_BATCH_SIZE = 5000;
/** Maximum batches per alarm run, so that the alarm's other tasks are not delayed. */
const REBUILD_BATCHES_PER_ALARM = 20;
const D1_TIMEOUT_MS = 5000;
/** Expired responses are already ignored, so their deletion is delayed and batched. */
export const SWEEP_LAG_MS = 60_000;

const RESTORE_POLL_MS = 30_000;

export type AccountEnv = Variables & { DB: D1Database; NOTIFIER: ServiceNamespace };

/** The members of the Account object that its tasks use. */
interface TaskHost {
  alarm: Alarm;
  tombstone: Tombstone;
  openStore(): AccountStore;
  runOperation(config: AccountConfig, operation: (store: AccountStore, now: number) => void): void;
}

/** An Account's asynchronous work: sweeping, reporting spend, archiving and sending webhooks. */
export class AccountTasks {
  readonly #storage: DurableObjectStorage;
  readonly #env: AccountEnv;
  readonly #host: TaskHost;
  #lastExclusiveTask: Promise<unknown> = Promise.resolve();

  constructor(storage: DurableObjectStorage, env: AccountEnv, host: TaskHost) {
    this.#storage = storage;
    this.#env = env;
    this.#host = host;
  }

  async runScheduledTasks(): Promise<void> {
    if (!(await this.#activateAfterRestore())) return;
    // An alarm may still fire for an erased object.
    if (!this.#storage.kv.get("owner")) return;
    const config = this.#host.openStore().getConfig();
    if (this.#host.tombstone.isErased(config)) return;
    this.#host.runOperation(config, (store, now) => {
      const { holds, dailySpend } = store.funds;
      const dueAt = store.runTransaction(() =>
        Math.min(
          store.records.deleteExpiredRecords(now),
          holds.deleteExpiredHolds(now),
          dailySpend.deleteExpired(now),
        ),
      );
      this.#host.alarm.scheduleAlarm(dueAt <= now ? now : dueAt + SWEEP_LAG_MS);
    });
    await this.rebuildStatements(REBUILD_BATCHES_PER_ALARM).catch((error: unknown) =>
      logError("statements_not_rebuilt", error, { org: config.id }),
    );
    const isReported = await this.runExclusively(() => this.#reportSpend(config));
    await this.#host.openStore().outbox.sendDueMessages(Date.now());

    const store = this.#host.openStore();
    const now = Date.now();
    if (!isReported) this.#host.alarm.scheduleAlarm(now + REPORT_INTERVAL_MS);
    else if (hasUnreportedEntries(this.#storage.kv, store))
      this.#host.alarm.scheduleAlarm(now + BACKLOG_DELAY_MS);
    this.#host.alarm.scheduleAlarm(
      Math.min(store.outbox.getDueTime(), Math.max(store.recharge.getCooldownEnd(), now + 1000)),
    );
  }

  async #reportSpend(config: AccountConfig): Promise<boolean> {
    const { DB, NOTIFIER } = this.#env;
    if (this.#host.tombstone.isErased(config)) return true;
    try {
      const store = this.#host.openStore();
      // `config` may be stale, so reload it from D1 before requesting a payment.
      if (
        Date.now() >= store.recharge.getCooldownEnd() ||
        store.outbox.hasPendingMessage("balance.low")
      ) {
        const account = await withTimeout(findAccount(DB, config.id), D1_TIMEOUT_MS);
        this.#host.runOperation(
          account?.owner ?? { ...store.getConfig(), recharge: null },
          (currentStore, now) => {
            currentStore.recharge.clearLowBalanceIfFunded(currentStore.getConfig(), now);
            currentStore.checkLowBalance(now);
          },
        );
      }
      if (store.funds.ledger.getLastId() > 0) await reportSpend(NOTIFIER, this.#storage, store);
      const { funds } = this.#host.openStore();
      if (funds.ledger.getLastId() > readSettings(this.#env).maxLiveLedgerEntries)
        funds.writeCheckpoint();
      if (!(await this.archiveEntries(config.id))) this.#host.alarm.scheduleAlarm(Date.now());
      return true;
    } catch (error) {
      logError("account_not_reported", error, { org: config.id });
      return false;
    }
  }

  /** Continues a statement rebuild from its cursor in the ledger, if a rebuild is in progress. */
  async rebuildStatements(maxBatchCount = Number.POSITIVE_INFINITY): Promise<void> {
    for (let batchCount = 0; batchCount < maxBatchCount; batchCount++) {
      if (this.#getRebuildCursor() === undefined) return;
      await this.runExclusively(() => this.#rebuildNextBatch());
    }
  }

  #getRebuildCursor(): number | undefined {
    if (!this.#storage.kv.get("owner")) return undefined;
    return this.#host.openStore().funds.statements.getRebuildCursor();
  }

  async #rebuildNextBatch(): Promise<void> {
    const afterId = this.#getRebuildCursor();
    if (afterId === undefined) return;
    const ledger = new TieredLedger(
      this.#storage,
      this.#env.NOTIFIER,
      this.#host.openStore().getConfig().id,
    );
    const rows = await ledger.exportRows(afterId, afterId + REBUILD_BATCH_SIZE);
    if (rows.length === 0) throw new Error(`Ledger entry ${afterId + 1} is missing.`);
    this.#host.runOperation(this.#host.openStore().getConfig(), (store, now) =>
      store.continueStatementRebuild(rows.map(toStatementEntry), now),
    );
  }

  /** Reports all unreported ledger entries to the usage store. */
  reportLedger(): Promise<void> {
    const storage = this.#storage;
    return this.runExclusively(async () => {
      if (!storage.kv.get("owner")) return;
      const lastId = this.#host.openStore().funds.ledger.getLastId();
      while (getLastReportedId(storage.kv) < lastId)
        await reportSpend(this.#env.NOTIFIER, storage, this.#host.openStore());
    });
  }

  /** Reports, archiving and erasure write after an `await`, so they must not overlap. */
  runExclusively<T>(task: () => Promise<T>): Promise<T> {
    const result = this.#lastExclusiveTask.then(task);
    this.#lastExclusiveTask = result.catch(() => {});
    return result;
  }

  /** Returns false while a restore is in progress, because D1 may not have the organization yet. */
  async #activateAfterRestore(): Promise<boolean> {
    const { kv } = this.#storage;
    const { DB } = this.#env;
    const state = kv.get<RestoreState>("restore");
    if (!state?.isPending) return true;
    if (await withTimeout(DB.prepare("SELECT 1 FROM restores").first(), D1_TIMEOUT_MS)) {
      this.#host.alarm.scheduleAlarm(Date.now() + RESTORE_POLL_MS);
      return false;
    }
    // A format 1 backup has no owner.
    const account = await withTimeout(findAccount(DB, state.orgId), D1_TIMEOUT_MS);
    if (!kv.get("restore")) return false;
    if (account) this.#host.runOperation(account.owner, () => {});
    kv.put("restore", { ...state, isPending: false });
    return true;
  }

  /** Returns false if more entries remain to archive. Unreported entries are not archived. */
  archiveEntries(
    orgId: string,
    lastId = this.#host.openStore().funds.ledger.getLastId(),
  ): Promise<boolean> {
    const maxArchivedId = lastId - readSettings(this.#env).maxLiveLedgerEntries;
    return new TieredLedger(this.#storage, this.#env.NOTIFIER, orgId).archiveEntries(
      Math.min(maxArchivedId, getLastReportedId(this.#storage.kv)),
    );
  }
}
