import * as z from "zod";
import { BOUNDS } from "../policy/bounds.ts";
import { amount, displayName, id } from "../policy/schemas.ts";
import { keyFields, orgBody } from "./customers.ts";

const importRow = z.strictObject({
  org: id,
  plan: id,
  name: displayName.optional(),
  status: orgBody.shape.status,
  metadata: orgBody.shape.metadata,
  billing_anchor: orgBody.shape.billing_anchor,
  balance: amount.optional().describe("The organization's opening balance."),
  key: keyFields
    .extend({
      sha256: z.string().regex(/^[0-9a-f]{64}$/, "must be 64 hexadecimal digits"),
      prefix: z.string().max(BOUNDS.prefixLength).optional(),
    })
    .optional(),
});

export const importBody = z.strictObject({ rows: z.array(importRow).max(BOUNDS.importRows) });

export const importResult = z.object({
  new_orgs: z.array(z.string()),
  new_keys: z.int(),
  known_keys: z.int(),
  opening_balances: z
    .array(z.object({ org: z.string(), amount: z.int() }))
    .describe("Credited by this import."),
  unapplied: z
    .array(z.object({ row: z.int(), fields: z.array(z.string()) }))
    .describe("Where a row differs from what exists, which is left as it is."),
});

export type ImportRow = z.infer<typeof importRow>;
