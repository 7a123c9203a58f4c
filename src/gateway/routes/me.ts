import { Inspector } from "../../counter/client/inspector.ts";
import { withPlanAllowance } from "../../database/account-config.ts";
import type { Caller } from "../../database/caller.ts";
import { createJsonResponse, type ResponseData } from "../../http/response-data.ts";
import { SlidingLog } from "../../limits/sliding-log.ts";
import { RequestHost } from "../../runtime/host.ts";
import { createPreflightResponse, setCorsHeaders } from "../cors.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import { authenticateRequest } from "../identity/authenticate.ts";
import { validateOrgStatus } from "../identity/authentication.ts";
import { hashRequestSubjects } from "../steps/subjects.ts";

/**
 * `/_weir/me` consumes no plan limits but makes Durable Object RPCs, so each isolate rate limits
 * it.
 */
const MAX_REQUESTS = 100;
const WINDOW_MS = 10_000;

/** Fallback for a plan with no prices when its Account object is unavailable. */
const UNKNOWN_BALANCE = {
  balance: null,
  held: null,
  spent: null,
  allowance_left: undefined,
  credit_limit: undefined,
  expiring_credits: undefined,
};

const requestLogs = new WeakMap<Caller, SlidingLog>();

function consumeRequestLimit(caller: Caller, now: number): number {
  const log = requestLogs.get(caller) ?? new SlidingLog();
  requestLogs.set(caller, log);
  const retryAfterMs = log.getMsUntilUsageAtMost(MAX_REQUESTS - 1, WINDOW_MS, now);
  if (retryAfterMs === 0) log.addEntries([[now, 1]]);
  log.trimEntries(WINDOW_MS, now);
  return retryAfterMs;
}

async function describeCaller(context: GatewayRequest): Promise<ResponseData> {
  const { configCache, accounts } = context.isolate;
  await configCache.getPolicy(context.background, Date.now());
  const { caller, scopes, failure: authFailure } = await authenticateRequest(context);
  const failure = caller ? validateOrgStatus(caller) : authFailure;
  const plan = caller && configCache.getLatestPolicy()?.plans.get(caller.planId);
  if (failure || !plan) return context.rejectRequest(failure ?? { code: "service_unavailable" });
  const retryMs = consumeRequestLimit(caller, Date.now());
  if (retryMs > 0)
    return context.rejectRequest({ code: "rate_limited", retryMs, extras: { limit: "me" } });

  const subjects = await hashRequestSubjects(context, caller, plan);
  const inspector = new Inspector(context, caller.location);
  const [counters, balanceSummary] = await Promise.all([
    inspector.readCounters(plan, [{ ...caller, subjects, isKeyUsed: true, isOrgUsed: true }]),
    accounts
      .getClient(caller)
      .sendRpc(
        withPlanAllowance(caller, plan),
        new RequestHost(context.background),
        (account, accountConfig) => account.getDailySpend(accountConfig, caller.keyId),
      )
      .catch((error: unknown) => (plan.hasPrices ? Promise.reject(error) : UNKNOWN_BALANCE)),
  ]);
  return createJsonResponse({
    org: caller.orgId,
    key: caller.keyId,
    plan: plan.id,
    scopes,
    limits: counters
      .filter((counter) => counter.mode !== "shadow")
      .map(({ mode, plan_limit, source, leased, key, ...counter }) => ({
        ...counter,
        ...(mode === "soft" && { mode }),
      })),
    prices: plan.prices ?? {},
    balance: balanceSummary.balance,
    held: balanceSummary.held,
    allowance_left: balanceSummary.allowance_left,
    credit_limit: balanceSummary.credit_limit,
    expiring_credits: balanceSummary.expiring_credits,
    daily_cap: caller.dailyCap,
    spent_today: balanceSummary.spent,
  });
}

/** `GET /_weir/me`: returns a key's limits, remaining capacity and balance. */
export function handleMeRequest(context: GatewayRequest) {
  return context.runHandler(
    () => createPreflightResponse(context) ?? describeCaller(context),
    (response) => {
      setCorsHeaders(context, response.headers);
      return response;
    },
  );
}
