/** Adds a request's outcome to its isolate's usage totals. */

import type { Failure } from "../../http/failure.ts";
import type { ResponseData } from "../../http/response-data.ts";
import { logWarning } from "../../runtime/log.ts";
import { recordLatency } from "../../usage/latency-sketch.ts";
import type { UsageRow } from "../../usage/messages.ts";
import {
  createOriginCounts,
  type OriginOutcome,
  recordOriginResponse,
} from "../../usage/origin-counts.ts";
import { formatRouteLabel, getEndpointId } from "../../usage/route-label.ts";
import type { OriginRequest } from "../proxy/origin.ts";
import type { StreamOutcome } from "../proxy/response-body.ts";
import type { AdmissionResult } from "./admitted.ts";

function getUsageRow(
  { context, keyOwner, endpoint }: AdmissionResult | OriginRequest,
  reason: string,
): UsageRow {
  return context.isolate.usageRecorder.getRow(
    context.background,
    keyOwner?.orgId ?? "",
    keyOwner?.keyId ?? "",
    formatRouteLabel(endpoint),
    reason,
  );
}

const getLimitName = ({ extras }: Failure) =>
  typeof extras?.limit === "string" ? extras.limit : undefined;

/** In observe mode, records the failure that the request would have received. */
export function recordObservedFailure(admitted: AdmissionResult, failure: Failure): void {
  getUsageRow(admitted, getLimitName(failure) ?? failure.code).would_refuse++;
}

function addOriginOutcome(row: UsageRow, outcome: OriginOutcome, durationMs: number): void {
  row.started_at = Math.min(row.started_at ?? row.last_at, row.last_at - durationMs / 1000);
  row.origin ??= createOriginCounts();
  row.latency ??= [];
  recordOriginResponse(row.origin, outcome, durationMs);
  recordLatency(row.latency, durationMs);
}

/**
 * Excludes a streamed 2xx `response` from the origin counts of `recordOutcome`. The returned
 * function counts it once its body has ended, so that no count has to decrease.
 */
export function deferOriginResult(
  request: AdmissionResult | OriginRequest,
  response: ResponseData,
) {
  const { status, originDurationMs, failure } = response;
  if (originDurationMs === undefined || failure || status >= 300) return undefined;
  response.originDurationMs = undefined;
  return (streamOutcome: StreamOutcome) => {
    const row = getUsageRow(request, "");
    addOriginOutcome(row, streamOutcome === "failed" ? "broken" : status, originDurationMs);
    row.started_at = Math.min(row.started_at ?? row.last_at, request.context.arrivedAt / 1000);
  };
}

function recordOriginResult(row: UsageRow, response: ResponseData, requestId: string): void {
  const { failure } = response;
  const durationMs = failure ? failure.originDurationMs : response.originDurationMs;
  if (durationMs === undefined) return;
  // A Cloudflare 52x is not an origin response, and has already been logged as a failure.
  const status = failure ? undefined : response.status;
  addOriginOutcome(
    row,
    status ?? (failure?.code === "origin_timeout" ? "timed_out" : "failed"),
    durationMs,
  );
  if (status && status >= 500)
    logWarning("origin_error", {
      request_id: requestId,
      status,
      endpoint: getEndpointId(row.endpoint),
      org: row.org_id,
    });
}

export function recordOutcome(admitted: AdmissionResult, response: ResponseData): void {
  const { context, caller, statuses } = admitted;
  const { failure } = response;
  // A request that got no origin response was still admitted.
  if (!failure || failure.code === "origin_unavailable" || failure.code === "origin_timeout") {
    const row = getUsageRow(admitted, "");
    row.admitted++;
    recordOriginResult(row, response, context.requestId);
    for (const { limit, remaining } of statuses) {
      const utilization = 1 - remaining / limit.limit;
      if (utilization <= row.peak) continue;
      row.peak = utilization;
      row.peak_limit = limit.name;
    }
    return;
  }
  const limit = getLimitName(failure);
  const row = getUsageRow(admitted, limit ?? failure.code);
  row[limit ? "refused" : "denied"]++;
  if (caller && limit && failure.code === "rate_limited") {
    const notification = {
      org: caller.orgId,
      key: caller.keyId,
      endpoint: getEndpointId(row.endpoint),
      limit,
    };
    context.isolate.limitNotifier?.notifyLimitReached(notification, context.background);
  }
}
