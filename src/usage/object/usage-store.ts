import type { UsageReport } from "../../api/insight.ts";
import { WeirError } from "../../http/failure.ts";
import { DAY_MS } from "../../limits/window.ts";
import type { Alarm } from "../../runtime/alarm.ts";
import { logError } from "../../runtime/log.ts";
import type { RowValues } from "../../runtime/object-storage.ts";
import { Service, type ServiceNamespace } from "../../runtime/services.ts";
import { getLedgerSender, type UsageBatch, type UsageRow } from "../messages.ts";
import { UnitQuota } from "../unit-bounds.ts";
import { Journal } from "./journal.ts";
import { getFirstMinuteDay } from "./minutes.ts";
import type { ReportQuery } from "./query-plan.ts";
import { buildReportPage, resolveRange } from "./report-page.ts";
import type { NearLimitLine } from "./segment.ts";
import { type DumpPage, Segments } from "./segments.ts";
import { Tombstones } from "./tombstones.ts";
import { UsageMigration } from "./usage-migration.ts";

const COMPACTION_INTERVAL_MS = 5 * 60_000;
const MAX_JOURNAL_CHARACTERS = 64_000_000;
const MIGRATION_TIMEOUT_MS = 20_000;
/** Much longer than a batch's retry period. */
const SENDER_RETENTION_MS = 7 * DAY_MS;

/** Lets a report that started before midnight read its remaining pages. */
const MINUTE_PURGE_DELAY_MS = 3_600_000;

const MIGRATION_PENDING_FAILURE = {
  code: "service_unavailable",
  detail:
    "Usage from before the upgrade is still being migrated. Retry, or set `from` to a later time.",
} as const;

/** The entry point to all usage. It owns the journal and the first segment, and coordinates the other segments. */
export class UsageStore extends Service {
  static readonly serviceName = "usage";
  /** An RPC may wait for the migration, and a report may read every segment. */
  static readonly timeoutMs = 3 * MIGRATION_TIMEOUT_MS;

  readonly #storage: DurableObjectStorage;
  readonly #alarm: Alarm;
  readonly #retentionDays: number;
  readonly #migration: UsageMigration;
  readonly #segments: Segments;
  readonly #tombstones: Tombstones;
  readonly #unitQuota = new UnitQuota();
  #journal: Journal;

  constructor(
    storage: DurableObjectStorage,
    alarm: Alarm,
    db: D1Database,
    retentionDays: number,
    services: ServiceNamespace,
  ) {
    super();
    this.#segments = new Segments(storage, services);
    this.#tombstones = new Tombstones(storage.sql, db);
    this.#storage = storage;
    this.#alarm = alarm;
    this.#retentionDays = retentionDays;
    this.#migration = new UsageMigration(db, storage);
    this.#journal = new Journal(storage.sql);
    alarm.scheduleAlarm(Date.now() + COMPACTION_INTERVAL_MS);
  }

  async addBatches(batches: UsageBatch[]): Promise<void> {
    for (const row of batches.flatMap((batch) => batch.rows))
      if (row.units) row.units = this.#unitQuota.limitUnits(row.org_id, row.units, Date.now());
    await this.#tombstones.writeAnonymized(batches, (anonymized) =>
      this.#runTransaction(() => this.#journal.addBatches(anonymized)),
    );
    this.#alarm.scheduleAlarm(
      Date.now() +
        (this.#journal.pendingLength > MAX_JOURNAL_CHARACTERS ? 0 : COMPACTION_INTERVAL_MS),
    );
  }

  async queryReport(query: ReportQuery): Promise<UsageReport> {
    const range = resolveRange(query, Date.now());
    await this.#ensureUpToDate(range[0]);
    return buildReportPage(this.#segments.listSegments(), query, range);
  }

  getAllTimeTotals(): UsageRow[] {
    return this.#journal.getAllTimeTotals();
  }

  /**
   * Lists up to `limit` organizations with the highest limit utilization in this hour or the
   * previous one.
   */
  async listOrgsNearLimit(limit: number): Promise<NearLimitLine[]> {
    const from = Date.now() / 1000 - 2 * 3600;
    await this.#ensureUpToDate(from);
    const lists = await this.#segments.mapSegments((segment) => segment.listNearLimit(from, limit));
    const lines = lists.flat().sort((left, right) => right.share - left.share);
    const linesByOrg = Map.groupBy(lines, (line) => line.org);
    return [...linesByOrg.values()].flatMap((orgLines) => orgLines.slice(0, 1)).slice(0, limit);
  }

  /** Moves the amounts of `orgId`, and any that are reported later, to `alias`, without key ids. It is idempotent. */
  async anonymizeOrg(orgId: string, alias: string): Promise<void> {
    await this.#tombstones.addTombstone(orgId, alias);
    this.#compactJournal();
    // The position is kept under the alias, so that a late retry is still recognized as a duplicate.
    const [sender, aliasSender] = [getLedgerSender(orgId), getLedgerSender(alias)];
    this.#storage.sql.exec(
      "UPDATE OR REPLACE senders SET id = ? WHERE id = ?",
      aliasSender,
      sender,
    );
    await this.#ensureUpToDate(0);
    await this.#segments.mapSegments((segment) => segment.renameOrg(orgId, alias));
  }

  /** For a backup: about `maxBytes` of the rows that follow the cursor `after`. */
  async dumpRows(after: RowValues | undefined, maxBytes: number): Promise<DumpPage> {
    if (!after) await this.#ensureUpToDate(0);
    return this.#segments.dumpRows(after, maxBytes);
  }

  /** Stores rows that `dumpRows` returned. It is idempotent. */
  async loadRows(rows: RowValues[]): Promise<void> {
    await this.#segments.loadRows(rows);
    // The journal caches the all-time totals.
    this.#journal = new Journal(this.#storage.sql);
  }

  /** Returns the total size of all segments. */
  async getSizeBytes(): Promise<number> {
    const byteCounts = await this.#segments.mapSegments((segment) => segment.getByteCount());
    return byteCounts.reduce((total, byteCount) => total + byteCount);
  }

  override async runScheduledTasks(): Promise<void> {
    const now = Date.now();
    this.#compactJournal();
    await this.#segments.flushTransfers();
    const isPurged = await this.#purgeExpiredRows(now);
    const isMigrated = await this.#migration
      .migrateSince(0, MIGRATION_TIMEOUT_MS)
      .catch((error: unknown) => {
        logError("database_unavailable", error, {});
        return true;
      });
    this.#alarm.scheduleAlarm(now + (isPurged && isMigrated ? DAY_MS : 1000));
  }

  /** Migrates and compacts all usage since `from`, or throws, so that a report is never partial. */
  async #ensureUpToDate(from: number): Promise<void> {
    if (!(await this.#migration.migrateSince(from, MIGRATION_TIMEOUT_MS)))
      throw new WeirError(MIGRATION_PENDING_FAILURE);
    this.#compactJournal();
    await this.#segments.flushTransfers();
  }

  #compactJournal(): void {
    if (this.#journal.pendingLength === 0) return;
    this.#runTransaction(() =>
      this.#journal.compactEntries(Date.now(), this.#segments.local.isFull()),
    );
  }

  /** Returns false if more expired rows may remain. */
  async #purgeExpiredRows(now: number): Promise<boolean> {
    this.#storage.sql.exec("DELETE FROM senders WHERE at < ?", now - SENDER_RETENTION_MS);
    this.#tombstones.purgeExpiredTombstones(now);
    const firstKeptDay = Math.floor(now / DAY_MS) - this.#retentionDays;
    const firstMinuteDay = getFirstMinuteDay(now - MINUTE_PURGE_DELAY_MS);
    const results = await this.#segments.mapSegments(
      async (segment) =>
        (await segment.purgeDays(firstKeptDay)) && segment.purgeMinutes(firstMinuteDay),
    );
    return results.every(Boolean);
  }

  #runTransaction(operation: () => void): void {
    try {
      this.#storage.transactionSync(operation);
    } catch (error) {
      this.#journal = new Journal(this.#storage.sql);
      throw error;
    }
  }
}
