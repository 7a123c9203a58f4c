import { type Context, Hono } from "hono";
import * as z from "zod";
import { OPERATIONS, type Operation } from "../api/operations.ts";
import {
  ADMIN_BASE,
  findReadOperation,
  type OperationName,
  PATH_PARAM,
  ROUTES,
} from "../api/routes.ts";
import { computeEtag } from "../api/version.ts";
import { type BindingsEnv, RequestContext } from "../gateway/context.ts";
import { createValidationError } from "../http/failure.ts";
import { createJsonResponse, createTextResponse } from "../http/response-data.ts";
import { id } from "../policy/schemas.ts";
import { accessHandlers } from "./access.ts";
import { authenticateAdmin } from "./authenticate.ts";
import { backupHandlers } from "./backup/handlers.ts";
import { billingHandlers } from "./billing.ts";
import { getOriginStatus } from "./capacity.ts";
import { AdminContext, type Handlers } from "./context.ts";
import {
  handleDecisionOperation,
  handleForwardAuthRoute,
  isDecisionOperation,
} from "./decisions.ts";
import { eraseOrg } from "./erase.ts";
import { importHandlers } from "./import.ts";
import { insightHandlers } from "./insight.ts";
import { keyHandlers } from "./keys.ts";
import { getMetrics } from "./metrics.ts";
import { createAdminOpenApi } from "./openapi.ts";
import { orgHandlers } from "./orgs.ts";
import { policyHandlers } from "./policy.ts";
import { limitRequestHandlers } from "./portal/limit-requests.ts";
import { createPortalSession } from "./portal/sessions.ts";
import { checkPreconditions, hasPreconditions } from "./preconditions.ts";
import { requestHandlers } from "./requests.ts";
import { searchOrgs } from "./search.ts";
import { usageHandlers } from "./usage.ts";
import { parseInput, parseOperationInput } from "./validate.ts";

const HANDLERS: Handlers = {
  ...policyHandlers,
  ...orgHandlers,
  ...keyHandlers,
  ...billingHandlers,
  ...importHandlers,
  ...insightHandlers,
  ...usageHandlers,
  ...requestHandlers,
  ...accessHandlers,
  ...backupHandlers,
  ...limitRequestHandlers,
  createPortalSession,
  eraseOrg,
  getMetrics,
  getOriginStatus,
  searchOrgs,
  getOpenApi: async (_, { context }) => createAdminOpenApi(context),
};

const NEW_ID_SCHEMA = z.object({ id });

function handleOperation(name: keyof Handlers, c: Context<BindingsEnv>) {
  const context = new RequestContext(c);
  return context.produceResponse(async () => {
    const { method, permission } = ROUTES[name];
    const operation: Operation = OPERATIONS[name];
    const admin = new AdminContext(context, await authenticateAdmin(context), name);
    admin.requirePermission(permission);
    const params = c.req.param();
    // For other methods, a malformed ID results in a 404.
    if (method === "PUT") parseInput(NEW_ID_SCHEMA, params);
    const { query, body } = await parseOperationInput(operation, c.req.raw, c.req.query());

    // The cast is safe: the handler's input type is derived from the schemas applied above.
    const runHandler = (operationName: keyof Handlers) =>
      (HANDLERS[operationName] as (input: object, admin: AdminContext) => Promise<object>)(
        { ...params, query, body },
        admin,
      );
    const readOperation = findReadOperation(name);
    if (method !== "GET" && hasPreconditions(c.req.raw.headers)) {
      if (!readOperation)
        throw createValidationError("If-Match", "and If-None-Match do not apply to this operation");
      await checkPreconditions(admin, () => runHandler(readOperation));
    }
    const result = await runHandler(name);
    if (!operation.result) return { status: 204, headers: {}, body: null };
    if (operation.contentType)
      return createTextResponse(String(result), 200, operation.contentType);
    const response = createJsonResponse(result, operation.status);
    if (readOperation && (readOperation === name || "id" in result))
      response.headers.ETag = computeEtag(result);
    if (admin.isReplayed) response.headers["Idempotent-Replayed"] = "true";
    return response;
  });
}

export const adminApi = new Hono<BindingsEnv>().basePath(ADMIN_BASE);

for (const name of Object.keys(ROUTES) as OperationName[]) {
  const { method, path } = ROUTES[name];
  adminApi.on(method, path.replace(PATH_PARAM, ":$1"), (c) =>
    isDecisionOperation(name) ? handleDecisionOperation(name, c) : handleOperation(name, c),
  );
}

// Some reverse proxies use the caller's method.
adminApi.all("/forward-auth", handleForwardAuthRoute);

adminApi.notFound((c) => {
  const context = new RequestContext(c);
  return context.produceResponse(async () => {
    await authenticateAdmin(context);
    const detail = `The admin API has no ${c.req.method} route at this path. See ${ADMIN_BASE}/openapi.json.`;
    return context.rejectRequest({ code: "not_found", detail });
  });
});
