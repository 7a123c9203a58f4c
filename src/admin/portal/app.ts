/** The portal API: what a customer's session can read and change in its own organization. */
import { type Context, Hono } from "hono";
import type { Operation } from "../../api/operations.ts";
import { PORTAL_OPERATIONS } from "../../api/portal-operations.ts";
import { PORTAL_BASE, PORTAL_ROUTES, type PortalOperationName } from "../../api/portal-routes.ts";
import { PATH_PARAM } from "../../api/routes.ts";
import { type BindingsEnv, RequestContext } from "../../gateway/context.ts";
import { createPreflightResponse, setCorsHeaders } from "../../gateway/cors.ts";
import { WeirError } from "../../http/failure.ts";
import { createJsonResponse, type ResponseData } from "../../http/response-data.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { createPortalOpenApi } from "../openapi.ts";
import { parseOperationInput } from "../validate.ts";
import { authenticateSession } from "./authenticate.ts";
import { PortalContext, type PortalHandlers, type SessionOperationName } from "./context.ts";
import { createForbiddenError } from "./key-bounds.ts";
import { portalKeyHandlers } from "./keys.ts";
import { portalLimitRequestHandlers } from "./limit-requests.ts";
import { reportHandlers } from "./reports.ts";
import { sessionHandlers } from "./sessions.ts";
import { getUsage } from "./usage.ts";

const HANDLERS: PortalHandlers = {
  ...sessionHandlers,
  ...reportHandlers,
  ...portalKeyHandlers,
  ...portalLimitRequestHandlers,
  getUsage,
  getOpenApi: async (_, { context }) => createPortalOpenApi(context),
};

const MAX_BODY_BYTES = 65_536;

async function authorizeOperation(context: RequestContext, name: SessionOperationName) {
  const { method, permission } = PORTAL_ROUTES[name];
  const session = await authenticateSession(context, permission === "link" ? "link" : "token");
  if (permission !== "link" && permission !== "session") {
    if (!session.permissions.includes(permission))
      throw createForbiddenError(`This session lacks the permission "${permission}".`);
    // A suspended customer can still read what it owes, and why its requests are rejected.
    if (method !== "GET" && session.org_status === "suspended")
      throw new WeirError({ code: "org_suspended" });
  }
  return new PortalContext(context, session, name);
}

async function runOperation(
  name: PortalOperationName,
  context: RequestContext,
  c: Context<BindingsEnv>,
): Promise<ResponseData> {
  if (name === "getBranding") return createJsonResponse(context.settings.portalBranding);
  const portal = await authorizeOperation(context, name);
  const operation: Operation = { ...PORTAL_OPERATIONS[name], maxBytes: MAX_BODY_BYTES };
  const input = await parseOperationInput(operation, c.req.raw, c.req.query());
  // The cast is safe: the handler's input type is derived from the schemas applied above.
  const handler = HANDLERS[name] as (input: object, portal: PortalContext) => Promise<unknown>;
  const result = await handler({ ...c.req.param(), ...input }, portal);
  if (!operation.result) return { status: 204, headers: {}, body: null };
  // Parsing keeps only the schema's fields, so a new field of an admin resource is not exposed.
  const response = createJsonResponse(operation.result.parse(result) as object, operation.status);
  if (portal.isReplayed) response.headers["Idempotent-Replayed"] = "true";
  return response;
}

async function handlePortalRequest(
  c: Context<BindingsEnv>,
  handler: (context: RequestContext) => MaybeAsync<ResponseData>,
): Promise<Response> {
  const context = new RequestContext(c);
  return context.runHandler(
    () => handler(context),
    (response) => {
      setCorsHeaders(context, response.headers);
      return context.sendResponse(response);
    },
  );
}

export const portalApi = new Hono<BindingsEnv>().basePath(PORTAL_BASE);

for (const name of Object.keys(PORTAL_ROUTES) as PortalOperationName[]) {
  const { method, path } = PORTAL_ROUTES[name];
  portalApi.on(method, path.replace(PATH_PARAM, ":$1"), (c) =>
    handlePortalRequest(c, (context) => runOperation(name, context, c)),
  );
}

portalApi.notFound((c) =>
  handlePortalRequest(c, (context) => {
    const detail = `The portal API has no ${c.req.method} route at this path.`;
    return createPreflightResponse(context) ?? context.rejectRequest({ code: "not_found", detail });
  }),
);
