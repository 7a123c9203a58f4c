/** What a `CounterClient` needs from the budgets whose messages it sends. */
import type { Budget } from "../../limits/budget.ts";
import type { DecideResponse, LeaseRequest, ReservedAmounts } from "../../limits/messages.ts";
import type { Outcome } from "../../limits/outcome.ts";
import type { CounterHost } from "./host.ts";
import type { PendingReport } from "./pending-report.ts";
import type { RejectionCache } from "./rejection-cache.ts";

/** A request that needs a decision from the Counter object. */
export interface QueuedRequest {
  source: MessageSource;
  cost: number;
  /** Undefined for a request that reserves nothing. */
  reserved: ReservedAmounts | undefined;
  arrivedAt: number;
  /** The cached rejection that this request must revalidate with the object instead of using. */
  revalidatedCache: RejectionCache | undefined;
  /** The time at which the request stops waiting for other isolates' leases. */
  timeoutAt: number;
  /** A request that just ended may be about to release its reservation, so one retry is allowed. */
  hasWaitedForReservations?: boolean;
  /** True if the request's limits may be stale. */
  isTentative?: boolean;
  /** Stays undefined if only open leases block the request, which is then retried. */
  outcome?: Outcome;
}

/** The payload of one message for one budget. */
export interface MessageContent {
  requests: QueuedRequest[];
  lease: LeaseRequest | undefined;
  report: PendingReport | undefined;
}

export interface ResponseContext {
  sentAt: number;
  wasRetried: boolean;
  reservationIdPrefix: string;
}

export interface MessageSource {
  readonly budget: Budget;
  /** Resolves `request` from responses received while it was queued. False if it must be sent. */
  tryResolveQueuedRequest(host: CounterHost, request: QueuedRequest, now: number): boolean;
  buildMessageContent(requests: QueuedRequest[], isBurst: boolean, now: number): MessageContent;
  applyResponse(
    host: CounterHost,
    content: MessageContent,
    response: DecideResponse,
    context: ResponseContext,
  ): void;
  /** The failed message may still take effect, so the client resends it without its requests. */
  applyFailure(host: CounterHost, content: MessageContent): void;
}
