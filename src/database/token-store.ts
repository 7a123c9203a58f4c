import type { Token } from "../api/access.ts";
import { createPage } from "../api/page.ts";
import type { SearchQuery } from "../api/paging.ts";
import { insertRows } from "../runtime/d1.ts";
import { abortBatchIf } from "./batch-guard.ts";

const SELECT_TOKEN = "SELECT id, name, role, revoked_at, created_at FROM admin_tokens";

export async function findToken(db: D1Database, column: "id" | "sha256", value: string) {
  return (
    (await db.prepare(`${SELECT_TOKEN} WHERE ${column} = ?`).bind(value).first<Token>()) ??
    undefined
  );
}

export async function listTokens(db: D1Database, { q, cursor, limit }: SearchQuery) {
  const { results } = await db
    .prepare(`${SELECT_TOKEN} WHERE id > ? AND instr(lower(name), lower(?)) ORDER BY id LIMIT ?`)
    .bind(cursor ?? "", q ?? "", limit + 1)
    .all<Token>();
  return createPage(results, limit);
}

export function insertToken(
  db: D1Database,
  token: Pick<Token, "id" | "name" | "role">,
  sha256: string,
) {
  return insertRows(db, "admin_tokens", ["id", "name", "role", "sha256"], [{ ...token, sha256 }]);
}

/** Aborts its batch if an unrevoked token other than `id` has `name`, ignoring ASCII case. */
export function prepareUniqueNameGuard(db: D1Database, id: string, name: string) {
  const condition = `EXISTS (SELECT 1 FROM admin_tokens
    WHERE id != ? AND revoked_at IS NULL AND lower(trim(name)) = lower(trim(?)))`;
  return abortBatchIf(db, condition, id, name);
}
