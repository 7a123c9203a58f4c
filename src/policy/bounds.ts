/**
 * Maximum accepted input sizes. Documented in docs/reference.md; some are repeated as database
 * constraints.
 */
export const BOUNDS = {
  idLength: 128,
  nameLength: 200,
  pathLength: 512,
  secretLength: 512,
  prefixLength: 12,
  scopesPerKey: 100,
  rangesPerKey: 100,
  metadataBytes: 1024,
  timeoutSeconds: 3600,
  endpoints: 5000,
  plans: 500,
  limitsPerPlan: 200,
  limitsPerRequest: 16,
  overridesPerOrg: 100,
  limitsPerKey: 8,
  scopesPerEndpoint: 32,
  refundStatuses: 20,
  units: 16,
  modelsPerPrice: 200,
  tiersPerPrice: 20,
  variantsPerRate: 12,
  alertsPerLimit: 10,
  limit: 1_000_000_000_000,
  reportedTokens: 1_000_000_000,
  cost: 1_000_000_000,
  windowSeconds: 31 * 86_400,
  adminBodyBytes: 1_500_000,
  policyBytes: 24_000_000,
  promptBytes: 16 * 1024 * 1024,
  importRows: 5000,
  keysInspected: 50,
  pageSize: 1000,
  amount: 1_000_000_000_000_000,
} as const;

/**
 * IDs and limit names are sent in HTTP headers, so they are restricted to header-safe ASCII
 * characters.
 */
export const ID_PATTERN = /^[A-Za-z0-9][\w.:@+|~-]*$/;
export const ID_RULE =
  "must start with a letter or digit, and contain only letters, digits and _ . : @ + | ~ -";

export const DEFAULT_MAX_KEYS = 10;
