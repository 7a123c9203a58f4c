import { escapeCharacter } from "../api/control-characters.ts";
import type { OrgStatus } from "../api/customers.ts";
import { type AddressRange, parseAddressRange } from "../http/address.ts";
import type { Customer } from "../policy/terms.ts";
import { JSON_LIST_SQL } from "../runtime/d1.ts";
import {
  ACCOUNT_CONFIG_COLUMNS,
  type AccountConfigRow,
  type AccountRef,
  parseAccountRef,
} from "./account-config.ts";
import { MOVE_COLUMNS, type MoveRow, parseCounterMove } from "./counter-move.ts";
import { OVERRIDES_JSON } from "./org-store.ts";

/** Everything that the request pipeline needs about one API key secret. */
export interface Caller extends Customer, AccountRef {
  planId: string;
  /** The `sub` of a JWT. */
  userId?: string;
  status: OrgStatus;
  scopes: string[] | null;
  dailyCap: number | null;
  isRevoked: boolean;
  isEnabled: boolean;
  /** Null allows every address. */
  allowedRanges: AddressRange[] | null;
  /** The organization's metadata, overridden by the key's. */
  metadata: Record<string, string>;
  /** `metadata` as ASCII JSON. Undefined if it is empty. */
  metadataHeader: string | undefined;
  /** The earlier of the key's expiry and the end of this secret's grace period. */
  expiresAt: number;
}

export interface CallerRow extends AccountConfigRow, MoveRow {
  key_created: number | null;
  key_id: string | null;
  sha256: string;
  plan_id: string;
  status: OrgStatus;
  scopes: string | null;
  daily_cap: number | null;
  revoked_at: string | null;
  enabled: number | null;
  allowed_ips: string | null;
  metadata: string;
  first_used_at: string | null;
  key_expires: number | null;
  secret_expires: number | null;
  overrides: string;
  key_overrides: string | null;
  key_limits: string | null;
  /** The change log's position when the row was read. */
  seq: number;
}

const SELECT_CALLER = `
  SELECT keys.id AS key_id, sha256, ${ACCOUNT_CONFIG_COLUMNS}, plan_id, scopes,
    enabled, allowed_ips, json_patch(coalesce(orgs.metadata, '{}'), coalesce(keys.metadata, '{}')) AS metadata,
    daily_cap, revoked_at, first_used_at, ${OVERRIDES_JSON} AS overrides,
    keys.overrides AS key_overrides, keys.limits AS key_limits,
    (SELECT coalesce(max(seq), 0) FROM changes) AS seq, ${MOVE_COLUMNS},
    unixepoch(keys.created_at, 'subsec') AS key_created,
    unixepoch(keys.expires_at, 'subsec') AS key_expires,
    unixepoch(key_secrets.expires_at, 'subsec') AS secret_expires`;

const JOIN_SECRETS = "LEFT JOIN key_secrets ON keys.id = key_secrets.key_id";
const JOIN_MOVES = "LEFT JOIN org_counter_moves ON org_counter_moves.org_id = orgs.id";
const JOIN_ORG = `JOIN orgs ON orgs.id = keys.org_id ${JOIN_MOVES}`;
/** Starting the join from `keys` would make SQLite scan every key to find a secret. */
const SELECT_BY_SECRET = `${SELECT_CALLER} FROM key_secrets JOIN keys ON keys.id = key_id ${JOIN_ORG}`;

const QUERIES = {
  sha256: `${SELECT_BY_SECRET} WHERE sha256 IN ${JSON_LIST_SQL}`,
  key_id: `${SELECT_CALLER} FROM keys ${JOIN_SECRETS} ${JOIN_ORG} WHERE keys.id IN ${JSON_LIST_SQL}`,
  /** Reads an organization with no key row, for a caller that a JWT identifies. */
  org_id: `${SELECT_CALLER} FROM orgs LEFT JOIN keys ON keys.id = NULL ${JOIN_SECRETS} ${JOIN_MOVES} WHERE orgs.id IN ${JSON_LIST_SQL}`,
};

type LookupColumn = keyof typeof QUERIES;

export const prepareCallersQuery = (db: D1Database, column: LookupColumn, values: string[]) =>
  db.prepare(QUERIES[column]).bind(JSON.stringify(values));

/** Returns up to `limit` keys whose hashes are in [`from`, `to`). */
export async function listCallersInRange(db: D1Database, from: string, to: string, limit: number) {
  const query = db.prepare(`${SELECT_BY_SECRET} WHERE sha256 >= ? AND sha256 < ? LIMIT ?`);
  return (await query.bind(from, to, limit).all<CallerRow>()).results;
}

export function parseCallerRow(row: CallerRow): Caller {
  const noExpiry = Number.POSITIVE_INFINITY;
  const account = parseAccountRef(row);
  const allowedIps: unknown[] | null = JSON.parse(row.allowed_ips ?? "null");
  return {
    keyId: row.key_id ?? "",
    orgId: row.org_id,
    keyCreatedAt: Math.round((row.key_created ?? 0) * 1000),
    counterMove: parseCounterMove(row),
    planId: row.plan_id,
    status: row.status,
    ...account,
    months: account.owner.months,
    overrides: JSON.parse(row.overrides),
    keyOverrides: row.key_overrides ? JSON.parse(row.key_overrides) : undefined,
    keyLimits: row.key_limits ? JSON.parse(row.key_limits) : undefined,
    scopes: JSON.parse(row.scopes ?? "null"),
    dailyCap: row.daily_cap,
    isRevoked: row.revoked_at !== null,
    isEnabled: row.enabled !== 0,
    // An invalid entry, written by direct SQL, matches no address.
    allowedRanges:
      allowedIps?.flatMap((entry) =>
        [parseAddressRange(String(entry))].filter((range) => range !== undefined),
      ) ?? null,
    metadata: JSON.parse(row.metadata),
    metadataHeader:
      row.metadata === "{}" ? undefined : row.metadata.replace(/[^ -~]/g, escapeCharacter),
    expiresAt: Math.round(
      Math.min(row.key_expires ?? noExpiry, row.secret_expires ?? noExpiry) * 1000,
    ),
  };
}
