import * as z from "zod";
import { displayName, id, time } from "../policy/schemas.ts";
import { historyQuery } from "./paging.ts";
import { TOKEN_ROLES } from "./roles.ts";

export const tokenBody = z.strictObject({ name: displayName.min(1), role: z.enum(TOKEN_ROLES) });

export const token = tokenBody
  .extend({ id: z.string(), revoked_at: z.string().nullable(), created_at: z.string() })
  .meta({ id: "AdminToken" });

export const actor = z.object({
  name: z.string(),
  role: z.enum([...TOKEN_ROLES, "origin"]),
  token_id: z.string().nullable(),
});

export const auditQuery = historyQuery.extend({
  org: id.optional(),
  actor: displayName.optional().describe("Part of a token's name."),
  action: id.optional().describe("An operation's id, such as `addCredit`."),
  target: displayName.optional().describe("Part of a target, such as `plans/` or a key's id."),
  from: time.optional(),
  to: time.optional(),
});

export const auditEntry = z
  .object({
    id: z.int(),
    at: z.string(),
    actor: z.string(),
    token_id: z.string().nullable(),
    action: z.string().describe("The operation's id."),
    target: z.string(),
    target_name: z.string().nullable(),
    org: z.string().nullable(),
    org_name: z.string().nullable(),
    details: z.record(z.string(), z.unknown()),
    request_id: z.string(),
  })
  .meta({ id: "AuditEntry" });

export type Token = z.infer<typeof token>;
export type Actor = z.infer<typeof actor>;
export type AuditEntry = z.infer<typeof auditEntry>;
