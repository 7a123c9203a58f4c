import * as z from "zod";
import { BOUNDS } from "../policy/bounds.ts";
import { amount, condition, displayName, optionValue, time, usage } from "../policy/schemas.ts";
import { historyQuery } from "./paging.ts";

export const creditBody = z.strictObject({
  amount: z
    .int()
    .min(-BOUNDS.amount)
    .max(BOUNDS.amount)
    .refine((value) => value !== 0, "must not be 0")
    .describe("Whole millionths of the currency. A negative amount is an adjustment."),
  reference: displayName.min(1).describe("The same reference never credits twice."),
  expires_at: time.nullish().describe("The unspent amount is deducted at this time."),
});

export const balance = z
  .object({
    balance: z.int(),
    held: z.int(),
    allowance_left: z
      .int()
      .optional()
      .describe("Of this billing month, on a plan with an allowance."),
    credit_limit: z.int().optional().describe("The balance may fall to minus this. Omitted if 0."),
    expiring_credits: z
      .array(z.object({ amount: z.int(), expires_at: z.string() }))
      .optional()
      .describe("The parts of the balance that expire and are not on hold, earliest first."),
  })
  .meta({ id: "Balance" });

export const creditResult = z.object({
  ...balance.shape,
  repeated: z.boolean().describe("The reference had already been credited."),
});

export const settleBody = z
  .strictObject({
    amount: amount.optional(),
    usage: usage.optional(),
    service_tier: optionValue.optional().describe("With `usage`, selects the price variant."),
    speed: optionValue.optional().describe("With `usage`, selects the price variant."),
  })
  .refine((body) => (body.amount === undefined) !== (body.usage === undefined), {
    path: ["amount"],
    error: "or usage is required, but not both",
  });

export const hold = z
  .object({
    id: z.string(),
    amount: z.int(),
    status: z.enum(["open", "settled", "released", "expired"]),
    charged: z.int(),
    request_id: z.string(),
    key: z.string(),
    endpoint: z.string(),
    expires_at: z.string(),
  })
  .meta({ id: "Hold" });

export const openHold = z
  .object({
    ...hold.shape,
    is_running: z.boolean().describe("Its request is in flight, and the gateway will settle it."),
    allowance: z.int().describe("The part of `amount` that the allowance covers."),
    reserved: usage.nullable().describe("What a metered request reserved. Settle it with `usage`."),
  })
  .meta({ id: "OpenHold" });

export const billingPeriodQuery = z.strictObject({
  anchor: time.optional().describe("Previews the period after `billing_anchor` changes to this."),
});

export const billingPeriod = z.object({ ends_at: z.string() });

export const ledgerQuery = historyQuery.extend({
  from: time.optional(),
  to: time.optional(),
  request_id: displayName.optional(),
});

export const ledgerEntry = z
  .object({
    id: z.int(),
    at: z.string(),
    kind: z.enum(["credit", "adjustment", "charge", "release", "expiry"]),
    amount: z.int().describe("What the entry added to the balance, and so negative for a charge."),
    balance: z.int(),
    reference: z.string().nullable(),
    actor: z.string().nullable(),
    request_id: z.string().nullable(),
    key: z.string().nullable(),
    endpoint: z.string().nullable(),
    uncollected: z.int().describe("The part of a charge that the funds did not cover."),
    allowance: z.int().describe("What a charge took from the allowance, beside `amount`."),
    usage: z.record(z.string(), z.int()).nullable(),
    estimated: z.boolean().describe("The request reported no usage, so Weir estimated it."),
    model: z.string().nullable(),
    pricing: z
      .object({
        variant: condition.optional().describe("The `when` of the variant that was charged."),
        secondary_models: z
          .array(z.object({ model: z.string(), usage, variant: condition.optional() }))
          .optional()
          .describe("The parts of `usage` that were charged at another model's price."),
      })
      .optional(),
  })
  .meta({ id: "LedgerEntry" });

export type Balance = z.infer<typeof balance>;
export type CreditResult = z.infer<typeof creditResult>;
export type Hold = z.infer<typeof hold>;
export type OpenHold = z.infer<typeof openHold>;
export type LedgerQuery = z.infer<typeof ledgerQuery>;
export type LedgerEntry = z.infer<typeof ledgerEntry>;
