/** Responds to a CORS preflight, or forwards it to the origin if CORS_ORIGINS is not set. */

import { getClientAddressGroup } from "../../http/address.ts";
import { removeQueryParameters } from "../../http/key-sources.ts";
import { toLimitFailure } from "../../http/limit-failure.ts";
import {
  createCorsOnlyResponse,
  getPreflightMethod,
  PREFLIGHT_LIMITS,
} from "../../http/preflight.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { createBudget } from "../../limits/budget.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { createPreflightResponse } from "../cors.ts";
import { createCounterHost } from "../counter-host.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import { callOriginWithPermit } from "../proxy/capacity-permit.ts";
import { type OriginRequest, stripKeysFromQuery } from "../proxy/origin.ts";
import type { Transport } from "../transport.ts";
import { findCapacityClaim, waitForPermit } from "./queue.ts";
import { METHOD_PARAMETER } from "./route-matches.ts";

/**
 * `method` is the preflight's `Access-Control-Request-Method`, which selects the endpoint and its
 * origin.
 */
async function forwardPreflight(
  context: GatewayRequest,
  method: string,
  { callOrigin, usesCapacity }: Transport,
): Promise<ResponseData> {
  const { isolate, background, request, settings } = context;
  const budget = createBudget(
    `address/${getClientAddressGroup(request.headers)}`,
    PREFLIGHT_LIMITS,
  );
  const [policy, outcome] = await Promise.all([
    isolate.configCache.getPolicy(background, Date.now()),
    isolate.limiter.takePermits(budget, 1, createCounterHost(context, undefined)),
  ]);
  const failure = toLimitFailure(outcome, () => "address");
  const routeMatches = policy.router.matchRequest(method.toUpperCase(), context.path);
  if (failure || routeMatches.length === 0)
    return context.rejectRequest(failure ?? { code: "not_found" });

  const claim = usesCapacity && findCapacityClaim({ context, endpoint: routeMatches[0] });
  const shedFailure = claim && (await waitForPermit(context, claim));
  if (shedFailure) return context.rejectRequest(shedFailure);

  const query = stripKeysFromQuery(context.query, settings.keySources);
  const originRequest: OriginRequest = {
    context,
    endpoint: routeMatches[0],
    routeMatches,
    credentialSources: [],
    target: context.buildTarget(
      removeQueryParameters(query, (name) => METHOD_PARAMETER.test(name)),
    ),
    upload: undefined,
    holdId: undefined,
    isReserved: false,
    isPreflight: true,
  };
  const { status, headers, body } = await (context.capacityPermit
    ? callOriginWithPermit(originRequest, callOrigin, context.capacityPermit)
    : callOrigin(originRequest));
  if (body instanceof ReadableStream) await body.cancel();
  return createCorsOnlyResponse(status, Object.entries(headers));
}

/** Returns undefined for a request that must go through the pipeline. */
export function handlePreflight(
  context: GatewayRequest,
  transport: Transport,
): MaybeAsync<ResponseData> | undefined {
  const method = context.method === "OPTIONS" && getPreflightMethod(context.request);
  if (!method) return undefined;
  const { corsOrigins, observeOnly } = context.settings;
  if (corsOrigins.length > 0 || observeOnly) return createPreflightResponse(context);
  return forwardPreflight(context, method, transport);
}
