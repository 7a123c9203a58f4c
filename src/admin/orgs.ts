import type { Org, OrgBody } from "../api/customers.ts";
import { describeMoney } from "../api/money.ts";
import { hasLedger } from "../database/account-config.ts";
import { createAlias } from "../database/erased-alias.ts";
import { listActiveKeys } from "../database/key-store.ts";
import { deleteOrg, findOrg, listOrgs, ORG_FIELDS, writeOrg } from "../database/org-store.ts";
import { createNotFoundError, createValidationError } from "../http/failure.ts";
import type { Override } from "../policy/schemas.ts";
import {
  formatMissingReference,
  type ValidationIssue,
  validateOverride,
} from "../policy/validation.ts";
import { callAccount, callOrgAccount, fetchLedger, requireAccount } from "./billing.ts";
import type { AdminContext, Handlers } from "./context.ts";
import { eraseFromObjects } from "./erase.ts";
import { assertNoIssues } from "./validate.ts";

export async function requireOrg(db: D1Database, id: string): Promise<Org> {
  const org = await findOrg(db, id);
  if (!org) throw createNotFoundError("organization", id);
  return org;
}

const serializeOverride = ({ name, limit, endpoint, expires_at, raise_only }: Override) =>
  JSON.stringify([name, limit, endpoint ?? null, expires_at ?? null, raise_only ?? false]);

const serializeAutoRecharge = (org: Pick<OrgBody, "auto_recharge"> | undefined) =>
  `${org?.auto_recharge?.threshold} ${org?.auto_recharge?.amount}`;

/** Writes only `fields` of `body`. Its other fields must be the organization's current values. */
export async function saveOrg(
  admin: AdminContext,
  id: string,
  before: Org | undefined,
  body: OrgBody,
  fields: (keyof OrgBody)[],
): Promise<Org> {
  const policy = await admin.loadPolicy();
  const plan = policy.plans.get(body.plan);
  if (!plan) throw createValidationError("plan", formatMissingReference("plan", body.plan));
  const previousOverrides = (before?.overrides ?? []).map(serializeOverride);
  const overrides = body.overrides ?? [];
  if (overrides.map(serializeOverride).join() !== previousOverrides.join())
    admin.requirePermission("overrides");
  // Editing auto-recharge or the billing anchor requires the `money` permission: auto-recharge
  // charges the customer, and the anchor determines when the allowance renews.
  const isRechargeEdited = serializeAutoRecharge(body) !== serializeAutoRecharge(before);
  const isAnchorEdited = before && (body.billing_anchor ?? null) !== before.billing_anchor;
  const isCreditLimitEdited = (body.credit_limit ?? null) !== (before?.credit_limit ?? null);
  if (isRechargeEdited || isAnchorEdited || isCreditLimitEdited) admin.requirePermission("money");
  // Overrides from a previous plan are kept: they apply again if the organization returns to that
  // plan.
  assertNoIssues(
    overrides.flatMap((override, index): ValidationIssue[] => {
      const issue = previousOverrides.includes(serializeOverride(override))
        ? undefined
        : validateOverride(override, plan, policy);
      return issue ? [{ ...issue, path: ["overrides", index, ...issue.path] }] : [];
    }),
  );

  const pickFields = (org: OrgBody) =>
    Object.fromEntries(fields.map((field) => [field, org[field]]));
  await admin.commitChanges(writeOrg(admin.db, id, body, fields), {
    target: `orgs/${id}`,
    org: id,
    details: { before: before ? pickFields(before) : null, after: pickFields(body) },
  });
  const isStatusEdited = (body.status ?? "active") !== before?.status;
  // A new organization has no Account object yet. Its first request delivers the setting.
  // The anchor determines when an Account with a ledger closes its statement.
  const isPeriodEdited = isAnchorEdited && (await hasLedger(admin.db, id));
  if (before && (isRechargeEdited || isPeriodEdited || (isStatusEdited && body.auto_recharge))) {
    await callOrgAccount(admin, id, (account, owner) => account.checkLowBalance(owner));
  }
  return requireOrg(admin.db, id);
}

export const orgHandlers = {
  listOrgs: ({ query }, { db }) => listOrgs(db, query),
  getOrg: ({ id }, { db }) => requireOrg(db, id),
  async putOrg({ id, body }, admin) {
    return saveOrg(admin, id, await findOrg(admin.db, id), body, ORG_FIELDS);
  },
  async patchOrg({ id, body }, admin) {
    const before = await requireOrg(admin.db, id);
    const fields = ORG_FIELDS.filter((field) => body[field] !== undefined);
    return saveOrg(admin, id, before, { ...before, ...body }, fields);
  },
  async deleteOrg({ id }, admin) {
    const before = await requireOrg(admin.db, id);
    const keys = (await listActiveKeys(admin.db, id, 5)).map((key) => key.id);
    if (keys.length > 0) {
      throw createValidationError(
        `orgs.${id}`,
        `cannot be deleted while it has keys in use: ${keys.join(", ")}`,
      );
    }
    // Deletion never erases a ledger, and a future organization with this ID must not inherit it.
    const [latestEntry] = (await fetchLedger(admin, id, { limit: 1 })).data;
    if (latestEntry) {
      throw createValidationError(
        `orgs.${id}`,
        `cannot be deleted, because it has a ledger with a balance of ${describeMoney(latestEntry.balance)}. Suspend or erase it instead`,
      );
    }
    const ref = await requireAccount(admin, id);
    await eraseFromObjects(admin, ref.owner, createAlias("deleted"));
    await admin.commitChanges([deleteOrg(admin.db, id)], {
      target: `orgs/${id}`,
      org: id,
      details: { before, after: null },
    });
    await callAccount(admin, ref, (account, owner) => account.eraseDeletedAccount(owner));
  },
} satisfies Partial<Handlers>;
