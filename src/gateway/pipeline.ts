/**
 * The request pipeline. Each step takes the previous step's result and returns its own. A step is
 * synchronous unless it has to wait, so a warm request creates no promise before the origin.
 */

import type { ResponseData } from "../http/response-data.ts";
import { type MaybeAsync, mapMaybeAsync } from "../runtime/maybe-async.ts";
import { setCorsHeaders } from "./cors.ts";
import type { GatewayRequest } from "./gateway-request.ts";
import { startTentativeAdmission, validateRoute } from "./steps/admit.ts";
import type { AdmissionResult } from "./steps/admitted.ts";
import { classifyRequest } from "./steps/classify.ts";
import { estimateUsage } from "./steps/estimate.ts";
import { finalizeResponse } from "./steps/finalize.ts";
import { forwardRequest } from "./steps/forward.ts";
import { identifyFromStaleCache, identifyRequest } from "./steps/identify.ts";
import { handlePreflight } from "./steps/preflight.ts";
import { admitWithinCapacity } from "./steps/queue.ts";
import { refundRequest } from "./steps/refund.ts";
import { reserveRequest } from "./steps/reserve.ts";
import type { Transport } from "./transport.ts";
import { isUiOrigin, UI_ORIGIN_FAILURE } from "./ui-origin.ts";

/** Resolves to the response for the client. Errors become error responses, so it never throws. */
export function handleRequest(
  context: GatewayRequest,
  transport: Transport,
): MaybeAsync<ResponseData> {
  return context.runHandler(
    () =>
      isUiOrigin(context) && !context.isDelegated
        ? context.rejectRequest(UI_ORIGIN_FAILURE)
        : (handlePreflight(context, transport) ?? runAdmissionSteps(context, transport)),
    (response) => {
      context.ensureLogged(response);
      context.capacityPermit?.releaseIfUnsent();
      context.endKeepAlive();
      setCorsHeaders(context, response.headers);
      return response;
    },
  );
}

/** If a step in this phase throws, nothing has been counted, charged or recorded. */
function runAdmissionSteps(context: GatewayRequest, transport: Transport) {
  const tentative = startTentativeAdmission(identifyFromStaleCache(context));
  const identified = identifyRequest(context);
  const classified = mapMaybeAsync(identified, classifyRequest);
  const routed = mapMaybeAsync(classified, (request) =>
    validateRoute(request, transport, tentative),
  );
  const estimated = mapMaybeAsync(routed, estimateUsage);
  // Apart from `tentative`, nothing is counted or charged before this point.
  const admitted = mapMaybeAsync(estimated, (request) =>
    admitWithinCapacity(request, tentative, transport),
  );
  return mapMaybeAsync(admitted, (request) => runServingSteps(request, transport));
}

/** Every response from this phase, including errors, is recorded and gets the limit headers. */
function runServingSteps(admitted: AdmissionResult, transport: Transport) {
  const finalized = admitted.context.runHandler(
    () => {
      const decision = reserveRequest(admitted);
      return mapMaybeAsync(decision, (result) => forwardRequest(result, transport));
    },
    (response) =>
      mapMaybeAsync(refundRequest(admitted, response.status), (refunded) =>
        finalizeResponse(refunded, response),
      ),
  );
  // A promise that resolves to a promise is flattened.
  return finalized as MaybeAsync<ResponseData>;
}
