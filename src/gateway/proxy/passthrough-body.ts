/** Detects how a response body ends, for a body that Weir forwards without reading it. */
import { createBodyPipe, getKnownBodyLength } from "../../http/pipes.ts";
import type { HeaderRecord, ResponseData } from "../../http/response-data.ts";
import type { AdmissionResult } from "../steps/admitted.ts";
import { logStreamEnd } from "../steps/log-request.ts";
import { deferOriginResult } from "../steps/record.ts";
import type { OriginRequest } from "./origin.ts";
import type { StreamOutcome } from "./response-body.ts";
import type { BodyPrefix } from "./short-body.ts";

const STREAM_TYPE_PATTERN = /event-?stream|ndjson|json-?(?:l|seq)\b/;

/**
 * Pipes `body` to the returned stream, with no JavaScript for each chunk. When it ends, records its
 * outcome in usage and in the request log, and calls `handleEnd`.
 */
export function pipeBody(
  request: AdmissionResult | OriginRequest,
  response: ResponseData,
  body: ReadableStream | BodyPrefix,
  handleEnd?: () => void,
): ReadableStream<Uint8Array> {
  const { context } = request;
  const { signal } = context.request;
  const { readable, writable } = createBodyPipe(getKnownBodyLength(response));
  const recordStreamEnd = deferOriginResult(request, response);
  const { promise: ended, resolve } = Promise.withResolvers<StreamOutcome>();
  // After a disconnect, the pipe cancels `body` but may never settle.
  signal.addEventListener("abort", () => resolve("disconnected"));
  body.pipeTo(writable, { signal }).then(
    () => resolve("completed"),
    // A client that aborts its upload also aborts the response.
    () => resolve(signal.aborted || context.upload?.abortError ? "disconnected" : "failed"),
  );
  context.background.waitUntil(
    ended.then((outcome) => {
      handleEnd?.();
      recordStreamEnd?.(outcome);
      logStreamEnd(context, outcome);
    }),
  );
  return readable;
}

/**
 * Returns a JavaScript-backed copy of `body`, which fails when `revocationSignal` aborts. Calls
 * `handleEnd` when `body` ends, fails or is cancelled.
 */
export function observeBody(
  body: ReadableStream<Uint8Array>,
  revocationSignal?: AbortSignal,
  handleEnd?: () => void,
) {
  const reader = body.getReader();
  const cancelSource = () => {
    handleEnd?.();
    return reader.cancel().catch(() => {});
  };
  revocationSignal?.addEventListener("abort", () => void cancelSource());
  return new ReadableStream<Uint8Array>({
    async pull(controller) {
      try {
        const { done, value } = await reader.read();
        revocationSignal?.throwIfAborted();
        if (!done) return controller.enqueue(value);
        handleEnd?.();
        controller.close();
      } catch (error) {
        void cancelSource();
        controller.error(error);
      }
    },
    cancel: cancelSource,
  });
}

/**
 * Whether `headers` describe a body that is generated incrementally. A compressed body is excluded,
 * because a pipe would decompress it and the runtime would compress it again.
 */
function isStreamed(headers: HeaderRecord): boolean {
  if (headers["content-length"] || headers["content-encoding"]) return false;
  const type = headers["content-type"] ?? "";
  if (STREAM_TYPE_PATTERN.test(type)) return true;
  return headers["transfer-encoding"] !== undefined && !type.includes("json");
}

/** Pipes the body of a streamed 2xx `response`, unless a previous step already tracks its end. */
export function trackPassthroughStream(admitted: AdmissionResult, response: ResponseData): void {
  const { body, status, headers, originDurationMs, sourceResponse } = response;
  if (originDurationMs === undefined || status >= 300 || !isStreamed(headers)) return;
  if (!(body instanceof ReadableStream) || admitted.context.method === "HEAD") return;
  // A handler may return an IdentityTransformStream, which the runtime cannot pipe to another.
  response.body = pipeBody(admitted, response, sourceResponse ? observeBody(body) : body);
}
