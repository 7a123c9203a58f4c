const MIB = 1024 * 1024;

export const IDEMPOTENCY_LIMITS = {
  maxKeyLength: 255,
  ttlMs: 24 * 3_600_000,
  /** Maximum request body that is fingerprinted. It is streamed, and never fully buffered. */
  maxRequestBytes: 100 * MIB,
  maxResponseBytes: 8 * MIB,
  /** Maximum size of one sent or stored part. A row is limited to 2 MB. */
  maxPartBytes: MIB,
  /** Maximum size of an organization's stored responses. Further responses are not stored. */
  maxOrgResponseBytes: 1024 * MIB,
  /**
   * Maximum size of an organization's records and responses. Further Idempotency-Keys are rejected,
   * so that they cannot exhaust the ledger's storage.
   */
  maxOrgTotalBytes: 2048 * MIB,
} as const;

/** Grace period after a reservation's TTL for the Worker to report the request's outcome. */
export const FINISH_GRACE_MS = 2000;

/** The maximum number of distinct expiry times among an organization's unspent credits. */
export const MAX_EXPIRING_CREDITS = 100;

/** The maximum balance, in millionths. It keeps every sum a safe integer. */
export const MAX_BALANCE = 9_000_000_000_000_000;
