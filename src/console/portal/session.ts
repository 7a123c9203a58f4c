import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { PortalSessionView } from "../../api/portal.ts";
import {
  PORTAL_LINK_FRAGMENT,
  PORTAL_ROUTES,
  type PortalOperationName,
} from "../../api/portal-routes.ts";
import { PortalClient } from "../../client/portal-client.ts";
import { createSessionFetch } from "../session-fetch.ts";

export const createPortalClient = (token: string, handleUnauthorized?: () => void) =>
  new PortalClient({ url: location.origin, token, fetch: createSessionFetch(handleUnauthorized) });

/** Returns the one-time code in the URL, if any, and removes it from the history entry. */
export function consumeLinkCode(): string | undefined {
  if (!location.hash.startsWith(PORTAL_LINK_FRAGMENT)) return undefined;
  const code = location.hash.slice(PORTAL_LINK_FRAGMENT.length);
  history.replaceState(null, "", location.pathname);
  return code;
}

export const createPortalSession = (client: PortalClient, view: PortalSessionView) => ({
  ...view,
  client,
  /** Only controls which actions the UI shows. The gateway authorizes every request. */
  canPerform(operation: PortalOperationName) {
    const { method, permission } = PORTAL_ROUTES[operation];
    const isGranted = view.permissions.some((granted) => granted === permission);
    return isGranted && (method === "GET" || view.org.status === "active");
  },
});

export type PortalSession = ReturnType<typeof createPortalSession>;

export const PortalSessionContext = createContext<PortalSession>(null as never);

export const usePortalSession = () => useContext(PortalSessionContext);
