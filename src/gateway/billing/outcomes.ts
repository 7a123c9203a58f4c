/** Constant outcomes for a request's idempotency record and hold. */
import type { HoldSettlement, RecordOutcome } from "../../account/messages.ts";

/** The origin may have executed the request, and there is no response to store. */
export const UNREPLAYABLE: RecordOutcome = { as: "lost" };

/** The client is told to retry, so the Idempotency-Key is released. */
export const RETRYABLE: RecordOutcome = { as: "freed" };

export const REFUND: HoldSettlement = { charge: 0, refund: true };

export const isCharged = (hold: HoldSettlement | undefined) =>
  hold && "charge" in hold && hold.charge > 0;
