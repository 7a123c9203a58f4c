/** Stores the operator's bounds on the key fields that a portal session may restrict further. */
import type { Key } from "../api/customers.ts";
import type { CustomerKey, KeyBounds } from "../api/portal.ts";
import { JSON_LIST_SQL, queryJsonRows, replaceRows } from "../runtime/d1.ts";

const BOUNDED_FIELDS = ["daily_cap", "limits", "allowed_ips"] as const;

export const NO_BOUNDS: KeyBounds = { daily_cap: null, limits: null, allowed_ips: null };

export async function addOperatorBounds(db: D1Database, keys: Key[]): Promise<CustomerKey[]> {
  if (keys.length === 0) return [];
  const query = `SELECT json_array(key_id, json_group_object(field, json(bound))) AS json
    FROM key_bounds WHERE key_id IN ${JSON_LIST_SQL} GROUP BY key_id`;
  const statement = db.prepare(query).bind(JSON.stringify(keys.map(({ id }) => id)));
  const boundsByKey = new Map(await queryJsonRows<[string, Partial<KeyBounds>]>(statement));
  return keys.map((key) => {
    const { id, daily_cap, limits, allowed_ips } = key;
    return { ...key, operator_bounds: { daily_cap, limits, allowed_ips, ...boundsByKey.get(id) } };
  });
}

/** Stores `bounds` for the fields in `edit`. Must run after the statement that writes `edit`. */
export function writeOperatorBounds(
  db: D1Database,
  keyId: string,
  bounds: KeyBounds,
  edit: Partial<Record<keyof KeyBounds, unknown>>,
): D1PreparedStatement[] {
  const rows = BOUNDED_FIELDS.filter((field) => edit[field] !== undefined).map((field) => ({
    key_id: keyId,
    field,
    bound: JSON.stringify(bounds[field]),
  }));
  return replaceRows(db, "key_bounds", ["key_id", "field", "bound"], rows);
}
