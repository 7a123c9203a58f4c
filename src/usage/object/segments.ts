import { createValidationError } from "../../http/failure.ts";
import { queryRows, type RowValues } from "../../runtime/object-storage.ts";
import { createServiceClient, type Remote, type ServiceNamespace } from "../../runtime/services.ts";
import { compareKeys, getPrimaryKey, mergeByKey, sumCells } from "./cells.ts";
import { UsageSegment } from "./segment.ts";
import { ALL_TIME, COLUMNS } from "./table.ts";

/** The size of the journal entries in one RPC to a segment. An RPC message is limited to 32 MB. */
const TRANSFER_BYTES = 4_000_000;

/** Defaults for the columns from `refunds` on, which older backups lack. */
const ADDED_CELLS = [0, 0, 0, null, null];
const BASE_CELL_COUNT = COLUMNS.length - ADDED_CELLS.length;

export type Segment = UsageSegment | Remote<UsageSegment>;

export interface DumpPage {
  columns: string[];
  rows: RowValues[];
  /** The cursor of the next page. Undefined on the last one. */
  next: RowValues | undefined;
}

/** The latest transfer. It is stored before it is sent, so that a retry sends the same entries to the same object. */
interface Transfer {
  position: number;
  segmentIndex: number;
  /** The id of the transfer's last row in `transfers`, or 0 once the segment has acknowledged it. */
  lastId: number;
}

/**
 * The usage table across objects. Segment 0 is local to the usage store. Rows go to the first
 * segment that is not full, so one that retention has emptied is reused.
 */
export class Segments {
  readonly local: UsageSegment;
  readonly #storage: DurableObjectStorage;
  readonly #services: ServiceNamespace;
  #transferQueue: Promise<void> = Promise.resolve();

  constructor(storage: DurableObjectStorage, services: ServiceNamespace) {
    this.local = new UsageSegment(storage);
    this.#storage = storage;
    this.#services = services;
  }

  listSegments(): Segment[] {
    const segmentCount = this.#storage.kv.get<number>("segmentCount") ?? 1;
    return Array.from({ length: segmentCount }, (_, index) => this.#getSegment(index));
  }

  mapSegments<Result>(callback: (segment: Segment) => Result): Promise<Awaited<Result>[]> {
    return Promise.all(this.listSegments().map(callback));
  }

  /** Moves every entry in `transfers` to a segment, exactly once. */
  flushTransfers(): Promise<void> {
    const flushed = this.#transferQueue.then(async () => {
      while (this.#storage.sql.exec("SELECT 1 FROM transfers LIMIT 1").toArray().length > 0)
        await this.#sendTransfer();
    });
    this.#transferQueue = flushed.catch(() => {});
    return flushed;
  }

  /** Returns about `maxBytes` of the rows after `after`. No primary key occurs twice in a dump. */
  async dumpRows(after: RowValues | undefined, maxBytes: number): Promise<DumpPage> {
    const bytesPerSegment = maxBytes / this.listSegments().length;
    const pages = await this.mapSegments((segment) => segment.readRows(after, bytesPerSegment));
    // Past the smallest cursor, some segment's rows have not been read.
    const [next] = pages.flatMap((page) => (page.next ? [page.next] : [])).sort(compareKeys);
    const rows = mergeByKey(
      pages.map((page) => page.rows),
      getPrimaryKey,
      sumCells,
    ).filter((row) => !next || compareKeys(next, row) >= 0);
    return { columns: COLUMNS, rows, next };
  }

  /** Stores the rows of a dump. Idempotent. */
  async loadRows(dumpedRows: RowValues[]): Promise<void> {
    const rows = dumpedRows.map((row) => {
      if (row.length >= BASE_CELL_COUNT && row.length <= COLUMNS.length)
        return [...row, ...ADDED_CELLS.slice(row.length - BASE_CELL_COUNT)];
      throw createValidationError(
        "backup",
        `has a usage row of ${row.length} cells, expected ${COLUMNS.length}`,
      );
    });
    // Metrics read the all-time rows from the local segment only.
    this.local.replaceRows(rows.filter(([level]) => level === ALL_TIME.id));
    const datedRows = rows.filter(([level]) => level !== ALL_TIME.id);
    const targetIndex = await this.#findWritableIndex();
    // An earlier attempt may have written `datedRows` to a segment that has filled up since.
    await Promise.all(
      this.listSegments().map((segment, index) =>
        index === targetIndex
          ? segment.replaceRows(datedRows)
          : segment.deleteRows(datedRows.map(getPrimaryKey)),
      ),
    );
  }

  #getSegment(index: number): Segment {
    return index === 0 ? this.local : createServiceClient(this.#services, UsageSegment, index);
  }

  /** Adds a segment if all are full. */
  async #findWritableIndex(): Promise<number> {
    let index = 0;
    while (await this.#getSegment(index).isFull()) index++;
    if (index >= this.listSegments().length) this.#storage.kv.put("segmentCount", index + 1);
    return index;
  }

  async #sendTransfer(): Promise<void> {
    const { kv, sql } = this.#storage;
    let transfer = kv.get<Transfer>("transfer");
    if (!transfer?.lastId) {
      const segmentIndex = await this.#findWritableIndex();
      const position = (transfer?.position ?? 0) + 1;
      transfer = { position, segmentIndex, lastId: this.#findTransferEnd() };
      kv.put("transfer", transfer);
    }
    const { position, segmentIndex, lastId } = transfer;
    const query = "SELECT rows FROM transfers WHERE id <= ? ORDER BY id";
    const entries = queryRows<{ rows: string }>(sql, query, lastId).map(({ rows }) => rows);
    await this.#getSegment(segmentIndex).appendEntries(position, entries);
    this.#storage.transactionSync(() => {
      sql.exec("DELETE FROM transfers WHERE id <= ?", lastId);
      kv.put("transfer", { position, segmentIndex, lastId: 0 });
    });
  }

  /** Returns the id of the last entry in the first `TRANSFER_BYTES` of `transfers`. */
  #findTransferEnd(): number {
    const query = "SELECT id, octet_length(rows) AS bytes FROM transfers ORDER BY id";
    let [lastId, byteCount] = [0, 0];
    for (const { id, bytes } of this.#storage.sql.exec<{ id: number; bytes: number }>(query)) {
      lastId = id;
      byteCount += bytes;
      if (byteCount >= TRANSFER_BYTES) break;
    }
    return lastId;
  }
}
