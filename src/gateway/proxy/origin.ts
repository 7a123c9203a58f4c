/** Builds the origin request and applies the origin timeout. */
import { WeirError } from "../../http/failure.ts";
import type { KeySource } from "../../http/key-sources.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { getSharedTimer, withSharedTimeout } from "../../runtime/shared-timeout.ts";
import { TimeoutError } from "../../runtime/timeout.ts";
import type { AdmissionResult } from "../steps/admitted.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";
import type { Upload } from "./upload.ts";

/** The sender's identity, as resolved at admission. A preflight skips admission, so it has none. */
type Sender = Partial<
  Pick<
    AdmissionResult,
    "caller" | "keyOwner" | "plan" | "kind" | "credential" | "scopes" | "metering" | "refundable"
  >
>;

export interface OriginRequest
  extends Sender,
    Pick<IdentifiedRequest, "context" | "endpoint" | "routeMatches"> {
  /** The sources from which an API key is stripped. */
  credentialSources: KeySource[];
  /** The path and query, without any API key. */
  target: string;
  /** A preflight is forwarded with no body and no identity headers. */
  isPreflight: boolean;
  /** Undefined for a request with no body. */
  upload: Upload | undefined;
  holdId: string | undefined;
  /**
   * The request has a reservation, so Weir reads the response and awaits it even if the client
   * disconnects.
   */
  isReserved: boolean;
}

/**
 * Serves admitted requests: the proxy, or an application's handlers. Throws if there is no
 * response.
 */
export type OriginHandler = (originRequest: OriginRequest) => Promise<ResponseData>;

export function stripKeysFromQuery(query: string, credentialSources: KeySource[]): string {
  if (!query) return query;
  return credentialSources.reduce(
    (remainingQuery, { header, stripKey }) =>
      !header && stripKey ? stripKey(remainingQuery) : remainingQuery,
    query,
  );
}

export function createOriginRequest(
  admitted: AdmissionResult,
  credentialSources: KeySource[],
): OriginRequest {
  const { context, endpoint, routeMatches, caller, plan, kind, credential, scopes, metering } =
    admitted;
  const target = context.buildTarget(stripKeysFromQuery(context.query, credentialSources));
  const { upload } = context;
  return {
    context,
    endpoint,
    routeMatches,
    caller,
    keyOwner: admitted.keyOwner,
    plan,
    kind,
    credential,
    scopes,
    metering,
    refundable: admitted.refundable,
    credentialSources,
    target,
    upload,
    holdId: undefined,
    isReserved: false,
    isPreflight: false,
  };
}

export const getOriginTimeoutMs = ({ context, endpoint }: OriginRequest) =>
  endpoint?.timeout_seconds
    ? Math.ceil(endpoint.timeout_seconds * 1000)
    : context.settings.originTimeoutMs;

/**
 * Rejects when `signal` aborts. An application's handler cannot be cancelled, so `operation`
 * continues.
 */
const raceWithAbort = <T>(operation: Promise<T>, signal: AbortSignal) =>
  new Promise<T>((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    operation.then(resolve, reject);
  });

export interface OriginResponse {
  response: Response;
  /** The time until the origin's response headers arrived. */
  durationMs: number;
}

/** Awaits the origin's headers. The timeout does not run while waiting for the client's upload. */
export function awaitOriginResponse(
  originRequest: OriginRequest,
  sendRequest: () => Promise<Response>,
): Promise<OriginResponse> {
  const { context, metering, upload, isReserved } = originRequest;
  const timeoutMs = getOriginTimeoutMs(originRequest);
  const startedAt = Date.now();
  // Start the timer first, so that `sendRequest` can check whether the request continues after a
  // disconnect.
  getSharedTimer(timeoutMs, context.background, startedAt);
  const pendingResponse = sendRequest();
  const abortableResponse = metering
    ? raceWithAbort(pendingResponse, metering.cancelSignal)
    : pendingResponse;
  const timedResponse = upload?.isStreaming
    ? upload.withStallTimeout(abortableResponse, timeoutMs)
    : withSharedTimeout(abortableResponse, timeoutMs, context, startedAt);
  const handleResponse = (response: Response) => ({ response, durationMs: Date.now() - startedAt });
  return timedResponse.then(handleResponse, (cause: unknown) => {
    // A late response is never read, so cancel its body to release the connection.
    context.abandonedResponse = pendingResponse
      .then((lateResponse) => lateResponse.body?.cancel())
      .catch(() => {});
    if (upload?.abortError) throw upload.abortError;
    // Weir cancelled the request because the client disconnected, so there is no cause to log.
    if (metering?.cancelSignal.aborted || (!isReserved && context.request.signal.aborted))
      throw new WeirError({ code: "origin_unavailable", mayHaveRun: true });
    // `fetch` throws the same error for a refused connection and for one reset mid-request.
    const code = cause instanceof TimeoutError ? "origin_timeout" : "origin_unavailable";
    throw new WeirError(
      { code, mayHaveRun: true, originDurationMs: Date.now() - startedAt },
      { cause },
    );
  });
}
