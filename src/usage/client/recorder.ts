import type { Usage } from "../../policy/units.ts";
import type { Background } from "../../runtime/background.ts";
import { logError, logWarning } from "../../runtime/log.ts";
import type { ServiceNamespace } from "../../runtime/services.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import { createEmptyUsageRow, type UsageBatch, type UsageRow } from "../messages.ts";
import { sendUsage } from "../object/collector.ts";
import { addBoundedUnits, MAX_UNITS_PER_ORG } from "../unit-bounds.ts";

/** Two intervals and two send timeouts must total under the 30 s `waitUntil` limit. */
const FLUSH_INTERVAL_MS = 10_000;
const SEND_TIMEOUT_MS = 4000;
const ROWS_PER_BATCH = 2000;
/** The number of full batches that triggers a flush before `FLUSH_INTERVAL_MS`. */
const EARLY_FLUSH_BATCH_COUNT = 3;
/** The backlog size up to which rows of any organization are accepted while the store is down. */
const SHARED_BACKLOG_ROWS = 30_000;
/** The maximum backlog rows of one organization once the backlog exceeds `SHARED_BACKLOG_ROWS`. */
const RESERVED_ROWS_PER_ORG = 200;
const MAX_BACKLOG_ROWS = 50_000;

const createMap = <Value>() => new Map<string, Value>();

/** Aggregates an isolate's usage in memory, and sends it to the store every `FLUSH_INTERVAL_MS`. */
export class UsageRecorder {
  readonly #services: ServiceNamespace;
  readonly #sender = crypto.randomUUID();
  #batchCount = 0;
  #rows: UsageRow[] = [];
  /** By reason, endpoint and owner. A composite key would be built and hashed for each request. */
  readonly #rowIndex = new Map<string, Map<string, Map<string, UsageRow>>>();
  #minute = 0;
  readonly #unsentBatches = new Set<UsageBatch>();
  #flushDueAt = 0;
  #mayFlushEarlyAt = 0;

  constructor(services: ServiceNamespace) {
    this.#services = services;
  }

  /** Returns the row for one request's counts, and schedules a flush on `background`. */
  getRow(
    background: Background,
    orgId: string,
    keyId: string,
    endpoint: string,
    reason: string,
  ): UsageRow {
    const now = Date.now();
    const minute = Math.floor(now / 60_000);
    if (minute !== this.#minute || this.#rows.length >= ROWS_PER_BATCH) this.#closeBatch();
    this.#minute = minute;
    if (this.#unsentBatches.size >= EARLY_FLUSH_BATCH_COUNT && now >= this.#mayFlushEarlyAt)
      background.waitUntil(this.#flushEarly());
    if (now >= this.#flushDueAt) {
      this.#flushDueAt = now + FLUSH_INTERVAL_MS;
      background.waitUntil(this.#flushAfterInterval());
    }
    const rowsByOwner = this.#rowIndex
      .getOrInsertComputed(reason, createMap)
      .getOrInsertComputed(endpoint, createMap);
    const ownerId = keyId || ` ${orgId}`;
    let row = rowsByOwner.get(ownerId);
    if (!row) {
      row = createEmptyUsageRow(orgId, keyId, endpoint, reason);
      row.started_at = now / 1000;
      rowsByOwner.set(ownerId, row);
      this.#rows.push(row);
    }
    row.last_at = now / 1000;
    return row;
  }

  /** `startedAt` is when the request that used `usage` started, in milliseconds. */
  addUnits(
    background: Background,
    orgId: string,
    keyId: string,
    endpoint: string,
    usage: Usage,
    startedAt = Date.now(),
  ): void {
    if (Object.keys(usage).length === 0) return;
    const row = this.getRow(background, orgId, keyId, endpoint, "");
    row.units = addBoundedUnits(row.units ?? {}, usage, MAX_UNITS_PER_ORG);
    row.started_at = Math.min(row.started_at ?? row.last_at, startedAt / 1000);
  }

  /** Sends all usage recorded so far. Batches that fail are retried by the next flush. */
  async flushUsage(): Promise<void> {
    this.#closeBatch();
    await this.#sendPendingBatches();
  }

  async #flushEarly(): Promise<void> {
    this.#mayFlushEarlyAt = Date.now() + FLUSH_INTERVAL_MS;
    await this.#sendPendingBatches();
    if (this.#unsentBatches.size === 0) this.#mayFlushEarlyAt = 0;
  }

  async #sendPendingBatches(): Promise<void> {
    try {
      for (const batch of this.#unsentBatches) {
        await withTimeout(sendUsage(this.#services, batch), SEND_TIMEOUT_MS);
        this.#unsentBatches.delete(batch);
      }
    } catch (error) {
      logError("usage_not_written", error, {});
    }
  }

  async #flushAfterInterval(): Promise<void> {
    for (let attempt = 0; attempt < 2; attempt++) {
      await scheduler.wait(FLUSH_INTERVAL_MS);
      if (attempt === 0) this.#flushDueAt = 0;
      await this.flushUsage();
      if (this.#unsentBatches.size === 0) return;
    }
  }

  #closeBatch(): void {
    if (this.#rows.length === 0) return;
    const rows = this.#filterWithinBacklog(this.#rows);
    if (rows.length < this.#rows.length)
      logWarning("usage_dropped", { rows: this.#rows.length - rows.length });
    this.#rows = [];
    this.#rowIndex.clear();
    if (rows.length > 0)
      this.#unsentBatches.add({
        sender: this.#sender,
        position: ++this.#batchCount,
        rows,
      });
  }

  /** Returns the `rows` that are within their organization's backlog quota. */
  #filterWithinBacklog(rows: UsageRow[]): UsageRow[] {
    let backlogRows = [...this.#unsentBatches].reduce((sum, batch) => sum + batch.rows.length, 0);
    if (backlogRows < SHARED_BACKLOG_ROWS) return rows;
    const rowCountByOrg = new Map<string, number>();
    function countRow({ org_id }: UsageRow): number {
      const rowCount = (rowCountByOrg.get(org_id) ?? 0) + 1;
      rowCountByOrg.set(org_id, rowCount);
      return rowCount;
    }
    for (const batch of this.#unsentBatches) batch.rows.forEach(countRow);
    return rows.filter(
      (row) => countRow(row) <= RESERVED_ROWS_PER_ORG && backlogRows++ < MAX_BACKLOG_ROWS,
    );
  }
}
