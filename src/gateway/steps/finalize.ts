/** Releases a request's unused reservations, records its outcome and sets the gateway's headers. */
import { markResponsePrivate } from "../../http/caching.ts";
import { setLimitHeaders } from "../../http/limit-headers.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { setKeyIgnoredHeader } from "../identity/ignored-key.ts";
import { relayWhileAuthorized } from "../identity/socket-revalidation.ts";
import { trackPassthroughStream } from "../proxy/passthrough-body.ts";
import type { AdmissionResult } from "./admitted.ts";
import { logRequest } from "./log-request.ts";
import { recordOutcome } from "./record.ts";

export function finalizeResponse(admitted: AdmissionResult, response: ResponseData): ResponseData {
  const { context, caller, endpoint, statuses, metering } = admitted;
  const { headers, webSocket, failure, appLimitStatuses } = response;
  const { observeOnly, headerWindow } = context.settings;
  metering?.releaseIfNotStarted();
  if (metering || endpoint?.meter) context.releaseUpload();
  if (webSocket && caller && !observeOnly)
    response.webSocket = relayWhileAuthorized(admitted, caller, webSocket);
  trackPassthroughStream(admitted, response);
  recordOutcome(admitted, response);
  logRequest(context, response, admitted);
  setKeyIgnoredHeader(admitted, response);
  setLimitHeaders(headers, statuses, headerWindow);
  if (appLimitStatuses) setLimitHeaders(headers, appLimitStatuses, "binding");
  if (caller && !failure && !observeOnly) markResponsePrivate(context.method, headers);
  return response;
}
