/** Closes an open WebSocket once its caller's credential would no longer be accepted. */
import { decodeJwt } from "jose";
import type { Caller } from "../../database/caller.ts";
import { ERROR_CATALOGUE } from "../../http/catalogue.ts";
import type { Failure } from "../../http/failure.ts";
import { relayWebSocket } from "../../http/websocket.ts";
import { authorizeRequest } from "../steps/authorize.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";
import {
  createAuthentication,
  createUnauthorizedFailure,
  validateOrgStatus,
} from "./authentication.ts";

/** Two intervals, the cache's 4 s lifetime and a 3 s lookup timeout must total under 30 s. */
const CHECK_INTERVAL_MS = 10_000;
/** A caller can cause its own lookups to fail, so a socket that cannot be revalidated is closed. */
const MAX_FAILED_CHECKS = 2;

const POLICY_VIOLATION = 1008;
const TRY_AGAIN_LATER = 1013;

/** Omits `plan` from the query, which would create an erased organization again. */
async function reloadCaller({ context, kind, credential }: IdentifiedRequest, { orgId }: Caller) {
  const { headers, background, isolate } = context;
  await isolate.configCache.getPolicy(background, Date.now());
  if (kind === "key")
    return isolate.configCache.findCallerByKey(credential?.tokens ?? [], headers, background);
  const query =
    kind === "jwt"
      ? { org: orgId, isKeyless: true }
      : { org: orgId, key: (await context.supplyIdentity?.())?.key };
  return isolate.configCache.findCallerByIdentity(query, headers, background);
}

/** The token's signature and `exp` claim were verified at the handshake. */
function isExpiredJwt({ kind, credential }: IdentifiedRequest): boolean {
  const token = kind === "jwt" && credential?.tokens.at(-1);
  return Boolean(token && Date.now() >= Number(decodeJwt(token).exp) * 1000);
}

/** Returns why the caller has lost access, if it has. Throws if that cannot be determined. */
async function revalidateCaller(
  identified: IdentifiedRequest,
  original: Caller,
): Promise<Failure | undefined> {
  const { context, kind = "key", credential, plan } = identified;
  if (isExpiredJwt(identified)) return createUnauthorizedFailure("The token has expired.");
  const caller = await reloadCaller(identified, original);
  if (!caller)
    return createUnauthorizedFailure("The API key or its organization no longer exists.");
  const suppliedScopes = (await context.supplyIdentity?.())?.scopes;
  const scopes = kind === "jwt" ? identified.scopes : (suppliedScopes ?? caller.scopes);
  return (
    createAuthentication(context, caller, { kind, credential, scopes }).failure ??
    validateOrgStatus(caller) ??
    (plan && authorizeRequest({ ...identified, scopes }, plan))
  );
}

/** A close reason holds at most 123 bytes, which the detail of a missing scope can exceed. */
function getCloseReason({ code, detail }: Failure): string {
  return (code === "unauthorized" && detail) || ERROR_CATALOGUE[code].title;
}

/** Returns the socket that `caller` receives instead of `originSocket`. */
export function relayWhileAuthorized(
  identified: IdentifiedRequest,
  caller: Caller,
  originSocket: WebSocket,
): WebSocket {
  const { clientSocket, closed, closeSockets: closeBoth } = relayWebSocket(originSocket);
  let isOpen = true;
  void closed.then(() => {
    isOpen = false;
  });
  const checkPeriodically = async () => {
    for (let failedCheckCount = 0; failedCheckCount < MAX_FAILED_CHECKS; ) {
      await scheduler.wait(CHECK_INTERVAL_MS);
      if (!isOpen) return;
      try {
        const failure = await revalidateCaller(identified, caller);
        if (failure) return closeBoth(POLICY_VIOLATION, getCloseReason(failure));
        failedCheckCount = 0;
      } catch (error) {
        identified.context.toFailure(error);
        failedCheckCount++;
      }
    }
    closeBoth(TRY_AGAIN_LATER, "The credential could not be revalidated.");
  };
  void checkPeriodically();
  return clientSocket;
}
