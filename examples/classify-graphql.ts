/**
 * Limits and prices GraphQL operations by cost: `gateway({ classify: classifyGraphqlRequest })`.
 * A field costs 1, and its `first` or `last` argument multiplies the cost of its selections.
 * See docs/classify.md.
 */
import {
  type FieldNode,
  getOperationAST,
  Kind,
  parse,
  type SelectionNode,
  type SelectionSetNode,
  valueFromASTUntyped,
} from "graphql";
import type { Context } from "hono";
import { HTTPException } from "hono/http-exception";

interface GraphqlRequest {
  query: string;
  operationName?: string | undefined;
  variables?: Record<string, unknown> | undefined;
}

const MAX_TOKENS = 5000;

function getPageSize(field: FieldNode, variables: Record<string, unknown>): number {
  const sizes = (field.arguments ?? [])
    .filter(({ name }) => name.value === "first" || name.value === "last")
    .map(({ value }) => Math.ceil(Number(valueFromASTUntyped(value, variables))) || 1);
  return Math.max(1, ...sizes);
}

function computeOperationCost({ query, operationName, variables }: GraphqlRequest): number {
  const document = parse(query, { maxTokens: MAX_TOKENS });
  const operation = getOperationAST(document, operationName);
  if (!operation) throw new Error("operationName must name an operation in query.");
  const defaults = (operation.variableDefinitions ?? []).map(({ variable, defaultValue }) => [
    variable.name.value,
    defaultValue && valueFromASTUntyped(defaultValue),
  ]);
  const values = { ...Object.fromEntries(defaults), ...variables };
  const fragments = document.definitions.filter((node) => node.kind === Kind.FRAGMENT_DEFINITION);
  // Memoized, since nested spreads expand exponentially. A cycle costs infinity.
  const fragmentCosts = new Map<string, number>();

  function computeSelectionCost(selection: SelectionNode): number {
    if (selection.kind === Kind.FIELD)
      return 1 + getPageSize(selection, values) * sumCosts(selection.selectionSet);
    if (selection.kind === Kind.INLINE_FRAGMENT) return sumCosts(selection.selectionSet);
    const name = selection.name.value;
    if (!fragmentCosts.has(name)) {
      fragmentCosts.set(name, Number.POSITIVE_INFINITY);
      const fragment = fragments.findLast((node) => node.name.value === name);
      fragmentCosts.set(name, sumCosts(fragment?.selectionSet));
    }
    return fragmentCosts.get(name) ?? 0;
  }
  const sumCosts = (selectionSet: SelectionSetNode | undefined): number =>
    selectionSet?.selections.reduce((sum, node) => sum + computeSelectionCost(node), 0) ?? 0;

  const cost = sumCosts(operation.selectionSet);
  if (!Number.isFinite(cost)) throw new Error("query has a fragment cycle or an unbounded cost.");
  return Math.max(1, cost);
}

async function readOperations({ req }: Context): Promise<GraphqlRequest[]> {
  const { query, operationName, variables } = req.query();
  if (req.method === "GET")
    return query ? [{ query, operationName, variables: JSON.parse(variables ?? "{}") }] : [];
  // Some servers give URL parameters precedence over the request body.
  if (query ?? operationName ?? variables)
    throw new Error(
      "query, operationName and variables must not be URL parameters unless the method is GET.",
    );
  return [await req.json<GraphqlRequest | GraphqlRequest[]>()].flat();
}

export async function classifyGraphqlRequest(c: Context) {
  try {
    const operations = await readOperations(c);
    const cost = operations.reduce((sum, operation) => sum + computeOperationCost(operation), 0);
    return { cost: Math.max(1, cost) };
  } catch (error) {
    const errors = [{ message: error instanceof Error ? error.message : String(error) }];
    throw new HTTPException(400, { res: Response.json({ errors }) });
  }
}
