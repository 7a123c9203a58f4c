import * as z from "zod";
import type { Operation } from "../api/operations.ts";
import { readBodyWithLimit } from "../http/bodies.ts";
import { createValidationError, WeirError } from "../http/failure.ts";
import { BOUNDS } from "../policy/bounds.ts";
import { checkSchema } from "../policy/schema-issues.ts";
import { formatIssuePath, type ValidationIssue } from "../policy/validation.ts";

const MAX_REPORTED_ISSUES = 100;
const EMPTY_QUERY_SCHEMA = z.strictObject({});

/**
 * Reports the first of `issues` in `param` and the message, and lists all issues in the `mistakes`
 * field.
 */
export function createIssuesError(issues: ValidationIssue[]): WeirError {
  const [{ path, message }] = issues as [ValidationIssue];
  const { failure } = createValidationError(formatIssuePath(path) || "body", message);
  return new WeirError({ ...failure, extras: { mistakes: issues.slice(0, MAX_REPORTED_ISSUES) } });
}

export function assertNoIssues(issues: ValidationIssue[]): void {
  if (issues.length > 0) throw createIssuesError(issues);
}

export function parseInput<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
): z.output<Schema> {
  const result = checkSchema(schema, input);
  if ("value" in result) return result.value;
  throw createIssuesError(result.issues);
}

/**
 * Parses the body as JSON regardless of Content-Type, since `curl -d` sends a form type. An empty
 * body is `{}`.
 */
export async function readJson(request: Request, maxBytes: number): Promise<unknown> {
  const bytes = await readBodyWithLimit(request, maxBytes);
  if (!bytes) {
    const detail = `This request's body may be at most ${maxBytes} bytes.`;
    throw new WeirError({ code: "payload_too_large", detail });
  }
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: false }).decode(bytes);
    return text.trim() ? JSON.parse(text) : {};
  } catch (error) {
    throw createValidationError(
      "body",
      `is not valid JSON: ${error instanceof Error ? error.message : error}`,
    );
  }
}

export async function parseOperationInput(
  operation: Operation,
  request: Request,
  rawQuery: object,
) {
  const query = parseInput(operation.query ?? EMPTY_QUERY_SCHEMA, rawQuery);
  const body =
    operation.body &&
    parseInput(
      operation.body,
      await readJson(request, operation.maxBytes ?? BOUNDS.adminBodyBytes),
    );
  return { query, body };
}
