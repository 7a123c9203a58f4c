/** Every portal operation, keyed by the name shared by the client and the handlers. */
import type { Permission } from "./roles.ts";
import { defineRoute, type ParamNames } from "./routes.ts";

export const PORTAL_PAGE_PATH = "/_weir/portal";
export const PORTAL_BASE = `${PORTAL_PAGE_PATH}/v1`;

/** A session's `url` has its one-time code in the fragment, which browsers never send. */
export const PORTAL_LINK_FRAGMENT = "#link=";

/** Maps each session permission to the one that an admin token needs in order to grant it. */
export const PORTAL_PERMISSIONS = {
  "usage:read": "reports",
  "billing:read": "reports",
  "billing:write": "money",
  "keys:read": "read",
  "keys:create": "customers",
  "keys:write": "customers",
  "limits:request": "customers",
} as const satisfies Record<string, Permission>;

export type PortalPermission = keyof typeof PORTAL_PERMISSIONS;

/** `public` needs no token, `link` needs a one-time code, and `session` needs any session. */
export const PORTAL_ROUTES = {
  getBranding: defineRoute("GET", "/branding", "public", "Read the operator's branding"),
  exchangeLink: defineRoute("POST", "/session", "link", "Exchange a link's code for a token"),
  getSession: defineRoute("GET", "/session", "session", "Read the session and its organization"),
  endSession: defineRoute("DELETE", "/session", "session", "Sign out"),
  getOpenApi: defineRoute("GET", "/openapi.json", "session", "Describe this API"),

  getLimits: defineRoute("GET", "/limits", "usage:read", "Read limits and what is left"),
  getUsage: defineRoute("GET", "/usage", "usage:read", "Report usage"),
  listRequests: defineRoute("GET", "/requests", "usage:read", "List requests, newest first"),
  getRequest: defineRoute("GET", "/requests/{id}", "usage:read", "Explain a request"),

  getBalance: defineRoute("GET", "/balance", "billing:read", "Read the balance"),
  listLedger: defineRoute("GET", "/ledger", "billing:read", "List the ledger, newest first"),
  listStatements: defineRoute("GET", "/statements", "billing:read", "List statements"),
  setAutoRecharge: defineRoute("PUT", "/auto-recharge", "billing:write", "Set auto-recharge"),

  listKeys: defineRoute("GET", "/keys", "keys:read", "List or search keys"),
  getKey: defineRoute("GET", "/keys/{id}", "keys:read", "Read a key"),
  createKey: defineRoute("POST", "/keys", "keys:create", "Create a key"),
  patchKey: defineRoute("PATCH", "/keys/{id}", "keys:write", "Change a key's fields"),
  rotateKey: defineRoute("POST", "/keys/{id}/rotate", "keys:write", "Give a key a new secret"),
  revokeKey: defineRoute("DELETE", "/keys/{id}", "keys:write", "Revoke a key"),

  listLimitRequests: defineRoute("GET", "/limit-requests", "limits:request", "List limit requests"),
  createLimitRequest: defineRoute(
    "POST",
    "/limit-requests",
    "limits:request",
    "Request a higher limit",
  ),
};

export type PortalOperationName = keyof typeof PORTAL_ROUTES;

export type PortalParams<Name extends PortalOperationName> = Record<
  ParamNames<(typeof PORTAL_ROUTES)[Name]["path"]>,
  string
>;
