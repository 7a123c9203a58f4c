import type { AccountRpc } from "../account/client/account-client.ts";
import { OPENING_BALANCE_FIELDS, type Result, type Settlement } from "../account/messages.ts";
import type { SettlementResult } from "../account/object/account.ts";
import type { LedgerQuery } from "../api/billing.ts";
import type { OperationResult } from "../api/operations.ts";
import { createPage } from "../api/page.ts";
import { getUsedAmounts } from "../counter/client/unit-reservation.ts";
import {
  type AccountRef,
  findAccount,
  findBillingMonths,
  listAccounts,
  registerAccount,
} from "../database/account-config.ts";
import { createCounterHost } from "../gateway/counter-host.ts";
import { createNotFoundError, createValidationError, WeirError } from "../http/failure.ts";
import { createBudget } from "../limits/budget.ts";
import { getEntryExpiry } from "../limits/window.ts";
import { RequestHost } from "../runtime/host.ts";
import type { AdminContext, Handlers } from "./context.ts";

/** Calls the Account object of `orgId`, the only source of truth for its balance. */
export async function callOrgAccount<T>(
  admin: AdminContext,
  orgId: string,
  invoke: AccountRpc<T>,
): Promise<T> {
  return callAccount(admin, await requireAccount(admin, orgId), invoke);
}

export async function requireAccount({ db }: AdminContext, orgId: string): Promise<AccountRef> {
  const ref = await findAccount(db, orgId);
  if (!ref) throw createNotFoundError("organization", orgId);
  return ref;
}

export function callAccount<T>(
  { context }: AdminContext,
  ref: AccountRef,
  invoke: AccountRpc<T>,
): Promise<T> {
  return context.isolate.accounts
    .getClient(ref)
    .sendRpc(ref, new RequestHost(context.background), invoke);
}

/**
 * Replaces a settled job's reservation with its actual usage in the limits, and records that usage
 * for reports.
 */
function recordSettledUsage(
  { context }: AdminContext,
  ref: AccountRef,
  settled: SettlementResult,
  { amount, usage }: Settlement,
) {
  const { hold, terms, isRepeat } = settled;
  if (!terms) return;
  const actualUsage = usage ?? (amount ? terms.estimate : {});
  const { limiter, usageRecorder } = context.isolate;
  if (!isRepeat)
    usageRecorder.addUnits(context.background, ref.owner.id, hold.key, hold.endpoint, actualUsage);
  if (!terms.reservation) return;
  // Sent for duplicates too: the Counter ignores them, and this may be the retry of a settlement
  // that it never received.
  const { id, budget } = terms.reservation;
  const update = { id, used: getUsedAmounts(budget, actualUsage) };
  limiter.sendUpdate(
    createBudget(budget.objectName, budget.limits),
    update,
    createCounterHost(context, ref),
  );
}

export const fetchLedger = (admin: AdminContext, orgId: string, query: LedgerQuery) =>
  callOrgAccount<OperationResult<"listLedger">>(admin, orgId, (account, owner) =>
    account.listLedgerEntries(owner, query),
  );

export function unwrapResult<T>(result: Result<T>): T {
  if ("failure" in result) throw new WeirError(result.failure);
  return result.value;
}

export const billingHandlers = {
  getBalance: ({ id }, admin) =>
    callOrgAccount<OperationResult<"getBalance">>(admin, id, (account, owner) =>
      account.getBalance(owner),
    ),
  async getBillingPeriod({ id, query: { anchor } }, { db }) {
    const now = Date.now();
    const months = await findBillingMonths(db, id, anchor ? Date.parse(anchor) : undefined, now);
    if (!months) throw createNotFoundError("organization", id);
    return { ends_at: new Date(getEntryExpiry(months, now)).toISOString() };
  },
  listLedger: ({ id, query }, admin) => fetchLedger(admin, id, query),
  listStatements: ({ id, query }, admin) =>
    callOrgAccount<OperationResult<"listStatements">>(admin, id, (account, owner) =>
      account.listStatements(owner, query),
    ),
  listHolds: ({ id, query }, admin) =>
    callOrgAccount<OperationResult<"listHolds">>(admin, id, (account, owner) =>
      account.listHolds(owner, query),
    ),

  async addCredit({ id, body }, admin) {
    if (body.reference === OPENING_BALANCE_FIELDS.reference) {
      throw createValidationError(
        "reference",
        `"${body.reference}" is reserved for imported balances`,
      );
    }
    await registerAccount(admin.db, id).run();
    const { amount, reference, expires_at } = body;
    const expiresAt = expires_at ? Date.parse(expires_at) : undefined;
    const credit = { amount, reference, expiresAt, actor: admin.actor.name };
    const result = unwrapResult(
      await callOrgAccount<Result<OperationResult<"addCredit">>>(admin, id, (account, owner) =>
        account.applyCredit(owner, credit),
      ),
    );
    // A duplicate is audited too, since it may be the retry of a credit whose audit entry was not
    // written.
    await admin.recordAudit({
      target: `orgs/${id}`,
      org: id,
      details: {
        ...body,
        repeated: result.repeated,
        before: { balance: result.balance - (result.repeated ? 0 : body.amount) },
        after: { balance: result.balance },
      },
    });
    return result;
  },

  async listAccounts({ query: { cursor = "", limit } }, { db }) {
    const refs = await listAccounts(db, cursor, limit + 1);
    return createPage(
      refs.map(({ owner }) => ({ id: owner.id })),
      limit,
    );
  },

  async settleHold({ id, hold, body }, admin) {
    const ref = await requireAccount(admin, id);
    const isByOperator = admin.actor.role !== "origin";
    const settled = unwrapResult(
      await callAccount(admin, ref, async (account, owner) => {
        const result: unknown = await account.settleHold(owner, hold, { ...body, isByOperator });
        return result as Result<SettlementResult>;
      }),
    );
    recordSettledUsage(admin, ref, settled, body);
    // Settlements by the origin are routine and already recorded in the ledger, so they are not
    // audited.
    if (isByOperator) {
      const { amount, charged, endpoint } = settled.hold;
      const after = { held: 0, charged };
      const before = settled.isRepeat ? after : { held: amount, charged: 0 };
      await admin.recordAudit({
        target: `holds/${hold}`,
        org: id,
        details: { ...body, endpoint, before, after },
      });
    }
    return settled.hold;
  },
} satisfies Partial<Handlers>;
