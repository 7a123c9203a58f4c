/** Middleware for Node servers. The types are structural, so neither framework is a dependency. */
import {
  createRequestChecker,
  type MiddlewareOptions,
  type ServerRequest,
  type ServerResponse,
} from "./request-checker.ts";

interface ExpressResponse extends ServerResponse {
  setHeader(name: string, value: string): unknown;
  end(body?: string): unknown;
}

interface FastifyReply {
  raw: ServerResponse;
  headers(values: Record<string, string>): unknown;
  code(status: number): unknown;
  send(body?: unknown): unknown;
}

/** Both frameworks would continue to the handler on a falsy error. */
const toError = (cause: unknown) =>
  cause instanceof Error
    ? cause
    : new Error("getKey or classify threw a value that is not an Error.", { cause });

/** For `app.use`. An error from `getKey` or `classify` goes to the app's error handler. */
export function createExpressMiddleware<Request extends ServerRequest = ServerRequest>(
  options: MiddlewareOptions<Request>,
) {
  const checkRequest = createRequestChecker(options);
  return (request: Request, response: ExpressResponse, next: (error?: unknown) => void): void => {
    checkRequest(request, response)
      .then(({ allowed, status, headers, body }) => {
        for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
        if (allowed) return next();
        response.statusCode = status;
        response.end(body ? JSON.stringify(body) : undefined);
      })
      .catch((cause: unknown) => next(toError(cause)));
  };
}

/** For `app.addHook("onRequest", hook)`, or `"preHandler"` if `classify` reads the body. */
export function createFastifyHook<Request extends ServerRequest = ServerRequest>(
  options: MiddlewareOptions<Request>,
) {
  const checkRequest = createRequestChecker(options);
  // With a callback, the handler runs only if `done` is called, also after a disconnect.
  return (request: Request, reply: FastifyReply, done: (error?: Error) => void): void => {
    checkRequest(request, reply.raw)
      .then(({ allowed, status, headers, body }) => {
        reply.headers(headers);
        if (allowed) return done();
        reply.code(status);
        // Fastify would add a charset to the content type of a string.
        reply.send(body ? new TextEncoder().encode(JSON.stringify(body)) : undefined);
      })
      .catch((cause: unknown) => done(toError(cause)));
  };
}
