/**
 * Settles a request's reservations exactly once, whether its response completes, fails or
 * is disconnected.
 */

import { IDEMPOTENCY_LIMITS } from "../../account/bounds.ts";
import type { HoldSettlement, RecordOutcome } from "../../account/messages.ts";
import { WeirError } from "../../http/failure.ts";
import { getKnownBodyLength } from "../../http/pipes.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { withSharedTimeout } from "../../runtime/shared-timeout.ts";
import { resolveHoldSettlement } from "../billing/charge.ts";
import { isCharged, REFUND, RETRYABLE, UNREPLAYABLE } from "../billing/outcomes.ts";
import { ResponseRecorder } from "../idempotency/response-recorder.ts";
import { createBodyReader } from "../proxy/fixed-length-reader.ts";
import { MergingReader } from "../proxy/merging-reader.ts";
import type { OriginHandler } from "../proxy/origin.ts";
import { ResponseBody, type StreamOutcome } from "../proxy/response-body.ts";
import { logSettlement } from "./log-request.ts";
import { deferOriginResult } from "./record.ts";
import type { ReservedRequest } from "./reserve.ts";

/**
 * A body fully received within this time is stored in the same commit as the charge. A slower one
 * is streamed.
 */
const BUFFER_TIMEOUT_MS = 100;

/** Clients are expected to retry or redirect on these statuses, so the responses are not stored. */
const RETRYABLE_STATUSES = new Set([307, 308, 401, 403, 408, 409, 429]);

const isEventStream = ({ headers }: ResponseData) =>
  headers["content-type"]?.startsWith("text/event-stream");

/**
 * Returns the record outcome if the status or headers prevent storing the response, else undefined.
 */
function getUnstorableOutcome(
  { hasIdempotencyKey }: ReservedRequest,
  { status, headers }: ResponseData,
): RecordOutcome | undefined {
  if (!hasIdempotencyKey || status >= 500 || RETRYABLE_STATUSES.has(status)) return RETRYABLE;
  const isTooLarge = Number(headers["content-length"]) > IDEMPOTENCY_LIMITS.maxResponseBytes;
  return status === 101 || isTooLarge ? UNREPLAYABLE : undefined;
}

async function completeFailure(
  { session, originRequest, price }: ReservedRequest,
  error: unknown,
): Promise<never> {
  const mayHaveRun = error instanceof WeirError && error.failure.mayHaveRun;
  const { metering } = originRequest;
  // A metered request cancelled by a client disconnect is charged for its input.
  const isUploadComplete = !originRequest.upload?.isIncomplete;
  const usageSettlement = metering?.settleRequest(isUploadComplete ? "failed" : "unsent");
  const hold = (isUploadComplete && metering?.cancelSignal.aborted && usageSettlement) || {
    charge: 0,
    mayHaveRun,
  };
  logSettlement(originRequest.context, hold, price > 0);
  await session?.commitOutcome(mayHaveRun ? UNREPLAYABLE : RETRYABLE, hold).catch(() => {});
  throw error;
}

/** The request's state once the origin's headers have arrived. */
interface ResponseState extends ReservedRequest {
  recorder: ResponseRecorder | undefined;
  /** Settlement of a flat-price hold. Undefined if the request is charged by usage. */
  flatSettlement: HoldSettlement | undefined;
  /** Outcome of the idempotency record if the response is not stored. */
  unstoredOutcome: RecordOutcome;
  /** Counts a streamed response in the origin's statistics. */
  recordStreamEnd?: ((outcome: StreamOutcome) => void) | undefined;
}

/** For a fully buffered response: one commit stores it and applies the charge. */
async function completeBufferedResponse(state: ResponseState, body?: Uint8Array): Promise<void> {
  const { session, originRequest, recorder, flatSettlement, unstoredOutcome } = state;
  const hold = originRequest.metering?.settleRequest("completed") ?? flatSettlement;
  if (body) await recorder?.recordChunk(body);
  await session?.commitOutcome((await recorder?.finishRecording()) ?? unstoredOutcome, hold);
  logSettlement(originRequest.context, hold, state.price > 0);
}

/**
 * A flat price was charged when the headers arrived, and may need a refund. Usage is charged when
 * the body ends.
 */
async function completeStreamedResponse(
  state: ResponseState,
  streamOutcome: StreamOutcome,
): Promise<void> {
  const { session, originRequest, recorder, flatSettlement, unstoredOutcome } = state;
  // A client that aborts its upload also aborts the response, which counts as a disconnect.
  const isDisconnected =
    originRequest.upload?.abortError || originRequest.metering?.cancelSignal.aborted;
  const effectiveOutcome =
    streamOutcome === "failed" && isDisconnected ? "disconnected" : streamOutcome;
  const refund =
    effectiveOutcome === "failed" && flatSettlement && "charge" in flatSettlement
      ? REFUND
      : undefined;
  const hold = originRequest.metering?.settleRequest(effectiveOutcome) ?? refund;
  logSettlement(originRequest.context, hold, state.price > 0, effectiveOutcome);
  state.recordStreamEnd?.(effectiveOutcome);
  if (!session || (!recorder && !hold)) return;
  const record =
    effectiveOutcome === "completed" && recorder
      ? await recorder.finishRecording()
      : unstoredOutcome;
  const commitPromise = session.commitOutcome(record, hold, { isDelivered: true });
  // If no response is stored, a commit failure must not truncate the body.
  await (record.as === "stored" ? commitPromise : commitPromise.catch(() => {}));
}

async function processResponseBody(
  state: ResponseState,
  response: ResponseData,
  stream: ReadableStream,
) {
  const { session, originRequest, recorder, flatSettlement, unstoredOutcome } = state;
  const { context, metering } = originRequest;
  // With an origin capacity, `stream` is not the native stream that `MergingReader` requires.
  const canMerge =
    metering && !context.capacityPermit && response.isEncoded && isEventStream(response);
  // A meter may decode the body, and a permit is released only when the stream's end is read.
  const isOriginStream = response.isEncoded && !metering && !context.capacityPermit;
  const reader = canMerge
    ? new MergingReader(stream)
    : createBodyReader(stream, isOriginStream ? getKnownBodyLength(response) : 0);
  const body = new ResponseBody(
    metering?.guardReader(reader) ?? reader,
    context.orgId,
    metering?.filter,
  );
  metering?.cancelSignal.addEventListener("abort", () => body.cancelBody());
  if ((recorder || !flatSettlement) && !isEventStream(response)) {
    await withSharedTimeout(body.bufferingDone, BUFFER_TIMEOUT_MS, context).catch(() => {});
    const bufferedBody = body.takeBufferedBody();
    if (bufferedBody) {
      await completeBufferedResponse(state, bufferedBody);
      return bufferedBody;
    }
  }
  if (flatSettlement) {
    await session
      ?.commitOutcome(recorder ? session.getStreamingOutcome() : unstoredOutcome, flatSettlement)
      .catch((error: unknown) => {
        body.cancelBody();
        metering?.settleRequest("disconnected");
        throw error;
      });
  }
  logSettlement(context, flatSettlement, state.price > 0);
  const bufferedBody = recorder || metering ? undefined : body.takeBufferedBody();
  if (bufferedBody) return bufferedBody;
  state.recordStreamEnd = deferOriginResult(originRequest, response);
  return body.streamToClient(context, getKnownBodyLength(response), {
    handleDisconnect: () => metering?.handleDisconnect() || recorder !== undefined,
    sendsHeartbeats: Boolean(
      metering && isEventStream(response) && !response.headers["content-encoding"],
    ),
    addChunk: (chunk) => recorder?.recordChunk(chunk, body.quota),
    handleEnd: (streamOutcome) => completeStreamedResponse(state, streamOutcome),
  });
}

async function completeResponse(
  reserved: ReservedRequest,
  originResponse: ResponseData,
): Promise<ResponseData> {
  const { session, price, originRequest } = reserved;
  const { context, metering } = originRequest;
  const response = metering?.observeResponse(originResponse) ?? originResponse;
  const flatSettlement = metering?.meter
    ? undefined
    : resolveHoldSettlement(context, response, price);
  const unstoredOutcome = getUnstorableOutcome(reserved, response);
  const recorder =
    unstoredOutcome || !session ? undefined : new ResponseRecorder(session, response);
  const state = {
    ...reserved,
    recorder,
    flatSettlement,
    unstoredOutcome: unstoredOutcome ?? UNREPLAYABLE,
  };
  const needsBodyTracking =
    (recorder || metering || isCharged(flatSettlement)) && context.method !== "HEAD";
  if (needsBodyTracking && response.body instanceof ReadableStream) {
    const body = await processResponseBody(state, response, response.body);
    return { ...response, body };
  }
  await completeBufferedResponse(
    state,
    response.body instanceof Uint8Array ? response.body : undefined,
  );
  return response;
}

/**
 * Calls the origin. The client's response does not complete until the charge and the response are
 * stored.
 */
export async function forwardAndSettle(
  reserved: ReservedRequest,
  callOrigin: OriginHandler,
): Promise<ResponseData> {
  const { originRequest, hasIdempotencyKey, price, session } = reserved;
  const { metering } = originRequest;
  let response: ResponseData;
  try {
    metering?.startRequest({
      hasIdempotencyKey,
      isFlatPriced: price > 0 && !metering.meter,
      session,
    });
    response = await callOrigin(originRequest);
  } catch (error) {
    return completeFailure(reserved, error);
  }
  return completeResponse(reserved, response);
}
