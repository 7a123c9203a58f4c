/** Schemas for live counters, lifts and usage reports. */

import * as z from "zod";
import { LEVELS, MODES } from "../policy/limit-rules.ts";
import { displayName, id, originName, time } from "../policy/schemas.ts";
import { org } from "./customers.ts";
import { USAGE_RANKINGS } from "./enums.ts";
import { pageQuery } from "./paging.ts";

export const counterView = z
  .object({
    name: z.string(),
    limit: z.int().describe("With overrides applied."),
    plan_limit: z.int(),
    source: z.enum(["plan", "key"]).describe("Whether the plan or the key defines the limit."),
    window_seconds: z.int().nullable(),
    period: z.enum(["day", "month"]).nullable(),
    unit: z.string().nullable().describe("Null for requests."),
    concurrent: z.boolean(),
    mode: z.enum(MODES),
    per: z.enum(LEVELS),
    key: z.string().nullable().describe("Null unless the limit is per key."),
    key_name: z.string().nullish(),
    endpoint: z.string().nullable(),
    used: z.int(),
    leased: z.int().describe("Leased to busy isolates in the last seconds, and not yet in `used`."),
    reserved: z.int().describe("The part of `used` that in-flight requests have reserved."),
    remaining: z.int(),
    reset_seconds: z
      .int()
      .describe("Until the oldest request expires, or a full window has capacity."),
  })
  .meta({ id: "Counter" });

export const counterQuery = z.strictObject({
  key: id.optional(),
  user: z.string().max(1000).optional().describe("Selects this end user's `per: user` counters."),
  ip: z
    .union([z.ipv4(), z.ipv6()], "must be an IPv4 or IPv6 address")
    .optional()
    .describe("Selects this address's `per: ip` counters."),
});

export const counters = z.object({
  data: z.array(counterView),
  more_keys: z.boolean().describe("Some keys are omitted. Request each with `key`."),
});

export const resetBody = counterQuery.extend({
  limit: id.optional(),
  endpoint: displayName.optional(),
});

export const liftBody = z.strictObject({
  rps: z
    .number()
    .positive()
    .max(1_000_000)
    .describe("The sustained rate to admit, in requests per second."),
  until: time.nullish(),
});

export const liftResult = z.object({ org, warnings: z.array(z.string()) });

const GROUPS = ["minute", "hour", "day", "org", "key", "origin", "endpoint", "reason"] as const;

export const usageQuery = pageQuery.extend({
  cursor: z.string().max(4000).optional().describe("The last page's `next_cursor`."),
  org: id.optional(),
  key: id.optional(),
  endpoint: displayName.optional(),
  origin: originName.optional().describe("Only the endpoints that now use this origin."),
  reason: displayName
    .min(1)
    .optional()
    .describe("A limit's name, an error code, or `*` for any of these."),
  from: time.optional().describe("Rounded down. The default is 24 hours before `to`."),
  to: time
    .optional()
    .describe("Exclusive, and rounded down like `from`. Omit it to include the latest usage."),
  by: z
    .string()
    .regex(
      new RegExp(`^(${GROUPS.join("|")})(,(${GROUPS.join("|")})){0,5}$`),
      `must be some of ${GROUPS.join(", ")}, separated by commas`,
    )
    .optional(),
  top: z
    .enum(USAGE_RANKINGS)
    .optional()
    .describe("Only the rows in which this metric is above 0, in descending order."),
});

const originReport = z
  .object({
    "2xx": z.int(),
    "3xx": z.int(),
    "4xx": z.int(),
    "5xx": z.int(),
    failed: z.int().describe("It could not be reached, or timed out."),
    timed_out: z.int().describe("The part of `failed` that timed out."),
    broken: z.int().describe("It sent a 2xx status and aborted the body. Not counted in `2xx`."),
    p50_ms: z.int().describe("The median time until its response headers."),
    p95_ms: z.int(),
    p99_ms: z.int(),
  })
  .meta({ id: "OriginReport" });

export const usageCounts = z.object({
  admitted: z.int(),
  refused: z.int().describe("By a limit."),
  denied: z.int().describe("By any other check, such as scope or balance."),
  would_refuse: z.int().describe("By a shadow limit, or in observe mode."),
  spend: z.int(),
  units: z.record(z.string(), z.int()).optional().describe("Units used by metered requests."),
  origin: originReport
    .optional()
    .describe("How the origin responded. Lines by key or reason have none."),
});

export const usageLine = usageCounts
  .extend({
    at: z.string().optional(),
    org: z.string().optional(),
    org_name: z.string().nullish(),
    org_plan: z.string().nullish(),
    key: z.string().optional(),
    key_name: z.string().nullish(),
    origin_name: z.string().optional(),
    endpoint: z.string().optional(),
    reason: z
      .string()
      .optional()
      .describe("A limit's name or an error code. Empty for admissions."),
    last_at: z.string(),
  })
  .meta({ id: "Usage" });

export const usageReport = z.object({
  from: z.string().describe("The start of the range that the report covers."),
  to: z.string().describe("Its end, which is exclusive."),
  data: z.array(usageLine),
  next_cursor: z.string().nullable(),
  totals: usageCounts,
});

const orgSummary = z.object({ org: z.string(), org_name: z.string().nullable() });

export const watchlistQuery = z.strictObject({ limit: pageQuery.shape.limit.unwrap().default(8) });

export const watchlist = z.object({
  near_limit: z.array(orgSummary.extend({ limit: z.string(), share: z.number() })),
  low_balance: z.array(orgSummary.extend({ balance: z.int(), held: z.int() })),
});

export type CounterView = z.infer<typeof counterView>;
export type OriginReport = z.infer<typeof originReport>;
export type UsageQuery = z.infer<typeof usageQuery>;
export type UsageLine = z.infer<typeof usageLine>;
export type UsageReport = z.infer<typeof usageReport>;
export type Watchlist = z.infer<typeof watchlist>;
