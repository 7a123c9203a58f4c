import type { UsageLine, Watchlist } from "../api/insight.ts";
import { findKey } from "../database/key-store.ts";
import type { PolicyDocument } from "../policy/policy.ts";
import { computeHoldAmount, hasPrices, listRates } from "../policy/prices.ts";
import type { PlanBody } from "../policy/schemas.ts";
import { hasTokenMeter } from "../policy/units.ts";
import { getUsageStore } from "../usage/object/collector.ts";
import type { AdminContext, Handlers } from "./context.ts";
import { fetchDisplayNames } from "./names.ts";

async function addDisplayNames(db: D1Database, lines: UsageLine[]): Promise<UsageLine[]> {
  const [orgs, keys] = await Promise.all([
    fetchDisplayNames(
      db,
      "orgs",
      lines.map(({ org }) => org),
    ),
    fetchDisplayNames(
      db,
      "keys",
      lines.map(({ key }) => key),
    ),
  ]);
  return lines.map((line) => ({
    ...line,
    ...("org" in line && {
      org_name: orgs.get(line.org)?.name ?? null,
      org_plan: orgs.get(line.org)?.plan_id ?? null,
    }),
    ...("key" in line && { key_name: keys.get(line.key)?.name ?? null }),
  }));
}

async function listOrgsNearLimit(
  { db, context }: AdminContext,
  limit: number,
): Promise<Watchlist["near_limit"]> {
  await context.isolate.usageRecorder.flushUsage();
  const lines = await getUsageStore(context.env.NOTIFIER).listOrgsNearLimit(limit);
  const orgs = await fetchDisplayNames(
    db,
    "orgs",
    lines.map(({ org }) => org),
  );
  return lines.map((line) => ({ ...line, org_name: orgs.get(line.org)?.name ?? null }));
}

/** The usage assumed for a model request, whose actual reservation depends on its body. */
const TYPICAL_TOKEN_USAGE = { input_tokens: 4000, output_tokens: 4000 };

/** Returns the hold of the most expensive request on `plan`. */
function getMaxHoldAmount({ prices = {} }: PlanBody, { endpoints }: PolicyDocument): number {
  const amounts = Object.entries(prices).flatMap(([id, price]) => {
    const endpoint = endpoints.get(id);
    const estimate = { ...(hasTokenMeter(endpoint) && TYPICAL_TOKEN_USAGE), ...endpoint?.reserve };
    return listRates(price).map((rate) => computeHoldAmount(rate, estimate));
  });
  return amounts.reduce((max, amount) => Math.max(max, amount), 0);
}

/**
 * Lists the organizations on priced plans with the lowest balances. The balances are replicas, up
 * to 30 seconds stale.
 */
async function listLowBalances(
  admin: AdminContext,
  limit: number,
): Promise<Watchlist["low_balance"]> {
  const policy = await admin.loadPolicy();
  const maxHolds = [...policy.plans]
    .filter(([, plan]) => hasPrices(plan))
    .map(([id, plan]) => [id, getMaxHoldAmount(plan, policy)]);
  const query = `SELECT orgs.id AS org, name AS org_name, coalesce(balance, opening_balance, 0) AS balance, coalesce(held, 0) AS held
    FROM orgs LEFT JOIN balances ON org_id = orgs.id
    JOIN (SELECT value ->> 0 AS plan_id, value ->> 1 AS price FROM json_each(?)) USING (plan_id)
    WHERE plan_id NOT IN (SELECT id FROM plans WHERE allowance > 0) AND status = 'active'
      AND coalesce(balance - held, opening_balance, 0)
        + coalesce(credit_limit, (SELECT credit_limit FROM plans WHERE plans.id = plan_id), 0) < coalesce(recharge_threshold, 10 * price)
    ORDER BY balance IS NULL, coalesce(balance - held, opening_balance, 0) LIMIT ?`;
  return (
    await admin.db
      .prepare(query)
      .bind(JSON.stringify(maxHolds), limit)
      .all<Watchlist["low_balance"][number]>()
  ).results;
}

const mapEndpointOrigins = ({ endpoints }: PolicyDocument): Record<string, string> =>
  Object.fromEntries([...endpoints].flatMap(([id, { origin }]) => (origin ? [[id, origin]] : [])));

export const usageHandlers = {
  async getUsage({ query }, admin) {
    const { db, context } = admin;
    if (!query.cursor) await context.isolate.usageRecorder.flushUsage();
    // Usage is indexed by organization, so resolving the key's organization avoids a full scan.
    const org = query.org ?? (query.key ? (await findKey(db, query.key))?.org : undefined);
    const needsOrigins = query.origin !== undefined || query.by?.includes("origin");
    const originByEndpoint = needsOrigins
      ? mapEndpointOrigins(await admin.loadPolicy())
      : undefined;
    const report = await getUsageStore(context.env.NOTIFIER).queryReport({
      ...query,
      org,
      originByEndpoint,
    });
    return { ...report, data: await addDisplayNames(db, report.data) };
  },

  async getWatchlist({ query: { limit } }, admin) {
    const [near_limit, low_balance] = await Promise.all([
      listOrgsNearLimit(admin, limit),
      listLowBalances(admin, limit),
    ]);
    return { near_limit, low_balance };
  },
} satisfies Partial<Handlers>;
