import type { Budget } from "../../limits/budget.ts";
import type { LimitStatus } from "../../limits/outcome.ts";
import type { Metering } from "../metering/metering.ts";
import type { IdentifiedRequest } from "./identify.ts";

/**
 * The data that a refund needs to subtract a request's count. `decidedAt` is on the Counter's
 * clock.
 */
export interface RefundableAdmission {
  budget: Budget;
  cost: number;
  decidedAt: number;
}

/** A request after the limit check. In observe mode, it is forwarded even if `failure` is set. */
export interface AdmissionResult extends IdentifiedRequest {
  /** Empty if the request did not reach the limit check. */
  statuses: LimitStatus[];
  /** Set for a request whose usage or concurrency slot must be settled when it ends. */
  metering?: Metering | undefined;
  /** Set if a limit that counted the request has `refund_on`. */
  refundable?: RefundableAdmission | undefined;
}
