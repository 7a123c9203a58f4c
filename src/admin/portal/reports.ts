/** The portal's limits, request log and billing: admin handlers, for one organization. */
import { createNotFoundError, WeirError } from "../../http/failure.ts";
import { billingHandlers } from "../billing.ts";
import { insightHandlers } from "../insight.ts";
import { orgHandlers, requireOrg } from "../orgs.ts";
import { requestHandlers } from "../requests.ts";
import type { PortalContext, PortalHandlers } from "./context.ts";
import { requireOwnKey } from "./keys.ts";

const createOrgInput = <Query>({ orgId }: PortalContext, query: Query) => ({
  id: orgId,
  query,
  body: undefined,
});

export async function restrictQueryToOrg<Query extends { key?: string | undefined }>(
  portal: PortalContext,
  query: Query,
) {
  if (query.key !== undefined) await requireOwnKey(portal, query.key);
  return { query: { ...query, org: portal.orgId }, body: undefined };
}

/** Drops a `not_found` error, whose message names settings and reveals whether the entry is recent. */
function ignoreLogMiss(error: unknown): undefined {
  if (!(error instanceof WeirError) || error.failure.code !== "not_found") throw error;
}

export const reportHandlers = {
  async getLimits({ query }, portal) {
    const counters = await insightHandlers.getCounters(createOrgInput(portal, query), portal);
    return { ...counters, data: counters.data.filter(({ mode }) => mode !== "shadow") };
  },

  async listRequests({ query }, portal) {
    const input = await restrictQueryToOrg(portal, query);
    const page = await requestHandlers.listRequests(input, portal).catch(ignoreLogMiss);
    return page ?? { data: [], next_cursor: null };
  },

  async getRequest(input, portal) {
    const entry = await requestHandlers.getRequest(input, portal).catch(ignoreLogMiss);
    if (entry?.org !== portal.orgId) throw createNotFoundError("request", input.id);
    return entry;
  },

  async getBalance(_, portal) {
    const [balance, period, { auto_recharge }] = await Promise.all([
      billingHandlers.getBalance(createOrgInput(portal, undefined), portal),
      billingHandlers.getBillingPeriod(createOrgInput(portal, {}), portal),
      requireOrg(portal.db, portal.orgId),
    ]);
    return { ...balance, auto_recharge, period_ends_at: period.ends_at };
  },

  listLedger: ({ query }, portal) =>
    billingHandlers.listLedger(createOrgInput(portal, query), portal),

  listStatements: ({ query }, portal) =>
    billingHandlers.listStatements(createOrgInput(portal, query), portal),

  setAutoRecharge: (input, portal) => orgHandlers.patchOrg({ ...input, id: portal.orgId }, portal),
} satisfies Partial<PortalHandlers>;
