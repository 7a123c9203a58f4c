/** The protocol between isolates and the object that owns one origin's capacity. */

/**
 * A request holds one `slots` unit until its response ends, and one `rate` unit for
 * `RATE_WINDOW_MS` after it is sent. Both maxima are therefore enforced by the same allocation.
 */
export const RESOURCES = ["slots", "rate"] as const;
export type Resource = (typeof RESOURCES)[number];
export type Amounts = Record<Resource, number>;

export const createAmounts = (getAmount: (resource: Resource) => number): Amounts => ({
  slots: getAmount("slots"),
  rate: getAmount("rate"),
});

/** Sentinel maximum for a resource with no configured limit. */
export const UNLIMITED = 1e9;
/** One second, plus a margin for variation in the latency to the origin. */
export const RATE_WINDOW_MS = 1050;
/** An isolate may start requests under a grant for this long after it sent the report. */
export const GRANT_TTL_MS = 4000;
/** The object reclaims all units of an isolate that has not reported for this long. */
export const MEMBER_TTL_MS = 15_000;
/**
 * An isolate aborts its requests this long after it sent the last report that got a response. The
 * margin covers one heartbeat interval and the abort's latency to the origin.
 */
export const REVOCATION_TIMEOUT_MS = MEMBER_TTL_MS - 2000;

export interface Activity {
  startedCount: number;
  shedCount: number;
  /** Total queue time of the started requests. */
  queueMs: number;
  /** Total time that requests held a slot. */
  slotMs: number;
}

export const createActivity = (): Activity => ({
  startedCount: 0,
  shedCount: 0,
  queueMs: 0,
  slotMs: 0,
});

/** One organization's traffic in one isolate. Anonymous traffic has the `orgId` "". */
export interface FlowReport {
  orgId: string;
  weight: number;
  demand: Amounts;
  /** The part of `demand` that is expected to be used. The rest lets a backlog's grant grow. */
  baseDemand: Amounts;
  /** The running requests, and those sent within `RATE_WINDOW_MS`. */
  used: Amounts;
  queuedCount: number;
  /** Totals since the previous report. */
  activity: Activity;
}

export interface Report {
  isolateId: string;
  /** Increases with every report. The object ignores a report that arrives out of order. */
  sequence: number;
  /** The `epoch` of the last grant received. */
  epoch: string | undefined;
  /** Undefined if the isolate has had no recent request, since its policy may then be stale. */
  maxima: Amounts | undefined;
  /** An upper bound on what the isolate uses until it receives the response. */
  held: Amounts;
  used: Amounts;
  flows: FlowReport[];
  /** Whether the isolate requests no grant, and keeps only the units in `used`. */
  isIdle: boolean;
  /** Whether the object may delay its response until it can grant a unit (a long poll). */
  isBlocked: boolean;
}

export interface Grant {
  /** Identifies the object's instance, which changes on a restart. */
  epoch: string;
  /** Replaces the previous grant. A lower value recalls the difference as requests end. */
  limits: Amounts;
  /** For each organization, the factor on its weight in this isolate's queue. */
  weightFactors: [orgId: string, weightFactor: number][];
  /** The time between reports. It is at least `fleetIntervalMs`. */
  intervalMs: number;
  /** The report interval at which the active isolates together reach the object's RPC budget. */
  fleetIntervalMs: number;
  /** Whether all of a resource is in use, as opposed to granted and idle. */
  isFull: boolean;
  /** Whether the rate, not the concurrency, is the bottleneck. */
  isRateBound: boolean;
}
