import type { Key, KeyFields } from "../api/customers.ts";
import { createPage } from "../api/page.ts";
import type { SearchQuery } from "../api/paging.ts";
import { BOUNDS } from "../policy/bounds.ts";
import {
  insertRows,
  JSON_LIST_SQL,
  NOW_SQL,
  queryJsonRows,
  toIsoTimeSql,
  updateRow,
} from "../runtime/d1.ts";
import { generateRandomHex } from "../runtime/secrets.ts";

const SELECT_KEY = `
  SELECT json_object(
    'id', id, 'org', org_id, 'name', name, 'prefix', prefix, 'scopes', json(scopes),
    'daily_cap', daily_cap, 'expires_at', ${toIsoTimeSql("expires_at")}, 'revoked_at', revoked_at,
    'enabled', json(iif(enabled, 'true', 'false')), 'allowed_ips', json(allowed_ips), 'metadata', json(metadata),
    'overrides', json(overrides), 'limits', json(limits),
    'first_used_at', first_used_at, 'last_used_at', last_used_at, 'created_at', created_at) AS json
  FROM keys`;

const SEARCH_PREFIX_SQL = `substr(?1, 1, ${BOUNDS.prefixLength})`;

/**
 * Prefix length depends on key length, so a search for a full key tries each possible prefix
 * length.
 */
const SHORTER_PREFIXES = Array.from(
  { length: BOUNDS.prefixLength - 4 },
  (_, extra) => `substr(?1, 1, ${4 + extra})`,
);

/**
 * Subquery for keys whose id is ?1, or whose current or previous secret starts with it. It returns
 * at most one page.
 */
export const buildKeySearchSql = (column: "id" | "org_id") => `(
  SELECT ${column} FROM keys WHERE id = ?1
  UNION ALL SELECT ${column} FROM keys WHERE prefix IN (${SHORTER_PREFIXES})
  UNION ALL SELECT ${column} FROM keys WHERE prefix >= ${SEARCH_PREFIX_SQL} AND prefix < ${SEARCH_PREFIX_SQL} || char(127)
  UNION ALL SELECT keys.${column} FROM key_secrets AS rotated JOIN keys ON keys.id = key_id
    WHERE rotated.prefix IS NOT NULL AND (rotated.prefix IN (${SHORTER_PREFIXES})
      OR (rotated.prefix >= ${SEARCH_PREFIX_SQL} AND rotated.prefix < ${SEARCH_PREFIX_SQL} || char(127)))
  LIMIT ${BOUNDS.pageSize})`;

export const generateKeyId = () => `key_${generateRandomHex(10)}`;

export async function findKey(db: D1Database, id: string): Promise<Key | undefined> {
  const [key] = await queryJsonRows<Key>(db.prepare(`${SELECT_KEY} WHERE id = ?`).bind(id));
  return key;
}

export async function listKeys(db: D1Database, { q, cursor, limit }: SearchQuery, orgId?: string) {
  const statement = db
    .prepare(
      `${SELECT_KEY} WHERE ${orgId ? "org_id = ?4" : "?4 IS NULL"} AND id > ?2
        AND (?1 = '' OR id IN ${buildKeySearchSql("id")} OR instr(lower(name), lower(?1)))
      ORDER BY id LIMIT ?3`,
    )
    .bind(q ?? "", cursor ?? "", limit + 1, orgId ?? null);
  return createPage(await queryJsonRows<Key>(statement), limit);
}

export function findKeysByPrefix(db: D1Database, text: string, limit: number): Promise<Key[]> {
  const query = `${SELECT_KEY} WHERE id IN ${buildKeySearchSql("id")} ORDER BY id LIMIT ?2`;
  return queryJsonRows<Key>(db.prepare(query).bind(text, limit));
}

/** Lists an organization's unrevoked, unexpired keys, those that have been used first. */
export function listActiveKeys(db: D1Database, orgId: string, limit: number): Promise<Key[]> {
  const query = `${SELECT_KEY} WHERE org_id = ? AND revoked_at IS NULL
    AND (expires_at IS NULL OR unixepoch(expires_at) > ?)
    ORDER BY first_used_at IS NULL, id LIMIT ?`;
  return queryJsonRows<Key>(db.prepare(query).bind(orgId, Date.now() / 1000, limit));
}

/**
 * Counts the revoked or expired keys of `orgId`, and lists the used keys that became invalid after
 * `since`.
 */
export async function readEndedKeys(db: D1Database, orgId: string, since: number, now: number) {
  const condition =
    "org_id = ?1 AND (revoked_at IS NOT NULL OR unixepoch(expires_at, 'subsec') <= ?2)";
  const query = `SELECT json_object(
    'endedCount', (SELECT count(*) FROM keys WHERE ${condition}),
    'recentlyUsedKeys', (SELECT json_group_array(json(json)) FROM (
      ${SELECT_KEY} WHERE ${condition} AND first_used_at IS NOT NULL
        AND unixepoch(coalesce(revoked_at, expires_at)) > ?3))) AS json`;
  const [result] = await queryJsonRows<{ endedCount: number; recentlyUsedKeys: Key[] }>(
    db.prepare(query).bind(orgId, now / 1000, since / 1000),
  );
  return result ?? { endedCount: 0, recentlyUsedKeys: [] };
}

/** Includes revoked and expired keys. */
export async function hasUsedKey(db: D1Database, orgId: string): Promise<boolean> {
  const query = "SELECT 1 FROM keys WHERE org_id = ? AND first_used_at IS NOT NULL LIMIT 1";
  return (await db.prepare(query).bind(orgId).first()) !== null;
}

/** Returns the key registered for each of `hashes`, if any. */
export async function findKeysByHash(db: D1Database, hashes: string[]): Promise<Map<string, Key>> {
  const query = `SELECT json_array(sha256, json((${SELECT_KEY} WHERE id = key_id))) AS json
    FROM key_secrets WHERE sha256 IN ${JSON_LIST_SQL}`;
  return new Map(
    await queryJsonRows<[string, Key]>(db.prepare(query).bind(JSON.stringify(hashes))),
  );
}

export function findSecret(db: D1Database, hashes: string[]) {
  const query = `SELECT key_id, ${toIsoTimeSql("expires_at")} AS expires_at FROM key_secrets WHERE sha256 IN ${JSON_LIST_SQL}`;
  return db
    .prepare(query)
    .bind(JSON.stringify(hashes))
    .first<{ key_id: string; expires_at: string | null }>();
}

export interface NewKey extends KeyFields {
  id: string;
  org_id: string;
  sha256: string;
  prefix?: string | undefined;
}

export function insertKeys(db: D1Database, keys: NewKey[]): D1PreparedStatement[] {
  const columns = [
    "id",
    "org_id",
    "name",
    "prefix",
    "scopes",
    "daily_cap",
    "expires_at",
    "enabled",
    "allowed_ips",
    "overrides",
    "limits",
    "metadata",
  ] as const;
  const secrets = keys.map(({ id, sha256 }) => ({ key_id: id, sha256 }));
  return [
    ...insertRows(
      db,
      "keys",
      [...columns],
      keys.map((key) => ({ ...key, enabled: key.enabled ?? true })),
    ),
    ...insertRows(db, "key_secrets", ["sha256", "key_id"], secrets),
  ];
}

/** Every previous secret expires at `graceEndsAt`, or at its own expiry if that is earlier. */
export function rotateSecret(
  db: D1Database,
  { id, sha256, prefix }: Pick<NewKey, "id" | "sha256" | "prefix">,
  graceEndsAt: string,
): D1PreparedStatement[] {
  return [
    db
      .prepare(
        `UPDATE key_secrets SET expires_at = ?2,
          prefix = iif(expires_at IS NULL, (SELECT prefix FROM keys WHERE id = ?1), prefix)
        WHERE key_id = ?1 AND (expires_at IS NULL OR ${toIsoTimeSql("expires_at")} > ?2)`,
      )
      .bind(id, graceEndsAt),
    ...insertRows(db, "key_secrets", ["sha256", "key_id"], [{ sha256, key_id: id }]),
    updateRow(db, "keys", id, { prefix }),
  ];
}

export function markKeysUsed(db: D1Database, ids: string[]): Promise<unknown> {
  const query = `UPDATE keys SET first_used_at = ${NOW_SQL}, last_used_at = coalesce(last_used_at, ${NOW_SQL})
    WHERE id IN ${JSON_LIST_SQL} AND first_used_at IS NULL`;
  return db.prepare(query).bind(JSON.stringify(ids)).run();
}

/** Times are in seconds. Skips a key whose `last_used_at` would advance by less than `minStep`. */
export function writeLastUseTimes(
  db: D1Database,
  timesByKey: Map<string, number>,
  minStep: number,
) {
  const query = `UPDATE keys SET last_used_at = ${toIsoTimeSql("used.value, 'unixepoch'")}
    FROM json_each(?) AS used
    WHERE keys.id = used.key AND used.value >= coalesce(unixepoch(last_used_at), 0) + ?`;
  return db
    .prepare(query)
    .bind(JSON.stringify(Object.fromEntries(timesByKey)), minStep)
    .run();
}
