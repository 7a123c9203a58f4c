/** The API's enum values, separate from its schemas so that the CLI starts without loading zod. */
export const ORG_STATUSES = ["active", "provisioning", "suspended"] as const;

export const LOCATIONS = [
  "wnam",
  "enam",
  "sam",
  "weur",
  "eeur",
  "apac",
  "oc",
  "afr",
  "me",
] as const;

export const USAGE_COUNTS = ["admitted", "refused", "denied", "would_refuse", "spend"] as const;

export const ORIGIN_RANKINGS = ["errors", "timeouts", "latency"] as const;

/** The sort keys of a usage report. */
export const USAGE_RANKINGS = [
  ...USAGE_COUNTS,
  "requests",
  "rejections",
  ...ORIGIN_RANKINGS,
] as const;
