/** Schemas of endpoints, plans and overrides, as used by the admin API and policy files. */
import * as z from "zod";
import { BOUNDS, ID_PATTERN, ID_RULE } from "./bounds.ts";
import { LEVELS, MODES, PERIODS, validateLimitFields } from "./limit-rules.ts";
import { validatePathPattern } from "./patterns.ts";
import { normalizeOption } from "./processing-options.ts";
import { areTiersOrdered } from "./tiers.ts";
import { METERS, UNIT_PATTERN, UNIT_RULE } from "./units.ts";

export const id = z.string().max(BOUNDS.idLength, { abort: true }).regex(ID_PATTERN, ID_RULE);

export const displayName = z.string().max(BOUNDS.nameLength);

export const scope = z
  .string()
  .max(BOUNDS.idLength, { abort: true })
  .regex(/^[!-~]+$/, "must be printable ASCII with no spaces");

export const amount = z
  .int()
  .min(0)
  .max(BOUNDS.amount)
  .describe("Whole millionths of the operator's currency.");

const timeFormats = [z.iso.datetime({ offset: true }), z.iso.date()] as const;

export const time = z
  .string()
  .refine((text) => timeFormats.some((format) => format.safeParse(text).success), {
    error: "must be an ISO 8601 date, or a time with its zone such as 2030-01-31T12:00:00Z",
    abort: true,
  })
  .overwrite((text) => new Date(text).toISOString())
  .length(24, "must be in the years 0000 to 9999")
  .meta({ format: "date-time" });

const limitSize = z.int().min(1).max(BOUNDS.limit);

const unit = z.string().regex(UNIT_PATTERN, UNIT_RULE);

const createMaxEntriesRule = (max: number) =>
  [
    (entries: object) => Object.keys(entries).length <= max,
    `must have at most ${max} entries`,
  ] as const;

const createUnitRecordSchema = (valueSchema: z.ZodNumber | z.ZodInt) =>
  z.record(unit, valueSchema).refine(...createMaxEntriesRule(BOUNDS.units));

export const usage = createUnitRecordSchema(z.int().min(0).max(BOUNDS.limit)).describe(
  "Whole amounts, by unit.",
);

export const endpointBody = z.strictObject({
  path: z
    .string()
    .max(BOUNDS.pathLength, { abort: true })
    .superRefine((path, context) => {
      const errorMessage = validatePathPattern(path);
      if (errorMessage) context.addIssue(errorMessage);
    })
    .describe("`{name}` or `:name` matches within one segment, and a final `*` the rest."),
  method: z
    .string()
    .toUpperCase()
    .regex(
      /^(?!ANY$|ALL$)[A-Z][A-Z-]{0,31}$/,
      "must be one method's name, such as GET, or omitted to match any method",
    )
    .nullish()
    .describe("Any method when omitted."),
  scope: z
    .union(
      [scope, z.array(scope).min(1).max(BOUNDS.scopesPerEndpoint)],
      "must be a scope, or a list of scopes, in printable ASCII with no spaces",
    )
    .nullish()
    .describe("A key needs every scope in a list."),
  require_idempotency_key: z.boolean().optional().describe("A write without the header gets 422."),
  cost: z
    .int()
    .min(0)
    .max(BOUNDS.cost)
    .optional()
    .describe("1 when omitted. 0 counts in no request limit."),
  public_plan: id.nullish().describe("Admits requests without a key, limited per address."),
  always_by_address: z
    .boolean()
    .optional()
    .describe("A valid key does not bypass the public plan's limits."),
  origin: z
    .string()
    .regex(UNIT_PATTERN, UNIT_RULE)
    .nullish()
    .describe("`files` is the setting ORIGIN_FILES_URL."),
  timeout_seconds: z
    .number()
    .positive()
    .max(BOUNDS.timeoutSeconds)
    .nullish()
    .describe("Overrides ORIGIN_TIMEOUT_SECONDS."),
  shared: z.boolean().optional().describe("Its responses are the same for every customer."),
  meter: z.enum(METERS).nullish().describe("Where a request's usage is read from."),
  reserve: usage.nullish().describe("What a request reserves until its usage is known."),
  include_usage: z
    .boolean()
    .optional()
    .describe("False for an origin that rejects `stream_options.include_usage`."),
});

/** Only documents the range for OpenAPI. `validateLimitFields` enforces it. */
const createCountSchema = (maximum: number) =>
  z.number().meta({ type: "integer", minimum: 1, maximum });

const REFUND_RULE = "must be a status class such as 5xx, or a status code such as 503";
const refundStatus = z.union(
  [z.string().regex(/^[2-5](?:xx|\d\d)$/, REFUND_RULE), z.int().min(200).max(599)],
  REFUND_RULE,
);

const limitFields = z.strictObject({
  name: z.string().max(BOUNDS.idLength).meta({ pattern: ID_PATTERN.source }),
  limit: createCountSchema(BOUNDS.limit).meta({
    type: "integer",
    minimum: 0,
    maximum: BOUNDS.limit,
    description: "0, with `endpoint`, excludes that endpoint.",
  }),
  window_seconds: createCountSchema(BOUNDS.windowSeconds).nullish(),
  period: z.enum(PERIODS).nullish(),
  concurrent: z
    .boolean()
    .optional()
    .describe("Limits concurrent requests, instead of those in a window."),
  unit: unit.nullish().describe("The unit that is counted instead of requests, such as `tokens`."),
  alert_at: z
    .array(z.number().positive().max(1000))
    .max(BOUNDS.alertsPerLimit)
    .nullish()
    .describe("The shares of a quota at which `quota.threshold` is sent."),
  per: z.enum(LEVELS).optional(),
  endpoint: z
    .union([id, z.literal("*")], "must be an endpoint's id, or *")
    .nullish()
    .describe("`*` gives a separate budget to each endpoint that no limit names."),
  mode: z.enum(MODES).optional(),
  refund_on: z
    .array(refundStatus)
    .max(BOUNDS.refundStatuses)
    .nullish()
    .describe("Requests that end with one of these statuses are uncounted afterwards."),
});

function addLimitIssues(limit: z.infer<typeof limitFields>, context: z.RefinementCtx): void {
  for (const [field, message] of validateLimitFields(limit)) {
    context.addIssue({ code: "custom", path: [field], message });
  }
}

const limitBody = limitFields.superRefine(addLimitIssues);

/** A limit of one key, which applies in addition to its plan's. */
export const keyLimitBody = limitFields
  .omit({ per: true, mode: true, alert_at: true })
  .superRefine(addLimitIssues);

const fixedRate = z.strictObject({
  call: amount.optional(),
  per_million: createUnitRecordSchema(amount)
    .optional()
    .describe("What a million of each unit cost."),
});

export const optionValue = z
  .string()
  .regex(/^[\w-]{1,40}$/, "must be up to 40 letters, digits, _ and -");

const conditionValue = optionValue.refine(
  (value) => normalizeOption("service_tier", value) !== undefined,
  "must be a value that a response reports, such as priority",
);

export const condition = z
  .strictObject({
    service_tier: conditionValue.optional(),
    speed: conditionValue.optional(),
    input_tokens_above: z.int().min(0).max(BOUNDS.reportedTokens).optional(),
  })
  .refine(
    (when) => Object.keys(when).length > 0,
    "must have service_tier, speed or input_tokens_above",
  );

const hasAmounts = ({ call, per_million = {} }: z.infer<typeof fixedRate>) =>
  call !== undefined || Object.keys(per_million).length > 0;

const variant = fixedRate
  .extend({ when: condition })
  .refine(hasAmounts, "must have call or per_million");

const rate = fixedRate
  .extend({
    variants: z
      .array(variant)
      .max(BOUNDS.variantsPerRate)
      .optional()
      .describe("The first one whose `when` matches replaces `call` and `per_million`."),
  })
  .refine((value) => !value.variants?.length || hasAmounts(value), {
    path: ["variants"],
    error: "needs call or per_million beside it, for requests that match no variant",
  });

const tiers = z
  .array(z.strictObject({ up_to: z.int().min(1).max(BOUNDS.limit).optional(), call: amount }))
  .min(1)
  .max(BOUNDS.tiersPerPrice)
  .refine(areTiersOrdered, "must have an increasing up_to on each tier, and none on the last")
  .describe("Graduated by the organization's charged requests in its billing period.");

const PRICE_RULE =
  "must be whole millionths, or an object with call, per_million, tiers, variants or models";

const price = z.union(
  [
    amount,
    rate.safeExtend({
      tiers: tiers.optional(),
      models: z
        .record(displayName.min(1), z.union([amount, rate], PRICE_RULE))
        .refine(...createMaxEntriesRule(BOUNDS.modelsPerPrice))
        .optional()
        .describe("Prices that replace this one, by a model's name. `*` matches any text."),
    }),
  ],
  PRICE_RULE,
);

export const planBody = z.strictObject({
  limits: z.array(limitBody).max(BOUNDS.limitsPerPlan),
  prices: z.record(id, price).optional().describe("By endpoint id."),
  allowance: amount
    .nullish()
    .describe("Given for each billing month, and spent before the balance."),
  weight: z
    .number()
    .min(0.01)
    .max(10_000)
    .nullish()
    .describe("Each organization's relative share of a contended origin. 1 when omitted."),
  credit_limit: amount.nullish().describe("The balance may fall to minus this. The default is 0."),
  max_keys: z
    .int()
    .min(0)
    .max(1_000_000)
    .nullish()
    .describe(
      "The maximum number of active keys that the portal allows an organization. The default is 10.",
    ),
});

const originMaximum = z.int().min(1).max(1_000_000).nullish();

export const originName = z.string().regex(UNIT_PATTERN, UNIT_RULE);

export const originBody = z.strictObject({
  max_concurrent: originMaximum.describe("Requests in progress, from all customers together."),
  max_requests_per_second: originMaximum.describe("Requests started in any one second."),
  queue_timeout_seconds: z
    .number()
    .min(0)
    .max(60)
    .optional()
    .describe("How long a request may wait for capacity. 5 when omitted. 0 never waits."),
});

export const policyBody = z.strictObject({
  endpoints: z.record(id, endpointBody).optional(),
  plans: z.record(id, planBody).optional(),
  origins: z.record(originName, originBody).optional(),
});

export const overrideBody = z.strictObject({
  name: id,
  limit: limitSize,
  endpoint: id.nullish(),
  expires_at: time.nullish(),
  raise_only: z.boolean().optional().describe("Does not apply if the plan's own limit is higher."),
});

export type EndpointBody = z.infer<typeof endpointBody>;
export type LimitBody = z.infer<typeof limitBody>;
export type Condition = z.infer<typeof condition>;
export type Variant = z.infer<typeof variant>;
export type Rate = z.infer<typeof rate>;
export type Price = z.infer<typeof price>;
export type PlanBody = z.infer<typeof planBody>;
export type OriginBody = z.infer<typeof originBody>;
export type PolicyBody = z.infer<typeof policyBody>;
export type Override = z.infer<typeof overrideBody>;
