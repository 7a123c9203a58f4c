/** The hold lifecycle, as a pure state machine. docs/architecture.md has the diagram. */
import { describeMoney } from "../api/money.ts";
import { createValidationError, type Failure } from "../http/failure.ts";
import { getMaxTierPrice, type Tier } from "../policy/tiers.ts";
import type { Measurement, MeteredTerms } from "./messages.ts";

type HoldStatus =
  /** The hold's request is in flight. */
  | "running"
  /** The hold's request got a response, and the origin will settle the hold. */
  | "job"
  /** Ended by the Worker, with a charge. */
  | "charged"
  /** Ended by the origin or an admin, with a charge. */
  | "settled"
  /** Ended by the origin or an admin, with no charge. */
  | "released"
  /** Not settled before its expiry. It reserves no funds, but can still be charged. */
  | "expired"
  /** The client did not receive the response. Any charge has been refunded. */
  | "refunded";

/** An amount of expiring credit. */
export interface CreditPortion {
  expiresAt: number;
  amount: number;
}

/** Funds reserved for one request. */
export interface Hold {
  id: string;
  /** The id of the only request whose Worker may end the hold. A rerun replaces the id. */
  requestId: string;
  keyId: string;
  endpoint: string;
  amount: number;
  heldAt: number;
  expiresAt: number;
  status: HoldStatus;
  charged: number;
  /** The id of the ledger entry, if the status is `charged`. */
  chargeEntryId?: number;
  /** The part of the charge that the funds or the daily cap did not cover. */
  uncollected?: number | undefined;
  /** The key's daily cap when the hold was opened. Null if it had none. 0.2.0 did not store it. */
  dailyCap?: number | null;
  /**
   * The part covered by the allowance: of `amount` while the hold is open, and afterwards of
   * `charged`.
   */
  fromAllowance?: number;
  /** The part of `amount` or `charged` that expiring credits cover. */
  fromCredits?: CreditPortion[] | undefined;
  tiers?: Tier[] | undefined;
  /** The amount that a tiered hold was settled for, before its tier's price was applied. */
  requestedCharge?: number | undefined;
  terms?: MeteredTerms | undefined;
  measurement?: Measurement | undefined;
}

/** A usage-based charge may exceed the held amount. */
interface Charge {
  charge: number;
  measurement?: Measurement | undefined;
  /** The maximum charge under the daily cap. Undefined if there is no cap. */
  maxCharge?: number | undefined;
  /** For a tiered hold, the price of the next position. It bounds `charge`. */
  tierPrice?: number | undefined;
}

/** An event that a Worker reports for its own hold. */
export type WorkerEvent = { requestId: string } & (
  | { type: "renew"; until: number }
  /** A stream's usage has exceeded its hold. `amount` is the new total. */
  | { type: "extend"; amount: number }
  | ({ type: "finish" } & Charge)
  /** The origin responded with 202. */
  | { type: "defer"; until: number }
  /**
   * The origin did not respond, but may have received the request and may still settle the hold.
   */
  | { type: "abandon" }
  | { type: "refund" }
);

export type HoldEvent =
  | { type: "open"; hold: Omit<Hold, "status" | "charged"> }
  | WorkerEvent
  | ({ type: "settle" } & Charge)
  | { type: "expire" };

export interface HoldChange {
  /** The input hold itself if unchanged. Undefined if no hold needs to be stored. */
  hold: Hold | undefined;
  rejection?: Failure;
}

export const isHoldOpen = (hold: Hold | undefined) =>
  hold?.status === "running" || hold?.status === "job";

/** Returns the amount that `hold` subtracts from the available funds. */
export const getReservedAmount = (hold: Hold | undefined) =>
  hold && isHoldOpen(hold) ? hold.amount : 0;

/** `randomSuffix` prevents a client, which knows the request id, from deriving the hold id. */
export const createHoldId = (requestId: string, randomSuffix: string) =>
  `${requestId.replace(/^req_/, "hold_")}_${randomSuffix}`;

/** Returns the id of the request that first opened the hold `holdId`. */
export const getFirstRequestId = (holdId: string) => `req_${holdId.split("_")[1]}`;

function validateSufficientFunds(amount: number, availableFunds: number): Failure | undefined {
  if (amount <= availableFunds) return undefined;
  return { code: "insufficient_balance", extras: { amount_needed: amount - availableFunds } };
}

function openHold(
  hold: Hold | undefined,
  newHold: Omit<Hold, "status" | "charged">,
  availableFunds: number,
) {
  const { requestId, expiresAt } = newHold;
  switch (hold?.status) {
    case "running":
      return { hold: hold.requestId === requestId ? hold : { ...hold, requestId, expiresAt } };
    // A rerun of a request that has been or will be charged is free.
    case "job":
    case "charged":
    case "settled":
      return { hold };
    default: {
      if (hold?.requestId === requestId) return { hold };
      const rejection = validateSufficientFunds(newHold.amount, availableFunds);
      if (rejection) return { hold, rejection };
      return { hold: { ...newHold, status: "running" as const, charged: 0 } };
    }
  }
}

/** After a failed rerun, the first run may still be settled, so its hold is kept as expired. */
const releaseHold = (hold: Hold): HoldChange => ({
  hold: getFirstRequestId(hold.id) === hold.requestId ? undefined : { ...hold, status: "expired" },
});

const applyTierPrice = ({ charge, tierPrice = charge }: Charge) => Math.min(charge, tierPrice);

const applyDailyCap = (event: Charge) =>
  Math.min(applyTierPrice(event), event.maxCharge ?? event.charge);

/** Charges `event.charge`, up to the funds and the daily cap. The excess is `uncollected`. */
function collectCharge(
  hold: Hold,
  status: HoldStatus,
  event: Charge,
  availableFunds: number,
): HoldChange {
  const { charge, measurement } = event;
  const charged = Math.min(applyDailyCap(event), availableFunds + getReservedAmount(hold));
  const uncollected = applyTierPrice(event) - charged;
  const nextHold: Hold = { ...hold, status, charged, uncollected, measurement };
  if (hold.tiers) nextHold.requestedCharge = charge;
  return { hold: nextHold };
}

function finishHold(hold: Hold, event: Charge, availableFunds: number): HoldChange {
  if (hold.status !== "running" && hold.status !== "expired") return { hold };
  if (event.charge === 0) return hold.status === "running" ? releaseHold(hold) : { hold };
  return collectCharge(hold, "charged", event, availableFunds);
}

function refundHold(hold: Hold): HoldChange {
  if (hold.status === "running") return releaseHold(hold);
  const isRefundable = ["job", "charged", "expired"].includes(hold.status);
  return { hold: isRefundable ? { ...hold, status: "refunded", charged: 0 } : hold };
}

function extendHold(hold: Hold, amount: number, availableFunds: number): HoldChange {
  if (amount <= hold.amount) return { hold };
  const rejection = validateSufficientFunds(amount - hold.amount, availableFunds);
  return rejection ? { hold, rejection } : { hold: { ...hold, amount } };
}

function applyWorkerEvent(hold: Hold, event: WorkerEvent, availableFunds: number): HoldChange {
  if (event.requestId !== hold.requestId) return { hold };
  if (event.type === "finish") return finishHold(hold, event, availableFunds);
  if (event.type === "refund") return refundHold(hold);
  if (hold.status !== "running") return { hold };
  if (event.type === "extend") return extendHold(hold, event.amount, availableFunds);
  if (event.type === "abandon") return { hold: { ...hold, status: "expired" } };
  const status = event.type === "defer" ? "job" : "running";
  return { hold: { ...hold, status, expiresAt: event.until } };
}

function validateSettlement(hold: Hold, event: Charge, availableFunds: number) {
  const { charge, measurement } = event;
  // The origin cannot know a request's tier, so it may settle for the highest price.
  const maxAmount = hold.tiers ? getMaxTierPrice(hold.tiers) : hold.amount;
  if (charge > maxAmount && !measurement) {
    return createValidationError(
      "amount",
      `must be at most the ${describeMoney(maxAmount)} that ${hold.tiers ? "the highest tier costs" : "was held"}, got ${describeMoney(charge)}`,
    ).failure;
  }
  const rejection =
    hold.status === "expired"
      ? validateSufficientFunds(applyDailyCap(event), availableFunds)
      : undefined;
  return (
    rejection && {
      ...rejection,
      detail: `The hold has expired, and its charge exceeds the available funds of ${describeMoney(availableFunds)}.`,
    }
  );
}

function validateRepeatedSettlement(
  hold: Hold,
  { charge, measurement }: Charge,
): Failure | undefined {
  const serializeUsage = (source: Measurement | undefined) =>
    Object.entries(source?.usage ?? {})
      .sort()
      .join();
  const settledAmount = hold.requestedCharge ?? hold.charged + (hold.uncollected ?? 0);
  if (
    measurement
      ? serializeUsage(measurement) === serializeUsage(hold.measurement)
      : charge === settledAmount
  ) {
    return undefined;
  }
  const settlementText = measurement ? "usage" : describeMoney(settledAmount);
  const message = `differs from the ${settlementText} that this hold was already settled for`;
  return createValidationError(measurement ? "usage" : "amount", message).failure;
}

function settleHold(hold: Hold, event: Charge, availableFunds: number): HoldChange {
  if (hold.status === "refunded") return { hold };
  if (!isHoldOpen(hold) && hold.status !== "expired")
    return { hold, rejection: validateRepeatedSettlement(hold, event) };
  const rejection = validateSettlement(hold, event, availableFunds);
  if (rejection) return { hold, rejection };
  return collectCharge(
    hold,
    event.charge > 0 || event.measurement ? "settled" : "released",
    event,
    availableFunds,
  );
}

const HOLD_NOT_FOUND: Failure = {
  code: "not_found",
  detail: "There is no such hold. It may have been released when its request failed.",
};

/** `availableFunds` is what the organization can spend after all open holds, including `hold`. */
export function transitionHold(
  hold: Hold | undefined,
  event: HoldEvent,
  availableFunds: number,
): HoldChange {
  if (!(availableFunds >= 0))
    throw new Error(`availableFunds must be >= 0, got ${availableFunds}.`);
  if ("charge" in event && !(Number.isSafeInteger(event.charge) && event.charge >= 0)) {
    throw new Error(`charge must be a non-negative safe integer, got ${event.charge}.`);
  }
  if (event.type === "open") return openHold(hold, event.hold, availableFunds);
  if (!hold) return event.type === "settle" ? { hold, rejection: HOLD_NOT_FOUND } : { hold };
  if (event.type === "settle") return settleHold(hold, event, availableFunds);
  if (event.type === "expire")
    return { hold: isHoldOpen(hold) ? { ...hold, status: "expired" } : hold };
  return applyWorkerEvent(hold, event, availableFunds);
}
