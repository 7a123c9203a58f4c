/**
 * Every table and storage key is declared once, beside its schema. Backup, restore and erasure read
 * these declarations, and test/stores/declarations.test.ts fails on anything undeclared.
 */

/** Excluded from backups. `reason` explains why no data is lost. */
export interface Omitted {
  backup: "omitted";
  reason: string;
}

/** Exported and imported by the store's own code, which `handler` names. */
export interface CustomBackup {
  backup: "custom";
  handler: string;
}

/** All of an object's `snapshot` tables and keys are read at one instant. */
export interface SnapshotBackup {
  backup: "snapshot";
}

/** A table that is exported after the snapshot, with pagination, so it has no size limit. */
export interface PagedBackup {
  backup: "paged";
  /** The columns of a unique index, which order the pages. */
  key: string[];
  /** An SQL condition for the rows that must be read with the snapshot. */
  snapshotWhere?: string;
}

/** The storage of one kind of Durable Object. */
export interface ObjectStorageDeclaration {
  /** The steps for `migrateSchema`. */
  formats: string[];
  tables: Record<string, SnapshotBackup | PagedBackup | CustomBackup | Omitted>;
  /** Key-value entries, whose values must survive JSON. `format` needs no declaration. */
  keys: Record<string, SnapshotBackup | CustomBackup | Omitted>;
  /** Set if key names are generated at runtime. All keys are then exported, with pagination. */
  hasDynamicKeys?: true;
  /**
   * `object`: an object belongs to one organization, and is deleted with it. `handler` names the code
   * that erases from a shared object. `reason` says why there is nothing to erase.
   */
  erase: "object" | { handler: string } | { reason: string };
}

export const SNAPSHOT: SnapshotBackup = { backup: "snapshot" };

export const declareOmitted = (reason: string): Omitted => ({ backup: "omitted", reason });

export const declareCustomBackup = (handler: string): CustomBackup => ({
  backup: "custom",
  handler,
});

/** For an object that keeps its state in memory only. */
export const NO_STORAGE: ObjectStorageDeclaration = {
  formats: [],
  tables: {},
  keys: {},
  erase: { reason: "It stores nothing." },
};
