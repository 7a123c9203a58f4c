/** Stores a check's result in the caller's Account object, so that a retry is not counted again. */
import type { CheckBody, CheckResult } from "../../api/check.ts";
import { withPlanAllowance } from "../../database/account-config.ts";
import { WeirError } from "../../http/failure.ts";
import { generateRandomId } from "../../http/request-id.ts";
import { computeSha256 } from "../../runtime/secrets.ts";
import { AccountSession } from "../billing/account-session.ts";
import { RETRYABLE } from "../billing/outcomes.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import { identifyRequestByHeaders } from "../steps/identify.ts";
import { getAnonymousAccount } from "./anonymous-account.ts";

const CLAIM_TTL_MS = 25_000;

async function runAndStore(session: AccountSession, runCheck: () => Promise<CheckResult>) {
  let outcome = RETRYABLE;
  try {
    const result = await runCheck();
    // A retry after a 429 or a 5xx must get a new decision.
    if (result.status !== 429 && result.status < 500) {
      const body = new TextEncoder().encode(JSON.stringify(result));
      outcome = { as: "stored", response: { status: 200, headers: {}, body } };
    }
    return result;
  } finally {
    // The request has been charged, so its result is returned even if the commit has to be retried.
    await session.commitOutcome(outcome).catch(() => {});
  }
}

/** A request with no plan is neither counted nor charged, so it is checked every time. */
export async function runCheckOnce(
  request: GatewayRequest,
  idempotencyKey: string,
  body: CheckBody,
  runCheck: () => Promise<CheckResult>,
): Promise<CheckResult> {
  const { caller, plan, failure } = await identifyRequestByHeaders(request);
  // `runCheck` could still identify the caller, and would count it with no idempotency record.
  if (failure?.code === "service_unavailable") throw new WeirError(failure);
  if (!plan) return runCheck();
  const fingerprint = await computeSha256(JSON.stringify(body));
  // No header contains a line feed, so `key` cannot collide with a caller's own Idempotency-Key.
  // Anonymous callers share their Account objects, so `fingerprint` separates their keys.
  const key = `check\n${caller ? "" : fingerprint}${idempotencyKey}`;
  const claim = { key, fingerprint, allowsRerun: false };
  const reserveRequest = { requestId: generateRandomId(), timeoutMs: CLAIM_TTL_MS, claim };
  const account = caller
    ? withPlanAllowance(caller, plan)
    : getAnonymousAccount(await computeSha256(key));
  const session = new AccountSession(request, account, reserveRequest, undefined);
  const serveClaim = async (): Promise<CheckResult> => {
    const result = await session.reserveRequest();
    if (result.step === "reject") throw new WeirError(result.failure);
    if (result.step === "run") return runAndStore(session, runCheck);
    return new Response((await session.loadReplayBody(result.response, key)).body).json();
  };
  const pendingResult = serveClaim();
  // A server that disconnects will retry, so the result must still be stored.
  request.background.waitUntil(pendingResult.catch(() => {}));
  return pendingResult;
}
