/** Holds a request's capacity permit for as long as the origin is serving it. */
import type { Permit } from "../../capacity/client/permit.ts";
import { WeirError } from "../../http/failure.ts";
import { getKnownBodyLength } from "../../http/pipes.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { relayWebSocket } from "../../http/websocket.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import { formatRouteLabel } from "../../usage/route-label.ts";
import type { OriginHandler, OriginRequest } from "./origin.ts";
import { observeBody, pipeBody } from "./passthrough-body.ts";
import { BodyPrefix, isLikelyShort } from "./short-body.ts";

/** How long an abandoned request keeps its slot. It must be under the 30 s `waitUntil` limit. */
const LATE_RESPONSE_TIMEOUT_MS = 20_000;
/** A WebSocket close code. */
const TRY_AGAIN_LATER = 1013;

function recordUsage({ context, caller, endpoint }: OriginRequest, { ticket }: Permit) {
  const usage = {
    origin_queue_ms: ticket.grantedAt - ticket.arrivedAt,
    origin_slot_ms: Date.now() - ticket.grantedAt,
  };
  const { usageRecorder } = context.isolate;
  const orgId = caller?.orgId ?? "";
  const keyId = caller?.keyId ?? "";
  const routeLabel = formatRouteLabel(endpoint);
  usageRecorder.addUnits(context.background, orgId, keyId, routeLabel, usage, ticket.arrivedAt);
}

/** Releases `permit` when the response's body or WebSocket ends. */
export async function callOriginWithPermit(
  originRequest: OriginRequest,
  callOrigin: OriginHandler,
  permit: Permit,
): Promise<ResponseData> {
  const { context, isReserved, isPreflight } = originRequest;
  // With no background task, a disconnect would have cancelled this request.
  if (!isReserved && !context.background.isIdle && context.request.signal.aborted)
    throw new WeirError({ code: "origin_unavailable" });
  const releasePermit = () => {
    if (permit.ticket.state === "sent") recordUsage(originRequest, permit);
    permit.releasePermit();
  };
  let response: ResponseData;
  try {
    permit.markSent();
    response = await callOrigin(originRequest);
  } catch (error) {
    // After a timeout, the origin may still be processing the request.
    const lateResponse = context.abandonedResponse ?? Promise.resolve();
    context.background.waitUntil(
      withTimeout(lateResponse, LATE_RESPONSE_TIMEOUT_MS).then(releasePermit, releasePermit),
    );
    throw error;
  }
  const { body, webSocket } = response;
  if (webSocket) {
    const { clientSocket, closed, closeSockets } = relayWebSocket(webSocket);
    permit.markStreaming();
    permit
      .getRevocationSignal()
      ?.addEventListener("abort", () => closeSockets(TRY_AGAIN_LATER, "service_unavailable"));
    void closed.then(releasePermit);
    response.webSocket = clientSocket;
  } else if (!(body instanceof ReadableStream) || context.method === "HEAD" || isPreflight)
    releasePermit();
  else if (isReserved) {
    permit.markStreaming();
    response.body = observeBody(body, permit.getRevocationSignal(), releasePermit);
  } else {
    const length = getKnownBodyLength(response);
    // A handler may return an IdentityTransformStream, which the runtime cannot pipe to another.
    const source = response.sourceResponse
      ? observeBody(body, permit.getRevocationSignal(), releasePermit)
      : body;
    const prefix = isLikelyShort(response.headers, length) && new BodyPrefix(source, length);
    const completeBody = prefix && (await prefix.readCompleteBody(context));
    if (completeBody) releasePermit();
    else permit.markStreaming();
    response.body =
      completeBody || pipeBody(originRequest, response, prefix || source, releasePermit);
  }
  return response;
}
