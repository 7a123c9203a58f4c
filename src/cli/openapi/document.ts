/** Parses the operations of an OpenAPI 3 or Swagger 2 file. It makes no network requests. */

import { unescape as unescapePercents } from "node:querystring";
import jsonpointer from "jsonpointer";

import * as z from "zod";
import { formatIssuePath } from "../../policy/validation.ts";
import { MAX_FILE_BYTES } from "../files/policy-file.ts";
import { createFileError, readTextFile } from "../files/text-file.ts";
import { parseYaml } from "../files/yaml.ts";

const MAX_REF_DEPTH = 10;

const METHODS = ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];

const servers = z
  .array(
    z.object({
      url: z.string(),
      variables: z.record(z.string(), z.object({ default: z.coerce.string() })).optional(),
    }),
  )
  .optional();

const security = z.array(z.record(z.string(), z.array(z.string()).nullable())).optional();

const operation = z.object({ operationId: z.coerce.string().nullish(), servers, security });

const pathItem = z.looseObject({
  servers,
  additionalOperations: z.record(z.string(), z.unknown()).optional(),
});

const rootSchema = z.object({
  basePath: z.string().optional(),
  servers,
  security,
  paths: z.record(z.string(), z.unknown()),
});

export type Servers = NonNullable<z.infer<typeof servers>>;

export interface Operation {
  method: string;
  path: string;
  id: string | null | undefined;
  servers: Servers;
  /** Alternative security requirements. Each maps a scheme to its required scopes. */
  security: z.infer<typeof security>;
}

function parseJsonOrYaml(path: string, text: string): unknown {
  // JSON is a subset of YAML, but `JSON.parse` is much faster.
  if (/^\s*\{\s*"/.test(text)) {
    try {
      return JSON.parse(text);
    } catch (error) {
      const { message } = error as Error;
      const position = /position (\d+)/.exec(message)?.[1];
      const line = text.slice(0, position ? Number(position) : text.length).split("\n").length;
      if (position || message.includes("end of")) throw createFileError(path, [{ line, message }]);
      throw createFileError(path, [{ line: undefined, message }]);
    }
  }
  const { document, issues } = parseYaml(text);
  if (issues.length > 0) throw createFileError(path, issues);
  return document.toJS();
}

/** Calls `onWarning` for each skipped path. */
export async function readOperations(
  file: string,
  onWarning: (message: string) => void,
): Promise<Operation[]> {
  const document = parseJsonOrYaml(file, await readTextFile(file, MAX_FILE_BYTES));
  const { openapi, swagger } = Object(document);
  if (!/^3\b/.test(String(openapi)) && !/^2\b/.test(String(swagger))) {
    const message =
      "This is not OpenAPI 3 or Swagger 2: it has no such `openapi` or `swagger` field.";
    throw createFileError(file, [{ line: 1, message }]);
  }
  function parseWithSchema<T>(schema: z.ZodType<T>, value: unknown, parentPath: string[]): T {
    const { data, error } = schema.safeParse(value);
    if (!error) return data as T;
    const issues = error.issues.map(({ path, message }) => ({
      line: undefined,
      message: `${formatIssuePath([...parentPath, ...path.map(String)])}: ${message}`,
    }));
    throw createFileError(file, issues);
  }
  function resolvePathItem(path: string, item: unknown, depth = 0): unknown {
    const { $ref, ...siblingFields } = Object(item);
    if (typeof $ref !== "string") return item ?? {};
    const isLocalRef = $ref.startsWith("#/") && depth < MAX_REF_DEPTH;
    const target: unknown =
      isLocalRef && jsonpointer.get(Object(document), unescapePercents($ref.slice(1)));
    if (target) return { ...Object(resolvePathItem(path, target, depth + 1)), ...siblingFields };
    onWarning(
      `${path} is skipped, because its $ref "${$ref}" does not resolve to a path in this file.`,
    );
    return siblingFields;
  }

  const parsedRoot = parseWithSchema(rootSchema, document, []);
  const paths = Object.entries(parsedRoot.paths).filter(([path]) => !path.startsWith("x-"));
  return paths.flatMap(([path, rawPathItem]) => {
    const item = parseWithSchema(pathItem, resolvePathItem(path, rawPathItem), ["paths", path]);
    const standardOperations = Object.entries(item).filter(([method]) =>
      METHODS.includes(method.toLowerCase()),
    );
    return [...standardOperations, ...Object.entries(item.additionalOperations ?? {})].map(
      ([method, body]) => {
        const parsedOperation = parseWithSchema(operation, body ?? {}, ["paths", path, method]);
        return {
          method: method.toUpperCase(),
          path,
          id: parsedOperation.operationId,
          servers: [parsedOperation.servers, item.servers, parsedRoot.servers].find(
            (serverList) => serverList?.length,
          ) ?? [{ url: parsedRoot.basePath ?? "/" }],
          security: parsedOperation.security ?? parsedRoot.security,
        };
      },
    );
  });
}
