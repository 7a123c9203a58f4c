/** `POST /check`: runs the pipeline on a described request, and returns the decision as data. */
import type { CheckBody, CheckResult } from "../../api/check.ts";
import { createValidationError, WeirError } from "../../http/failure.ts";
import type { HeaderRecord, ResponseData } from "../../http/response-data.ts";
import type { RequestContext } from "../context.ts";
import { readIdempotencyKeyHeader } from "../idempotency/key.ts";
import { handleRequest } from "../pipeline.ts";
import type { OriginRequest } from "../proxy/origin.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";
import { logSettlement } from "../steps/log-request.ts";
import type { ReservedRequest } from "../steps/reserve.ts";
import type { Transport } from "../transport.ts";
import { runCheckOnce } from "./check-idempotency.ts";
import { DelegatedRequest, needsCompletion } from "./delegated-request.ts";
import { detachReservation } from "./reservation.ts";

/**
 * A missing `reserve` or an unknown `endpoint` is a 422 for the server that sent `POST /check`, not
 * a decision for its caller.
 */
const RESERVE_REQUIRED_FAILURE = createValidationError(
  "reserve",
  "must be true for a request with a meter or a concurrency limit",
).failure;
const UNKNOWN_ENDPOINT_FAILURE = createValidationError("endpoint", "is not in the policy").failure;

/**
 * A transport that returns an empty 200 instead of calling an origin, and stores `allowedRequest`.
 */
class CheckTransport implements Transport {
  allowedRequest: OriginRequest | undefined;
  reservationId: string | undefined;
  readonly serveReserved: Transport["serveReserved"];
  readonly #body: CheckBody;

  constructor(body: CheckBody) {
    this.#body = body;
    if (body.reserve) this.serveReserved = (reserved) => this.#allowWithReservation(reserved);
  }

  validateOrigin(identified: IdentifiedRequest): void {
    const { endpoint, reserve } = this.#body;
    const router = identified.context.isolate.configCache.getLatestPolicy()?.router;
    if (endpoint !== undefined && router && !router.findEndpoint(endpoint))
      throw new WeirError(UNKNOWN_ENDPOINT_FAILURE);
    if (!reserve && needsCompletion(identified)) throw new WeirError(RESERVE_REQUIRED_FAILURE);
  }

  readonly callOrigin = async (originRequest: OriginRequest) =>
    this.#body.reserve
      ? this.#allowWithReservation({ originRequest, session: undefined, price: 0 })
      : this.#allowRequest(originRequest);

  #allowRequest(originRequest: OriginRequest): ResponseData {
    this.allowedRequest = originRequest;
    return { status: 200, headers: {}, body: null };
  }

  async #allowWithReservation(reserved: Omit<ReservedRequest, "hasIdempotencyKey">) {
    this.reservationId = await detachReservation(reserved);
    // Links the request log entry to the ledger, where `POST /check/complete` records the charge.
    logSettlement(reserved.originRequest.context, undefined, reserved.price > 0);
    return this.#allowRequest(reserved.originRequest);
  }
}

function describeCaller({ caller, scopes = null }: OriginRequest): CheckResult["caller"] {
  if (!caller) return null;
  const { orgId, keyId, planId, metadata } = caller;
  return { org: orgId, key: keyId, plan: planId, scopes, metadata: { ...metadata } };
}

async function runCheck(request: DelegatedRequest, body: CheckBody): Promise<CheckResult> {
  const transport = new CheckTransport(body);
  const { status, headers, failure, body: errorBody } = await handleRequest(request, transport);
  if (failure === RESERVE_REQUIRED_FAILURE || failure === UNKNOWN_ENDPOINT_FAILURE)
    throw new WeirError(failure);
  const allowedRequest = failure ? undefined : transport.allowedRequest;
  headers["X-Request-Id"] = request.requestId;
  return {
    allowed: !failure,
    status,
    headers,
    body: failure ? JSON.parse(String(errorBody)) : null,
    caller: allowedRequest ? describeCaller(allowedRequest) : null,
    request_id: request.requestId,
    reservation_id: transport.reservationId ?? null,
    hold_id: (body.reserve && allowedRequest?.holdId) || null,
  };
}

export function handleCheck(context: RequestContext, body: CheckBody): Promise<CheckResult> {
  const { key, method, path, ip, endpoint, cost, user } = body;
  const idempotencyKey = readIdempotencyKeyHeader(context.headers);
  const headers: HeaderRecord = {};
  if (ip) headers["CF-Connecting-IP"] = ip;
  // `require_idempotency_key` checks only presence, and `idempotency_key` may be an invalid header
  // value.
  if (body.idempotency_key) headers["Idempotency-Key"] = "present";
  const classification = { endpoint, cost, user };
  const description = { key, method, target: path, headers, classification };
  const request = new DelegatedRequest(context, description);
  return idempotencyKey
    ? runCheckOnce(request, idempotencyKey, body, () => runCheck(request, body))
    : runCheck(request, body);
}
