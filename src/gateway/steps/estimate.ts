/** Creates the meter of a metered endpoint, which may read the request's body. */
import { type Failure, WeirError } from "../../http/failure.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { createMeter } from "../metering/meters.ts";
import type { RequestMeter } from "../metering/request-meter.ts";
import { authorizeRequest } from "./authorize.ts";
import { type IdentifiedRequest, identifyRequestByHeaders } from "./identify.ts";

export interface EstimatedRequest extends IdentifiedRequest {
  meter?: RequestMeter | undefined;
  /** Why the request's usage cannot be estimated. The request is counted, then rejected. */
  meterFailure?: Failure | undefined;
}

/** `MAX_IDENTITY_AGE_MS` plus the config cache's maximum age of 4 s must stay under 5 s. */
const MAX_IDENTITY_AGE_MS = 500;

const METER_CHANGED_FAILURE: Failure = {
  code: "service_unavailable",
  detail: "The endpoint's meter changed while the request's body was arriving. Retry the request.",
};

async function tryCreateMeter({ context, endpoint }: IdentifiedRequest) {
  try {
    return { meter: await createMeter(context, endpoint) };
  } catch (error) {
    if (error instanceof WeirError) return { meterFailure: error.failure };
    context.releaseUpload();
    throw error;
  }
}

async function attachMeter(identified: IdentifiedRequest): Promise<EstimatedRequest> {
  const { context, endpoint } = identified;
  context.keepAliveAfterDisconnect();
  const identifiedAt = Date.now();
  const estimate = await tryCreateMeter(identified);
  if (Date.now() - identifiedAt <= MAX_IDENTITY_AGE_MS) return { ...identified, ...estimate };
  // The key may have been revoked, or its organization erased, during a slow upload.
  const current = await identifyRequestByHeaders(context);
  if (current.endpoint?.meter === endpoint?.meter) return { ...current, ...estimate };
  // `endpoint` keeps its meter, so that `finalizeResponse` releases the buffered prompt.
  return { ...current, endpoint, failure: current.failure ?? METER_CHANGED_FAILURE };
}

export function estimateUsage(identified: IdentifiedRequest): MaybeAsync<EstimatedRequest> {
  const { endpoint, plan, failure } = identified;
  const needsMeter = endpoint?.meter && plan && !failure && !authorizeRequest(identified, plan);
  return needsMeter ? attachMeter(identified) : identified;
}
