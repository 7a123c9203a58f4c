import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { OperationResult } from "../api/operations.ts";
import { hasPermission } from "../api/roles.ts";
import { type OperationName, ROUTES } from "../api/routes.ts";
import { WeirClient } from "../client/client.ts";
import { createAmountFormatter } from "./parts/currency.ts";
import { createSessionFetch } from "./session-fetch.ts";

export async function signIn(token: string, handleUnauthorized: () => void) {
  // The console shows a failure immediately, and the user decides whether to retry.
  const admin = new WeirClient({
    url: location.origin,
    token,
    fetch: createSessionFetch(handleUnauthorized),
    maxRetries: 0,
    timeoutMs: 120_000,
  });
  return createSession(admin, await admin.call("whoami", {}));
}

export function createSession(admin: WeirClient, actor: OperationResult<"whoami">) {
  return {
    admin,
    actor,
    /** Only controls which actions the UI shows. The gateway authorizes every request. */
    canPerform: (operation: OperationName) =>
      hasPermission(actor.role, ROUTES[operation].permission),
    formatAmount: createAmountFormatter(actor.currency),
  };
}

export type Session = Awaited<ReturnType<typeof signIn>>;

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("useSession must be called inside a SessionContext provider.");
  return session;
}
