/** Divides an isolate's memory for response bodies between organizations, and then their responses. */
const MAX_ISOLATE_BYTES = 24 * 1024 * 1024;
const ORG_BYTES = 8 * 1024 * 1024;
const MIN_BYTES = 16 * 1024;
const MAX_BYTES = 512 * 1024;

interface OrgUsage {
  grantedBytes: number;
  responseCount: number;
}

interface Grant {
  /** Undefined for anonymous requests, which count as one organization. */
  orgId: string | undefined;
  usage: OrgUsage;
  maxBytes: number;
}

const usageByOrg = new Map<string | undefined, OrgUsage>();
let totalGrantedBytes = 0;

function resizeGrant(grant: Grant, maxBytes: number): void {
  grant.usage.grantedBytes += maxBytes - grant.maxBytes;
  totalGrantedBytes += maxBytes - grant.maxBytes;
  grant.maxBytes = maxBytes;
}

function releaseGrant(grant: Grant): void {
  resizeGrant(grant, 0);
  if (--grant.usage.responseCount === 0) usageByOrg.delete(grant.orgId);
}

/**
 * The runtime can cancel a request before it releases its grant. Grants cannot expire by timeout: a
 * response holds its buffer indefinitely if the client stops reading.
 */
const abandonedGrants = new FinalizationRegistry(releaseGrant);

/** The memory quota of one response body. */
export class BufferQuota {
  #grant: Grant | undefined;

  constructor(orgId: string | undefined) {
    const usage = usageByOrg.get(orgId) ?? { grantedBytes: 0, responseCount: 0 };
    usageByOrg.set(orgId, usage);
    usage.responseCount++;
    this.#grant = { orgId, usage, maxBytes: 0 };
    abandonedGrants.register(this, this.#grant, this);
  }

  /**
   * Recomputes the grant as an equal share of the organization's memory, bounded by the free
   * memory.
   */
  getMaxBytes(): number {
    const grant = this.#grant;
    if (!grant) return MIN_BYTES;
    const { grantedBytes, responseCount } = grant.usage;
    const orgBytes = Math.min(ORG_BYTES, MAX_ISOLATE_BYTES / usageByOrg.size);
    const freeBytes = Math.min(orgBytes - grantedBytes, MAX_ISOLATE_BYTES - totalGrantedBytes);
    const maxBytes = Math.min(MAX_BYTES, orgBytes / responseCount, grant.maxBytes + freeBytes);
    resizeGrant(grant, Math.max(MIN_BYTES, Math.floor(maxBytes)));
    return grant.maxBytes;
  }

  releaseMemory(): void {
    if (!this.#grant) return;
    abandonedGrants.unregister(this);
    releaseGrant(this.#grant);
    this.#grant = undefined;
  }
}
