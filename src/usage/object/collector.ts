import crc32 from "crc-32";
import { BatchQueue } from "../../runtime/batch-queue.ts";
import { replaceRows } from "../../runtime/d1.ts";
import type { Host } from "../../runtime/host.ts";
import { logError } from "../../runtime/log.ts";
import { createServiceClient, Service, type ServiceNamespace } from "../../runtime/services.ts";
import type { UsageBatch } from "../messages.ts";
import { countUnits } from "../unit-bounds.ts";
import { addRouteLabels } from "./label-routes.ts";
import { LastUseWriter } from "./last-use.ts";
import { UsageStore } from "./usage-store.ts";

const COLLECTOR_COUNT = 8;

/** Batching delay, applied once the previous group contained several batches. */
const BATCH_DELAY_MS = 1000;
/** The maximum size of the batches in one RPC to the store. An RPC message is limited to 32 MB. */
const MAX_GROUP_BYTES = 8_000_000;
/** Estimates of the serialized size of a row, and of each of its units. */
const [ROW_BYTES, UNIT_BYTES] = [400, 60];

export const getUsageStore = (services: ServiceNamespace) =>
  createServiceClient(services, UsageStore);

/** Resolves once `batch` is stored. Idempotent. */
export function sendUsage(services: ServiceNamespace, batch: UsageBatch): Promise<void> {
  const instance = (crc32.str(batch.sender) >>> 0) % COLLECTOR_COUNT;
  return createServiceClient(services, UsageCollector, instance).addBatch(batch);
}

const estimateBytes = ({ rows }: UsageBatch) =>
  rows.reduce((total, row) => total + ROW_BYTES + UNIT_BYTES * countUnits(row.units), 0);

/** Merges batches from many senders, so that the store's load does not grow with their number. */
export class UsageCollector extends Service {
  static readonly serviceName = "collector";
  /** Includes the batching delay and the store's own write. */
  static readonly timeoutMs = 10_000;

  readonly #services: ServiceNamespace;
  readonly #db: D1Database;
  /**
   * Each sender's queued batch. A retry awaits the same batch, so a sender has at most one queue
   * entry.
   */
  readonly #pendingBySender = new Map<string, { position: number; stored: Promise<void> }>();
  readonly #host: Host;
  readonly #lastUseWriter: LastUseWriter;
  readonly #queue = new BatchQueue<UsageBatch, Host>({
    sendBatch: (batches) => this.#sendBatches(batches),
    getBatchFraction: (batch) => estimateBytes(batch) / MAX_GROUP_BYTES,
    isObjectBusy: () => true,
    batchDelayMs: BATCH_DELAY_MS,
  });

  constructor(services: ServiceNamespace, db: D1Database, host: Host) {
    super();
    this.#host = host;
    this.#services = services;
    this.#db = db;
    this.#lastUseWriter = new LastUseWriter(db);
  }

  addBatch(batch: UsageBatch): Promise<void> {
    const { sender, position, rows } = batch;
    const pending = this.#pendingBySender.get(sender);
    if (pending?.position === position && rows.length > 0) return pending.stored;
    const stored = this.#queue
      .submitItem(this.#host, batch)
      .finally(() => this.#pendingBySender.delete(sender));
    this.#pendingBySender.set(sender, { position, stored });
    return stored;
  }

  async #sendBatches(batches: UsageBatch[]): Promise<void> {
    const funds = batches.flatMap((batch) => batch.funds ?? []);
    await getUsageStore(this.#services).addBatches(await addRouteLabels(this.#db, batches));
    this.#host.waitUntil(this.#lastUseWriter.recordRows(batches.flatMap((batch) => batch.rows)));
    if (funds.length === 0) return;
    // Do not recreate the balance of an organization that has since been erased.
    const orgFilter = "AND value ->> 0 IN (SELECT id FROM orgs)";
    await this.#db
      .batch(replaceRows(this.#db, "balances", ["org_id", "balance", "held"], funds, orgFilter))
      .catch((error: unknown) => logError("database_unavailable", error, {}));
  }
}
