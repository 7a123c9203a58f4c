import { applyAnchorEdits, type Period } from "../limits/window.ts";
import type { PlanBody } from "../policy/schemas.ts";

const toEpochMsSql = (column: string) => `round(unixepoch(${column}, 'subsec') * 1000)`;

/** The columns of an organization that its Account object needs. */
export const ACCOUNT_CONFIG_COLUMNS = `orgs.id AS org_id, status, location, recharge_threshold, recharge_amount,
  opening_balance, (SELECT allowance FROM plans WHERE plans.id = orgs.plan_id) AS allowance,
  orgs.credit_limit AS org_credit_limit,
  (SELECT credit_limit FROM plans WHERE plans.id = orgs.plan_id) AS plan_credit_limit,
  ${toEpochMsSql("billing_anchor")} AS anchor, ${toEpochMsSql("orgs.created_at")} AS org_created,
  (SELECT json_group_array(json_array(${toEpochMsSql("moved_at")}, ${toEpochMsSql("previous_anchor")}))
    FROM anchor_moves WHERE anchor_moves.org_id = orgs.id) AS anchor_moves`;

export interface AccountConfigRow {
  org_id: string;
  status: string;
  location: DurableObjectLocationHint | null;
  recharge_threshold: number | null;
  recharge_amount: number | null;
  opening_balance: number | null;
  allowance: number | null;
  org_credit_limit: number | null;
  plan_credit_limit: number | null;
  anchor: number | null;
  org_created: number;
  anchor_moves: string;
}

type AnchorMove = [movedAt: number, previousAnchor: number | null];

/** With no anchor, billing months are calendar months, as if anchored at the Unix epoch. */
function computeBillingMonths(anchor: number | null, moves: AnchorMove[]): Period {
  const [firstAnchor = null, ...laterAnchors] = [
    ...moves.map(([, previousAnchor]) => previousAnchor),
    anchor,
  ];
  const edits = moves.map(([editedAt], index) => ({ anchor: laterAnchors[index] ?? 0, editedAt }));
  return applyAnchorEdits(firstAnchor === null ? "month" : { anchor: firstAnchor }, edits);
}

export function parseAccountRef(row: AccountConfigRow) {
  const { recharge_threshold: threshold, recharge_amount: amount } = row;
  // Recharge requires the status "active", since any other organization cannot make requests.
  const isRechargeEnabled = row.status === "active" && threshold !== null && amount !== null;
  const recharge = isRechargeEnabled ? { threshold, amount } : null;
  const moves: AnchorMove[] = JSON.parse(row.anchor_moves);
  return {
    owner: {
      id: row.org_id,
      recharge,
      openingBalance: row.opening_balance,
      months: computeBillingMonths(row.anchor, moves),
      anchorEditCount: moves.length || undefined,
      allowance: row.allowance ?? 0,
      planCreditLimit: row.plan_credit_limit || undefined,
      orgCreditLimit: row.org_credit_limit ?? undefined,
      createdAt: row.org_created,
    },
    location: row.location,
  };
}

/** Identifies an organization's Account object, and carries its configuration. */
export type AccountRef = ReturnType<typeof parseAccountRef>;

/**
 * Returns `ref` with the current allowance and credit limit of `plan`. A plan edit does not evict
 * cached keys, so the values in `ref` may be stale.
 */
export function withPlanAllowance(
  ref: AccountRef,
  plan: Pick<PlanBody, "allowance" | "credit_limit">,
): AccountRef {
  const allowance = plan.allowance ?? 0;
  const planCreditLimit = plan.credit_limit || undefined;
  if (allowance === ref.owner.allowance && planCreditLimit === ref.owner.planCreditLimit)
    return ref;
  return { owner: { ...ref.owner, allowance, planCreditLimit }, location: ref.location };
}

/** Returns the billing months of `orgId`, as they would be with its anchor set to `anchor` at `now`. */
export async function findBillingMonths(
  db: D1Database,
  orgId: string,
  anchor: number | undefined,
  now: number,
) {
  const row = await findAccountRow(db, orgId);
  if (!row) return undefined;
  const moves: AnchorMove[] = JSON.parse(row.anchor_moves);
  return anchor === undefined || anchor === (row.anchor ?? 0)
    ? computeBillingMonths(row.anchor, moves)
    : computeBillingMonths(anchor, [...moves, [now, row.anchor]]);
}

function findAccountRow(db: D1Database, orgId: string) {
  const query = `SELECT ${ACCOUNT_CONFIG_COLUMNS} FROM orgs WHERE id = ?`;
  return db.prepare(query).bind(orgId).first<AccountConfigRow>();
}

export async function findAccount(db: D1Database, orgId: string): Promise<AccountRef | undefined> {
  const row = await findAccountRow(db, orgId);
  return row ? parseAccountRef(row) : undefined;
}

/**
 * An object is created near the sender of its first RPC, so exclude organizations with no Account
 * yet.
 */
export const MAY_HAVE_ACCOUNT = `opening_balance IS NOT NULL OR EXISTS (SELECT 1 FROM balances WHERE org_id = orgs.id)
  OR EXISTS (SELECT 1 FROM plans WHERE plans.id = plan_id AND allowance > 0)
  OR EXISTS (SELECT 1 FROM keys WHERE org_id = orgs.id AND first_used_at IS NOT NULL)`;

/** Lists up to `limit` organizations after `afterId` that may have funds or holds. */
export async function listAccounts(
  db: D1Database,
  afterId: string,
  limit: number,
): Promise<AccountRef[]> {
  const query = `SELECT ${ACCOUNT_CONFIG_COLUMNS} FROM orgs WHERE id > ? AND (${MAY_HAVE_ACCOUNT}) ORDER BY id LIMIT ?`;
  return (await db.prepare(query).bind(afterId, limit).all<AccountConfigRow>()).results.map(
    parseAccountRef,
  );
}

/** Whether the organization has had a credit, or its Account has reported a charge. */
export async function hasLedger(db: D1Database, orgId: string): Promise<boolean> {
  return (await db.prepare("SELECT 1 FROM balances WHERE org_id = ?").bind(orgId).first()) !== null;
}

/** Must run before a credit, so that a backup cannot miss the organization's Account. */
export function registerAccount(db: D1Database, orgId: string): D1PreparedStatement {
  return db
    .prepare("INSERT OR IGNORE INTO balances (org_id) SELECT id FROM orgs WHERE id = ?")
    .bind(orgId);
}
