/**
 * Keeps a request's reservations open after `POST /check`, and settles them on `POST
 * /check/complete`.
 */

import type { HoldSettlement } from "../../account/messages.ts";
import type { CompleteCheckBody } from "../../api/check.ts";
import { getUsedAmounts } from "../../counter/client/unit-reservation.ts";
import { type AccountRef, withPlanAllowance } from "../../database/account-config.ts";
import { createNotFoundError, createValidationError } from "../../http/failure.ts";
import { generateRandomId } from "../../http/request-id.ts";
import { isSuccessStatus } from "../../http/response-data.ts";
import { createBudget } from "../../limits/budget.ts";
import { findRefundedLimitIndexes } from "../../limits/refunds.ts";
import { UNLISTED } from "../../policy/terms.ts";
import { getUnitAmount, hasTokenMeter, type Usage } from "../../policy/units.ts";
import { priceUsage } from "../../policy/usage-charge.ts";
import { awaitBackgroundTasks } from "../../runtime/background.ts";
import { RequestHost } from "../../runtime/host.ts";
import { resolveHoldSettlement } from "../billing/charge.ts";
import type { RequestContext } from "../context.ts";
import { createCounterHost } from "../counter-host.ts";
import { toUsage, ZERO_COUNTS } from "../metering/usage-record.ts";
import { getOriginTimeoutMs } from "../proxy/origin.ts";
import { sendRefund } from "../steps/refund.ts";
import type { ReservedRequest } from "../steps/reserve.ts";
import { getAnonymousAccount } from "./anonymous-account.ts";
import { type ReservationState, signReservation, verifyReservation } from "./reservation-token.ts";

const MIN_RESERVATION_TTL_MS = 60_000;

/** Stops renewing the request's reservations, and returns their `reservation_id`. */
export async function detachReservation({
  originRequest,
  session,
  price,
}: Pick<ReservedRequest, "originRequest" | "session" | "price">): Promise<string> {
  const { context, caller, endpoint, metering, holdId, refundable } = originRequest;
  const ttlMs = Math.max(MIN_RESERVATION_TTL_MS, getOriginTimeoutMs(originRequest));
  await session?.detachHold(ttlMs);
  return signReservation(context, {
    requestId: context.requestId,
    caller: caller && { orgId: caller.orgId, keyId: caller.keyId },
    endpointId: endpoint?.id ?? UNLISTED,
    holdId,
    price,
    meter: metering?.meter && {
      rate: metering.getHoldTerms()?.rate ?? {},
      estimate: metering.meter.getReservation(),
      countsTokens: hasTokenMeter(endpoint),
    },
    counterReservations: metering?.detachReservation(ttlMs) ?? [],
    refundable,
  });
}

/** Adds the totals that a model's meter derives, such as `tokens`. */
function addDerivedUnits(usage: Usage): Usage {
  const input = getUnitAmount(usage, "input_tokens");
  const cachedInput = Math.min(input, getUnitAmount(usage, "cached_input_tokens"));
  const output = getUnitAmount(usage, "output_tokens");
  return { ...toUsage({ ...ZERO_COUNTS, input, cachedInput, output }), ...usage };
}

/** Returns the request's usage. Without `usage`, a 2xx `status` uses the reserved estimate. */
function resolveUsage({ meter }: ReservationState, { status, usage }: CompleteCheckBody): Usage {
  if (!meter) return {};
  if (!usage) return isSuccessStatus(status) ? meter.estimate : {};
  const units = Object.keys(meter.estimate);
  // A `usage` with no reserved unit has misspelled names. Accepting it would charge nothing.
  if (!units.some((unit) => Object.hasOwn(usage, unit)))
    throw createValidationError(
      "usage",
      `must include at least one reserved unit: ${units.join(", ")}`,
    );
  return meter.countsTokens ? addDerivedUnits(usage) : usage;
}

function resolveSettlement(
  context: RequestContext,
  { meter, price }: ReservationState,
  { status, usage: reportedUsage }: CompleteCheckBody,
  usage: Usage,
): HoldSettlement {
  if (!meter || status === 202 || !isSuccessStatus(status))
    return resolveHoldSettlement(context, { status, headers: {}, body: null }, price);
  const { charge, pricing } = priceUsage(meter.rate, usage, {});
  return { charge, measurement: { usage, isEstimated: !reportedUsage, pricing } };
}

async function loadAccount(context: RequestContext, orgId: string): Promise<AccountRef> {
  const { headers, background } = context;
  const { configCache } = context.isolate;
  const { plans } = await configCache.getPolicy(background, Date.now());
  const query = { org: orgId, isKeyless: true };
  const org = await configCache.findCallerByIdentity(query, headers, background);
  if (!org) throw createNotFoundError("organization", orgId);
  const plan = plans.get(org.planId);
  return plan ? withPlanAllowance(org, plan) : org;
}

/**
 * Claims an idempotency key that no header can contain. Returns false for a duplicate completion.
 */
async function claimCompletion(context: RequestContext, account: AccountRef, requestId: string) {
  const claim = { key: `complete\n${requestId}`, fingerprint: "", allowsRerun: false };
  const { step } = await context.isolate.accounts
    .getClient(account)
    .reserveRequest(
      account,
      { requestId: generateRandomId(), timeoutMs: MIN_RESERVATION_TTL_MS, claim },
      new RequestHost(context.background),
    );
  return step === "run";
}

/** `POST /check/complete`. The objects ignore the messages of a repeated completion. */
export async function completeReservation(context: RequestContext, body: CompleteCheckBody) {
  const state = await verifyReservation(context, body.reservation_id);
  const { requestId, caller, endpointId, holdId, meter, counterReservations, refundable } = state;
  const { accounts, limiter, usageRecorder } = context.isolate;
  const usage = resolveUsage(state, body);
  const isJob = meter !== undefined && body.status === 202;
  const account = caller && (await loadAccount(context, caller.orgId));
  if (account && holdId) {
    const hold = { ...resolveSettlement(context, state, body, usage), id: holdId };
    const host = new RequestHost(context.background);
    await accounts.getClient(account).commitRequest(account, { requestId, hold }, host);
  }
  // Awaited, so that the caller's next request finds its concurrency slot free.
  await awaitBackgroundTasks(context.background, (background) => {
    for (const { id, budget } of counterReservations) {
      const update = isJob
        ? { id, forJobMs: context.settings.holdExpiryMs }
        : { id, used: getUsedAmounts(budget, usage) };
      const host = createCounterHost(context, account, background);
      limiter.sendUpdate(createBudget(budget.objectName, budget.limits), update, host);
    }
  });
  const hasUsage = meter !== undefined && !isJob;
  const limitIndexes = findRefundedLimitIndexes(refundable?.budget.limits ?? [], body.status);
  // A usage record and a refund are not idempotent, unlike a commit and a counter update.
  const isFirst =
    (hasUsage || limitIndexes.length > 0) &&
    (await claimCompletion(context, account ?? getAnonymousAccount(requestId), requestId));
  const { orgId = "", keyId = "" } = caller ?? {};
  if (isFirst && hasUsage)
    usageRecorder.addUnits(context.background, orgId, keyId, endpointId, usage);
  if (isFirst && refundable && limitIndexes.length > 0)
    await sendRefund(context, account, refundable, limitIndexes);
  return { request_id: requestId };
}
