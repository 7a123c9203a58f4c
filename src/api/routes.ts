/** Every admin operation, keyed by the name shared by the client, the handlers and OpenAPI. */
import type { Permission } from "./roles.ts";

export const ADMIN_BASE = "/_weir/v1";

type Method = "GET" | "PUT" | "POST" | "PATCH" | "DELETE";

export function defineRoute<const Path extends string, const Access extends string>(
  method: Method,
  path: Path,
  permission: Access,
  summary: string,
) {
  return { method, path, permission, summary };
}

export const ROUTES = {
  listEndpoints: defineRoute("GET", "/endpoints", "read", "List endpoints"),
  getEndpoint: defineRoute("GET", "/endpoints/{id}", "read", "Read an endpoint"),
  putEndpoint: defineRoute("PUT", "/endpoints/{id}", "policy", "Create or replace an endpoint"),
  patchEndpoint: defineRoute("PATCH", "/endpoints/{id}", "policy", "Change an endpoint's fields"),
  deleteEndpoint: defineRoute("DELETE", "/endpoints/{id}", "policy", "Delete an unused endpoint"),

  listPlans: defineRoute("GET", "/plans", "read", "List plans"),
  getPlan: defineRoute("GET", "/plans/{id}", "read", "Read a plan"),
  putPlan: defineRoute("PUT", "/plans/{id}", "policy", "Create or replace a plan"),
  patchPlan: defineRoute("PATCH", "/plans/{id}", "policy", "Change a plan's limits or prices"),
  deletePlan: defineRoute("DELETE", "/plans/{id}", "policy", "Delete an unused plan"),

  listOrigins: defineRoute("GET", "/origins", "read", "List the origins that have a capacity"),
  getOrigin: defineRoute("GET", "/origins/{id}", "read", "Read an origin's capacity"),
  getOriginStatus: defineRoute(
    "GET",
    "/origins/{id}/status",
    "read",
    "Read an origin's current load",
  ),
  putOrigin: defineRoute("PUT", "/origins/{id}", "policy", "Set an origin's capacity"),
  deleteOrigin: defineRoute("DELETE", "/origins/{id}", "policy", "Remove an origin's capacity"),

  getPolicy: defineRoute("GET", "/policy", "read", "Export every endpoint and plan"),
  checkPolicy: defineRoute(
    "POST",
    "/policy/check",
    "read",
    "Show what applying a policy would change",
  ),
  applyPolicy: defineRoute("POST", "/policy", "policy", "Apply a policy, all or nothing"),

  listOrgs: defineRoute("GET", "/orgs", "read", "List or search organizations"),
  searchOrgs: defineRoute(
    "POST",
    "/search",
    "read",
    "Find organizations by name, id or a key's secret",
  ),
  getOrg: defineRoute("GET", "/orgs/{id}", "read", "Read an organization"),
  putOrg: defineRoute("PUT", "/orgs/{id}", "customers", "Create or replace an organization"),
  patchOrg: defineRoute("PATCH", "/orgs/{id}", "customers", "Change an organization's fields"),
  deleteOrg: defineRoute(
    "DELETE",
    "/orgs/{id}",
    "delete",
    "Delete an organization with no keys or ledger",
  ),

  eraseOrg: defineRoute(
    "POST",
    "/orgs/{id}/erase",
    "delete",
    "Erase an organization, and keep its amounts",
  ),

  listKeys: defineRoute("GET", "/keys", "read", "List or search keys"),
  listOrgKeys: defineRoute("GET", "/orgs/{id}/keys", "read", "List an organization's keys"),
  createKey: defineRoute(
    "POST",
    "/orgs/{id}/keys",
    "customers",
    "Create a key, or register an existing one",
  ),
  getKey: defineRoute("GET", "/keys/{id}", "read", "Read a key"),
  patchKey: defineRoute("PATCH", "/keys/{id}", "customers", "Change a key's fields"),
  rotateKey: defineRoute("POST", "/keys/{id}/rotate", "customers", "Give a key a new secret"),
  revokeKey: defineRoute("DELETE", "/keys/{id}", "customers", "Revoke a key"),

  createPortalSession: defineRoute(
    "POST",
    "/orgs/{id}/portal-sessions",
    "customers",
    "Create a customer portal session",
  ),
  listLimitRequests: defineRoute(
    "GET",
    "/limit-requests",
    "read",
    "List requests for a higher limit, newest first",
  ),
  patchLimitRequest: defineRoute(
    "PATCH",
    "/limit-requests/{id}",
    "overrides",
    "Set a limit request's status",
  ),

  checkImport: defineRoute("POST", "/import/check", "customers", "Check customers for import"),
  importCustomers: defineRoute("POST", "/import", "customers", "Import customers and their keys"),

  getCounters: defineRoute("GET", "/orgs/{id}/counters", "reports", "Read live counters"),
  resetCounters: defineRoute("POST", "/orgs/{id}/counters/reset", "overrides", "Reset counters"),
  liftOrg: defineRoute(
    "POST",
    "/orgs/{id}/lift",
    "overrides",
    "Raise limits to admit a sustained rate",
  ),
  getUsage: defineRoute("GET", "/usage", "reports", "Report usage"),
  listRequests: defineRoute("GET", "/requests", "reports", "List logged requests, newest first"),
  getRequest: defineRoute("GET", "/requests/{id}", "reports", "Explain a request by its id"),
  getMetrics: defineRoute("GET", "/metrics", "reports", "Read metrics in Prometheus's text format"),
  getWatchlist: defineRoute(
    "GET",
    "/watchlist",
    "reports",
    "List organizations near a limit or with a low balance",
  ),

  addCredit: defineRoute("POST", "/orgs/{id}/credits", "money", "Add a credit or an adjustment"),
  listAccounts: defineRoute(
    "GET",
    "/accounts",
    "reports",
    "List the organizations that may have a ledger",
  ),
  getBalance: defineRoute("GET", "/orgs/{id}/balance", "reports", "Read the balance"),
  listLedger: defineRoute("GET", "/orgs/{id}/ledger", "reports", "List the ledger, newest first"),
  listStatements: defineRoute(
    "GET",
    "/orgs/{id}/statements",
    "reports",
    "List statements, newest first",
  ),
  getBillingPeriod: defineRoute(
    "GET",
    "/orgs/{id}/billing-period",
    "reports",
    "Read when the billing month ends",
  ),
  listHolds: defineRoute("GET", "/orgs/{id}/holds", "reports", "List open holds"),
  settleHold: defineRoute(
    "POST",
    "/orgs/{id}/holds/{hold}/settle",
    "settle",
    "Settle or release a hold",
  ),

  check: defineRoute("POST", "/check", "check", "Decide on a request without proxying it"),
  completeCheck: defineRoute("POST", "/check/complete", "check", "End a check's reservation"),

  getBackupLayout: defineRoute("GET", "/backup/layout", "backup", "List the sections of a backup"),
  readBackup: defineRoute("GET", "/backup", "backup", "Read a page of a backup"),
  restoreBackup: defineRoute(
    "POST",
    "/restore",
    "backup",
    "Write a page of a backup into an empty gateway",
  ),

  whoami: defineRoute("GET", "/whoami", "none", "Show the calling token's role"),
  listTokens: defineRoute("GET", "/tokens", "tokens", "List admin tokens"),
  getToken: defineRoute("GET", "/tokens/{id}", "tokens", "Read an admin token"),
  createToken: defineRoute("POST", "/tokens", "tokens", "Create an admin token"),
  patchToken: defineRoute(
    "PATCH",
    "/tokens/{id}",
    "tokens",
    "Rename an admin token or change its role",
  ),
  revokeToken: defineRoute("DELETE", "/tokens/{id}", "tokens", "Revoke an admin token"),
  listAudit: defineRoute("GET", "/audit", "reports", "List changes, newest first"),
  getOpenApi: defineRoute("GET", "/openapi.json", "none", "Describe this API"),
} satisfies Record<string, { permission: Permission }>;

export type OperationName = keyof typeof ROUTES;

/** The read operations of versioned resources. */
const READ_OPERATIONS = [
  "getEndpoint",
  "getPlan",
  "getOrigin",
  "getPolicy",
  "getOrg",
  "getKey",
  "getToken",
] as const;

/**
 * Returns the read operation for the resource that operation `name` targets, if that resource is
 * versioned.
 */
export function findReadOperation(name: OperationName) {
  const path = ROUTES[name].path.replace(/\/(?:lift|rotate)$/, "");
  return READ_OPERATIONS.find((readOperation) => ROUTES[readOperation].path === path);
}

export type ParamNames<Path> = Path extends `${string}{${infer Name}}${infer Rest}`
  ? Name | ParamNames<Rest>
  : never;

export type Params<Name extends OperationName> = Record<
  ParamNames<(typeof ROUTES)[Name]["path"]>,
  string
>;

export const PATH_PARAM = /\{(\w+)\}/g;
