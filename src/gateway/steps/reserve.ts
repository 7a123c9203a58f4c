/** The last step of the decision: claims the Idempotency-Key and holds the price. */

import { createHoldId } from "../../account/hold.ts";
import { OTHER_USER_FAILURE } from "../../account/idempotency-record.ts";
import type { MeteredTerms, ReserveRequest } from "../../account/messages.ts";
import { type AccountRef, withPlanAllowance } from "../../database/account-config.ts";
import type { Caller } from "../../database/caller.ts";
import { createValidationError, type Failure } from "../../http/failure.ts";
import { generateRandomId } from "../../http/request-id.ts";
import type { ResponseData } from "../../http/response-data.ts";
import type { Plan } from "../../policy/policy.ts";
import { computeHoldAmount, getEndpointPrice } from "../../policy/prices.ts";
import type { Tier } from "../../policy/tiers.ts";
import { type MaybeAsync, mapMaybeAsync } from "../../runtime/maybe-async.ts";
import { AccountSession } from "../billing/account-session.ts";
import { resolveRate } from "../billing/charge.ts";
import { RETRYABLE } from "../billing/outcomes.ts";
import { dependsOnUserCookies } from "../idempotency/cookies.ts";
import { Fingerprint } from "../idempotency/fingerprint.ts";
import { getEndUserId, parseIdempotencyKey } from "../idempotency/key.ts";
import { buildReplayResponse } from "../idempotency/replay.ts";
import { findCredentialsToStrip } from "../identity/strip-credentials.ts";
import { createOriginRequest, getOriginTimeoutMs, type OriginRequest } from "../proxy/origin.ts";
import type { AdmissionResult } from "./admitted.ts";
import { recordObservedFailure } from "./record.ts";

/**
 * A request that runs longer renews its reservation. A short TTL frees a crashed Worker's
 * reservation.
 */
const MAX_RESERVATION_TTL_MS = 25_000;

/** What a request must reserve in its organization's Account object. */
interface AccountReservation {
  caller: Caller;
  account: AccountRef;
  price: number;
  terms: MeteredTerms | undefined;
  tiers: Tier[] | undefined;
  key: string | undefined;
}

export interface ReservedRequest {
  originRequest: OriginRequest;
  session: AccountSession | undefined;
  price: number;
  hasIdempotencyKey: boolean;
}

/** A response to send in place of the origin's, or a request to forward. */
export type Decision =
  { response: ResponseData } | { originRequest: OriginRequest } | ReservedRequest;

/** A service worker from the origin would control every page on this host, the console included. */
const SERVICE_WORKER_FAILURE: Failure = {
  code: "not_found",
  detail: "Service worker scripts are not served through the gateway.",
};

/** Clamps the product to `MAX_SAFE_INTEGER`. No balance covers a higher price. */
const getFlatPrice = (callPrice: number, quantity = 1) =>
  Math.min(callPrice * quantity, Number.MAX_SAFE_INTEGER);

function resolveTiers(plan: Plan, endpointId: string, quantity = 1): Tier[] | undefined {
  const price = getEndpointPrice(plan, endpointId);
  const tiers = typeof price === "object" ? price.tiers : undefined;
  // A request advances the tier count by 1, so a `quantity` above 1 would be priced entirely at one
  // tier.
  if (tiers && quantity > 1)
    throw createValidationError(
      "cost",
      `must be 0 or 1 where the price has tiers, got ${quantity}`,
    );
  return quantity === 0 ? undefined : tiers;
}

function getAccountReservation({
  context,
  caller,
  plan,
  endpoint,
  metering,
}: AdmissionResult): AccountReservation | undefined {
  if (!caller || !plan || context.settings.observeOnly) return undefined;
  const terms = metering?.getHoldTerms();
  const flatRate = plan.hasPrices && !metering?.meter ? resolveRate(plan, endpoint) : undefined;
  const price = terms
    ? computeHoldAmount(terms.rate, terms.estimate, terms.requested)
    : getFlatPrice(flatRate?.call ?? 0, context.classification?.cost);
  const tiers =
    flatRate && endpoint && resolveTiers(plan, endpoint.id, context.classification?.cost);
  const key = parseIdempotencyKey(context);
  if (!price && !terms && !key) return undefined;
  return { caller, account: withPlanAllowance(caller, plan), price, terms, tiers, key };
}

async function buildReserveRequest(
  originRequest: OriginRequest,
  { caller, price, terms, tiers, key }: AccountReservation,
  fingerprint?: Fingerprint,
) {
  const { context, endpoint } = originRequest;
  const { requestId, settings } = context;
  const timeoutMs = Math.min(getOriginTimeoutMs(originRequest), MAX_RESERVATION_TTL_MS);
  const request: ReserveRequest = { requestId, timeoutMs };
  if (key && fingerprint) {
    const user = await getEndUserId(originRequest);
    request.claim = {
      key,
      ...(await fingerprint.computeFingerprints()),
      user,
      allowsRerun: settings.originDeduplicates,
    };
  }
  if ((price || terms) && endpoint) {
    const { keyId, dailyCap } = caller;
    const holdId = createHoldId(requestId, generateRandomId());
    request.price = { holdId, amount: price, keyId, endpoint: endpoint.id, dailyCap };
    if (terms) request.price.terms = terms;
    if (tiers) request.price.tiers = tiers;
  }
  return request;
}

/**
 * Claims the Idempotency-Key and holds the price. If the request must not run, returns its response
 * instead.
 */
async function reserveResources(
  originRequest: OriginRequest,
  accountReservation: AccountReservation | undefined,
): Promise<Decision> {
  if (!accountReservation) {
    await originRequest.upload?.bufferIfSmall();
    const reservedOriginRequest = { ...originRequest, isReserved: true };
    return {
      originRequest: reservedOriginRequest,
      session: undefined,
      price: 0,
      hasIdempotencyKey: false,
    };
  }
  const { account, price, key } = accountReservation;
  const { context } = originRequest;
  const fingerprint = key ? new Fingerprint(originRequest) : undefined;
  const request = await buildReserveRequest(originRequest, accountReservation, fingerprint);
  await originRequest.upload?.bufferIfSmall();

  const session = new AccountSession(context, account, request, fingerprint);
  const result = await session.reserveRequest();
  if (result.step !== "run") await fingerprint?.verifyBodyHash(result.bodyHash);
  if (result.step === "reject") {
    const failure = originRequest.metering?.explainHoldRejection(result.failure);
    return { response: context.rejectRequest(failure ?? result.failure) };
  }
  if (result.step === "replay") {
    // 0.2.0 did not record cookies, so this may be the response to another end user's request.
    if (
      request.claim?.user &&
      result.response.hasLegacyEndUser &&
      dependsOnUserCookies(result.response)
    )
      return { response: context.rejectRequest(OTHER_USER_FAILURE) };
    return {
      response: buildReplayResponse(
        context.request,
        await session.loadReplayBody(result.response, String(key)),
      ),
    };
  }
  try {
    fingerprint?.setExpectedHash(result.bodyHash);
  } catch (error) {
    await session.commitOutcome(RETRYABLE, { charge: 0 });
    throw error;
  }
  const reservedOriginRequest = { ...originRequest, holdId: result.holdId, isReserved: true };
  return {
    originRequest: reservedOriginRequest,
    session,
    price,
    hasIdempotencyKey: key !== undefined,
  };
}

/** Synchronous for a request that is rejected, or is not priced, metered or idempotent. */
export function reserveRequest(admitted: AdmissionResult): MaybeAsync<Decision> {
  const { context, failure, metering } = admitted;
  if (failure && !context.settings.observeOnly) return { response: context.rejectRequest(failure) };
  if (context.headers.has("Service-Worker"))
    return { response: context.rejectRequest(SERVICE_WORKER_FAILURE) };
  if (failure) recordObservedFailure(admitted, failure);
  return mapMaybeAsync(
    findCredentialsToStrip(admitted),
    (credentialSources): MaybeAsync<Decision> => {
      const originRequest = createOriginRequest(admitted, credentialSources);
      const accountReservation = getAccountReservation(admitted);
      if (!accountReservation && !metering) return { originRequest };
      context.keepAliveAfterDisconnect();
      return reserveResources(originRequest, accountReservation);
    },
  );
}
