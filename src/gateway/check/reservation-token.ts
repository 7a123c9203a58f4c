/**
 * A `reservation_id` is a signed token with all the state needed to settle the reservation, so any
 * isolate can complete it with no additional storage.
 */

import { jwtVerify, SignJWT } from "jose";
import { IDEMPOTENCY_LIMITS } from "../../account/bounds.ts";
import type { ReservationRef } from "../../counter/client/unit-reservation.ts";
import { createValidationError } from "../../http/failure.ts";
import type { Rate } from "../../policy/schemas.ts";
import type { Usage } from "../../policy/units.ts";
import type { RequestContext } from "../context.ts";
import type { RefundableAdmission } from "../steps/admitted.ts";

export interface ReservationState {
  requestId: string;
  /** Undefined for an anonymous request. */
  caller: { orgId: string; keyId: string } | undefined;
  endpointId: string;
  holdId: string | undefined;
  /** The amount held. */
  price: number;
  /** Undefined unless the endpoint is metered. */
  meter: { rate: Rate; estimate: Usage; countsTokens: boolean } | undefined;
  counterReservations: ReservationRef[];
  refundable: RefundableAdmission | undefined;
}

const getSigningKey = ({ settings }: RequestContext) =>
  new TextEncoder().encode(`reservation\n${settings.adminToken}`);

/** The token expires no later than the idempotency record that detects a repeated completion. */
export function signReservation(context: RequestContext, state: ReservationState): Promise<string> {
  return new SignJWT({ state })
    .setProtectedHeader({ alg: "HS256" })
    .setExpirationTime(new Date(Date.now() + IDEMPOTENCY_LIMITS.ttlMs))
    .sign(getSigningKey(context));
}

export async function verifyReservation(
  context: RequestContext,
  token: string,
): Promise<ReservationState> {
  try {
    const { payload } = await jwtVerify<{ state: ReservationState }>(
      token,
      getSigningKey(context),
      {
        algorithms: ["HS256"],
      },
    );
    return payload.state;
  } catch {
    throw createValidationError("reservation_id", "was not issued by /check in the last 24 hours");
  }
}
