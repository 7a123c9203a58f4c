/** Customers' requests for a higher limit. */
import { abortBatchIf, isBatchGuardError } from "../../database/batch-guard.ts";
import {
  findLimitRequest,
  findOpenLimitRequest,
  insertLimitRequest,
  listLimitRequests,
} from "../../database/limit-request-store.ts";
import { createNotFoundError, createValidationError, WeirError } from "../../http/failure.ts";
import { DAY_MS } from "../../limits/window.ts";
import {
  filterActiveOverrides,
  getEffectiveLimitSize,
  getEndpointLimits,
  UNLISTED,
} from "../../policy/terms.ts";
import { updateRow } from "../../runtime/d1.ts";
import { createServiceClient } from "../../runtime/services.ts";
import { LimitWebhooks } from "../../webhooks/object/limit-webhooks.ts";
import { createEditDetails, type Handlers } from "../context.ts";
import type { PortalContext, PortalHandlers } from "./context.ts";

const MAX_REQUESTS_PER_DAY = 20;

/** Returns the limit's size with overrides applied. A shadow limit is treated as unknown. */
async function resolveLimitSize(portal: PortalContext, name: string, endpoint: string | null) {
  const { org, plan, policy } = await portal.loadOrgPlan();
  if (endpoint && !policy.endpoints.has(endpoint))
    throw createValidationError("endpoint", `must be an endpoint's id, got "${endpoint}"`);
  const visiblePlan = {
    limits: plan.limits.filter((limit) => limit.name === name && limit.mode !== "shadow"),
  };
  const limit =
    getEndpointLimits(visiblePlan, endpoint ?? UNLISTED)[0] ??
    (endpoint ? undefined : visiblePlan.limits[0]);
  if (!limit) throw createValidationError("limit", "must be the name of one of the plan's limits");
  const overrides = filterActiveOverrides(org.overrides, Date.now());
  return getEffectiveLimitSize(limit, endpoint ?? limit.endpoint ?? UNLISTED, overrides);
}

function commitLimitRequest(
  portal: PortalContext,
  request: Parameters<typeof insertLimitRequest>[1],
): Promise<void> {
  const { db, orgId } = portal;
  const { limit, endpoint, current, requested } = request;
  const guard = abortBatchIf(
    db,
    "(SELECT count(*) FROM limit_requests WHERE org_id = ? AND created_at > ?) > ?",
    orgId,
    new Date(Date.now() - DAY_MS).toISOString(),
    MAX_REQUESTS_PER_DAY,
  );
  const details = { limit, endpoint, current, requested };
  return portal
    .commitChanges([insertLimitRequest(db, request), guard], {
      target: `orgs/${orgId}`,
      org: orgId,
      details,
    })
    .catch((error: unknown) => {
      if (!isBatchGuardError(error)) throw error;
      throw new WeirError({
        code: "rate_limited",
        detail: `An organization may make ${MAX_REQUESTS_PER_DAY} limit requests in 24 hours.`,
        retryMs: DAY_MS,
        extras: { limit: "limit-requests" },
      });
    });
}

export const portalLimitRequestHandlers = {
  listLimitRequests: ({ query }, { db, orgId }) => listLimitRequests(db, { ...query, org: orgId }),

  async createLimitRequest({ body }, portal) {
    const { db, orgId, context } = portal;
    // `getLimits` reports `*` or `UNLISTED` for counters that belong to no listed endpoint.
    const endpoint =
      body.endpoint === "*" || body.endpoint === UNLISTED ? null : body.endpoint || null;
    const current = await resolveLimitSize(portal, body.limit, endpoint);
    if (body.requested <= current)
      throw createValidationError(
        "requested",
        `must be greater than the current size, ${current}, got ${body.requested}`,
      );
    const fields = { ...body, org: orgId, endpoint, current, reason: body.reason ?? null };
    const newRequest = { ...fields, created_at: new Date().toISOString() };
    if (!(await findOpenLimitRequest(db, newRequest))) await commitLimitRequest(portal, newRequest);
    const request = await findOpenLimitRequest(db, newRequest);
    if (!request) throw new WeirError({ code: "precondition_failed" });
    // Sent for a duplicate too: it may be the retry of a request whose webhook was not enqueued.
    if (context.settings.webhook) {
      const { org_name, status, ...notification } = request;
      const webhooks = createServiceClient(context.env.NOTIFIER, LimitWebhooks, orgId);
      await webhooks.notifyIncreaseRequested(notification);
    }
    return request;
  },
} satisfies Partial<PortalHandlers>;

export const limitRequestHandlers = {
  listLimitRequests: ({ query }, { db }) => listLimitRequests(db, query),

  async patchLimitRequest({ id, body }, admin) {
    const request = await findLimitRequest(admin.db, id);
    if (!request) throw createNotFoundError("limit request", id);
    await admin.commitChanges([updateRow(admin.db, "limit_requests", id, body)], {
      target: `limit-requests/${id}`,
      org: request.org,
      details: createEditDetails(request, body),
    });
    return { ...request, ...body };
  },
} satisfies Partial<Handlers>;
