import * as z from "zod";
import { endpointBody, originBody, planBody } from "../policy/schemas.ts";

const warnings = z.array(z.string()).describe("Valid settings that are probably unintended.");

export const endpoint = endpointBody.extend({ id: z.string() }).meta({ id: "Endpoint" });

export const plan = planBody.extend({ id: z.string(), warnings }).meta({ id: "Plan" });

export const origin = originBody.extend({ id: z.string() }).meta({ id: "Origin" });

export const applyQuery = z.strictObject({
  prune: z
    .enum(["true", "false"])
    .optional()
    .describe("Delete the resources that the policy omits."),
});

const change = z.object({
  kind: z.enum(["endpoints", "plans", "origins"]),
  id: z.string(),
  before: z.union([endpointBody, planBody, originBody]).nullable(),
  after: z.union([endpointBody, planBody, originBody]).nullable(),
});

export const policyReport = z
  .object({
    changes: z.array(change),
    effects: z
      .array(change.pick({ kind: true, id: true }).extend({ message: z.string() }))
      .describe("The effects of the changes on callers."),
    warnings: z.array(z.object({ plan: z.string(), message: z.string() })),
  })
  .meta({ id: "PolicyReport" });

export type Plan = z.infer<typeof plan>;
export type PolicyChange = z.infer<typeof change>;
export type PolicyReport = z.infer<typeof policyReport>;
