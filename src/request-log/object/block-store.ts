/**
 * One shard's entries. Each written row is billed, so a row holds many entries: each batch is one row
 * of `batches`, and those are compacted into rows of `blocks`, which have a Bloom filter.
 */
import { getRequestTime } from "../../http/request-id.ts";
import { migrateSchema, queryRows, selectTime } from "../../runtime/object-storage.ts";
import { declareOmitted, type ObjectStorageDeclaration } from "../../runtime/store-declaration.ts";
import {
  type EntryFilter,
  extendRange,
  getLineId,
  type LogEntry,
  parseLine,
  type TimeRange,
} from "../entry.ts";
import { type EntryQuery, matchesFilter, selectNeedle, selectNewest } from "../query.ts";
import { createBloomFilter, listBloomConditions } from "./bloom-filter.ts";

const ENTRIES_PER_BLOCK = 500;
/** A row holds 2 MB, and a character takes up to 3 bytes. */
const MAX_ROW_CHARACTERS = 600_000;

/** Append a migration for each schema change. Never edit an existing one. */
const MIGRATIONS = [
  `CREATE TABLE batches (id INTEGER PRIMARY KEY, sampled_from INTEGER, sampled_to INTEGER, lines TEXT NOT NULL);
  CREATE TABLE blocks (
    id INTEGER PRIMARY KEY, first_at INTEGER NOT NULL, last_at INTEGER NOT NULL,
    sampled_from INTEGER, sampled_to INTEGER, filter BLOB NOT NULL, lines TEXT NOT NULL
  );
  CREATE INDEX blocks_by_time ON blocks (last_at, first_at);
  CREATE TABLE erased_orgs (org_hash INTEGER PRIMARY KEY, erased_at INTEGER NOT NULL);`,
];

const DIAGNOSTIC_DATA = declareOmitted(
  "The log expires within days. Usage and the ledger are the record.",
);

export const REQUEST_LOG_STORAGE: ObjectStorageDeclaration = {
  formats: MIGRATIONS,
  tables: {
    batches: DIAGNOSTIC_DATA,
    blocks: DIAGNOSTIC_DATA,
    erased_orgs: declareOmitted("It drops late entries that were sent to this deployment."),
  },
  keys: { service: declareOmitted("The host sets it with the alarm.") },
  erase: { handler: "RequestLogShard.eraseOrg" },
};

interface Row {
  id: number;
  sampled_from: number | null;
  sampled_to: number | null;
  lines: string;
}

const splitLines = (text: string) => (text ? text.split("\n") : []);

/** Returns the lines of `text` that contain `needle`. */
function* findLines(text: string, needle: string): Generator<string> {
  for (let index = text.indexOf(needle); index >= 0 && index < text.length; ) {
    const end = (text.indexOf("\n", index) + 1 || text.length + 1) - 1;
    yield text.slice(text.lastIndexOf("\n", index) + 1, end);
    index = text.indexOf(needle, end + 1);
  }
}

/** Splits `lines` into groups that each fit in a row. There is always at least one. */
function splitIntoRows(lines: string[]): string[][] {
  let [group, characterCount]: [string[], number] = [[], 0];
  const groups = [group];
  for (const line of lines) {
    if (
      characterCount + line.length > MAX_ROW_CHARACTERS ||
      group.length >= 2 * ENTRIES_PER_BLOCK
    ) {
      [group, characterCount] = [[], 0];
      groups.push(group);
    }
    group.push(line);
    characterCount += line.length;
  }
  return groups;
}

export class BlockStore {
  readonly #storage: DurableObjectStorage;
  readonly #sql: SqlStorage;
  /** The number of entries in `batches`. A row without entries counts as one. */
  #uncompactedCount: number;

  constructor(storage: DurableObjectStorage) {
    migrateSchema(storage, MIGRATIONS);
    this.#storage = storage;
    this.#sql = storage.sql;
    const query =
      "SELECT total(1 + length(lines) - length(replace(lines, char(10), ''))) AS count FROM batches";
    this.#uncompactedCount = Number(this.#sql.exec(query).one().count);
  }

  /** Returns the time of the newest entry in the oldest block. */
  getOldestBlockTime(): number {
    return selectTime(this.#sql, "SELECT min(last_at) AS at FROM blocks");
  }

  addLines(lines: string[], sampledRange: TimeRange | undefined): void {
    const characterCount = lines.reduce((total, line) => total + line.length, 0);
    const totalCount = this.#uncompactedCount + Math.max(1, lines.length);
    if (totalCount >= ENTRIES_PER_BLOCK || characterCount > MAX_ROW_CHARACTERS) {
      this.compactBatches(lines, sampledRange);
      return;
    }
    const [from = null, to = null] = sampledRange ?? [];
    this.#sql.exec("INSERT INTO batches VALUES (NULL, ?, ?, ?)", from, to, lines.join("\n"));
    this.#uncompactedCount = totalCount;
  }

  /** Moves every row of `batches`, with `newLines`, into blocks. */
  compactBatches(newLines: string[] = [], newSampledRange?: TimeRange): void {
    const rows = this.#listBatches();
    let sampledRange = newSampledRange;
    for (const { sampled_from: from, sampled_to: to } of rows)
      if (from !== null && to !== null) sampledRange = extendRange(sampledRange, [from, to]);
    const lines = rows.flatMap((row) => splitLines(row.lines)).concat(newLines);
    if (rows.length === 0 && lines.length === 0 && !sampledRange) return;
    this.#storage.transactionSync(() => {
      for (const [index, group] of splitIntoRows(lines).entries())
        this.#insertBlock(group, index === 0 ? sampledRange : undefined);
      this.#sql.exec("DELETE FROM batches");
    });
    this.#uncompactedCount = 0;
  }

  /** Returns up to `query.limit` entries, newest first, each in its latest revision. */
  listEntries(query: EntryQuery, needle = selectNeedle(query)): LogEntry[] {
    const { minId, beforeId, limit } = query;
    let entries: LogEntry[] = [];
    function collectEntries(text: string): void {
      const lowestId = entries[limit - 1]?.id ?? minId;
      const lines = [...findLines(text, needle)].filter((line) => {
        const id = getLineId(line);
        return id >= lowestId && id < beforeId;
      });
      const matches: LogEntry[] = [];
      const matchedIds = new Set<string>();
      // A line starts with its id, so the newest are parsed first, and revisions are adjacent.
      for (const line of lines.sort().reverse()) {
        if (matchedIds.size >= limit && !matchedIds.has(getLineId(line))) break;
        const entry = parseLine(line);
        if (!matchesFilter(entry, query)) continue;
        matches.push(entry);
        matchedIds.add(entry.id);
      }
      if (matches.length > 0) entries = selectNewest(entries.concat(matches), limit);
    }
    collectEntries(
      this.#listBatches()
        .map((row) => row.lines)
        .filter(Boolean)
        .join("\n"),
    );
    const range: TimeRange = [getRequestTime(minId), getRequestTime(beforeId)];
    for (const { id, last_at } of this.#findBlocks(range, query)) {
      const lastEntry = entries[limit - 1];
      if (lastEntry && last_at < getRequestTime(lastEntry.id)) break;
      collectEntries(this.#readBlock(id).lines);
    }
    return entries;
  }

  /** Whether a request that arrived at `time` may have been sampled out. */
  wasSampledAt(time: number): boolean {
    const condition = "?1 BETWEEN sampled_from AND sampled_to";
    const query = `SELECT 1 FROM batches WHERE ${condition} UNION ALL
      SELECT 1 FROM blocks WHERE last_at >= ?1 AND first_at <= ?1 AND ${condition} LIMIT 1`;
    return queryRows(this.#sql, query, time).length > 0;
  }

  /**
   * Deletes the entries of `org` from up to `maxBlockCount` blocks that end at or before `maxTime`.
   * Returns the `maxTime` to continue from, or undefined if none remains.
   */
  deleteOrgEntries(org: string, maxTime: number, maxBlockCount: number): number | undefined {
    this.compactBatches();
    const blocks: { id: number; last_at: number }[] = [];
    let nextTime: number | undefined;
    for (const block of this.#findBlocks([0, maxTime], { org })) {
      if (block.last_at > maxTime) continue;
      if (blocks.length >= maxBlockCount && block.last_at < maxTime) {
        nextTime = block.last_at;
        break;
      }
      blocks.push(block);
    }
    this.#storage.transactionSync(() => {
      for (const { id } of blocks) {
        const { sampled_from: from, sampled_to: to, lines } = this.#readBlock(id);
        const keptLines = splitLines(lines).filter((line) => parseLine(line).org !== org);
        this.#sql.exec("DELETE FROM blocks WHERE id = ?", id);
        this.#insertBlock(keptLines, from === null || to === null ? undefined : [from, to]);
      }
    });
    return nextTime;
  }

  /** Deletes up to `maxCount` blocks whose entries are all older than `time`. */
  deleteBlocksBefore(time: number, maxCount: number): void {
    const query =
      "DELETE FROM blocks WHERE id IN (SELECT id FROM blocks WHERE last_at < ? LIMIT ?)";
    this.#sql.exec(query, time, maxCount);
  }

  #listBatches(): Row[] {
    return queryRows(this.#sql, "SELECT * FROM batches");
  }

  #readBlock(id: number): Row {
    const query = "SELECT id, sampled_from, sampled_to, lines FROM blocks WHERE id = ?";
    return queryRows<Row>(this.#sql, query, id)[0] as Row;
  }

  /** Iterates over the blocks that overlap the range and may match `filter`, by descending `last_at`. */
  #findBlocks([from, to]: TimeRange, filter: EntryFilter) {
    const conditions = ["last_at >= ?", "first_at <= ?", ...listBloomConditions(filter)];
    const query = `SELECT id, last_at FROM blocks WHERE ${conditions.join(" AND ")} ORDER BY last_at DESC`;
    return this.#sql.exec<{ id: number; last_at: number }>(query, from, to);
  }

  #insertBlock(lines: string[], sampledRange: TimeRange | undefined): void {
    const entries = lines.map(parseLine);
    let range = sampledRange;
    for (const { id } of entries) {
      const time = getRequestTime(id);
      range = extendRange(range, [time, time]);
    }
    if (!range) return;
    const [from = null, to = null] = sampledRange ?? [];
    const values = [...range, from, to, createBloomFilter(entries), lines.join("\n")];
    this.#sql.exec("INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?)", ...values);
  }
}
