/** `/forward-auth`: decides on a request that a reverse proxy describes in headers. */
import { isIpAddress } from "../../http/address.ts";
import { createConfigError, createValidationError } from "../../http/failure.ts";
import type { ResponseData } from "../../http/response-data.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import type { RequestContext } from "../context.ts";
import { handleRequest } from "../pipeline.ts";
import type { Transport } from "../transport.ts";
import { DelegatedRequest, needsCompletion } from "./delegated-request.ts";

const FORWARD_AUTH_TRANSPORT: Transport = {
  validateOrigin(identified) {
    if (!needsCompletion(identified)) return;
    throw createConfigError(
      "/forward-auth cannot enforce a meter or a concurrency limit. Use /check with `reserve`.",
    );
  },
  // Every identity header is sent, even if empty, so that the reverse proxy overwrites forged
  // values.
  callOrigin: async ({ caller, plan }) => ({
    status: 200,
    headers: {
      "Weir-Org-Id": caller?.orgId ?? "",
      "Weir-Key-Id": caller?.keyId ?? "",
      "Weir-Plan": plan?.id ?? "",
      "Weir-Metadata": caller?.metadataHeader || "",
    },
    body: null,
  }),
};

/**
 * Only the last `X-Forwarded-For` entry is from the reverse proxy. The caller can forge the others.
 */
function parseForwardedAddress(headers: Headers): string | undefined {
  const addresses = headers.get("X-Forwarded-For")?.split(/\s*,\s*/);
  if (!addresses) return undefined;
  // Cloudflare may append the address of the reverse proxy itself.
  if (addresses.length > 1 && addresses.at(-1) === headers.get("CF-Connecting-IP")) addresses.pop();
  const address = addresses.at(-1) ?? "";
  if (isIpAddress(address)) return address;
  throw createValidationError("X-Forwarded-For", `must end with an IP address, got "${address}"`);
}

export function handleForwardAuth(context: RequestContext): MaybeAsync<ResponseData> {
  const method = context.headers.get("X-Forwarded-Method");
  const target = context.headers.get("X-Forwarded-Uri");
  if (!method) throw createValidationError("X-Forwarded-Method", "is required");
  if (!target?.startsWith("/")) throw createValidationError("X-Forwarded-Uri", "must start with /");
  const address = parseForwardedAddress(context.headers);
  const headers = new Headers(context.headers);
  headers.delete("CF-Worker");
  if (address) headers.set("CF-Connecting-IP", address);
  else headers.delete("CF-Connecting-IP");
  const request = new DelegatedRequest(context, { method, target, headers });
  return handleRequest(request, FORWARD_AUTH_TRANSPORT);
}

const escapeNonAscii = (json: string) =>
  json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/**
 * nginx's `auth_request` discards the body, and every error status but 401 and 403. With
 * `Weir-Rejection-Format: headers`, a rejection is a 403 with its status and body in headers.
 */
export function formatRejection({ headers }: RequestContext, response: ResponseData): ResponseData {
  if (!response.failure || headers.get("Weir-Rejection-Format") !== "headers") return response;
  response.headers["Weir-Rejection-Status"] = String(response.status);
  response.headers["Weir-Rejection-Body"] = escapeNonAscii(String(response.body));
  return { ...response, status: 403 };
}
