/** Imports existing customers. It only inserts, so it is idempotent. */

import type { Key, KeyFields, Org } from "../api/customers.ts";
import type { ImportRow } from "../api/import.ts";
import { describeMoney } from "../api/money.ts";
import { findKeysByHash, generateKeyId, insertKeys, type NewKey } from "../database/key-store.ts";
import { findOrgsById, insertOrgs, setOpeningBalances, toOrgRow } from "../database/org-store.ts";
import { formatMissingReference, type ValidationIssue } from "../policy/validation.ts";
import type { AdminContext, Handlers } from "./context.ts";
import { findKeyLimitIssues } from "./key-limits.ts";
import { assertNoIssues } from "./validate.ts";

/**
 * Returns the access-related fields whose values in `row` differ from the stored `org` and `key`.
 */
function findDifferingFields(
  row: ImportRow,
  org?: Pick<Org, "plan" | "status">,
  key?: Key,
): string[] {
  const normalizeKeyFields = ({
    scopes,
    daily_cap,
    expires_at,
    enabled,
    allowed_ips,
  }: Partial<KeyFields> = {}) => ({
    enabled: enabled ?? true,
    allowed_ips: allowed_ips?.toSorted().join(" "),
    scopes: scopes?.toSorted().join(" "),
    daily_cap: daily_cap ?? undefined,
    expires_at: expires_at ? Date.parse(expires_at) : undefined,
  });
  const stored = {
    ...(org && { plan: org.plan, status: org.status }),
    ...(key && normalizeKeyFields(key)),
  };
  const imported: Record<string, unknown> = {
    plan: row.plan,
    status: row.status ?? org?.status,
    ...normalizeKeyFields(row.key),
  };
  return Object.entries(stored).flatMap(([field, value]) =>
    value === imported[field] ? [] : field,
  );
}

async function prepareImport(admin: AdminContext, rows: ImportRow[]) {
  if (rows.some((row) => row.balance)) admin.requirePermission("money");
  const { db } = admin;
  const [policy, existingOrgs, existingKeys] = await Promise.all([
    admin.loadPolicy(),
    findOrgsById(
      db,
      rows.map((row) => row.org),
    ),
    findKeysByHash(
      db,
      rows.flatMap((row) => row.key?.sha256 ?? []),
    ),
  ]);
  const openingBalances = new Map([...existingOrgs].map(([id, org]) => [id, org.opening_balance]));
  const orgIdsByKeyHash = new Map([...existingKeys].map(([hash, key]) => [hash, key.org]));
  const planIdsByOrg = new Map([...existingOrgs].map(([id, org]) => [id, org.plan]));
  const orgs: ImportRow[] = [];
  const balances = new Map<string, number>();
  const keys: NewKey[] = [];
  const issues: ValidationIssue[] = [];
  let existingKeyCount = 0;
  for (const [index, row] of rows.entries()) {
    const { org, plan, balance, key } = row;
    const addIssue = (field: string, message: string) =>
      issues.push({ path: ["rows", index, field], message });
    if (!policy.plans.has(plan)) addIssue("plan", formatMissingReference("plan", plan));
    if (!planIdsByOrg.has(org)) orgs.push(row);
    // An import never changes a plan, so the stored one or that of the organization's first row applies.
    const orgPlanId = planIdsByOrg.get(org) ?? plan;
    planIdsByOrg.set(org, orgPlanId);
    const openingBalance = openingBalances.get(org) ?? null;
    if (balance && openingBalance === null) balances.set(org, balance);
    else if (balance !== undefined && balance !== (openingBalance ?? 0)) {
      admin.requirePermission("money");
      addIssue(
        "balance",
        `differs from the opening balance of ${describeMoney(openingBalance ?? 0)} that "${org}" already has`,
      );
    }
    openingBalances.set(org, balances.get(org) ?? openingBalance);

    const ownerOrgId = key && orgIdsByKeyHash.get(key.sha256);
    if (ownerOrgId === org) existingKeyCount++;
    else if (ownerOrgId) addIssue("key", `already belongs to the organization "${ownerOrgId}"`);
    else if (key) {
      for (const { path, message } of findKeyLimitIssues(admin, policy, orgPlanId, key))
        issues.push({ path: ["rows", index, "key", ...path], message });
      keys.push({ ...key, id: generateKeyId(), org_id: org });
      orgIdsByKeyHash.set(key.sha256, org);
    }
  }
  assertNoIssues(issues);
  const result = {
    new_orgs: orgs.map((row) => row.org),
    new_keys: keys.length,
    known_keys: existingKeyCount,
    opening_balances: [...balances].map(([org, amount]) => ({ org, amount })),
    unapplied: rows.flatMap((importRow, row) => {
      const fields = findDifferingFields(
        importRow,
        existingOrgs.get(importRow.org),
        existingKeys.get(importRow.key?.sha256 ?? ""),
      );
      return fields.length > 0 ? { row, fields } : [];
    }),
  };
  return { orgs, balances, keys, result };
}

export const importHandlers = {
  checkImport: async ({ body }, admin) => (await prepareImport(admin, body.rows)).result,

  async importCustomers({ body }, admin) {
    const { db } = admin;
    const { orgs, balances, keys, result } = await prepareImport(admin, body.rows);
    if (orgs.length + balances.size + keys.length === 0) return result;
    const newOrgs = new Set(result.new_orgs);
    const existingOrgBalances = [...balances].filter(([org]) => !newOrgs.has(org));
    const rows = orgs.map((row) => ({
      ...toOrgRow(row.org, row),
      opening_balance: balances.get(row.org),
    }));
    await admin.commitChanges(
      [
        ...insertOrgs(db, rows, "DO NOTHING"),
        setOpeningBalances(db, existingOrgBalances),
        ...insertKeys(db, keys),
      ],
      {
        target: "import",
        details: {
          orgs: orgs.length,
          keys: keys.length,
          opening_balances: balances.size,
          rows: `${body.rows[0]?.org} to ${body.rows.at(-1)?.org}`,
        },
      },
      ...existingOrgBalances.map(([org, opening_balance]) => ({
        target: `orgs/${org}`,
        org,
        details: { opening_balance },
      })),
    );
    return result;
  },
} satisfies Partial<Handlers>;
