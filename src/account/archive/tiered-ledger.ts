/** An organization's complete ledger, across its Account object and its archives. */
import type { LedgerEntry, LedgerQuery } from "../../api/billing.ts";
import { createPage } from "../../api/page.ts";
import type { RowValues } from "../../runtime/object-storage.ts";
import { createServiceClient, type ServiceNamespace } from "../../runtime/services.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import type { Hold } from "../hold.ts";
import { findEntry, queryEntries, queryLedgerRows } from "../ledger-rows.ts";
import { LedgerArchive } from "./ledger-archive.ts";

/**
 * Part of the stored format, so it must not change. At under 500 bytes per entry, an archive uses
 * half of an object's 10 GB.
 */
const ENTRIES_PER_ARCHIVE = 10_000_000;
const ARCHIVE_BATCH_SIZE = 5000;
/** Below the 3 s timeout of the RPC that waits for the lookup. */
const LOOKUP_TIMEOUT_MS = 2000;

const getArchiveIndex = (id: number) => Math.floor((id - 1) / ENTRIES_PER_ARCHIVE);
const getLastEntryId = (archiveIndex: number) => (archiveIndex + 1) * ENTRIES_PER_ARCHIVE;

export class TieredLedger {
  readonly #storage: DurableObjectStorage;
  readonly #services: ServiceNamespace;
  readonly #orgId: string;

  constructor(storage: DurableObjectStorage, services: ServiceNamespace, orgId: string) {
    this.#storage = storage;
    this.#services = services;
    this.#orgId = orgId;
  }

  /** Returns the id of the last archived entry, or 0. */
  #getCheckpoint(): number {
    return this.#storage.kv.get<number>("archivedTo") ?? 0;
  }

  get hasArchives(): boolean {
    return this.#getCheckpoint() > 0;
  }

  /** Returns clients for the archives up to entry `maxId`, newest first. */
  #listArchives(maxId = this.#getCheckpoint()) {
    const archiveCount = getArchiveIndex(maxId) + 1;
    return Array.from({ length: archiveCount }, (_, index) =>
      this.#getArchive(archiveCount - 1 - index),
    );
  }

  #getArchive(archiveIndex: number) {
    return createServiceClient(this.#services, LedgerArchive, `${this.#orgId}/${archiveIndex}`);
  }

  /** Archives one batch of the entries up to `maxId`. Returns false if more remain. */
  async archiveEntries(maxId: number): Promise<boolean> {
    const { sql, kv } = this.#storage;
    const from = this.#getCheckpoint();
    const to = Math.min(
      maxId,
      from + ARCHIVE_BATCH_SIZE,
      getLastEntryId(getArchiveIndex(from + 1)),
    );
    if (to <= from) return true;
    await this.#getArchive(getArchiveIndex(to)).addEntries(queryLedgerRows(sql, from, to));
    this.#storage.transactionSync(() => {
      // An entry with a reference is also kept in the Account object, so that the reference stays idempotent.
      sql.exec("DELETE FROM ledger WHERE id > ? AND id <= ? AND reference IS NULL", from, to);
      kv.put("archivedTo", Math.max(to, this.#getCheckpoint()));
    });
    return to === maxId;
  }

  async listEntries({ cursor, limit, request_id, from, to }: LedgerQuery) {
    if (request_id) return createPage(await this.#findByRequestId(request_id), limit);
    const checkpoint = this.#getCheckpoint();
    const before = Number(cursor ?? Number.MAX_SAFE_INTEGER);
    const range = {
      after: checkpoint,
      before,
      until: to ? Date.parse(to) : Number.MAX_SAFE_INTEGER,
      limit: limit + 1,
    };
    const entries = queryEntries(this.#storage.sql, range);
    const isTooOld = (entry: LedgerEntry) => from !== undefined && entry.at < from;
    const archivedBefore = Math.min(before, checkpoint + 1);
    for (const archive of this.#listArchives(archivedBefore - 1)) {
      if (entries.length > limit || entries.some(isTooOld)) break;
      entries.push(
        ...(await archive.listEntries({
          ...range,
          after: 0,
          before: archivedBefore,
          limit: limit + 1 - entries.length,
        })),
      );
    }
    return createPage(
      entries.filter((entry) => !isTooOld(entry)),
      limit,
    );
  }

  /** Returns a batch of the entries with ids in (`afterId`, `maxId`], oldest first. */
  async exportRows(afterId: number, maxId: number): Promise<RowValues[]> {
    const checkpoint = this.#getCheckpoint();
    if (afterId >= checkpoint) return queryLedgerRows(this.#storage.sql, afterId, maxId);
    return this.#getArchive(getArchiveIndex(afterId + 1)).exportRows(
      afterId,
      Math.min(maxId, checkpoint),
    );
  }

  /** Returns the charged hold `holdId`, if its entry is in an archive. */
  async findArchivedHold(holdId: string): Promise<Hold | undefined> {
    const lookups = this.#listArchives().map((archive) => archive.findChargedHold(holdId));
    const holds = await withTimeout(Promise.all(lookups), LOOKUP_TIMEOUT_MS);
    return holds.find((hold) => hold !== undefined);
  }

  async eraseArchives(): Promise<void> {
    // An interrupted move can leave entries in the archive after the checkpoint's.
    await Promise.all(
      this.#listArchives(this.#getCheckpoint() + 1).map((archive) => archive.eraseArchive()),
    );
  }

  async #findByRequestId(requestId: string): Promise<LedgerEntry[]> {
    const liveEntry = findEntry(this.#storage.sql, "request_id", requestId);
    const candidates = liveEntry
      ? [liveEntry]
      : await Promise.all(
          this.#listArchives().map((archive) => archive.findByRequestId(requestId)),
        );
    return candidates.filter((entry) => entry !== undefined);
  }
}
