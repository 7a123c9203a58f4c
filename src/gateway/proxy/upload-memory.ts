/** Bounds the request bodies that an isolate holds in memory, for each organization and in total. */
import { WeirError } from "../../http/failure.ts";

const POLL_INTERVAL_MS = 20;
const WAIT_TIMEOUT_MS = 20_000;
/** The runtime cancels a request without running `finally`, so an allocation also expires. */
const ALLOCATION_TTL_MS = 120_000;

interface PoolLimits {
  /**
   * The number of an organization's oldest uploads that are exempt from `orgWaitBytes` and
   * `orgRejectBytes`, so that some complete.
   */
  exemptCount: number;
  /** The per-organization byte count above which non-exempt uploads wait. */
  orgWaitBytes: number;
  /**
   * The per-organization byte count above which non-exempt uploads are rejected, because each
   * waiting upload holds one more chunk.
   */
  orgRejectBytes: number;
  /**
   * The pool's byte count above which uploads wait, except the oldest and those within
   * `guaranteedBytes`.
   */
  totalBytes: number;
  /** Bytes available to each organization regardless of other organizations' usage. */
  guaranteedBytes: number;
}

interface OrgUsage {
  bytes: number;
  /** Oldest first. */
  allocations: Set<Allocation>;
}

export interface Allocation {
  /** Undefined for anonymous requests, which count as one organization. */
  readonly orgId: string | undefined;
  bytes: number;
  isReleased: boolean;
}

export const createAllocation = (orgId: string | undefined): Allocation => ({
  orgId,
  bytes: 0,
  isReleased: false,
});

export class UploadMemoryPool {
  readonly #limits: PoolLimits;
  readonly #usageByOrg = new Map<string | undefined, OrgUsage>();
  /** Oldest first. */
  readonly #expiryTimes = new Map<Allocation, number>();
  #totalBytes = 0;

  constructor(limits: PoolLimits) {
    this.#limits = limits;
  }

  /** Adds `byteCount` received bytes, and waits until more may be read. Throws a 503 on timeout. */
  async growAllocation(allocation: Allocation, byteCount: number): Promise<void> {
    if (allocation.isReleased) return;
    const startedAt = Date.now();
    const usage = this.#trackUpload(allocation, startedAt);
    allocation.bytes += byteCount;
    this.#addBytes(usage, byteCount);
    let isRejected = this.#getQueuedBytes(allocation, usage) > this.#limits.orgRejectBytes;
    while (!isRejected && !this.#hasCapacity(allocation, usage)) {
      await scheduler.wait(POLL_INTERVAL_MS);
      this.#removeExpired(Date.now());
      isRejected = Date.now() - startedAt > WAIT_TIMEOUT_MS;
    }
    if (!isRejected) return;
    this.releaseAllocation(allocation);
    const detail = "Concurrent request body uploads exceed the upload memory limit.";
    throw new WeirError({ code: "service_unavailable", detail });
  }

  releaseAllocation(allocation: Allocation): void {
    allocation.isReleased = true;
    this.#untrackUpload(allocation);
  }

  #hasCapacity(allocation: Allocation, usage: OrgUsage): boolean {
    const { orgWaitBytes, totalBytes, guaranteedBytes } = this.#limits;
    if (!this.#expiryTimes.has(allocation)) return true;
    if (this.#getQueuedBytes(allocation, usage) > orgWaitBytes) return false;
    const [oldestInOrg] = usage.allocations;
    const [oldestInPool] = this.#expiryTimes.keys();
    const { bytes } = allocation === oldestInOrg ? allocation : usage;
    return (
      this.#totalBytes <= totalBytes || bytes <= guaranteedBytes || allocation === oldestInPool
    );
  }

  /**
   * Returns the bytes in the organization's non-exempt allocations, or 0 if `allocation` is exempt.
   */
  #getQueuedBytes(allocation: Allocation, { bytes, allocations }: OrgUsage): number {
    let queuedBytes = bytes;
    for (const exempt of allocations.values().take(this.#limits.exemptCount)) {
      if (exempt === allocation) return 0;
      queuedBytes -= exempt.bytes;
    }
    return queuedBytes;
  }

  #trackUpload(allocation: Allocation, now: number): OrgUsage {
    this.#removeExpired(now);
    const usage = this.#usageByOrg.get(allocation.orgId) ?? { bytes: 0, allocations: new Set() };
    if (usage.allocations.has(allocation)) return usage;
    this.#usageByOrg.set(allocation.orgId, usage);
    usage.allocations.add(allocation);
    this.#expiryTimes.set(allocation, now + ALLOCATION_TTL_MS);
    this.#addBytes(usage, allocation.bytes);
    return usage;
  }

  #untrackUpload(allocation: Allocation): void {
    const usage = this.#usageByOrg.get(allocation.orgId);
    if (!usage?.allocations.delete(allocation)) return;
    this.#expiryTimes.delete(allocation);
    this.#addBytes(usage, -allocation.bytes);
    if (usage.allocations.size === 0) this.#usageByOrg.delete(allocation.orgId);
  }

  #removeExpired(now: number): void {
    for (const [allocation, expiresAt] of this.#expiryTimes) {
      if (now < expiresAt) return;
      this.#untrackUpload(allocation);
    }
  }

  #addBytes(usage: OrgUsage, byteCount: number): void {
    usage.bytes += byteCount;
    this.#totalBytes += byteCount;
  }
}

const MIB = 1024 * 1024;

/** The pool for body prefixes that are read before the origin request. */
export const readAheadPool = new UploadMemoryPool({
  exemptCount: 16,
  orgWaitBytes: 2 * MIB,
  orgRejectBytes: 10 * MIB,
  totalBytes: 16 * MIB,
  guaranteedBytes: MIB / 2,
});

/**
 * The pool for the remainder of a prompt, which is buffered until it has been sent to the origin.
 */
export const promptPool = new UploadMemoryPool({
  exemptCount: 1,
  orgWaitBytes: 8 * MIB,
  orgRejectBytes: 16 * MIB,
  totalBytes: 40 * MIB,
  guaranteedBytes: 2 * MIB,
});
