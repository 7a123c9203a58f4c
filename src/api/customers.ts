import * as z from "zod";
import { parseAddressRange } from "../http/address.ts";
import { BOUNDS } from "../policy/bounds.ts";
import {
  amount,
  displayName,
  id,
  keyLimitBody,
  overrideBody,
  scope,
  time,
} from "../policy/schemas.ts";
import { LOCATIONS, ORG_STATUSES } from "./enums.ts";
import { createPageSchema, searchQuery } from "./paging.ts";

const status = z.enum(ORG_STATUSES);
const location = z.enum(LOCATIONS);
const autoRecharge = z.strictObject({ threshold: amount, amount: amount.min(1) });

const metadata = z
  .record(z.string(), z.string())
  .refine(
    (strings) => new TextEncoder().encode(JSON.stringify(strings)).length <= BOUNDS.metadataBytes,
    `must be at most ${BOUNDS.metadataBytes} bytes as JSON`,
  )
  .describe("Strings that the origin gets in `Weir-Metadata`.");

const addressRange = z
  .string()
  .refine(
    (text) => parseAddressRange(text) !== undefined,
    "must be an address, or a range such as 203.0.113.0/24",
  );

export const orgBody = z.strictObject({
  plan: id,
  name: displayName.nullish(),
  status: status.optional(),
  overrides: z.array(overrideBody).max(BOUNDS.overridesPerOrg).optional(),
  location: location.nullish().describe("Where to create the organization's Durable Objects."),
  auto_recharge: autoRecharge.nullish().describe("When to send `balance.low`, and for how much."),
  credit_limit: amount.nullish().describe("Overrides its plan's `credit_limit`."),
  billing_anchor: time.nullish().describe("Each billing month starts on this day and time."),
  metadata: metadata.nullish(),
});

export const org = z
  .object({
    id: z.string(),
    plan: z.string(),
    name: z.string().nullable(),
    status,
    overrides: z.array(overrideBody),
    location: location.nullable(),
    auto_recharge: autoRecharge.nullable(),
    credit_limit: z.int().nullable(),
    billing_anchor: z.string().nullable(),
    metadata: metadata.nullable(),
    created_at: z.string(),
  })
  .meta({ id: "Org" });

export const orgQuery = searchQuery.extend({ plan: id.optional(), status: status.optional() });

export const keyFields = z.strictObject({
  name: displayName.nullish(),
  scopes: z.array(scope).max(BOUNDS.scopesPerKey).nullish().describe("Null allows every endpoint."),
  expires_at: time.nullish(),
  daily_cap: amount.nullish().describe("The key's maximum spend in a UTC day."),
  enabled: z.boolean().optional().describe("Unlike revoking, disabling can be undone."),
  allowed_ips: z
    .array(addressRange)
    .min(1)
    .max(BOUNDS.rangesPerKey)
    .nullish()
    .describe("Null allows every address."),
  overrides: z
    .array(overrideBody)
    .max(BOUNDS.overridesPerOrg)
    .nullish()
    .describe("For `per: key` limits. They take precedence over the organization's."),
  limits: z
    .array(keyLimitBody)
    .max(BOUNDS.limitsPerKey)
    .nullish()
    .describe("They apply in addition to the plan's."),
  metadata: metadata.nullish(),
});

export const keyBody = keyFields.extend({
  secret: z.string().max(BOUNDS.secretLength).optional().describe("Registers an existing key."),
});

export const rotateBody = z.strictObject({
  grace_seconds: z
    .int()
    .min(0)
    .max(BOUNDS.windowSeconds)
    .default(0)
    .describe("How long the old secret keeps working."),
});

export const key = z
  .object({
    id: z.string(),
    org: z.string(),
    name: z.string().nullable(),
    prefix: z.string().nullable(),
    scopes: z.array(z.string()).nullable(),
    daily_cap: z.int().nullable(),
    enabled: z.boolean(),
    allowed_ips: z.array(z.string()).nullable(),
    overrides: z.array(overrideBody).nullable(),
    limits: z.array(keyLimitBody).nullable(),
    metadata: metadata.nullable(),
    expires_at: z.string().nullable(),
    revoked_at: z.string().nullable(),
    first_used_at: z.string().nullable(),
    last_used_at: z.string().nullable().describe("It lags by up to 10 minutes."),
    created_at: z.string(),
  })
  .meta({ id: "Key" });

export const keyWithSecret = key.extend({ secret: z.string().describe("Shown only this once.") });

export const searchResult = createPageSchema(org).extend({
  key: key
    .extend({
      secret_expires_at: z.string().nullable().describe("Set if the secret has been rotated out."),
    })
    .nullable()
    .describe("The key whose secret or id was searched for."),
  keys: z
    .array(key)
    .describe("Up to 10 keys whose prefix, or with `match_key_names` name, matches."),
});

export const searchBody = orgQuery.extend({
  q: z
    .string()
    .max(2 * BOUNDS.secretLength)
    .default(""),
  match_key_names: z.boolean().optional(),
});

export type OrgStatus = z.infer<typeof status>;
export type OrgBody = z.infer<typeof orgBody>;
export type Org = z.infer<typeof org>;
export type OrgQuery = z.infer<typeof orgQuery>;
export type KeyFields = z.infer<typeof keyFields>;
export type Key = z.infer<typeof key>;
