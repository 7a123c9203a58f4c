import type { AuditEntry } from "../api/access.ts";
import type { ParsedInput } from "../api/operations.ts";
import { createPage } from "../api/page.ts";
import { insertRows, JSON_LIST_SQL, queryJsonRows } from "../runtime/d1.ts";

export function insertAuditEntries(
  db: D1Database,
  entries: Omit<AuditEntry, "id" | "at" | "org_name" | "target_name">[],
) {
  const rows = entries.map((entry) => ({ ...entry, org_id: entry.org }));
  const columns = [
    "actor",
    "token_id",
    "action",
    "target",
    "org_id",
    "details",
    "request_id",
  ] as const;
  return insertRows(db, "audit", [...columns], rows);
}

export async function getLastAuditId(db: D1Database): Promise<number> {
  return Number(await db.prepare("SELECT max(id) AS id FROM audit").first("id"));
}

/**
 * A D1 batch has no conditionals, so this aborts it with a NOT NULL violation if one of `targets`
 * changed after `auditId`.
 */
export function prepareEditConflictGuard(db: D1Database, auditId: number, targets: string[]) {
  const query = `INSERT INTO audit (actor) SELECT NULL FROM audit WHERE id > ? AND target IN ${JSON_LIST_SQL}`;
  return db.prepare(query).bind(auditId, JSON.stringify(targets));
}

export const isEditConflictError = (error: unknown) =>
  /NOT NULL constraint failed: audit\./.test(String(error));

const buildNameCaseSql = (table: string) =>
  `WHEN target GLOB '${table.replace("admin_", "")}/*' THEN (SELECT name FROM ${table} WHERE ${table}.id = substr(target, instr(target, '/') + 1))`;

/** Names are joined at read time, so that the log stores none that an erasure would miss. */
const ENTRY_JSON_SQL = `json_object('id', id, 'at', at, 'actor', actor, 'token_id', token_id, 'action', action,
  'target', target, 'target_name', CASE ${["orgs", "keys", "admin_tokens"].map(buildNameCaseSql).join(" ")} END,
  'org', org_id, 'org_name', (SELECT name FROM orgs WHERE orgs.id = audit.org_id),
  'details', json(details), 'request_id', request_id)`;

const FILTERS = {
  org: "org_id = ?",
  actor: "instr(lower(actor), lower(?))",
  action: "action = ?",
  target: "instr(target, ?)",
  from: "at >= ?",
  to: "at < ?",
};

export async function listAudit(
  db: D1Database,
  { cursor, limit, ...filters }: ParsedInput<"listAudit", "query">,
) {
  const activeFilters = (Object.keys(FILTERS) as (keyof typeof FILTERS)[]).filter(
    (name) => filters[name],
  );
  const conditions = ["id < ?", ...activeFilters.map((name) => FILTERS[name])];
  const statement = db
    .prepare(
      `SELECT ${ENTRY_JSON_SQL} AS json FROM audit WHERE ${conditions.join(" AND ")} ORDER BY id DESC LIMIT ?`,
    )
    .bind(
      Number(cursor ?? Number.MAX_SAFE_INTEGER),
      ...activeFilters.map((name) => filters[name]),
      limit + 1,
    );
  return createPage(await queryJsonRows<AuditEntry>(statement), limit);
}
