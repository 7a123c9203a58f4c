/**
 * Any other JSON route of the `openai` meter: embeddings, images, or a model behind a custom path.
 * The API is detected from the body, since the route does not identify it.
 */
import type { Adapter } from "./adapter.ts";
import { openAiChat } from "./openai-chat.ts";
import { openAiResponses } from "./openai-responses.ts";
import { USAGE_PROJECTION } from "./openai-usage.ts";
import { findObject } from "./report-fields.ts";
import { readBoolean, readOutputCap } from "./request-fields.ts";

export const openAiGeneric: Adapter = {
  ...openAiResponses,
  requestProjection: { ...openAiResponses.requestProjection, ...openAiChat.requestProjection },

  parseRequest(source) {
    const { body } = source;
    if ("messages" in body)
      return {
        ...openAiChat.parseRequest(source),
        isBackground: readBoolean(body, "background"),
      };
    // The Responses API rejects `stream_options.include_usage`. The Images API has a `background`
    // that is a string, and a `prompt` that is not stored context.
    const { background, prompt, ...imageOptions } = body;
    const isImageRequest = typeof prompt === "string";
    return {
      ...openAiChat.parseRequest(source),
      ...openAiResponses.parseRequest(isImageRequest ? { ...source, body: imageOptions } : source),
      outputCap: readOutputCap(body, "max_tokens", "max_completion_tokens", "max_output_tokens"),
      needsIncludeUsage: false,
    };
  },

  responseProjection: {
    ...openAiChat.responseProjection,
    ...openAiResponses.responseProjection,
    meta: USAGE_PROJECTION,
  },
  findReport: (document) =>
    openAiResponses.findReport(document) ??
    openAiChat.findReport(document) ??
    findObject(findObject(document.meta)?.billed_units),
  isFinalReport: (document) =>
    Boolean(openAiChat.isFinalReport?.(document) && openAiResponses.isFinalReport?.(document)),
};
