/** Generates the OpenAPI documents of the admin API and the portal API from their schemas. */
import { OpenApiGeneratorV31, type RouteConfig } from "@asteasolutions/zod-to-openapi";
import * as z from "zod";
import { OPERATIONS, type Operation } from "../api/operations.ts";
import { PORTAL_OPERATIONS } from "../api/portal-operations.ts";
import { PORTAL_BASE, PORTAL_ROUTES, type PortalOperationName } from "../api/portal-routes.ts";
import { hasPermission, TOKEN_ROLES } from "../api/roles.ts";
import {
  ADMIN_BASE,
  findReadOperation,
  type OperationName,
  PATH_PARAM,
  ROUTES,
} from "../api/routes.ts";
import type { RequestContext } from "../gateway/context.ts";
import { ERROR_CODES } from "../http/catalogue.ts";

const commonErrorFields = { code: z.enum(ERROR_CODES), request_id: z.string() };

const ERROR_CONTENT = {
  problem: {
    "application/problem+json": {
      schema: z
        .looseObject({
          type: z.string(),
          title: z.string(),
          status: z.int(),
          detail: z.string(),
          ...commonErrorFields,
        })
        .meta({ id: "Problem" }),
    },
  },
  envelope: {
    "application/json": {
      schema: z
        .object({
          error: z.looseObject({
            message: z.string(),
            param: z.string().nullable(),
            doc_url: z.string(),
            ...commonErrorFields,
          }),
        })
        .meta({ id: "ErrorEnvelope" }),
    },
  },
};

const PRECONDITION_HEADERS = z.object({
  "If-Match": z
    .string()
    .optional()
    .describe("The ETag that was read. If it has changed, the response is 412."),
  "If-None-Match": z
    .string()
    .optional()
    .describe("With `*`, the response is 412 if the resource exists."),
});

const IDEMPOTENCY_HEADERS = z.object({
  "Idempotency-Key": z
    .string()
    .optional()
    .describe(
      "For 24 hours, a retry with the same token and body returns the same key and secret.",
    ),
});

const getIdempotencyHeaders = (operationName: string) =>
  operationName === "createKey" ? IDEMPOTENCY_HEADERS : undefined;

const createContentSpec = (schema: z.ZodType, type = "application/json") => ({
  content: { [type]: { schema } },
});

interface DocumentedRoute {
  name: string;
  route: { method: string; path: string; summary: string };
  operation: Operation;
  description: string;
  headers: z.ZodObject | undefined;
  isPublic?: boolean;
}

function toRouteConfig(
  { name, route, operation, description, headers, isPublic }: DocumentedRoute,
  context: RequestContext,
): RouteConfig {
  const { method, path, summary } = route;
  const { query, body, result, status = 200, contentType } = operation;
  const params = [...path.matchAll(PATH_PARAM)].map(([, param]) => [param, z.string()]);
  return {
    operationId: name,
    method: method.toLowerCase() as RouteConfig["method"],
    path,
    summary,
    description,
    ...(isPublic && { security: [] }),
    request: {
      params: z.object(Object.fromEntries(params)),
      ...(headers && { headers }),
      ...(query && { query }),
      ...(body && { body: { required: !body.safeParse({}).success, ...createContentSpec(body) } }),
    },
    responses: {
      [result ? status : 204]: {
        description: "Success.",
        ...(result && createContentSpec(result, contentType)),
      },
      default: { description: "An error.", content: ERROR_CONTENT[context.settings.errorFormat] },
    },
  };
}

function createDocument(
  context: RequestContext,
  api: "admin" | "portal",
  basePath: string,
  routes: DocumentedRoute[],
) {
  const schemeName = `${api}Token`;
  const document = new OpenApiGeneratorV31([
    ...routes.map((route) => ({ type: "route" as const, route: toRouteConfig(route, context) })),
    {
      type: "component",
      componentType: "securitySchemes",
      name: schemeName,
      component: { type: "http", scheme: "bearer" },
    },
  ]).generateDocument({
    openapi: "3.1.0",
    info: { title: `Weir ${api} API`, version: "1" },
    servers: [{ url: context.gatewayOrigin + basePath }],
    security: [{ [schemeName]: [] }],
  });
  return { ...document };
}

export function createAdminOpenApi(context: RequestContext) {
  const routes = (Object.keys(ROUTES) as OperationName[]).map((name): DocumentedRoute => {
    const route = ROUTES[name];
    const roles = TOKEN_ROLES.filter((role) => hasPermission(role, route.permission));
    const isConditional = route.method !== "GET" && findReadOperation(name);
    return {
      name,
      route,
      operation: OPERATIONS[name],
      description: `Roles: ${roles.join(", ")}.`,
      headers: isConditional ? PRECONDITION_HEADERS : getIdempotencyHeaders(name),
    };
  });
  return createDocument(context, "admin", ADMIN_BASE, routes);
}

const PORTAL_ACCESS_DESCRIPTIONS: Record<string, string> = {
  public: "Needs no token.",
  link: "The bearer token is the one-time code of a session's link.",
  session: "Needs no permission.",
};

export function createPortalOpenApi(context: RequestContext) {
  const names = Object.keys(PORTAL_ROUTES) as PortalOperationName[];
  const routes = names.map((name): DocumentedRoute => {
    const route = PORTAL_ROUTES[name];
    const { permission } = route;
    return {
      name,
      route,
      operation: PORTAL_OPERATIONS[name],
      description: PORTAL_ACCESS_DESCRIPTIONS[permission] ?? `Permission: ${permission}.`,
      headers: getIdempotencyHeaders(name),
      isPublic: permission === "public",
    };
  });
  return createDocument(context, "portal", PORTAL_BASE, routes);
}
