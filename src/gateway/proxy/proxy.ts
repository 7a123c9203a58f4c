import { WeirError } from "../../http/failure.ts";
import type { HeaderRecord, ResponseData } from "../../http/response-data.ts";
import { hasDotDotSegment } from "../../policy/paths.ts";
import type { Transport } from "../transport.ts";
import { type Destination, resolveDestination } from "./destination.ts";
import { buildClientResponse, buildOriginHeaders } from "./forwarding.ts";
import { awaitOriginResponse, type OriginRequest } from "./origin.ts";
import { isShortJson } from "./short-body.ts";
import { rewriteUrlHeaders } from "./url-rewriting.ts";

/**
 * On Cloudflare, an unreachable or slow origin yields one of these statuses. Locally, `fetch`
 * throws.
 */
const UNREACHABLE_STATUSES = new Set([521, 522, 523, 525, 526, 527, 530]);
const CONNECTION_RESET_STATUS = 520;
const TIMEOUT_STATUS = 524;

const hasValidStatus = ({ status, webSocket }: ResponseData) =>
  (status >= 200 && status <= 599) || Boolean(webSocket);

/**
 * Observe mode forwards requests that it would reject, but never outside the origin's base path.
 */
const escapesBasePath = (path: string, originUrl: string | undefined) =>
  hasDotDotSegment(path) && originUrl !== undefined && new URL(originUrl).pathname !== "/";

/**
 * Bypassing the cache makes the runtime default to `Cache-Control: no-cache`, for which origins
 * such as Express never return 304.
 */
function allowRevalidation(headers: HeaderRecord): void {
  const isConditional = headers["if-none-match"] || headers["if-modified-since"];
  if (isConditional) headers["cache-control"] ??= "max-age=0";
}

const combineSignals = (first: AbortSignal | undefined, second: AbortSignal | undefined) =>
  first && second ? AbortSignal.any([first, second]) : (first ?? second);

/**
 * Returns a signal that aborts when the upload fails, when the capacity permit is revoked, or when
 * the client disconnects and no charge is pending.
 */
function createAbortSignal({
  context,
  metering,
  upload,
  isReserved,
}: OriginRequest): AbortSignal | undefined {
  let disconnectSignal = metering?.cancelSignal;
  // With no background task, the runtime cancels the fetch itself. A signal costs 5% of throughput.
  if (!isReserved && !context.background.isIdle) {
    const controller = new AbortController();
    context.request.signal.addEventListener("abort", () => controller.abort());
    disconnectSignal = controller.signal;
  }
  return combineSignals(
    combineSignals(upload?.getAbortSignal(), disconnectSignal),
    context.capacityPermit?.getRevocationSignal(),
  );
}

function fetchFromOrigin(
  originRequest: OriginRequest,
  { url: originUrl, binding, secret }: Destination,
): Promise<Response> {
  const { context } = originRequest;
  if (context.settings.observeOnly && escapesBasePath(context.path, originUrl))
    throw new WeirError({ code: "not_found" });
  // Concatenate as strings: resolving a target such as //host/path as a URL would change the host.
  const url = (originUrl ?? context.gatewayOrigin) + originRequest.target;
  const options: RequestInit = {
    method: context.method,
    headers: buildOriginHeaders(originRequest, secret, allowRevalidation),
    redirect: "manual",
    // With the API key stripped, a cache could not distinguish customers' responses.
    cache: "no-store",
  };
  if (originRequest.upload) options.body = originRequest.upload.takeOriginBody();
  const signal = createAbortSignal(originRequest);
  if (signal) options.signal = signal;
  // A response that Weir reads keeps its original encoding.
  if (originRequest.isReserved) options.encodeResponseBody = "manual";
  return binding ? binding.fetch(url, options) : fetch(url, options);
}

/**
 * Whether a permit or a flat charge depends on the end of the response's body. If that body is short,
 * one `bytes()` call costs less than a stream reader.
 */
const awaitsBodyEnd = ({ context, isReserved, metering }: OriginRequest) =>
  (isReserved || context.capacityPermit) && !metering && context.method !== "HEAD";

/** Forwards the request to its endpoint's origin, streaming both bodies. */
async function proxyRequest(originRequest: OriginRequest): Promise<ResponseData> {
  const { context } = originRequest;
  const destination = resolveDestination(originRequest);
  let bufferedBody: Uint8Array | undefined;
  const bufferShortBody = async (response: Response) => {
    if (isShortJson(response.headers)) bufferedBody = await response.bytes();
    return response;
  };
  const originResponse = await awaitOriginResponse(originRequest, () => {
    const response = fetchFromOrigin(originRequest, destination);
    return awaitsBodyEnd(originRequest) ? response.then(bufferShortBody) : response;
  });
  const responseData = buildClientResponse(originRequest, originResponse, bufferedBody);
  responseData.isEncoded = originRequest.isReserved;
  const { status, headers } = responseData;
  const mayHaveRun =
    status === TIMEOUT_STATUS ||
    status === CONNECTION_RESET_STATUS ||
    !hasValidStatus(responseData);
  if (mayHaveRun || UNREACHABLE_STATUSES.has(status)) {
    if (!bufferedBody) await originResponse.response.body?.cancel();
    const code = status === TIMEOUT_STATUS ? "origin_timeout" : "origin_unavailable";
    throw new WeirError(
      { code, mayHaveRun, originDurationMs: originResponse.durationMs },
      { cause: `The origin responded with status ${status}.` },
    );
  }
  if (destination.url) rewriteUrlHeaders(headers, destination.url, context.gatewayOrigin);
  return responseData;
}

export const PROXY_TRANSPORT: Transport = {
  usesCapacity: true,
  isCancellable: true,
  validateOrigin: resolveDestination,
  callOrigin: proxyRequest,
};
