/** The part of the Express and Fastify middleware that depends on neither framework. */
import type { CheckBody, CheckResult } from "../api/check.ts";
import { ApiError, ConnectionError } from "../api/client.ts";
import { validateOptionNames } from "../api/option-names.ts";
import { DEFAULT_KEY_SOURCES } from "../http/key-sources.ts";
import { copyReportedUsage, type Usage } from "../policy/units.ts";
import { CLIENT_OPTION_NAMES, type ClientOptions, WeirClient } from "./client.ts";

/** The fields of an Express or Fastify request that the middleware reads. */
export interface ServerRequest {
  method: string;
  originalUrl: string;
  ip?: string | undefined;
  headers: Record<string, string | string[] | undefined>;
}

/** The fields of Node's `ServerResponse` that the middleware uses. */
export interface ServerResponse {
  statusCode: number;
  readonly headersSent: boolean;
  readonly destroyed: boolean;
  once(event: "close", listener: () => void): unknown;
  end(...args: never[]): unknown;
}

type Classification = Pick<CheckBody, "endpoint" | "cost" | "user">;

export interface MiddlewareOptions<Request = ServerRequest> extends ClientOptions {
  /** Returns the caller's key or JWT. Default: `X-API-Key`, the bearer token, or HTTP Basic. */
  getKey?(request: Request): string | undefined;
  classify?(request: Request): Classification | undefined | Promise<Classification | undefined>;
  /** While the gateway is unavailable, `closed` (default) responds with 503 and `open` admits all. */
  outage?: "closed" | "open";
  /** Default: true. False saves the completion request, and charges a flat price on any status. */
  reserve?: boolean;
  /** Receives each failed check or completion. Default: `console.error`. */
  onError?(error: unknown): void;
}

/** The gateway's decision on an admitted request. */
export interface Admission {
  /** Null on a public endpoint, and for an invalid key in observe mode. */
  caller: CheckResult["caller"];
  requestId: string;
  /** Set on a priced request, for settling it after a 202. */
  holdId: string | null;
  /** For a metered endpoint. The last report before the response ends is used. */
  reportUsage(usage: Usage): void;
}

type Decision = Pick<CheckResult, "allowed" | "status" | "headers" | "body">;

const MIDDLEWARE_OPTION_NAMES = ["getKey", "classify", "outage", "reserve", "onError"] as const;
const COMPLETION_RETRY_COUNT = 5;
const CLIENT_CLOSED_STATUS = 499;
const UNCHECKED_DECISION: Decision = { allowed: true, status: 200, headers: {}, body: null };

const admissions = new WeakMap<object, Admission>();

/** Undefined if the middleware did not run, or admitted the request during an outage. */
export const getAdmission = (request: object) => admissions.get(request);

const readDefaultKey = ({ headers }: ServerRequest): string | undefined =>
  DEFAULT_KEY_SOURCES.flatMap(({ header = "", parseKeys }) =>
    parseKeys(String(headers[header] ?? "")),
  )[0];

const createRejection = (status: number, code: string, title: string, headers = {}): Decision => ({
  allowed: false,
  status,
  headers: { "Content-Type": "application/problem+json", "Cache-Control": "no-store", ...headers },
  body: { title, status, code, error: { code, message: title } },
});

/** A 4xx, such as for a revoked service token, is a configuration error and never fails open. */
const isOutage = (error: unknown) =>
  error instanceof ConnectionError || (error instanceof ApiError && error.status >= 500);

/** Calls `listener` once: on `close`, or on `end` if the client disconnected before the headers. */
function addResponseEndListener(response: ServerResponse, listener: () => void): void {
  response.once("close", () => {
    if (response.headersSent) return listener();
    // The client disconnected while the handler runs, whose status still decides the charge.
    const { end } = response;
    response.end = (...args) => {
      response.end = end;
      listener();
      return end.apply(response, args);
    };
  });
}

/** Validates `options`, and returns a function that checks a request and schedules its completion. */
export function createRequestChecker<Request extends ServerRequest>(
  options: MiddlewareOptions<Request>,
) {
  validateOptionNames(options, [...CLIENT_OPTION_NAMES, ...MIDDLEWARE_OPTION_NAMES]);
  const {
    getKey = readDefaultKey,
    classify,
    outage = "closed",
    reserve = true,
    onError = (error) => console.error("Weir:", error),
    timeoutMs = 5000,
    // A check that can be retried is stored, which costs two more round trips in the gateway.
    maxRetries = 0,
    ...clientOptions
  } = options;
  if (outage !== "closed" && outage !== "open")
    throw new RangeError(`outage must be closed or open, got ${outage}.`);
  const client = new WeirClient({ ...clientOptions, timeoutMs, maxRetries });
  const completionClient = new WeirClient({
    ...clientOptions,
    timeoutMs,
    maxRetries: COMPLETION_RETRY_COUNT,
  });

  function admitRequest(request: Request, response: ServerResponse, result: CheckResult): void {
    const { caller, request_id: requestId, hold_id: holdId, reservation_id } = result;
    let usage: Usage | undefined;
    const reportUsage = (reportedUsage: Usage) => {
      usage = copyReportedUsage(reportedUsage);
    };
    admissions.set(request, { caller, requestId, holdId, reportUsage });
    if (!reservation_id) return;
    const completeCheck = (status: number) =>
      void completionClient
        .call("completeCheck", { body: { reservation_id, status, usage } })
        .catch(onError);
    if (response.destroyed) completeCheck(CLIENT_CLOSED_STATUS);
    else addResponseEndListener(response, () => completeCheck(response.statusCode));
  }

  return async (request: Request, response: ServerResponse): Promise<Decision> => {
    if (admissions.has(request)) return UNCHECKED_DECISION;
    const { method, originalUrl: path, ip } = request;
    if (!path.startsWith("/"))
      return createRejection(400, "invalid_path", "The request target must start with /");
    const { endpoint, cost, user } = (await classify?.(request)) ?? {};
    // An IPv6 zone id is local to this host.
    const address = ip?.replace(/%.*/, "");
    const idempotency_key = request.headers["idempotency-key"]?.toString();
    const body = {
      key: getKey(request),
      method,
      path,
      ip: address,
      idempotency_key,
      endpoint,
      cost,
      user,
      reserve,
    };
    // Handlers written for the proxy trust `Weir-*` headers.
    for (const name of Object.keys(request.headers))
      if (name.startsWith("weir-")) delete request.headers[name];
    let result: CheckResult;
    try {
      result = await client.call("check", { body });
    } catch (error) {
      onError(error);
      if (outage === "open" && isOutage(error)) return UNCHECKED_DECISION;
      return createRejection(503, "service_unavailable", "Service unavailable", {
        "Retry-After": "1",
      });
    }
    if (!result.allowed) return result;
    admitRequest(request, response, result);
    return response.destroyed
      ? createRejection(CLIENT_CLOSED_STATUS, "client_closed", "The client disconnected")
      : result;
  };
}
