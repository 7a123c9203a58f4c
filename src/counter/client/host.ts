import type { Batch, CounterSnapshot, DecideResponse, Limit } from "../../limits/messages.ts";
import type { Host } from "../../runtime/host.ts";

/** A connection that the object closes to recall an exclusive lease. */
export interface RecallChannel {
  /** Resolves when the channel has closed, for any reason. */
  readonly closed: Promise<void>;
  /** Sends the request for the lease. A message on a channel is billed as a twentieth of an RPC. */
  decideBatch(batch: Batch): Promise<DecideResponse[]>;
  closeChannel(): void;
}

/** The limiter's dependencies on the current request. The simulation has its own implementation. */
export interface CounterHost extends Host {
  /** The request's arrival time, which bounds how long its background work can run. */
  readonly startedAt: number;
  /** See `Batch.orgCreatedAt`. Undefined for counters that belong to no organization. */
  readonly orgCreatedAt: number | undefined;
  decideBatch(objectName: string, batch: Batch): Promise<DecideResponse[]>;
  openChannel(objectName: string, leaseId: string): Promise<RecallChannel>;
  /** Called when an RPC fails with no retry left. */
  handleRpcFailure(objectName: string, error: unknown): void;
  /** Called with the number of requests that a shadow limit would have rejected. */
  handleShadowRejection(tag: string[], limit: string, requestCount: number): void;
  /** Called with the current usage of a quota that has alert thresholds. */
  handleQuotaUsage(limit: Limit, quota: NonNullable<CounterSnapshot["quota"]>): void;
}

export interface CounterLimiterOptions {
  leases: boolean;
  outage: "closed" | "local";
}
