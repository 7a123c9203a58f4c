import type { ChunkReader } from "../http/bodies.ts";
import { createErrorResponse } from "../http/error-response.ts";
import { type Failure, WeirError } from "../http/failure.ts";
import { generateRequestId } from "../http/request-id.ts";
import { createHeaderSetter, type ResponseData, toResponse } from "../http/response-data.ts";
import { type Background, TrackedBackground } from "../runtime/background.ts";
import { isDatabaseError, toDatabaseError } from "../runtime/d1.ts";
import { drainRequestBody } from "../runtime/drain-request-body.ts";
import { logError } from "../runtime/log.ts";
import type { MaybeAsync } from "../runtime/maybe-async.ts";
import { applyJurisdiction } from "../settings/jurisdiction.ts";
import { readFallbackSettings, type Settings } from "../settings/settings.ts";
import { Isolate, type WeirBindings } from "./isolate.ts";

export interface BindingsEnv {
  Bindings: WeirBindings;
}

export type WeirContext = {
  env: WeirBindings;
  executionCtx: Background;
  req: { raw: Request };
};

const setRequestId = createHeaderSetter("X-Request-Id");

/** Per-request state for every route: the request id and error formatting. */
export class RequestContext {
  readonly request: Request;
  /** Cached, because each read of a `Request` property is a call into the runtime. */
  readonly url: string;
  readonly headers: Headers;
  /** The Worker's bindings as received. `env` has the jurisdiction applied. */
  readonly bindings: WeirBindings;
  readonly env: WeirBindings;
  readonly background: TrackedBackground;
  readonly arrivedAt = Date.now();
  readonly requestId = generateRequestId(this.arrivedAt);
  /** The scheme and host that the client used. */
  readonly gatewayOrigin: string;
  /** The organization that the request's buffers count against. Undefined until it is authenticated. */
  orgId: string | undefined;
  #isolate: Isolate | undefined;

  constructor(honoContext: WeirContext) {
    this.request = honoContext.req.raw;
    this.bindings = honoContext.env;
    this.env = applyJurisdiction(honoContext.env);
    this.background = new TrackedBackground(honoContext.executionCtx);
    const { url, headers } = this.request;
    this.url = url;
    this.headers = headers;
    this.gatewayOrigin = url.slice(0, url.indexOf("/", "https://".length));
  }

  get isolate(): Isolate {
    this.#isolate ??= Isolate.getInstance(this.env);
    return this.#isolate;
  }

  /** Falls back to defaults when a setting is invalid, so that the error can be reported. */
  get settings(): Settings {
    return this.#isolate?.settings ?? readFallbackSettings(this.env);
  }

  /** False if the isolate could not be created, because a setting or a binding is invalid. */
  protected get hasIsolate(): boolean {
    return this.#isolate !== undefined;
  }

  /** The reader of a partly read request body that will not be read further. */
  protected getOpenReader(): ChunkReader | undefined {
    return undefined;
  }

  /** Returns the error response for `failure`. */
  rejectRequest(failure: Failure, format = this.settings.errorFormat): ResponseData {
    const { docsUrl = `${this.gatewayOrigin}/_weir` } = this.settings;
    const response = createErrorResponse(failure, { format, docsUrl, requestId: this.requestId });
    response.failure = failure;
    return response;
  }

  /** Passes `finalize` the response from `handler`, or the error response for what it throws. */
  runHandler<Result>(
    handler: (isolate: Isolate) => MaybeAsync<ResponseData>,
    finalize: (response: ResponseData) => Result,
  ): MaybeAsync<Result> {
    const handleError = (error: unknown) => finalize(this.rejectRequest(this.toFailure(error)));
    let response: MaybeAsync<ResponseData>;
    try {
      response = handler(this.isolate);
    } catch (error) {
      return handleError(error);
    }
    return response instanceof Promise ? response.then(finalize, handleError) : finalize(response);
  }

  /** Adds the request id to `response`, and converts it for the runtime. */
  sendResponse(response: ResponseData): Response {
    setRequestId(response.headers, this.requestId);
    if (response.failure)
      drainRequestBody(response, this.request, this.getOpenReader(), this.orgId);
    return toResponse(response);
  }

  /** Sends the response from `handler`, or the error response for what it throws. */
  produceResponse(handler: (isolate: Isolate) => MaybeAsync<ResponseData>): MaybeAsync<Response> {
    return this.runHandler(handler, (response) => this.sendResponse(response));
  }

  /** Returns a failure that is safe to expose to the client, and logs the cause. */
  toFailure(error: unknown): Failure {
    const normalizedError = isDatabaseError(error) ? toDatabaseError(error) : error;
    const failure: Failure =
      normalizedError instanceof WeirError ? normalizedError.failure : { code: "unexpected_error" };
    const cause = normalizedError instanceof WeirError ? normalizedError.cause : normalizedError;
    if (cause || failure.code === "unexpected_error") {
      logError(failure.code, cause ?? normalizedError, { request_id: this.requestId });
    }
    return failure;
  }
}
