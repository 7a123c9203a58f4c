import { type Context, type Handler, Hono } from "hono";
import { PORTAL_BASE, PORTAL_PAGE_PATH } from "../../api/portal-routes.ts";
import { ADMIN_BASE } from "../../api/routes.ts";
import type { ResponseData } from "../../http/response-data.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { type BindingsEnv, RequestContext } from "../context.ts";
import { createRequestRunner, type RequestHandler, type WeirOptions } from "../options.ts";
import { handleRequest } from "../pipeline.ts";
import { PROXY_TRANSPORT } from "../proxy/proxy.ts";
import { renderErrorPage } from "./error-pages.ts";
import { handleMeRequest } from "./me.ts";

/** The handlers from admin/, which gateway/ does not import. src/index.ts supplies them. */
export interface AdminHandlers {
  handleApiRequest(c: Context<BindingsEnv>): Promise<Response>;
  handlePortalApiRequest(c: Context<BindingsEnv>): Promise<Response>;
  handleHealthCheck(context: RequestContext, needsOrigin: boolean): MaybeAsync<ResponseData>;
  createPortalResponse(context: RequestContext): ResponseData;
  createConsoleResponse(context: RequestContext): ResponseData;
}

function createPageHandler(
  render: (context: RequestContext, params: Record<string, string>) => MaybeAsync<ResponseData>,
): Handler<BindingsEnv> {
  return (c) => {
    const context = new RequestContext(c);
    return context.produceResponse(() => render(context, c.req.param()));
  };
}

/** Creates the routes under /_weir. With `needsOrigin`, the health check includes the origin. */
export function createInternalRoutes(
  admin: AdminHandlers,
  options: WeirOptions,
  needsOrigin: boolean,
): Hono<BindingsEnv> {
  const runRequest = createRequestRunner(options);
  return new Hono<BindingsEnv>()
    .all(`${ADMIN_BASE}/*`, admin.handleApiRequest)
    .all(`${PORTAL_BASE}/*`, admin.handlePortalApiRequest)
    .on(["GET", "OPTIONS"], "/_weir/me", (c) => runRequest(c, handleMeRequest))
    .get(
      "/_weir/health",
      createPageHandler((context) => admin.handleHealthCheck(context, needsOrigin)),
    )
    .on(
      "GET",
      ["/_weir/console", "/_weir/console/"],
      createPageHandler(admin.createConsoleResponse),
    )
    .on(
      "GET",
      [PORTAL_PAGE_PATH, `${PORTAL_PAGE_PATH}/`],
      createPageHandler(admin.createPortalResponse),
    )
    .get(
      "/_weir/errors/:slug?",
      createPageHandler((_, { slug }) => renderErrorPage(slug)),
    )
    .all(
      "/_weir/*",
      createPageHandler((context) => context.rejectRequest({ code: "not_found" })),
    );
}

const handleProxyRequest: RequestHandler = (context) => handleRequest(context, PROXY_TRANSPORT);

export function createGatewayApp(admin: AdminHandlers, options: WeirOptions): Hono<BindingsEnv> {
  const runRequest = createRequestRunner(options);
  return createInternalRoutes(admin, options, true).all("*", (c) =>
    runRequest(c, handleProxyRequest),
  );
}
