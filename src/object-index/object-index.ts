/**
 * Indexes the Durable Objects that cannot be enumerated from D1, such as the Counters of JWT
 * subjects and IP addresses.
 */
import crc32 from "crc-32";
import type { ObjectRef } from "../api/backup.ts";
import type { Alarm } from "../runtime/alarm.ts";
import { migrateSchema, queryRows, selectTime } from "../runtime/object-storage.ts";
import { createServiceClient, Service, type ServiceNamespace } from "../runtime/services.ts";
import {
  declareCustomBackup,
  declareOmitted,
  type ObjectStorageDeclaration,
} from "../runtime/store-declaration.ts";

export const INDEX_SHARD_COUNT = 16;
/** Far longer than the maximum time for which an isolate buffers an entry. */
const TOMBSTONE_RETENTION_MS = 86_400_000;
const SWEEP_INTERVAL_MS = 3_600_000;

/** Add a step for each change, and never edit an earlier one. `org_id` is empty for no organization. */
const FORMATS = [
  `CREATE TABLE objects (
    org_id TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, location TEXT,
    expires_at INTEGER NOT NULL, PRIMARY KEY (org_id, kind, name)
  ) WITHOUT ROWID;
  CREATE INDEX objects_by_expiry ON objects (expires_at);
  CREATE TABLE restored_objects (
    org_id TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (org_id, kind, name)
  ) WITHOUT ROWID;
  CREATE TABLE tombstones (
    org_hash INTEGER, org_created_at INTEGER, expires_at INTEGER NOT NULL, UNIQUE (org_hash, org_created_at)
  );`,
];

export const INDEX_STORAGE: ObjectStorageDeclaration = {
  formats: FORMATS,
  tables: {
    objects: declareCustomBackup("Each indexed object's parts carry its entry."),
    restored_objects: declareOmitted("It is empty except during a restore."),
    tombstones: declareOmitted("It drops late entries that were sent to this deployment."),
  },
  keys: { service: declareOmitted("The host sets it with the alarm.") },
  erase: { handler: "eraseIndexedObjects" },
};

export interface IndexEntry extends ObjectRef {
  /** The name of the backup section for this object type. */
  kind: string;
  /** Distinguishes `org` from an erased organization with the same id. */
  orgCreatedAt?: number | undefined;
}

export type IndexTable = "objects" | "restored_objects";

export const getIndexShard = (services: ServiceNamespace, shard: number) =>
  createServiceClient(services, ObjectIndex, shard);

/** All entries of one organization are in one shard. */
export const getShardNumber = ({ org, name }: Pick<ObjectRef, "org" | "name">) =>
  (crc32.str(org ?? name) >>> 0) % INDEX_SHARD_COUNT;

/** Stores the entries that have `indexed_until`. With `isRestore`, also records all as restored. */
export async function addToIndex(
  services: ServiceNamespace,
  entries: IndexEntry[],
  isRestore = false,
): Promise<void> {
  await Promise.all(
    Array.from(Map.groupBy(entries, getShardNumber), ([shard, shardEntries]) =>
      getIndexShard(services, shard).addEntries(shardEntries, isRestore),
    ),
  );
}

const SELECT_ENTRIES = `SELECT nullif(org_id, '') AS org, kind, name, location,
  expires_at AS indexed_until FROM objects`;

/** One shard of the index. */
export class ObjectIndex extends Service {
  static readonly serviceName = "index";

  readonly #storage: DurableObjectStorage;
  readonly #alarm: Alarm;

  constructor(storage: DurableObjectStorage, alarm: Alarm) {
    super();
    migrateSchema(storage, FORMATS);
    this.#storage = storage;
    this.#alarm = alarm;
  }

  addEntries(entries: IndexEntry[], isRestore: boolean): void {
    const { sql } = this.#storage;
    for (const { org, kind, name, location, indexed_until, orgCreatedAt } of entries) {
      if (org && orgCreatedAt && this.#hasTombstone(org, orgCreatedAt)) continue;
      if (isRestore && org)
        sql.exec("INSERT OR IGNORE INTO restored_objects VALUES (?, ?, ?)", org, kind, name);
      if (!indexed_until) continue;
      sql.exec(
        `INSERT INTO objects VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
        SET expires_at = excluded.expires_at WHERE excluded.expires_at > expires_at`,
        ...[org ?? "", kind, name, location, indexed_until],
      );
      if (!this.#alarm.isSet) this.#alarm.scheduleAlarm(indexed_until);
    }
  }

  /** Makes `addEntries` drop the entries of this organization that isolates have yet to send. */
  addTombstone(orgId: string, orgCreatedAt: number): void {
    const values = [crc32.str(orgId), orgCreatedAt, Date.now() + TOMBSTONE_RETENTION_MS];
    this.#storage.sql.exec("REPLACE INTO tombstones VALUES (?, ?, ?)", ...values);
  }

  /** Up to `limit` entries of `kind` that follow the entry `after`. */
  listEntries(kind: string, after: Pick<ObjectRef, "org" | "name"> | undefined, limit: number) {
    const query = `${SELECT_ENTRIES} WHERE (org_id, kind, name) > (?2, ?1, ?3) AND kind = ?1
      ORDER BY org_id, kind, name LIMIT ?4`;
    const values = [kind, after?.org ?? "", after?.name ?? "", limit];
    return queryRows<IndexEntry>(this.#storage.sql, query, ...values);
  }

  listOrgEntries(orgId: string, limit: number): IndexEntry[] {
    return queryRows(this.#storage.sql, `${SELECT_ENTRIES} WHERE org_id = ? LIMIT ?`, orgId, limit);
  }

  filterIndexedOrgs(orgIds: string[]): string[] {
    return orgIds.filter((orgId) => this.listOrgEntries(orgId, 1).length > 0);
  }

  listRestoredEntries(limit: number): (IndexEntry & { org: string })[] {
    const query =
      "SELECT org_id AS org, kind, name, NULL AS location FROM restored_objects LIMIT ?";
    return queryRows(this.#storage.sql, query, limit);
  }

  removeEntries(table: IndexTable, entries: IndexEntry[]): void {
    const query = `DELETE FROM ${table} WHERE org_id = ? AND kind = ? AND name = ?`;
    for (const { org, kind, name } of entries) this.#storage.sql.exec(query, org ?? "", kind, name);
  }

  /** The alarm handler, which deletes expired entries. */
  override async runScheduledTasks(): Promise<void> {
    const { sql } = this.#storage;
    const now = Date.now();
    sql.exec("DELETE FROM objects WHERE expires_at <= ?", now);
    sql.exec("DELETE FROM tombstones WHERE expires_at <= ?", now);
    const nextExpiry = selectTime(sql, "SELECT min(expires_at) AS at FROM objects");
    this.#alarm.scheduleAlarm(Math.max(nextExpiry, now + SWEEP_INTERVAL_MS));
  }

  #hasTombstone(orgId: string, orgCreatedAt: number): boolean {
    const query = "SELECT 1 FROM tombstones WHERE org_hash = ? AND org_created_at = ?";
    return queryRows(this.#storage.sql, query, crc32.str(orgId), orgCreatedAt).length > 0;
  }
}
