import { createPage } from "../api/page.ts";
import type { LimitRequest, LimitRequestQuery } from "../api/portal.ts";
import { queryJsonRows } from "../runtime/d1.ts";

const SELECT_REQUEST = `
  SELECT json_object('id', id, 'org', org_id,
    'org_name', (SELECT name FROM orgs WHERE orgs.id = org_id), 'limit', limit_name,
    'endpoint', endpoint, 'current', current_size, 'requested', requested_size, 'reason', reason,
    'status', status, 'created_at', created_at) AS json
  FROM limit_requests`;

type NewLimitRequest = Omit<LimitRequest, "id" | "org_name" | "status">;

/** The unary `+` on `status` makes SQLite use the organization index. */
const DUPLICATE_CONDITION = `org_id = ?1 AND limit_name = ?2 AND endpoint IS ?3
  AND requested_size = ?4 AND +status = 'open'`;

export async function findLimitRequest(db: D1Database, id: string) {
  const statement = db.prepare(`${SELECT_REQUEST} WHERE id = ?`).bind(id);
  return (await queryJsonRows<LimitRequest>(statement))[0];
}

/** Finds the open request with the same organization, limit, endpoint and requested size. */
export async function findOpenLimitRequest(db: D1Database, request: NewLimitRequest) {
  const statement = db
    .prepare(`${SELECT_REQUEST} WHERE ${DUPLICATE_CONDITION}`)
    .bind(request.org, request.limit, request.endpoint, request.requested);
  return (await queryJsonRows<LimitRequest>(statement))[0];
}

/** Inserts nothing if `findOpenLimitRequest` would find a row. */
export function insertLimitRequest(db: D1Database, request: NewLimitRequest) {
  const { org, limit, endpoint, requested, current, reason, created_at } = request;
  const query = `INSERT INTO limit_requests
      (org_id, limit_name, endpoint, requested_size, current_size, reason, created_at)
    SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7
    WHERE NOT EXISTS (SELECT 1 FROM limit_requests WHERE ${DUPLICATE_CONDITION})`;
  return db.prepare(query).bind(org, limit, endpoint, requested, current, reason, created_at);
}

export async function listLimitRequests(
  db: D1Database,
  { cursor, limit, org, status }: LimitRequestQuery,
) {
  const query = `${SELECT_REQUEST} WHERE id < ?1 AND ${org ? "org_id = ?2" : "?2 IS NULL"}
    AND ${status ? "status = ?3" : "?3 IS NULL"} ORDER BY id DESC LIMIT ?4`;
  const statement = db
    .prepare(query)
    .bind(Number(cursor ?? Number.MAX_SAFE_INTEGER), org ?? null, status ?? null, limit + 1);
  return createPage(await queryJsonRows<LimitRequest>(statement), limit);
}
