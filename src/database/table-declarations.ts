/** How each D1 table in migrations/ is backed up and erased. A new table needs one entry here. */
import { declareOmitted, type Omitted } from "../runtime/store-declaration.ts";

export interface CopiedTable {
  backup: "copied";
  /** The columns of a unique index, which order the pages. */
  key: string[];
  /** Maps a column to the table whose `id` it holds. A row whose parent was deleted during the backup is dropped. */
  parents?: Record<string, string>;
  /** Like `parents`, for rows that must not be dropped: the backup fails instead. */
  requires?: Record<string, string>;
  /** Other tables that must be restored first. */
  restoreAfter?: string[];
  /** Whether a restore first deletes the rows that the gateway already has. */
  isReplaced?: true;
  /** The upsert's conflict action. The default is `DO NOTHING`. */
  onConflict?: string;
}

export type TableDeclaration = (CopiedTable | Omitted) & {
  /**
   * `cascade`: a foreign key deletes the rows with their organization. `statements` run in one
   * transaction, in the order of declaration, with the organization's id as ?1 and its alias as ?2.
   */
  erase: "cascade" | { statements: string[] } | { reason: string };
};

const NO_CUSTOMER_DATA = { reason: "It holds no customer's data." };

const declareCopiedTable = (...key: string[]): CopiedTable => ({ backup: "copied", key });
const declareDeletionByOrg = (table: string) => ({
  statements: [`DELETE FROM ${table} WHERE org_id = ?1`],
});
const ORG_CHILD = { parents: { org_id: "orgs" }, erase: "cascade" } as const;
const POLICY = { isReplaced: true, erase: NO_CUSTOMER_DATA } as const;

const MIGRATED_USAGE: TableDeclaration = {
  ...declareOmitted("The usage store drains it before usage is exported."),
  erase: { reason: "The usage store drains it before it renames an organization." },
};

export const D1_TABLES: Record<string, TableDeclaration> = {
  plans: { ...declareCopiedTable("id"), ...POLICY },
  origins: { ...declareCopiedTable("id"), ...POLICY },
  endpoints: { ...declareCopiedTable("id"), ...POLICY, requires: { public_plan: "plans" } },
  limits: {
    ...declareCopiedTable("rowid"),
    ...POLICY,
    parents: { plan_id: "plans", endpoint: "endpoints" },
  },
  prices: {
    ...declareCopiedTable("plan_id", "endpoint"),
    ...POLICY,
    parents: { plan_id: "plans", endpoint: "endpoints" },
  },
  plan_counter_moves: {
    ...declareCopiedTable("plan_id"),
    parents: { plan_id: "plans" },
    // Inserting a limit fires a trigger that records a counter move, dated at the restore.
    restoreAfter: ["limits"],
    onConflict: "DO UPDATE SET moved_at = excluded.moved_at WHERE per_org = excluded.per_org",
    erase: NO_CUSTOMER_DATA,
  },
  orgs: {
    ...declareCopiedTable("id"),
    requires: { plan_id: "plans" },
    // A JWT is accepted as soon as its organization exists.
    restoreAfter: ["limits", "prices", "plan_counter_moves"],
    erase: {
      statements: [
        "INSERT INTO orgs (id, plan_id, status) SELECT ?2, plan_id, 'suspended' FROM orgs WHERE id = ?1",
        "DELETE FROM orgs WHERE id = ?1",
      ],
    },
  },
  overrides: {
    ...declareCopiedTable("rowid"),
    parents: { org_id: "orgs", endpoint: "endpoints" },
    erase: "cascade",
  },
  anchor_moves: { ...declareCopiedTable("rowid"), ...ORG_CHILD },
  org_counter_moves: { ...declareCopiedTable("org_id"), ...ORG_CHILD },
  keys: { ...declareCopiedTable("id"), ...ORG_CHILD },
  key_secrets: { ...declareCopiedTable("sha256"), parents: { key_id: "keys" }, erase: "cascade" },
  key_bounds: {
    ...declareCopiedTable("key_id", "field"),
    parents: { key_id: "keys" },
    erase: "cascade",
  },
  key_creations: { ...declareCopiedTable("id"), parents: { key_id: "keys" }, erase: "cascade" },
  limit_requests: { ...declareCopiedTable("id"), ...ORG_CHILD },
  portal_sessions: {
    ...declareOmitted("Sessions last at most a day, and a restored link could be used again."),
    erase: "cascade",
  },
  balances: {
    ...declareCopiedTable("org_id"),
    ...ORG_CHILD,
    erase: {
      statements: [
        "INSERT OR IGNORE INTO balances (org_id) VALUES (?2)",
        "DELETE FROM balances WHERE org_id = ?1",
      ],
    },
  },
  erasures: {
    ...declareCopiedTable("org_id"),
    ...ORG_CHILD,
    erase: declareDeletionByOrg("erasures"),
  },
  admin_tokens: { ...declareCopiedTable("id"), erase: NO_CUSTOMER_DATA },
  audit: {
    ...declareCopiedTable("id"),
    isReplaced: true,
    erase: {
      statements: [
        `UPDATE audit SET org_id = ?2, target = 'orgs/' || ?2,
          details = json_patch('{}', json_object('amount', details ->> 'amount')) WHERE org_id = ?1`,
        // An import's audit entry contains the IDs of its first and last organizations.
        `UPDATE audit SET details = json_remove(details, '$.rows')
          WHERE target = 'import' AND instr(details ->> 'rows', ?1)`,
      ],
    },
  },
  usage: MIGRATED_USAGE,
  traffic: MIGRATED_USAGE,
  usage_in_transit: MIGRATED_USAGE,
  usage_batches: { ...declareOmitted("Only 0.1.0 used it."), erase: NO_CUSTOMER_DATA },
  load: { ...declareOmitted("It describes the current traffic."), erase: NO_CUSTOMER_DATA },
  restores: { ...declareOmitted("It marks a restore in progress."), erase: NO_CUSTOMER_DATA },
  policy_changes: { ...declareOmitted("Triggers refill it."), erase: NO_CUSTOMER_DATA },
  // Declared last, because the other tables' statements append to it through triggers.
  changes: {
    ...declareOmitted("It only invalidates caches."),
    // A cache reloads if the log is trimmed past its position, so it misses no change.
    erase: {
      statements: [
        "INSERT INTO changes (org_id) VALUES (NULL)",
        "DELETE FROM changes WHERE seq <= (SELECT max(seq) FROM changes WHERE org_id = ?1)",
      ],
    },
  },
};
