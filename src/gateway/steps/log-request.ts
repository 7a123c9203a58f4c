/** Adds a request to the request log. A request that is sampled out allocates nothing. */
import type { HoldSettlement } from "../../account/messages.ts";
import type { ErrorCode } from "../../http/catalogue.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { writeDataPoint } from "../../request-log/client/analytics.ts";
import type { LogEntry } from "../../request-log/entry.ts";
import { logError } from "../../runtime/log.ts";
import type { RequestContext } from "../context.ts";

const MAX_PATH_LENGTH = 256;
const MAX_METHOD_LENGTH = 32;
/** The `revision` of an entry that goes only to Analytics Engine. */
const SAMPLED_OUT = -1;

/**
 * Error codes whose messages are safe to log. Other messages may quote an address, a header or a
 * body.
 */
const CODES_WITH_SAFE_DETAIL = new Set<ErrorCode>([
  "rate_limited",
  "unauthorized",
  "insufficient_scope",
]);

type Settlement = Pick<LogEntry, "charge" | "usage" | "stream">;

/** The part of a customer's request that the log reads and writes. */
export interface LoggedRequest extends RequestContext {
  readonly method: string;
  readonly path: string;
  /** Undefined until the response is sent. Then null, if no entry was created. */
  logEntry: LogEntry | null | undefined;
  /** Set if the request was settled before its response was sent. */
  settlement: Settlement | undefined;
}

interface RequestIdentity {
  keyOwner?: { orgId: string; keyId: string } | undefined;
  endpoint?: { id: string } | undefined;
}

function createEntry(
  context: LoggedRequest,
  response: ResponseData,
  identity?: RequestIdentity,
): LogEntry {
  const { failure } = response;
  const { settlement } = context;
  const limit = failure?.extras?.limit;
  return {
    id: context.requestId,
    org: identity?.keyOwner?.orgId ?? null,
    key: identity?.keyOwner?.keyId || null,
    endpoint: identity?.endpoint?.id ?? null,
    status: response.status,
    code: failure?.code ?? null,
    limit: typeof limit === "string" ? limit : null,
    method: context.method.slice(0, MAX_METHOD_LENGTH),
    path: context.path.slice(0, MAX_PATH_LENGTH),
    latencyMs: Date.now() - context.arrivedAt,
    detail: (failure && CODES_WITH_SAFE_DETAIL.has(failure.code) && failure.detail) || null,
    isReplayed: response.headers["Idempotent-Replayed"] === "true",
    charge: settlement?.charge ?? null,
    usage: settlement?.usage ?? null,
    stream: settlement?.stream ?? null,
    revision: 0,
  };
}

function exportEntry({ env }: LoggedRequest, entry: LogEntry, event: "response" | "stream_end") {
  try {
    if (env.REQUEST_ANALYTICS) writeDataPoint(env.REQUEST_ANALYTICS, entry, event);
  } catch (error) {
    logError("request_analytics_not_written", error, { request_id: entry.id });
  }
}

export function logRequest(
  context: LoggedRequest,
  response: ResponseData,
  identity?: RequestIdentity,
): void {
  const { requestLog } = context.isolate;
  const keyOwner = identity?.keyOwner;
  const subject = keyOwner?.keyId || keyOwner?.orgId || "";
  const isSampled = requestLog?.sampleRequest(context, subject, response.status >= 400);
  context.logEntry = null;
  if (!isSampled && !context.env.REQUEST_ANALYTICS) return;
  const entry = createEntry(context, response, identity);
  exportEntry(context, entry, "response");
  context.logEntry = entry;
  if (isSampled) requestLog?.addEntry(entry, context.background);
  else entry.revision = SAMPLED_OUT;
}

/** Records how a request's hold, usage or stream ended, before or after its response. */
export function logSettlement(
  context: LoggedRequest,
  hold: HoldSettlement | undefined,
  hasPrice: boolean,
  stream: LogEntry["stream"] = null,
): void {
  const entry = context.logEntry;
  if (entry === null) return;
  const previous = entry ?? context.settlement;
  const charged = hold && "charge" in hold ? hold : undefined;
  const settlement = {
    charge: hasPrice ? (charged?.charge ?? previous?.charge ?? 0) : null,
    usage: charged?.measurement?.usage ?? null,
    stream,
  };
  context.settlement = settlement;
  if (!entry) return;
  exportEntry(context, Object.assign(entry, settlement), "stream_end");
  if (entry.revision === SAMPLED_OUT) return;
  entry.revision++;
  context.isolate.requestLog?.addEntry(entry, context.background);
}

/** Records the `outcome` of a stream that has no effect on its request's charge. */
export function logStreamEnd(context: LoggedRequest, outcome: LogEntry["stream"]): void {
  logSettlement(context, undefined, typeof context.settlement?.charge === "number", outcome);
}
