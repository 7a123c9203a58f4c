/** Runs an application's `classify` on a bounded copy of the request's body. */
import type { Context } from "hono";
import { concatChunks } from "../http/bodies.ts";
import { createConfigError, WeirError } from "../http/failure.ts";
import { BOUNDS } from "../policy/bounds.ts";
import type { Classification, GatewayRequest } from "./gateway-request.ts";
import { decompressPrefix } from "./proxy/encodings.ts";

export type Classifier = (
  c: Context,
) => Classification | undefined | Promise<Classification | undefined>;

/** The limit on the body that `classify` reads, both before and after decompression. */
const MAX_BODY_BYTES = 1024 * 1024;

function concatWithinLimit(chunks: Uint8Array[]): Uint8Array {
  if (chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0) <= MAX_BODY_BYTES)
    return concatChunks(chunks);
  const detail = `The request body must be at most ${MAX_BODY_BYTES} bytes.`;
  throw new WeirError({ code: "payload_too_large", detail });
}

/** Returns the decompressed body, without consuming it. */
async function copyBody({ upload, headers }: GatewayRequest): Promise<Uint8Array> {
  const body = concatWithinLimit((await upload?.peekPrefix(MAX_BODY_BYTES + 1)) ?? []);
  const encoding = headers.get("Content-Encoding");
  if (!encoding) return body;
  return concatWithinLimit(await decompressPrefix([body], encoding, MAX_BODY_BYTES + 1));
}

function validateClassification({ endpoint, cost, user }: Classification): Classification {
  if (cost !== undefined && !(Number.isInteger(cost) && cost >= 0))
    throw createConfigError(`classify: cost must be a non-negative integer, got ${cost}.`);
  for (const [name, value] of Object.entries({ endpoint, user })) {
    if (value !== undefined && typeof value !== "string")
      throw createConfigError(`classify: ${name} must be a string, got ${typeof value}.`);
  }
  if (cost !== undefined && cost > BOUNDS.cost) {
    const detail = `This request's cost may be at most ${BOUNDS.cost}, got ${cost}.`;
    throw new WeirError({ code: "validation_error", detail });
  }
  return { endpoint, cost, user };
}

/**
 * The body is read only if `classify` reads it. A read error rejects the request even if `classify`
 * catches it, so that a client cannot bypass pricing with an oversized body.
 */
export async function runClassifier(
  classify: Classifier,
  c: Context,
  context: GatewayRequest,
): Promise<Classification | undefined> {
  const { raw, bodyCache } = c.req;
  let bodyCopy: Promise<Uint8Array> | undefined;
  if (raw.body && context.method !== "GET" && context.method !== "HEAD") {
    const enqueueBodyCopy = async (controller: ReadableStreamDefaultController) => {
      bodyCopy = copyBody(context);
      controller.enqueue(await bodyCopy);
      controller.close();
    };
    const { url, method, headers, cf } = raw;
    const body = new ReadableStream({ pull: enqueueBodyCopy }, { highWaterMark: 0 });
    c.req.raw = new Request(url, { method, headers, cf, body });
    c.req.bodyCache = {};
  }
  try {
    const classification = await classify(c);
    return classification && validateClassification(classification);
  } finally {
    c.req.raw = raw;
    c.req.bodyCache = bodyCache;
    await bodyCopy;
  }
}
