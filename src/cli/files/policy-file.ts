import { Document, isMap, isNode, isScalar, isSeq, type Pair, visit, type YAMLMap } from "yaml";
import { ApiError } from "../../api/client.ts";
import type { PolicyBody } from "../../policy/schemas.ts";
import { formatIssuePath, type ValidationIssue } from "../../policy/validation.ts";
import { CliError } from "../errors.ts";
import { createFileError, readTextFile } from "./text-file.ts";
import { parseYaml } from "./yaml.ts";

/** YAML parses 1.000 as 1, but many locales use the dot as a thousands separator. */
const DOTTED_THOUSANDS = /^\d{1,3}\.\d{3}$/;

/** The policy file that `weir init` writes, and that `weir start` and tests apply. */
export const PROJECT_POLICY_PATH = "policy.yaml";

export const MAX_FILE_BYTES = 30_000_000;
const OPENAPI_FIELD = /(?:^|")(?:openapi|swagger)"?: *["']?[23]\.\d/m;

const NO_SEPARATOR_MESSAGE = "must be written with no separator.";

/** A map can have thousands of entries with an issue each, so each map is indexed once. */
const pairsByMap = new WeakMap<YAMLMap, Map<unknown, Pair>>();

const findPair = (map: YAMLMap, name: unknown) =>
  pairsByMap
    .getOrInsertComputed(
      map,
      () => new Map(map.items.map((pair) => [isScalar(pair.key) && pair.key.value, pair])),
    )
    .get(name);

/** Returns the source offset of the deepest node of `path` that exists in `document`. */
function findNodeOffset(document: Document, path: ValidationIssue["path"]): number | undefined {
  let node: unknown = document.contents;
  let offset: number | undefined;
  for (const part of path) {
    const pair = isMap(node) ? findPair(node, part) : undefined;
    const start: unknown = isSeq(node) ? node.items[Number(part)] : pair?.key;
    if (!isNode(start)) break;
    offset = start.range?.[0];
    node = pair ? pair.value : start;
  }
  return offset;
}

export function parsePolicy(path: string, text: string) {
  // JSON is a subset of YAML, so one parser handles both and provides line numbers.
  const { document, issues, reportIssue, getLineNumber } = parseYaml(text, { stringKeys: true });
  visit(document, {
    Map(_, { items }) {
      const seenKeys = new Set<unknown>();
      for (const { key } of items) {
        if (!isScalar(key) || key.source === "<<") continue;
        if (seenKeys.has(key.value))
          reportIssue(key.range?.[0], `Map keys must be unique, but "${key.value}" is repeated.`);
        seenKeys.add(key.value);
      }
    },
    Pair(_, { key, value }) {
      if (!isScalar(key)) return;
      // In a flow map, 1,000 parses as 1 followed by a key named 000.
      if (value === null && /^\d{3}$/.test(key.source ?? ""))
        reportIssue(key.range?.[0], `A number ${NO_SEPARATOR_MESSAGE}`);
      if (key.source === "<<" && !(isSeq(value) ? value.items : [value]).every(isMap))
        reportIssue(key.range?.[0], "<< can only merge maps.");
    },
    Scalar(_, { value, source = "", range }) {
      if (typeof value === "number" && DOTTED_THOUSANDS.test(source))
        reportIssue(range?.[0], `${source} ${NO_SEPARATOR_MESSAGE}`);
    },
  });
  if (issues.length === 0 && !isMap(document.contents))
    reportIssue(
      0,
      "The file must contain at least one of the maps `endpoints`, `plans` and `origins`.",
    );
  const commentOffset = issues.length > 0 ? text.search(/^[ \t]*\/[/*]/m) : -1;
  if (commentOffset >= 0) reportIssue(commentOffset, "A comment must start with #.");
  if (issues.length > 0) throw createFileError(path, issues);

  // A section with no entries is an empty map. The gateway validates everything else.
  const sections = Object.entries(document.toJS()).map(([name, section]) => [name, section ?? {}]);
  const policy: PolicyBody = Object.fromEntries(sections);
  const createLocatedError = (validationIssues: ValidationIssue[]) =>
    createFileError(
      path,
      validationIssues.map((issue) => ({
        line: getLineNumber(findNodeOffset(document, issue.path)),
        message: `${formatIssuePath(issue.path)} ${issue.message}`,
      })),
    );
  /** Rethrows `error`, with line numbers if it is the gateway's validation error for `policy`. */
  function rethrowWithLines(error: unknown): never {
    throw error instanceof ApiError && error.mistakes.length > 0
      ? createLocatedError(error.mistakes)
      : error;
  }
  return { policy, createLocatedError, rethrowWithLines };
}

export async function readPolicyFile(path: string) {
  const text = await readTextFile(path, MAX_FILE_BYTES);
  if (OPENAPI_FIELD.test(text))
    throw new CliError(
      `${path} is an OpenAPI file. Convert it to a policy file first: weir from-openapi ${path} > policy.yaml`,
    );
  return parsePolicy(path, text);
}

export function serializePolicy(policy: PolicyBody, asJson: boolean): string {
  if (asJson) return `${JSON.stringify(policy, null, 2)}\n`;
  const document = new Document(policy);
  visit(document, {
    Seq(_, limits) {
      for (const limit of limits.items) if (isMap(limit)) limit.flow = true;
    },
  });
  return document.toString({ lineWidth: 0 });
}
