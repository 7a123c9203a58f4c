/** Parses YAML for policy files and OpenAPI descriptions, in time linear in the expanded size. */
import {
  type Document,
  isAlias,
  isCollection,
  isNode,
  isPair,
  LineCounter,
  type Node,
  parseDocument,
} from "yaml";
import type { FileIssue } from "./text-file.ts";

/** Bounds the memory that nested aliases can expand to. A file of 30 MB has fewer nodes. */
const MAX_EXPANDED_NODES = 10_000_000;

type IssueReporter = (offset: number | undefined, message: string) => void;

/**
 * Replaces each alias in `document` with its anchor's node, since the library searches the whole
 * document to resolve one. An alias inside its own anchor is replaced with its own text.
 * Returns the number of nodes in the expanded document.
 */
function inlineAliases(document: Document, reportIssue: IssueReporter): number {
  /** `nodeCount` is undefined until the anchored node has been traversed. */
  const anchors = new Map<string, { node: Node; nodeCount?: number }>();
  let totalNodeCount = 0;

  function expandNode(node: unknown): unknown {
    if (isAlias(node)) {
      const anchor = anchors.get(node.source);
      if (!anchor)
        reportIssue(
          node.range?.[0],
          `*${node.source} refers to no anchor. Put a * that is text in quotes.`,
        );
      totalNodeCount += anchor?.nodeCount ?? 1;
      return anchor?.nodeCount ? anchor.node : document.createNode(`*${node.source}`);
    }
    if (isPair(node)) {
      node.key = expandNode(node.key);
      node.value = expandNode(node.value);
    }
    if (!isNode(node)) return node;
    const initialNodeCount = totalNodeCount++;
    const anchor = { node };
    if (node.anchor) anchors.set(node.anchor, anchor);
    if (isCollection(node)) node.items = node.items.map(expandNode);
    Object.assign(anchor, { nodeCount: totalNodeCount - initialNodeCount });
    return node;
  }

  expandNode(document.contents);
  return totalNodeCount;
}

/** Returns the document with its aliases inlined, and its syntax errors in `issues`. */
export function parseYaml(text: string, options: { stringKeys?: boolean } = {}) {
  const lineCounter = new LineCounter();
  const document: Document = parseDocument(text, {
    ...options,
    lineCounter,
    merge: true,
    // The built-in uniqueness check is quadratic in the size of a map.
    uniqueKeys: false,
    prettyErrors: false,
  });
  const getLineNumber = (offset: number | undefined) =>
    offset === undefined ? undefined : lineCounter.linePos(offset).line;
  const issues: FileIssue[] = [];
  const reportIssue: IssueReporter = (offset, message) =>
    void issues.push({ line: getLineNumber(offset), message });

  for (const { code, pos, message } of document.errors) {
    const isSecondDocument = code === "MULTIPLE_DOCS";
    reportIssue(
      pos[0],
      isSecondDocument ? "A second document starts here. Join the two into one." : message,
    );
  }
  const fenceOffset = issues.length > 0 ? text.search(/^```/m) : -1;
  if (fenceOffset >= 0) reportIssue(fenceOffset, "Remove the Markdown code fences (```).");
  if (inlineAliases(document, reportIssue) > MAX_EXPANDED_NODES) {
    reportIssue(undefined, `Aliases expand the file to more than ${MAX_EXPANDED_NODES} values.`);
    document.contents = null;
  }
  return { document, issues, reportIssue, getLineNumber };
}
