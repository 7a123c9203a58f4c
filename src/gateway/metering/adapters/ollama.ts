/** Ollama's native chat, generate and embed routes. */
import { createProjection } from "../json-projector.ts";
import { ZERO_COUNTS } from "../usage-record.ts";
import type { Adapter } from "./adapter.ts";
import { coerceCount } from "./report-fields.ts";
import { readObject, readOutputCap, readString } from "./request-fields.ts";

export const ollama: Adapter = {
  requestProjection: {
    ...createProjection("model", "think"),
    options: { num_predict: true },
  },
  parseRequest: ({ body }) => ({
    model: readString(body, "model"),
    outputCap: readOutputCap(readObject(body, "options"), "num_predict"),
    hasHiddenUsage: Boolean(body.think),
  }),

  responseProjection: createProjection(
    "prompt_eval_count",
    "prompt_eval_cached_count",
    "eval_count",
  ),
  outputFields: new Set(["response", "content", "thinking"]),
  framing: "ndjson",

  findReport: ({ prompt_eval_count, prompt_eval_cached_count, eval_count }) =>
    prompt_eval_count || eval_count
      ? { prompt_eval_count, prompt_eval_cached_count, eval_count }
      : undefined,
  toRecord: (report) => ({
    counts: {
      ...ZERO_COUNTS,
      input: coerceCount(report.prompt_eval_count),
      cachedInput: coerceCount(report.prompt_eval_cached_count),
      output: coerceCount(report.eval_count),
    },
  }),

  formatStreamError: ({ message }) => `${JSON.stringify({ error: message })}\n`,
};
