import type { CallerRow } from "../database/caller.ts";
import { Policy, type StoredPolicy } from "../policy/policy.ts";
import type { Background } from "../runtime/background.ts";
import { toDatabaseError } from "../runtime/d1.ts";
import { logError } from "../runtime/log.ts";
import type { ServiceNamespace } from "../runtime/services.ts";
import { SingleFlight } from "../runtime/single-flight.ts";
import { ConfigLoadReporter } from "./config-load.ts";
import { readWithFallback, reportDirectReads } from "./config-replica.ts";
import {
  applyPolicyUpdate,
  type ConfigUpdate,
  type ConfigVersion,
  getChangedOrgIds,
  isAtLeast,
  readFromD1,
} from "./config-source.ts";

/** Interval between background reads of the change log while there is traffic. */
export const REFRESH_INTERVAL_MS = 2000;
/**
 * An older cache is not used until the change log has been read, so edits take effect within 5 s.
 */
export const MAX_AGE_MS = 4000;
/** While D1 is unavailable, the cached configuration is served for this long. */
export const STALE_IF_ERROR_MS = 15 * 60_000;
export const READ_TIMEOUT_MS = 3000;

/** `orgIds` is undefined if any organization may have changed. */
type OrgChangeHandler = (orgIds: Set<string> | undefined) => void;

/** Keeps one isolate's copy of the policy current, by reading the change logs. */
export class ConfigSync {
  readonly #db: D1Database;
  readonly #services: ServiceNamespace;
  readonly #handleOrgChanges: OrgChangeHandler;
  readonly #syncs = new SingleFlight<Policy>(READ_TIMEOUT_MS);
  readonly #loadReporter = new ConfigLoadReporter(async (readCount) => {
    // In replica mode the replicas measure the load themselves.
    if (Date.now() >= this.#busyUntil) await reportDirectReads(this.#services, readCount);
  });
  #policy: Policy | undefined;
  #version: ConfigVersion | undefined;
  #busyUntil = 0;
  #syncedAt = Number.NEGATIVE_INFINITY;
  #lastAttemptAt = Number.NEGATIVE_INFINITY;
  #syncPendingUntil = 0;
  #editCount = 0;
  #syncedEditCount = 0;
  #failedAt = Number.NEGATIVE_INFINITY;

  constructor(db: D1Database, services: ServiceNamespace, handleOrgChanges: OrgChangeHandler) {
    this.#db = db;
    this.#services = services;
    this.#handleOrgChanges = handleOrgChanges;
  }

  /** Makes the next `getPolicy` read the change logs directly from D1. */
  recordLocalEdit(): void {
    this.#editCount++;
  }

  /** Returns the current policy, after reporting any changes to organizations. */
  getPolicy(background: Background, now: number): Policy | Promise<Policy> {
    if (this.#policy && !this.isStale(now)) {
      if (now - this.#lastAttemptAt >= REFRESH_INTERVAL_MS)
        background.waitUntil(this.joinOrStartSync(background).catch(() => {}));
      return this.#policy;
    }
    return this.joinOrStartSync(background).catch((error: unknown) => {
      if (this.#policy && now - this.#syncedAt < STALE_IF_ERROR_MS) return this.#policy;
      throw toDatabaseError(error);
    });
  }

  /** Reads the policy directly from D1, for validating an edit. */
  async readFreshPolicy(): Promise<StoredPolicy> {
    await this.readConfig([], undefined, true);
    return (this.#policy as Policy).stored;
  }

  /** Whether `getPolicy` would have to await a read. */
  isStale(now: number): boolean {
    const ageMs = now - this.#syncedAt;
    const isFresh = ageMs < MAX_AGE_MS && this.#editCount === this.#syncedEditCount;
    // After a D1 failure, requests use the stale cache instead of waiting for another timeout.
    const hasRecentFailure = now - this.#failedAt < REFRESH_INTERVAL_MS + READ_TIMEOUT_MS;
    return !this.#policy || !(isFresh || (hasRecentFailure && ageMs < STALE_IF_ERROR_MS));
  }

  /** Whether a read of the change logs began less than its timeout ago, and has not succeeded. */
  isSyncPending(now: number): boolean {
    return now < this.#syncPendingUntil;
  }

  getLatestPolicy(): Policy | undefined {
    return this.#policy;
  }

  /** Returns the last applied `seq` of the organizations' change log. */
  getOrgSeq(): number {
    return this.#version?.orgs ?? 0;
  }

  joinOrStartSync(background: Background): Promise<Policy> {
    return this.#syncs.joinOperation(String(this.#editCount)) ?? this.startSync(background);
  }

  startSync(background: Background): Promise<Policy> {
    this.#syncPendingUntil = Date.now() + READ_TIMEOUT_MS;
    const readPolicy = async () => {
      await this.readConfig([], background);
      this.#syncPendingUntil = 0;
      return this.#policy as Policy;
    };
    const sync = this.#syncs.startOperation(String(this.#editCount), background, readPolicy);
    background.waitUntil(sync.catch((error: unknown) => this.#recordFailure(error)));
    return sync;
  }

  #recordFailure(error: unknown): void {
    this.#failedAt = Date.now();
    logError("database_unavailable", error, {});
  }

  /** Refreshes the caches, and reads the keys with `hashes` in the same round trip. */
  async readConfig(
    hashes: string[],
    background: Background | undefined,
    bypassReplicas = this.#editCount !== this.#syncedEditCount,
  ): Promise<CallerRow[]> {
    const [startedAt, editCount, since] = [Date.now(), this.#editCount, this.#version];
    this.#lastAttemptAt = startedAt;
    const readDirectly = () => readFromD1(this.#db, since, hashes);
    const useReplicas = since && !bypassReplicas && startedAt < this.#busyUntil;
    if (!useReplicas && background) this.#loadReporter.recordRead(background);
    const update = await (useReplicas
      ? readWithFallback(this.#services, since, hashes, readDirectly)
      : readDirectly());

    // Another read may have finished meanwhile. An older update must not undo it, and a newer one
    // repeats some changes, which is harmless. Only a restore of D1 leaves the versions unordered.
    const current = this.#version;
    if (!current || current === since) this.#applyUpdate(update);
    else if (!isAtLeast(current, update.version)) {
      if (!isAtLeast(update.version, current))
        return this.readConfig(hashes, background, bypassReplicas);
      this.#applyUpdate(update);
    }
    this.#syncedAt = Math.max(this.#syncedAt, startedAt - update.ageMs);
    this.#syncedEditCount = Math.max(this.#syncedEditCount, editCount);
    this.#busyUntil = update.busyUntil;
    this.#failedAt = Number.NEGATIVE_INFINITY;
    return update.callers;
  }

  #applyUpdate(update: ConfigUpdate): void {
    const { changes, version } = update;
    if (changes?.length === 0) return;
    this.#version = version;
    const stored = applyPolicyUpdate(this.#policy?.stored, update);
    if (stored !== this.#policy?.stored) this.#policy = new Policy(stored, this.#policy);
    const orgIds = changes && getChangedOrgIds(changes);
    if (orgIds?.size === 0) return;
    this.#handleOrgChanges(orgIds);
  }
}
