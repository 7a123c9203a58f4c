import { waitUntil } from "cloudflare:workers";
import type { Context, MiddlewareHandler, Next } from "hono";
import { validateOptionNames } from "../api/option-names.ts";
import { getClientAddressGroup } from "../http/address.ts";
import { addPreviousHeaders, replaceResponse } from "../http/app-response.ts";
import { enclosingGateways } from "../http/enclosing-gateway.ts";
import { createErrorResponse, type ErrorFormat } from "../http/error-response.ts";
import { createValidationError, type Failure } from "../http/failure.ts";
import { toLimitFailure } from "../http/limit-failure.ts";
import { setLimitHeaders } from "../http/limit-headers.ts";
import { createBodyPipe, getKnownBodyLength } from "../http/pipes.ts";
import {
  createCorsOnlyResponse,
  getPreflightMethod,
  PREFLIGHT_HEADER_ALLOWLIST,
  PREFLIGHT_LIMITS,
} from "../http/preflight.ts";
import { generateRequestId } from "../http/request-id.ts";
import { type HeaderRecord, toResponse } from "../http/response-data.ts";
import { relayWebSocket } from "../http/websocket.ts";
import type { LimitStatus, Outcome } from "../limits/outcome.ts";
import { drainRequestBody } from "../runtime/drain-request-body.ts";
import { type LimitSpec, registerLimitFunction, registerLimits } from "./limit-specs.ts";
import { toVerdict, type Verdict } from "./limiter.ts";
import { MAX_KEY_LENGTH, type OutageMode, StandaloneCounter } from "./standalone-counter.ts";

type ContextResolver<T> = (c: Context) => T | Promise<T>;

export interface RateLimitOptions {
  limits: LimitSpec[] | ContextResolver<LimitSpec[]>;
  /** The rate limit key. If omitted, or if it returns undefined, the client's address is used. */
  key?: ContextResolver<string | undefined>;
  cost?: ContextResolver<number>;
  /** Exempts a request. */
  skip?: ContextResolver<boolean>;
  /** Called after the handler. If it returns false, the request is not counted. */
  countIf?: ContextResolver<boolean>;
  /** Creates the 429 response. Weir adds the limit headers and `Retry-After`. */
  onRefused?(c: Context, verdict: Verdict): Response | Promise<Response>;
  errorFormat?: ErrorFormat;
  outage?: OutageMode;
}

interface LimitRequest {
  key: string;
  /** The subject's name in a 429 message. */
  subject: string;
  cost: number;
}

const OPTION_NAMES: (keyof RateLimitOptions)[] = [
  "limits",
  "key",
  "cost",
  "skip",
  "countIf",
  "onRefused",
  "errorFormat",
  "outage",
];

const KEY_TOO_LONG = createValidationError(
  "key",
  `may be at most ${MAX_KEY_LENGTH} characters long`,
).failure;

function buildLimitHeaders(statuses: LimitStatus[]): HeaderRecord {
  const headers: HeaderRecord = {};
  setLimitHeaders(headers, statuses, "binding");
  return headers;
}

/**
 * Whether an inner limiter rejected the request or has less remaining. Its headers then take
 * precedence.
 */
function hasStricterLimit({ status, headers }: Response, limitHeaders: HeaderRecord): boolean {
  if (!headers.has("RateLimit-Policy")) return false;
  const remaining = Number(headers.get("RateLimit-Remaining") ?? Number.NaN);
  return status === 429 || remaining < Number(limitHeaders["RateLimit-Remaining"]);
}

function copyWithHeaders(sourceResponse: Response, headers: HeaderRecord): Response {
  const response = new Response(sourceResponse.body, sourceResponse);
  for (const [name, value] of Object.entries(headers)) response.headers.set(name, value);
  return response;
}

function addLimitHeaders(c: Context, statuses: LimitStatus[]): void {
  const headers = buildLimitHeaders(statuses);
  if (!hasStricterLimit(c.res, headers)) replaceResponse(c, copyWithHeaders(c.res, headers));
}

/**
 * Resolves when the response body is fully sent, its WebSocket closes, or the client disconnects.
 */
function waitForResponseEnd(c: Context): Promise<unknown> {
  if (c.res.webSocket) {
    const { clientSocket, closed } = relayWebSocket(c.res.webSocket);
    replaceResponse(
      c,
      new Response(null, { status: 101, headers: c.res.headers, webSocket: clientSocket }),
    );
    return closed;
  }
  if (!c.res.body || c.req.method === "HEAD") return Promise.resolve();
  const { readable, writable } = createBodyPipe(
    getKnownBodyLength({ headers: Object.fromEntries(c.res.headers) }),
  );
  // The body may be an IdentityTransformStream, which the runtime cannot pipe directly to another.
  const pipePromise = c.res.body
    .pipeThrough(new TransformStream())
    .pipeTo(writable, { signal: c.req.raw.signal })
    .catch(() => {});
  replaceResponse(c, new Response(readable, c.res));
  return pipePromise;
}

function createCounterResolver({
  limits,
  outage,
}: RateLimitOptions): ContextResolver<StandaloneCounter> {
  if (typeof limits !== "function") {
    const counter = new StandaloneCounter(registerLimits(limits), outage);
    return () => counter;
  }
  const parseLimits = registerLimitFunction();
  return async (c) => new StandaloneCounter(parseLimits(await limits(c)), outage);
}

/** Hono middleware that enforces limits defined in code. */
export function rateLimit(options: RateLimitOptions): MiddlewareHandler {
  validateOptionNames(options, OPTION_NAMES);
  const { countIf, onRefused, errorFormat } = options;
  const resolveCounter = createCounterResolver(options);
  const preflightCounter = new StandaloneCounter(PREFLIGHT_LIMITS, options.outage);
  const handledContexts = new WeakSet<Context>();

  async function rejectRequest(c: Context, failure: Failure, outcome?: Outcome): Promise<void> {
    const errorResponse =
      enclosingGateways.get(c)?.rejectForAppLimit(failure, outcome?.statuses ?? [], errorFormat) ??
      createErrorResponse(failure, {
        format: errorFormat ?? "problem",
        docsUrl: undefined,
        requestId: generateRequestId(),
      });
    const { "Retry-After": retryAfter } = errorResponse.headers;
    const customResponse =
      outcome?.verdict === "refused" && (await onRefused?.(c, toVerdict(outcome)));
    const headers = {
      ...buildLimitHeaders(outcome?.statuses ?? []),
      ...(retryAfter && { "Retry-After": retryAfter }),
    };
    if (!customResponse) drainRequestBody(errorResponse, c.req.raw);
    const response = copyWithHeaders(customResponse || toResponse(errorResponse), headers);
    addPreviousHeaders(response, c.res.headers);
    replaceResponse(c, response);
  }

  async function forwardPreflight(c: Context, next: Next, address: string): Promise<void> {
    const failure = toLimitFailure(await preflightCounter.takeCost(address, 1), () => "address");
    if (failure) return rejectRequest(c, failure);
    const headers = [...c.req.raw.headers].filter(([name]) =>
      PREFLIGHT_HEADER_ALLOWLIST.test(name),
    );
    c.req.raw = new Request(c.req.url.replace(/\?.*/, ""), { method: "OPTIONS", headers });
    await next();
    replaceResponse(c, toResponse(createCorsOnlyResponse(c.res.status, c.res.headers)));
  }

  async function runWithReservation(
    c: Context,
    next: Next,
    counter: StandaloneCounter,
    { key, subject, cost }: LimitRequest,
  ) {
    const { outcome, settleCost } = await counter.reserveCost(key, cost);
    const failure = toLimitFailure(outcome, () => subject);
    if (failure) return rejectRequest(c, failure, outcome);
    let usedCost = cost;
    if (counter.hasConcurrencyLimit)
      c.req.raw.signal.addEventListener("abort", () => waitUntil(settleCost(usedCost)));
    try {
      await next();
      if (countIf && !(await countIf(c))) usedCost = 0;
      const applyRefund = ({ limit, remaining, resetMs }: LimitStatus) => ({
        limit,
        resetMs,
        remaining: Math.min(limit.limit, remaining + cost - usedCost),
      });
      addLimitHeaders(c, outcome.statuses.map(applyRefund));
    } finally {
      if (counter.hasConcurrencyLimit)
        waitUntil(waitForResponseEnd(c).then(() => settleCost(usedCost)));
      else await settleCost(usedCost);
    }
  }

  return async (c, next) => {
    if (handledContexts.has(c)) return next();
    handledContexts.add(c);
    if (options.skip && (await options.skip(c))) return next();
    // The prefixes prevent a client from choosing a key that equals another client's address.
    const getAddressKey = () => `address/${getClientAddressGroup(c.req.raw.headers)}`;
    if (getPreflightMethod(c.req.raw)) return forwardPreflight(c, next, getAddressKey());
    const customKey = await options.key?.(c);
    if (customKey && customKey.length > MAX_KEY_LENGTH) return rejectRequest(c, KEY_TOO_LONG);
    const [key, subject] = customKey ? [`key/${customKey}`, "key"] : [getAddressKey(), "address"];
    const [counter, cost] = [await resolveCounter(c), (await options.cost?.(c)) ?? 1];
    if (countIf || counter.hasConcurrencyLimit) {
      const handlerPromise = runWithReservation(c, next, counter, { key, subject, cost });
      // A client disconnect cancels the handler, but the reservation must still be settled.
      waitUntil(handlerPromise.catch(() => {}));
      return handlerPromise;
    }
    const outcome = await counter.takeCost(key, cost);
    const failure = toLimitFailure(outcome, () => subject);
    if (failure) return rejectRequest(c, failure, outcome);
    await next();
    addLimitHeaders(c, outcome.statuses);
  };
}
