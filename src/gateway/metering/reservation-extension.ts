/** Increases a stream's limit reservations and hold when its usage exceeds the reserved amount. */
import type { UnitReservation } from "../../counter/client/unit-reservation.ts";
import { ERROR_CATALOGUE } from "../../http/catalogue.ts";
import type { Failure } from "../../http/failure.ts";
import { computeHoldAmount } from "../../policy/prices.ts";
import type { Rate } from "../../policy/schemas.ts";
import type { Usage } from "../../policy/units.ts";
import type { AccountSession } from "../billing/account-session.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";
import { toRejectionFailure } from "../steps/rejection.ts";
import type { StreamError } from "./adapters/adapter.ts";
import type { RequestMeter } from "./request-meter.ts";
import { getRequestedOptions } from "./request-pricing.ts";

interface ReservedResources {
  meter: RequestMeter | undefined;
  reservation: UnitReservation | undefined;
  session: AccountSession | undefined;
  rate: Rate | undefined;
}

const CAUSES: Partial<Record<Failure["code"], string>> = {
  insufficient_balance: "the balance cannot cover more output",
  key_daily_cap_reached: "the key's daily cap cannot cover more output",
};

function toStreamError({ code, extras }: Failure): StreamError {
  const { status } = ERROR_CATALOGUE[code];
  const cause =
    CAUSES[code] ??
    (extras?.limit
      ? `the limit ${extras.limit} cannot cover more output`
      : "its reservation could not be extended");
  return { status, code, message: `The stream was ended because ${cause}.` };
}

/**
 * Increases the reservation to a total of `usage`. On failure, returns the error that terminates
 * the stream.
 */
export async function extendReservation(
  identified: IdentifiedRequest,
  { meter, reservation, session, rate }: ReservedResources,
  usage: Usage,
): Promise<StreamError | undefined> {
  try {
    const outcome = await reservation?.extendToUsage(usage);
    const failure =
      (outcome && toRejectionFailure(identified, outcome)) ??
      (rate &&
        (await session?.extendHold(computeHoldAmount(rate, usage, getRequestedOptions(meter)))));
    return failure && toStreamError(failure);
  } catch (error) {
    return toStreamError(identified.context.toFailure(error));
  }
}
