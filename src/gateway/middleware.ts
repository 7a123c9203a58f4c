import type { Context, MiddlewareHandler, Next } from "hono";
import { cloneRawRequest } from "hono/request";
import { addPreviousHeaders, replaceResponse } from "../http/app-response.ts";
import { enclosingGateways } from "../http/enclosing-gateway.ts";
import type { ResponseData } from "../http/response-data.ts";
import { copyReportedUsage, type Usage } from "../policy/units.ts";
import type { WeirBindings } from "./isolate.ts";
import { OriginMeter } from "./metering/origin-meter.ts";
import { createRequestRunner, type WeirOptions } from "./options.ts";
import { handleRequest } from "./pipeline.ts";
import { buildClientResponse, buildOriginHeaders } from "./proxy/forwarding.ts";
import { awaitOriginResponse, type OriginRequest } from "./proxy/origin.ts";

/** The authenticated caller, as exposed to handlers behind `weir()`. */
export interface Identity {
  org: string;
  key: string;
  plan: string;
  /** Null grants access to every endpoint. */
  scopes: string[] | null;
  /** The organization's metadata, overridden by the key's. */
  metadata: Record<string, string>;
  requestId: string;
  /** Set on a priced request, for settling it after a 202. */
  holdId: string | undefined;
}

export interface WeirEnv {
  Bindings: WeirBindings;
  Variables: {
    /**
     * Undefined on a public endpoint, for a CORS preflight, or for an invalid key in observe mode.
     */
    caller: Identity | undefined;
    /**
     * For an endpoint with the meter `origin`. The last report before the response ends is used.
     */
    reportUsage: (usage: Usage) => void;
  };
}

function toIdentity({
  context,
  caller,
  scopes = null,
  holdId,
}: OriginRequest): Identity | undefined {
  return (
    caller && {
      org: caller.orgId,
      key: caller.keyId,
      plan: caller.planId,
      scopes,
      metadata: { ...caller.metadata },
      requestId: context.requestId,
      holdId,
    }
  );
}

function reportUsage({ metering }: OriginRequest, usage: Usage): void {
  const reportedUsage = copyReportedUsage(usage);
  if (metering?.meter instanceof OriginMeter) metering.meter.reported = reportedUsage;
}

function buildHandlerRequest(c: Context, originRequest: OriginRequest): Request {
  const { upload, target, context } = originRequest;
  const { request, gatewayOrigin, settings } = context;
  const host = c.req.header("Host");
  const headers = buildOriginHeaders(originRequest, settings.originSecret, (editedHeaders) => {
    if (host) editedHeaders.host = host;
  });
  const { method, signal, cf } = request;
  return new Request(gatewayOrigin + target, {
    method,
    headers,
    signal,
    cf,
    body: upload?.takeOriginBody(),
    redirect: "manual",
  });
}

/** Runs the application's handlers in place of an origin. */
async function invokeHandlers(
  c: Context<WeirEnv>,
  next: Next,
  originRequest: OriginRequest,
): Promise<ResponseData> {
  const { context, upload } = originRequest;
  c.req.raw = buildHandlerRequest(c, originRequest);
  c.set("caller", toIdentity(originRequest));
  c.set("reportUsage", (usage) => reportUsage(originRequest, usage));
  let appLimitRejection: Pick<ResponseData, "failure" | "appLimitStatuses"> | undefined;
  enclosingGateways.set(c, {
    rejectForAppLimit(failure, appLimitStatuses, format) {
      appLimitRejection = { failure, appLimitStatuses };
      return context.rejectRequest(failure, format);
    },
  });
  const originResponse = await awaitOriginResponse(originRequest, () => next().then(() => c.res));
  const sourceResponse = originResponse.response;
  // A handler returns its own error for an aborted body, which must not be replayed to a retry.
  if (upload?.abortError && sourceResponse.status >= 400) throw upload.abortError;
  return {
    ...buildClientResponse(originRequest, originResponse),
    ...appLimitRejection,
    sourceResponse,
  };
}

/**
 * Sub-apps on one prefix may each install the middleware. Only the first to run handles the
 * request.
 */
const handledContexts = new WeakSet<Context>();

/** The gateway as middleware, with the application's handlers as the origin. */
export function weir(options: WeirOptions = {}): MiddlewareHandler<WeirEnv> {
  const runRequest = createRequestRunner(options);
  return async (c, next) => {
    if (handledContexts.has(c)) return next();
    handledContexts.add(c);
    // A previous middleware may have consumed the body, which then exists only in Hono's cache.
    if (c.req.raw.bodyUsed) c.req.raw = await cloneRawRequest(c.req);
    const previousHeaders = c.newResponse(null).headers;
    const callOrigin = (originRequest: OriginRequest) => invokeHandlers(c, next, originRequest);
    const response = await runRequest(
      c,
      (context) => handleRequest(context, { callOrigin, usesCapacity: true }),
      (context, responseData) => {
        const sentResponse = context.sendResponse(responseData);
        const hasHandlerRun = enclosingGateways.has(c);
        if (!hasHandlerRun || responseData.failure)
          addPreviousHeaders(sentResponse, previousHeaders);
        return sentResponse;
      },
    );
    replaceResponse(c, response);
  };
}
