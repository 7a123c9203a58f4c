import type { Context } from "hono";
import { validateOptionNames } from "../api/option-names.ts";
import type { SuppliedIdentity } from "../database/supplied-caller.ts";
import { WeirError } from "../http/failure.ts";
import type { ResponseData } from "../http/response-data.ts";
import { type MaybeAsync, mapMaybeAsync } from "../runtime/maybe-async.ts";
import { type Classifier, runClassifier } from "./classifier.ts";
import { GatewayRequest } from "./gateway-request.ts";

export interface WeirOptions {
  /** Replaces API key and JWT authentication. Returning undefined results in a 401. */
  identify?(c: Context): SuppliedIdentity | undefined | Promise<SuppliedIdentity | undefined>;
  /** Chooses a request's endpoint, cost or end user. It may read the body, up to 1 MiB. */
  classify?: Classifier;
}

export type RequestHandler = (context: GatewayRequest) => MaybeAsync<ResponseData>;

type ResponseSender = (context: GatewayRequest, response: ResponseData) => Response;

const sendUnchanged: ResponseSender = (context, response) => context.sendResponse(response);

function runRequestHandler(
  context: GatewayRequest,
  handler: RequestHandler,
  sendResponse = sendUnchanged,
): MaybeAsync<Response> {
  return mapMaybeAsync(handler(context), (response) => sendResponse(context, response));
}

/**
 * Validates `options`, and returns a function that runs a handler with the `GatewayRequest` for a
 * context.
 */
export function createRequestRunner(options: WeirOptions) {
  validateOptionNames(options, ["identify", "classify"]);
  const { identify, classify } = options;
  if (!identify && !classify)
    return (c: Context, handler: RequestHandler, sendResponse = sendUnchanged) =>
      runRequestHandler(new GatewayRequest(c), handler, sendResponse);
  return async (c: Context, handler: RequestHandler, sendResponse = sendUnchanged) => {
    let appError: { cause: unknown } | undefined;
    const identifyCaller = async () => {
      try {
        return await identify?.(c);
      } catch (cause) {
        appError = { cause };
        return undefined;
      }
    };
    let identity: ReturnType<typeof identifyCaller> | undefined;
    const supplyIdentity = () => {
      identity ??= identifyCaller();
      return identity;
    };
    const handleClassifierError = (cause: unknown) => {
      if (context.settings.observeOnly) return void context.toFailure(cause);
      if (cause instanceof WeirError) throw cause;
      appError = { cause };
      throw new WeirError({ code: "validation_error" });
    };
    const context: GatewayRequest = new GatewayRequest(c, {
      supplyIdentity: identify && supplyIdentity,
      supplyClassification:
        classify && (() => runClassifier(classify, c, context).catch(handleClassifierError)),
    });
    const response = await handler(context);
    // Rethrow an error from `identify` or `classify`, so that the application's error handler receives it.
    if (appError && response.failure) throw appError.cause;
    return sendResponse(context, response);
  };
}
