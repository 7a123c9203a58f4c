/** Schemas of portal sessions, limit requests, and the resources as a customer sees them. */
import * as z from "zod";
import { BOUNDS } from "../policy/bounds.ts";
import { id, scope } from "../policy/schemas.ts";
import { balance, ledgerEntry } from "./billing.ts";
import { key, keyFields, org } from "./customers.ts";
import { counterView, usageCounts, usageLine, usageReport } from "./insight.ts";
import { historyQuery } from "./paging.ts";
import { PORTAL_PERMISSIONS, type PortalPermission } from "./portal-routes.ts";
import { requestEntry } from "./requests.ts";

const permission = z.enum(Object.keys(PORTAL_PERMISSIONS) as PortalPermission[]);

export const sessionBody = z.strictObject({
  permissions: z
    .array(permission)
    .max(100)
    .optional()
    .describe("The default is every permission that the admin token's role can grant."),
  scopes: z
    .array(scope)
    .max(BOUNDS.scopesPerKey)
    .nullish()
    .describe("The scopes that the session may give to a key. Null allows all."),
  return_url: z
    .url({ protocol: /^https?$/, error: "must be an http or https URL" })
    .max(2000)
    .nullish(),
  expires_in_seconds: z.int().min(1).max(86_400).default(3600),
});

export const sessionToken = z.object({ token: z.string(), expires_at: z.string() });

export const createdSession = sessionToken.extend({
  url: z.string().describe("Opens the portal once."),
});

export const branding = z.object({
  name: z.string().nullable(),
  logo_url: z.string().nullable(),
  color: z.string().nullable().describe("As #rrggbb."),
});

export const session = z.object({
  org: org.pick({ id: true, name: true, plan: true, status: true }),
  permissions: z.array(permission),
  scopes: z.array(z.string()).nullable(),
  available_scopes: z.array(z.string()).describe("The scopes that a new key can be given."),
  max_keys: z.int(),
  return_url: z.string().nullable(),
  expires_at: z.string(),
  currency: z.string(),
  branding,
});

export const limits = z.object({
  data: z.array(counterView.omit({ plan_limit: true, leased: true })),
  more_keys: z.boolean().describe("Some keys are omitted. Request each with `key`."),
});

const OPERATOR_COUNTS = { would_refuse: true, origin: true } as const;

export const usage = usageReport.extend({
  data: z.array(usageLine.omit({ ...OPERATOR_COUNTS, org: true, org_name: true, org_plan: true })),
  totals: usageCounts.omit(OPERATOR_COUNTS),
});

export const request = requestEntry.omit({ org: true, links: true });

export const autoRechargeBody = z.strictObject({ auto_recharge: org.shape.auto_recharge });

export const customerBalance = z.object({
  ...balance.shape,
  ...autoRechargeBody.shape,
  period_ends_at: z.string().describe("When the allowance renews and the statement closes."),
});

export const customerLedgerEntry = ledgerEntry.omit({ actor: true, reference: true });

export const keyEdit = keyFields.pick({
  name: true,
  daily_cap: true,
  limits: true,
  allowed_ips: true,
});

export const newKey = keyEdit.extend({
  scopes: keyFields.shape.scopes.describe("The default is the session's scopes."),
  expires_at: keyFields.shape.expires_at,
});

const keyBounds = key.pick({ daily_cap: true, limits: true, allowed_ips: true });

export const customerKey = key.omit({ org: true, metadata: true, overrides: true }).extend({
  operator_bounds: keyBounds.describe("What the operator set, which a session can only tighten."),
});

export const limitRequestBody = z.strictObject({
  limit: id.describe("The name of one of the plan's limits."),
  endpoint: z.string().max(BOUNDS.idLength).nullish(),
  requested: z.int().min(1).max(BOUNDS.limit),
  reason: z.string().max(1000).nullish(),
});

const limitRequestStatus = z.enum(["open", "approved", "declined"]);

export const customerLimitRequest = z.object({
  id: z.int(),
  limit: z.string(),
  endpoint: z.string().nullable(),
  current: z.int().describe("The limit's size when the request was made."),
  requested: z.int(),
  reason: z.string().nullable(),
  status: limitRequestStatus,
  created_at: z.string(),
});

export const limitRequest = customerLimitRequest
  .extend({ org: z.string(), org_name: z.string().nullable() })
  .meta({ id: "LimitRequest" });

export const limitRequestQuery = historyQuery.extend({
  org: id.optional(),
  status: limitRequestStatus.optional(),
});

export const limitRequestEdit = z.strictObject({
  status: limitRequestStatus.describe("The customer sees it. It changes no limit."),
});

export type Branding = z.infer<typeof branding>;
export type PortalSessionView = z.infer<typeof session>;
export type KeyBounds = z.infer<typeof keyBounds>;
export type CustomerKey = z.infer<typeof customerKey>;
export type LimitRequest = z.infer<typeof limitRequest>;
export type LimitRequestQuery = z.infer<typeof limitRequestQuery>;
