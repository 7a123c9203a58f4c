/** Converts zod issues to Weir's validation messages. */
import type * as z from "zod";
import type { ValidationIssue } from "./validation.ts";

const TYPE_NAMES: Record<string, string> = {
  int: "an integer",
  array: "a list",
  object: "an object",
  record: "an object",
  boolean: "true or false",
  string: "text",
};

function formatBoundMessage(comparison: string, size: number | bigint, origin: string): string {
  if (origin === "string") return `must be ${comparison} ${size} characters long`;
  return origin === "array"
    ? `must have ${comparison} ${size} entries`
    : `must be ${comparison} ${size}`;
}

/** Formats each issue as a message to append to the field name. */
const describeIssue: z.core.$ZodErrorMap = (issue) => {
  if (issue.input === undefined) return "is required";
  switch (issue.code) {
    case "invalid_type":
      return `must be ${TYPE_NAMES[issue.expected] ?? `a ${issue.expected}`}`;
    case "too_big":
      return formatBoundMessage("at most", issue.maximum, issue.origin);
    case "too_small":
      if (issue.origin === "string" && issue.minimum === 1) return "must not be empty";
      return formatBoundMessage(
        issue.inclusive === false ? "above" : "at least",
        issue.minimum,
        issue.origin,
      );
    case "invalid_value":
      return `must be ${issue.values.join(" or ")}`;
    case "invalid_key":
      return issue.issues[0]?.message;
    default:
      return "is not valid";
  }
};

/**
 * Flattens union issues by choosing the variant that matches the input's type, which gives the most
 * specific error.
 */
function* flattenIssues(
  issues: z.core.$ZodIssue[],
  parentPath: PropertyKey[] = [],
): Generator<z.core.$ZodIssue> {
  for (const issue of issues) {
    const path = [...parentPath, ...issue.path];
    const variants = issue.code === "invalid_union" ? issue.errors : [];
    const matchingVariant = variants.find((variant) =>
      variant.every(
        (variantIssue) => variantIssue.path.length > 0 || variantIssue.code === "unrecognized_keys",
      ),
    );
    if (matchingVariant) yield* flattenIssues(matchingVariant, path);
    else yield { ...issue, path };
  }
}

export function checkSchema<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
): { value: z.output<Schema> } | { issues: ValidationIssue[] } {
  const parsed = schema.safeParse(input, { error: describeIssue });
  if (parsed.success) return { value: parsed.data };
  // An unknown field is listed first, since a misspelling explains the missing-field error.
  const unknownFieldIssues: ValidationIssue[] = [];
  const otherIssues: ValidationIssue[] = [];
  for (const issue of flattenIssues(parsed.error.issues)) {
    const path = issue.path.filter((part) => typeof part !== "symbol");
    if (issue.code !== "unrecognized_keys") otherIssues.push({ path, message: issue.message });
    else
      for (const key of issue.keys)
        unknownFieldIssues.push({ path: [...path, key], message: "is not a known field" });
  }
  return { issues: [...unknownFieldIssues, ...otherIssues] };
}
