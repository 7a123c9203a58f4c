import type { Org } from "../api/customers.ts";
import type { CounterView } from "../api/insight.ts";
import { type InspectedCustomer, Inspector } from "../counter/client/inspector.ts";
import { hashSubjects } from "../counter/client/subject-hashes.ts";
import { findAccount } from "../database/account-config.ts";
import { findOrgMove } from "../database/counter-move.ts";
import { hasUsedKey, listActiveKeys } from "../database/key-store.ts";
import { toAddressGroup } from "../http/address.ts";
import { createNotFoundError, createValidationError } from "../http/failure.ts";
import { BOUNDS } from "../policy/bounds.ts";
import { isSharedByKeys } from "../policy/counter-moves.ts";
import { computeLiftOverrides } from "../policy/lift.ts";
import { UNLISTED } from "../policy/terms.ts";
import { formatMissingReference } from "../policy/validation.ts";
import type { AdminContext, Handlers } from "./context.ts";
import { requireKey } from "./keys.ts";
import { fetchDisplayNames } from "./names.ts";
import { requireOrg, saveOrg } from "./orgs.ts";

async function listKeysToInspect(db: D1Database, org: Org, keyId: string | undefined) {
  if (!keyId) return listActiveKeys(db, org.id, BOUNDS.keysInspected + 1);
  const key = await requireKey(db, keyId);
  if (key.org !== org.id) throw createNotFoundError("key", keyId);
  return [key];
}

async function loadInspectionContext(
  admin: AdminContext,
  orgId: string,
  { key: keyId, user, ip }: { key?: string; user?: string; ip?: string } = {},
) {
  const { db, context } = admin;
  const [org, policy, counterMove, account] = await Promise.all([
    requireOrg(db, orgId),
    admin.loadPolicy(),
    findOrgMove(db, orgId),
    findAccount(db, orgId),
  ]);
  const keys = await listKeysToInspect(db, org, keyId);
  const plan = {
    limits: [],
    ...policy.plans.get(org.plan),
    counterMove: policy.counterMoves.get(org.plan),
  };
  const isOrgUsed =
    plan.limits.some(isSharedByKeys) &&
    (context.settings.jwt !== undefined || (await hasUsedKey(db, orgId)));
  const months = account?.owner.months ?? "month";
  const subjects = await hashSubjects(orgId, { user, ip: ip && toAddressGroup(ip) });
  const orgFields = { orgId, subjects, overrides: org.overrides, months, counterMove, isOrgUsed };
  const customers: InspectedCustomer[] = keys.slice(0, BOUNDS.keysInspected).map((key) => ({
    ...orgFields,
    keyId: key.id,
    keyOverrides: key.overrides ?? undefined,
    keyLimits: key.limits ?? undefined,
    keyCreatedAt: Date.parse(key.created_at) || 0,
    isKeyUsed: key.first_used_at !== null,
  }));
  return {
    org,
    policy,
    plan,
    // An organization with no keys still has organization-level limits to show.
    customers:
      customers.length > 0
        ? customers
        : [{ ...orgFields, keyId: "", keyCreatedAt: 0, isKeyUsed: false }],
    more_keys: keys.length > customers.length,
    inspector: new Inspector(context, org.location),
  };
}

const MAX_AUDITED_COUNTERS = 100;

async function addKeyNames(db: D1Database, counters: CounterView[]): Promise<CounterView[]> {
  const keys = await fetchDisplayNames(
    db,
    "keys",
    counters.map(({ key }) => key),
  );
  return counters.map((counter) => ({ ...counter, key_name: keys.get(counter.key)?.name ?? null }));
}

const formatCounterLabel = ({ name, key, key_name, endpoint }: CounterView) =>
  [name, key && `of ${key_name ? `${key_name} (${key})` : key}`, endpoint && `on ${endpoint}`]
    .filter(Boolean)
    .join(" ");

export const insightHandlers = {
  async getCounters({ id, query }, admin) {
    const { inspector, plan, customers, more_keys } = await loadInspectionContext(admin, id, query);
    return {
      data: await addKeyNames(admin.db, await inspector.readCounters(plan, customers)),
      more_keys,
    };
  },

  async resetCounters({ id, body }, admin) {
    const { inspector, policy, plan, customers, more_keys } = await loadInspectionContext(
      admin,
      id,
      body,
    );
    const { user, ip, ...auditedFields } = body;
    const subjectLevels = Object.entries({ user, ip }).flatMap(([level, subjectId]) =>
      subjectId === undefined ? [] : level,
    );
    const limits = [...plan.limits, ...customers.flatMap(({ keyLimits = [] }) => keyLimits)];
    if (body.limit && !limits.some((limit) => limit.name === body.limit)) {
      throw createValidationError(
        "limit",
        `must be the name of one of the plan's limits, got "${body.limit}"`,
      );
    }
    if (body.endpoint && body.endpoint !== UNLISTED && !policy.endpoints.has(body.endpoint)) {
      throw createValidationError("endpoint", formatMissingReference("endpoint", body.endpoint));
    }
    const countersBeforeReset = await inspector.readCounters(plan, customers);
    const data = await inspector.resetCounters(
      plan,
      customers,
      ({ body: { per = "key" }, limit, key, endpoint }) =>
        (subjectLevels.length === 0 || subjectLevels.includes(per)) &&
        (!body.limit || limit.name === body.limit) &&
        (!body.key || key !== null || subjectLevels.length > 0) &&
        (!body.endpoint || endpoint === body.endpoint),
    );
    const resetLabels = new Set(data.map(formatCounterLabel));
    const clearedCounters = countersBeforeReset.filter(
      (counter) => counter.used > 0 && resetLabels.has(formatCounterLabel(counter)),
    );
    const before = await addKeyNames(admin.db, clearedCounters.slice(0, MAX_AUDITED_COUNTERS));
    const mapUsageByLabel = (used?: number) =>
      Object.fromEntries(
        before.map((counter) => [formatCounterLabel(counter), used ?? counter.used]),
      );
    await admin.recordAudit({
      target: `orgs/${id}`,
      org: id,
      details: { ...auditedFields, before: mapUsageByLabel(), after: mapUsageByLabel(0) },
    });
    return { data, more_keys };
  },

  async liftOrg({ id, body }, admin) {
    const now = Date.now();
    if (body.until && Date.parse(body.until) <= now)
      throw createValidationError("until", `must be in the future, got ${body.until}`);
    const { org, policy, inspector, plan, customers } = await loadInspectionContext(admin, id);
    const counters = await inspector.readCounters(plan, customers);
    const getMaxUsage = (name: string) =>
      Math.max(
        0,
        ...counters
          .filter((counter) => counter.name === name)
          .map((counter) => counter.used + counter.leased),
      );
    const { overrides, warnings } = computeLiftOverrides(
      plan,
      policy,
      org.overrides,
      { ...body, getUsedCount: getMaxUsage },
      now,
    );
    if (overrides.length > BOUNDS.overridesPerOrg) {
      throw createValidationError(
        "overrides",
        `would exceed the maximum of ${BOUNDS.overridesPerOrg} per organization, got ${overrides.length}`,
      );
    }
    return { org: await saveOrg(admin, id, org, { ...org, overrides }, ["overrides"]), warnings };
  },
} satisfies Partial<Handlers>;
