/** Finds a `_method` field in a form body, which Rails, Laravel and others treat as the method. */
import { concatChunks } from "../../http/bodies.ts";
import type { Failure } from "../../http/failure.ts";
import type { RouteMatches } from "../../policy/router.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import { decompressPrefix } from "../proxy/encodings.ts";
import { LateMethodGuard } from "./late-method-guard.ts";
import { findMethodParameters, METHOD_PARAMETER } from "./route-matches.ts";

interface RoutedRequest {
  context: GatewayRequest;
  routeMatches: RouteMatches;
  failure: Failure | undefined;
}

/** How much of a form is searched, both before and after decompression. */
const MAX_FORM_BYTES = 64 * 1024;

const FORM_TYPE = /^\s*(?:application\/x-www-form-urlencoded|multipart\/|$)/i;
const MULTIPART_TYPE = /^\s*multipart\//i;
const CONTENT_DISPOSITION = /^content-disposition:.*(?:\r?\n[ \t].*)*/gim;
const FIELD_NAME = /[:;\s]name\s*=\s*(?:"([^"]*)"|'([^']*)'|([^;\s]*))/gi;

/** A sentinel that no endpoint has. It represents every method that the policy does not list. */
const UNLISTED_METHOD = "";

/** Whether the request is a form whose `_method` could select another endpoint. */
export function mayOverrideMethod({ context, routeMatches, failure }: RoutedRequest): boolean {
  if (context.method !== "POST" || failure) return false;
  const router = context.isolate.configCache.getLatestPolicy()?.router;
  // Rack parses a POST with no Content-Type as a form.
  if (!router?.hasMethods || !FORM_TYPE.test(context.headers.get("Content-Type") ?? ""))
    return false;
  return [...router.methods, UNLISTED_METHOD].some((method) =>
    router.matchRequest(method, context.path).some((endpoint) => !routeMatches.includes(endpoint)),
  );
}

function isMethodPart(partHeaders: string): boolean {
  return (partHeaders.match(CONTENT_DISPOSITION) ?? []).some((disposition) =>
    disposition
      .matchAll(FIELD_NAME)
      .some((groups) => METHOD_PARAMETER.test(groups.slice(1).join("").replaceAll("\\", ""))),
  );
}

/** Does not use the boundary, since parsers disagree on how to read it from Content-Type. */
function findMethodParts(body: string): string[] {
  const blocks = body.split(/\r?\n\r?\n/);
  return blocks.flatMap((block, index) =>
    isMethodPart(block) ? (blocks[index + 1]?.split("\n", 1) ?? []) : [],
  );
}

/**
 * Returns the values of `_method` in the first MAX_FORM_BYTES, and guards the remainder. The body is
 * not consumed.
 */
export async function readFormMethods({
  context: { upload, headers, settings },
}: RoutedRequest): Promise<string[]> {
  if (!upload) return [];
  const encoding = headers.get("Content-Encoding");
  const received = await upload.peekPrefix(MAX_FORM_BYTES + 1);
  const chunks = encoding ? await decompressPrefix(received, encoding, MAX_FORM_BYTES) : received;
  // Latin-1 makes an index in the text a byte offset.
  const prefix = new TextDecoder("latin1").decode(concatChunks(chunks).subarray(0, MAX_FORM_BYTES));
  const isMultipart = MULTIPART_TYPE.test(headers.get("Content-Type") ?? "");
  if (upload.isIncomplete && !encoding && !settings.observeOnly)
    upload.addObserver(new LateMethodGuard(prefix, isMultipart));
  return isMultipart ? findMethodParts(prefix) : findMethodParameters(prefix);
}
