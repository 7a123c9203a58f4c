import { WeirError } from "../http/failure.ts";
import { TimeoutError } from "./timeout.ts";

/**
 * Returns SQL that normalizes the time in `column` to ISO 8601, whatever format an operator stored.
 */
export const toIsoTimeSql = (column: string) => `strftime('%Y-%m-%dT%H:%M:%fZ', ${column})`;

/** D1 limits a value to 2,000,000 bytes, and a character can take three. */
const MAX_JSON_LENGTH = 600_000;

/** Serializes `items` as JSON arrays, splitting in half until each is within `MAX_JSON_LENGTH`. */
function toJsonChunks(items: unknown[]): string[] {
  const json = JSON.stringify(items);
  if (json.length <= MAX_JSON_LENGTH || items.length === 1) return [json];
  const midpoint = items.length >> 1;
  return [items.slice(0, midpoint), items.slice(midpoint)].flatMap(toJsonChunks);
}

/**
 * Writes any number of rows, bound as JSON because D1 allows only 100 parameters per statement.
 * `conflictClause` is an optional ON CONFLICT clause.
 */
const createRowWriter =
  (verb: "INSERT" | "REPLACE") =>
  <Row extends object>(
    db: D1Database,
    table: string,
    columns: (keyof Row & string)[],
    rows: Row[],
    conflictClause = "",
  ): D1PreparedStatement[] => {
    const columnList = columns.map((column) => `"${column}"`).join(", ");
    const valueList = columns.map((_, index) => `value ->> ${index}`).join(", ");
    const query = `${verb} INTO ${table} (${columnList}) SELECT ${valueList} FROM json_each(?) WHERE true ${conflictClause}`;
    const rowValues = rows.map((row) => columns.map((column) => row[column] ?? null));
    return toJsonChunks(rowValues).map((json) => db.prepare(query).bind(json));
  };

export const insertRows = createRowWriter("INSERT");
export const replaceRows = createRowWriter("REPLACE");

/** Subquery for `WHERE column IN ...`, bound to a JSON array. */
export const JSON_LIST_SQL = "(SELECT value FROM json_each(?))";

export const isDatabaseError = (error: unknown) =>
  error instanceof TimeoutError || (error instanceof Error && error.message.includes("D1_"));

/** Converts a D1 error into the error that the client receives. */
export function toDatabaseError(cause: unknown): WeirError {
  if (cause instanceof WeirError) return cause;
  const code = "service_unavailable";
  if (!/no such (table|column)|has no column named/.test(String(cause))) {
    return new WeirError({ code }, { cause });
  }
  const detail =
    "The D1 database is not migrated. Run `wrangler d1 migrations apply DB`, with --remote for a deployment.";
  return new WeirError({ code, detail }, { cause });
}

/** Runs `statement` and parses the `json` column of each row. */
export async function queryJsonRows<Row>(statement: D1PreparedStatement): Promise<Row[]> {
  const { results } = await statement.all<{ json: string }>();
  return results.map((row) => JSON.parse(row.json));
}

export const NOW_SQL = "strftime('%Y-%m-%dT%H:%M:%fZ')";

/** Updates only the columns that are defined in `values`. */
export function updateRow(db: D1Database, table: string, id: string, values: object) {
  const definedEntries = Object.entries(values).filter(([, value]) => value !== undefined);
  const assignments = definedEntries.map(([column]) => `"${column}" = ?`).join(", ") || "id = id";
  const boundValues = definedEntries.map(([, value]) =>
    value && typeof value === "object" ? JSON.stringify(value) : value,
  );
  return db.prepare(`UPDATE ${table} SET ${assignments} WHERE id = ?`).bind(...boundValues, id);
}

/** Idempotent: a repeated revocation keeps the original `revoked_at`. */
export function revokeRow(db: D1Database, table: "keys" | "admin_tokens", id: string) {
  return db
    .prepare(`UPDATE ${table} SET revoked_at = coalesce(revoked_at, ${NOW_SQL}) WHERE id = ?`)
    .bind(id);
}

/** Deletes a bounded number of expired rows. Each insertion runs it, so the table stays small. */
export function deleteExpiredRows(db: D1Database, table: string, now: number) {
  const query = `DELETE FROM ${table} WHERE id IN (SELECT id FROM ${table} WHERE expires_at <= ? LIMIT 100)`;
  return db.prepare(query).bind(new Date(now).toISOString());
}
