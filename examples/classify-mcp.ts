/**
 * Limits and prices each MCP tool: `gateway({ classify: classifyMcpRequest })`. The tool `search`
 * is the endpoint `mcp.search`. See docs/classify.md.
 */
import type { Context } from "hono";
import { HTTPException } from "hono/http-exception";

type Message = { method?: unknown; params?: { name?: unknown } } | null;

const createBadRequestError = (message: string) => new HTTPException(400, { message });

/** Returns undefined for a message that is not a tool call. */
function getToolName(message: Message): string | undefined {
  if (message?.method !== "tools/call") return undefined;
  if (typeof message.params?.name === "string") return message.params.name;
  throw createBadRequestError("params.name must be a string.");
}

/** Parses every POST, since a server may accept path variants such as `/MCP/`. */
export async function classifyMcpRequest(c: Context) {
  if (c.req.method !== "POST") return undefined;
  const body = await c.req.json<Message | Message[]>().catch(() => {
    throw createBadRequestError("The request body must be valid JSON.");
  });
  const messages = [body].flat();
  const [toolName, ...otherToolNames] = new Set(messages.map(getToolName));
  // A request has one endpoint, so a mixed batch could not be priced.
  if (otherToolNames.length > 0)
    throw createBadRequestError(
      `A batch must have one value of params.name, got ${otherToolNames.length + 1}.`,
    );
  return {
    endpoint: toolName === undefined ? undefined : `mcp.${toolName}`,
    cost: Math.max(1, messages.length),
  };
}
