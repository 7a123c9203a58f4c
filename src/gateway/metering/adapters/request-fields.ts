/** Strict accessors for requests: a value that the origin might coerce is rejected with a 422. */
import { createValidationError } from "../../../http/failure.ts";
import { BOUNDS } from "../../../policy/bounds.ts";
import { splitNormalizedSegments, splitResolvedSegments } from "../../../policy/paths.ts";
import { isObject, type JsonObject, MAX_STRING_LENGTH } from "../json-projector.ts";
import type { RequestedOption } from "./adapter.ts";
import { coerceObjects } from "./report-fields.ts";

export function readBoolean(body: JsonObject, field: string): boolean {
  const value = body[field] ?? false;
  if (typeof value === "boolean") return value;
  throw createValidationError(field, `must be true or false, got ${JSON.stringify(value)}`);
}

export function readObject(body: JsonObject, field: string): JsonObject {
  const value = body[field] ?? {};
  if (isObject(value)) return value;
  throw createValidationError(field, `must be an object, got ${JSON.stringify(value)}`);
}

export function readString(body: JsonObject, field: string): string | undefined {
  const value = body[field] ?? undefined;
  if (value === undefined || (typeof value === "string" && value.length < MAX_STRING_LENGTH))
    return value;
  throw createValidationError(
    field,
    `must be a string shorter than ${MAX_STRING_LENGTH} characters`,
  );
}

/** `label` is the field's name in error messages. */
export function readOption(body: JsonObject, field: string, label = field) {
  const value = readString(body, field);
  return value ? { field: label, value } : undefined;
}

export function readHeaderOption(headers: Headers, field: string) {
  const value = headers.get(field);
  return value ? { field, value } : undefined;
}

function readInteger(body: JsonObject, field: string): number {
  const value = body[field] ?? 0;
  if (typeof value === "number" && Number.isInteger(value)) return Math.min(BOUNDS.limit, value);
  throw createValidationError(field, `must be an integer, got ${JSON.stringify(value)}`);
}

/** Returns the largest cap in `fields`. Servers read 0 as unset and a negative value as no cap. */
export function readOutputCap(body: JsonObject, ...fields: string[]) {
  const caps: RequestedOption<number>[] = fields.map((field) => ({
    field,
    value: readInteger(body, field),
  }));
  if (caps.some(({ value }) => value < 0)) return undefined;
  const largestCap = caps.reduce((largest, cap) => (cap.value > largest.value ? cap : largest));
  return largestCap.value > 0 ? largestCap : undefined;
}

export function readChoiceCount(body: JsonObject, ...fields: string[]): number {
  const counts = fields.map((field) => {
    const count = readInteger(body, field);
    if (count < 0) throw createValidationError(field, `must be 0 or more, got ${count}`);
    return count;
  });
  return Math.max(1, ...counts);
}

/** `pattern` must be global, and capture the model. Each normalization of `path` must yield the same model. */
export function readModelFromPath(path: string, pattern: RegExp): string | undefined {
  const models = [splitNormalizedSegments(path), splitResolvedSegments(path)].flatMap((segments) =>
    [...segments.join("/").matchAll(pattern)].map(([, model]) => model),
  );
  if (new Set(models).size > 1)
    throw createValidationError("model", "must have exactly one value in the request path");
  return models[0];
}

export const hasAnyField = (body: JsonObject, fields: string[]) =>
  fields.some((field) => Boolean(body[field]));

/** Whether `tools` has an entry that the provider runs itself, such as web search. */
export const hasServerTool = (tools: unknown) =>
  coerceObjects(tools).some(({ type }) => type && type !== "function" && type !== "custom");

/** Whether a reasoning effort, or a thinking configuration's type, turns reasoning on. */
export const isReasoningEnabled = (setting: unknown) =>
  Boolean(setting) && setting !== "none" && setting !== "disabled";
