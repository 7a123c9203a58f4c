import { DurableObject } from "cloudflare:workers";
import type { TableRows } from "../../api/backup-parts.ts";
import type { Batch, DecideResponse, Limit, Message } from "../../limits/messages.ts";
import { isSubjectRow, SUBJECT_COUNT_ROW } from "../../limits/subjects.ts";
import { Alarm } from "../../runtime/alarm.ts";
import { RequestHost } from "../../runtime/host.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { getObjectStub } from "../../runtime/objects.ts";
import { type ExportCursor, type ExportPage, exportStorage } from "../../runtime/storage-export.ts";
import { importStorage } from "../../runtime/storage-import.ts";
import { applyJurisdiction } from "../../settings/jurisdiction.ts";
import { CounterCoordinator, type CounterPeer } from "./coordinator.ts";
import { type Count, CounterStore, type HandedOffCounter } from "./counter-store.ts";
import { type CounterId, EXPIRED_RETENTION_MS, isOverflowRow } from "./row-cache.ts";
import { SocketChannels } from "./socket-channels.ts";
import { COUNTER_STORAGE } from "./storage-declaration.ts";
import { getRowExpiry, type StoredRow } from "./stored-row.ts";
import { CounterTombstone, TOMBSTONE_KEY } from "./tombstone.ts";

const MAX_ROWS_LISTED = 200;

export type CounterNamespace = DurableObjectNamespace<Counter>;

const isCounterRow = (id: string) => id !== SUBJECT_COUNT_ROW && id !== TOMBSTONE_KEY;

const createErasedResponse = ({ costs }: Message): DecideResponse => ({
  snapshots: [],
  rejected: { indexes: [...costs.keys()], forecasts: [], isOrgErased: true },
});

/** The Durable Object that owns the counts of one key, organization or address. */
export class Counter extends DurableObject<unknown> {
  readonly #alarm = new Alarm(this.ctx);
  readonly #tombstone = new CounterTombstone(this.ctx.storage.kv);
  readonly #channels = new SocketChannels(this.ctx);
  #store = this.#createStore();
  #coordinator = this.#createCoordinator();

  constructor(ctx: DurableObjectState, env: unknown) {
    super(ctx, applyJurisdiction(env));
  }

  /**
   * The suffix is the version of limits/messages.ts, so that a message from another release fails
   * before it is counted.
   */
  decideBatchV2(batch: Batch): MaybeAsync<DecideResponse[]> {
    return this.#tombstone.isOrgErased(batch.orgCreatedAt)
      ? batch.messages.map(createErasedResponse)
      : this.#coordinator.decideBatch(batch);
  }

  getCounts(limits: Limit[]): MaybeAsync<Count[]> {
    return this.#coordinator.getCounts(limits);
  }

  resetCounters(limits: Limit[]): MaybeAsync<void> {
    return this.#coordinator.resetCounters(limits);
  }

  handOffCounters(
    limits: Limit[],
    skipsEmpty: boolean,
    orgCreatedAt?: number,
  ): MaybeAsync<HandedOffCounter[]> {
    const isErased = this.#tombstone.isOrgErased(orgCreatedAt);
    return this.#coordinator.handOffCounters(limits, skipsEmpty || isErased);
  }

  /** Opens a recall channel. */
  override fetch(request: Request): Response {
    return this.#channels.acceptChannel(request);
  }

  override webSocketMessage(socket: WebSocket, message: string): Promise<void> {
    return this.#channels.sendResponse(socket, () => this.decideBatchV2(JSON.parse(message)));
  }

  /** A lease whose channel has closed counts as used until its holder returns it. */
  override webSocketClose(): void {}

  /**
   * Returns up to `MAX_ROWS_LISTED` row ids, which identify the endpoints that have had requests.
   */
  listRowIds(): string[] {
    const rows = [...this.ctx.storage.kv.list({ limit: MAX_ROWS_LISTED })];
    return rows.map(([id]) => id).filter((id) => isCounterRow(id) && !isOverflowRow(id));
  }

  async exportPage(cursor: ExportCursor | undefined): Promise<ExportPage> {
    if (!cursor && this.#channels.hasAny)
      await this.#coordinator.recallLeases(this.#listCounterIds());
    return exportStorage(this.ctx.storage, COUNTER_STORAGE, cursor);
  }

  importParts(parts: TableRows[]): void {
    importStorage(this.ctx.storage, COUNTER_STORAGE, parts);
    // A restored organization has the creation time that it had before any erasure.
    this.#tombstone.deleteTombstone();
    this.#store.clearCache();
    this.#alarm.scheduleAlarm(Date.now() + EXPIRED_RETENTION_MS);
  }

  /** With `orgCreatedAt`, later messages from that organization are rejected. */
  eraseStorage(orgCreatedAt?: number): Promise<void> {
    return this.ctx.blockConcurrencyWhile(async () => {
      this.#channels.closeChannel();
      this.#store = this.#createStore();
      this.#coordinator = this.#createCoordinator();
      if (orgCreatedAt === undefined) this.#tombstone.deleteTombstone();
      await this.#alarm.deleteAll();
      if (orgCreatedAt === undefined) return;
      this.#tombstone.addOrg(orgCreatedAt, Date.now());
      this.#alarm.scheduleAlarm(this.#tombstone.getExpiry());
    });
  }

  override alarm(): Promise<void> {
    return this.#alarm.runAlarmHandler(() => this.#deleteExpiredRows());
  }

  #listCounterIds(): CounterId[] {
    return [...this.ctx.storage.kv.list<StoredRow>()].flatMap(([row, { counters }]) =>
      !isCounterRow(row) || isOverflowRow(row)
        ? []
        : counters.flatMap(([name, , , leases]) => (leases.length > 0 ? { row, name } : [])),
    );
  }

  /** Deletes expired rows, and all of the object's storage if no row remains. */
  async #deleteExpiredRows(): Promise<void> {
    const { storage } = this.ctx;
    const now = Date.now();
    const expiredIds: string[] = [];
    if (this.#tombstone.getExpiry() <= now) this.#tombstone.deleteTombstone();
    let nextExpiryAt = this.#tombstone.getExpiry();
    let subjectCount = 0;
    for (const [id, row] of storage.kv.list<StoredRow>()) {
      if (!isCounterRow(id)) continue;
      const dueAt = getRowExpiry(row) + EXPIRED_RETENTION_MS;
      if (dueAt <= now) expiredIds.push(id);
      else nextExpiryAt = Math.min(nextExpiryAt, dueAt);
      if (dueAt > now && isSubjectRow(id) && !isOverflowRow(id)) subjectCount++;
    }
    this.#store.clearCache();
    if (!Number.isFinite(nextExpiryAt)) return storage.deleteAll();
    for (const id of expiredIds) storage.kv.delete(id);
    const countRow = storage.kv.get<StoredRow>(SUBJECT_COUNT_ROW);
    if (countRow && countRow.subjectCount !== subjectCount)
      storage.kv.put(SUBJECT_COUNT_ROW, { ...countRow, subjectCount });
    this.#alarm.scheduleAlarm(Math.max(nextExpiryAt, now + EXPIRED_RETENTION_MS));
  }

  #createCoordinator(): CounterCoordinator {
    return new CounterCoordinator(this.#store, {
      host: new RequestHost(this.ctx),
      channels: this.#channels,
      getPeer: (name) => {
        const { COUNTER } = this.env as { COUNTER: CounterNamespace };
        return getObjectStub(COUNTER, name, undefined) as unknown as CounterPeer;
      },
    });
  }

  /** An erasure replaces the store, so that an operation that was waiting cannot write after it. */
  #createStore(): CounterStore {
    const { kv } = this.ctx.storage;
    const store: CounterStore = new CounterStore({
      get: (id) => kv.get<StoredRow>(id),
      delete: (id) => kv.delete(id),
      put: (id, row) => {
        if (store !== this.#store)
          throw new Error(
            "Cannot write the counter row: the Counter object was erased after the operation started.",
          );
        this.#putRow(id, row);
      },
    });
    return store;
  }

  #putRow(id: string, row: StoredRow): void {
    // Each cleanup schedules the next, so only the first row has to set the alarm. A subject row
    // always sets it: subject rows count towards `MAX_SUBJECT_ROWS`, so their cleanup must not wait
    // for a row with a longer window.
    if (!this.#alarm.isSet || isSubjectRow(id))
      this.#alarm.scheduleAlarm(getRowExpiry(row) + EXPIRED_RETENTION_MS);
    this.ctx.storage.kv.put(id, row);
  }
}
