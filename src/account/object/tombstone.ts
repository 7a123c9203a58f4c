import { findAccount } from "../../database/account-config.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import type { AccountConfig } from "../messages.ts";

/** Below the 3 s timeout of the RPC that waits for the queries. */
const QUERY_TIMEOUT_MS = 2000;

interface StoredTombstone {
  /** `AccountConfig.createdAt` of each organization with this id that is erased or being erased. */
  createdAts: AccountConfig["createdAt"][];
  /** How many times the object's storage has been deleted. */
  erasureCount: number;
}

/**
 * A request can outlive its organization, and sends its own copy of the `AccountConfig`. The tombstone
 * rejects that copy, and distinguishes it from a later organization with the same id. It stores no id.
 */
export class Tombstone {
  readonly #kv: SyncKvStorage;
  #stored: StoredTombstone | undefined;

  constructor(kv: SyncKvStorage) {
    this.#kv = kv;
    this.#stored = kv.get<StoredTombstone>("tombstone");
  }

  getErasureCount(): number {
    return this.#stored?.erasureCount ?? 0;
  }

  /** Also true for an earlier organization with the same id, whose requests may still be running. */
  isErased({ createdAt = 0 }: AccountConfig): boolean {
    return this.#stored?.createdAts.some((erased = 0) => createdAt <= erased) ?? false;
  }

  /**
   * Runs `action`, synchronously unless `config` is erased. A restore sends nothing to an object that
   * had no storage, so the tombstone is first cleared if `db` has the organization again.
   */
  runAfterCheck<T>(
    db: D1Database,
    config: AccountConfig,
    action: () => T | Promise<T>,
  ): T | Promise<T> {
    if (!this.isErased(config)) return action();
    return withTimeout(isRestored(db, config), QUERY_TIMEOUT_MS).then((shouldClear) => {
      if (shouldClear) this.clearTombstone();
      return action();
    });
  }

  markErased({ createdAt }: AccountConfig): void {
    const createdAts = [...new Set(this.#stored?.createdAts).add(createdAt)];
    this.#saveTombstone({ createdAts, erasureCount: this.getErasureCount() });
  }

  /** Must be called after the object's storage is deleted, to store the tombstone again. */
  recordErasure(): void {
    if (this.#stored)
      this.#saveTombstone({ ...this.#stored, erasureCount: this.getErasureCount() + 1 });
  }

  /** A restored organization has the `createdAt` that it had before any erasure. */
  clearTombstone(): void {
    if (this.#stored) this.#kv.delete("tombstone");
    this.#stored = undefined;
  }

  #saveTombstone(stored: StoredTombstone): void {
    this.#stored = stored;
    this.#kv.put("tombstone", stored);
  }
}

async function isRestored(db: D1Database, { id, createdAt }: AccountConfig): Promise<boolean> {
  // An erasure deletes its row together with the organization's, so it must be read first.
  if (await db.prepare("SELECT 1 FROM erasures WHERE org_id = ?").bind(id).first()) return false;
  const account = await findAccount(db, id);
  return account !== undefined && account.owner.createdAt === createdAt;
}
