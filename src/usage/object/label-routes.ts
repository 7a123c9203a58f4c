/** Adds the origin to the usage rows whose sender knows only the endpoint, such as a ledger's. */
import { UNLISTED } from "../../policy/terms.ts";
import { JSON_LIST_SQL } from "../../runtime/d1.ts";
import { logError } from "../../runtime/log.ts";
import { withTimeout } from "../../runtime/timeout.ts";
import type { UsageBatch } from "../messages.ts";
import { formatRouteLabel, LABEL_SEPARATOR, type RoutedEndpoint } from "../route-label.ts";

/** The D1 query and the store's write must together fit in the sender's `SEND_TIMEOUT_MS`. */
const QUERY_TIMEOUT_MS = 1000;

async function fetchRouteLabels(db: D1Database, ids: string[]): Promise<Map<string, string>> {
  const query = `SELECT id, origin FROM endpoints WHERE id IN ${JSON_LIST_SQL}`;
  const statement = db.prepare(query).bind(JSON.stringify(ids));
  const { results } = await withTimeout(statement.all<RoutedEndpoint>(), QUERY_TIMEOUT_MS);
  return new Map(results.map((endpoint) => [endpoint.id, formatRouteLabel(endpoint)]));
}

/** Returns `batches` unchanged if D1 is unavailable, because usage must still be stored. */
export async function addRouteLabels(db: D1Database, batches: UsageBatch[]): Promise<UsageBatch[]> {
  const labels = new Set(batches.flatMap(({ rows }) => rows.map((row) => row.endpoint)));
  const ids = [...labels].filter((label) => label !== UNLISTED && !label.includes(LABEL_SEPARATOR));
  if (ids.length === 0) return batches;
  try {
    const labelById = await fetchRouteLabels(db, ids);
    return batches.map((batch) => ({
      ...batch,
      rows: batch.rows.map((row) => ({
        ...row,
        endpoint: labelById.get(row.endpoint) ?? row.endpoint,
      })),
    }));
  } catch (error) {
    logError("database_unavailable", error, {});
    return batches;
  }
}
