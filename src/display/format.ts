/** Text formatting shared by the CLI and the console. */
import { expandPrice } from "../policy/prices.ts";
import type { Condition, LimitBody, Override, Price } from "../policy/schemas.ts";
import type { Tier } from "../policy/tiers.ts";
import type { Usage } from "../policy/units.ts";
import type { PricingDetails } from "../policy/usage-charge.ts";

const TIME_UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
] as const;

/** Formats `seconds`, rounded up, in the largest unit that fits at least twice. */
export function formatWaitTime(seconds: number): string {
  const [size, unit] = TIME_UNITS.find(([unitSeconds]) => seconds >= 2 * unitSeconds) ?? [1, "s"];
  return `${Math.ceil(seconds / size)} ${unit}`;
}

export function describeWindow({
  period,
  window_seconds,
}: Pick<LimitBody, "period" | "window_seconds">): string {
  if (period) return `calendar ${period}`;
  const seconds = window_seconds ?? 0;
  const [size, unit] = TIME_UNITS.find(
    ([unitSeconds]) => seconds > unitSeconds && seconds % unitSeconds === 0,
  ) ?? [1, "s"];
  return `${seconds / size} ${unit}`;
}

type LimitMeasure = Pick<LimitBody, "period" | "window_seconds" | "unit" | "concurrent">;

/** Returns the text that follows a limit's size, such as "tokens per 60 s" or "at once". */
export const describeMeasure = (limit: LimitMeasure) =>
  limit.concurrent
    ? "at once"
    : `${limit.unit ? `${limit.unit} ` : ""}per ${describeWindow(limit)}`;

/** Formats `usage` as in the `Weir-Usage` header, such as "rows=120, credits=3". */
export const describeUsage = (usage: Usage | null | undefined) =>
  Object.entries(usage ?? {})
    .map(([unit, amount]) => `${unit}=${amount}`)
    .join(", ");

/** Formats a variant's `when`, such as "service_tier=priority, input_tokens_above=200000". */
export const describeCondition = (when: Condition) =>
  Object.entries(when)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");

/** Formats the variant and the other models of a ledger entry. Empty if it has neither. */
export function describePricing({ variant, secondary_models = [] }: PricingDetails = {}): string {
  const modelTexts = secondary_models.map(
    (part) =>
      `${part.model}${part.variant ? ` when ${describeCondition(part.variant)}` : ""}: ${describeUsage(part.usage)}`,
  );
  return [...(variant ? [describeCondition(variant)] : []), ...modelTexts].join("; ");
}

export function describePrice(price: Price, formatAmount: (millionths: number) => string): string {
  if (typeof price === "number") return formatAmount(price);
  const { call, per_million = {}, tiers, variants = [], models = {} } = expandPrice(price);
  if (tiers) {
    const describeTier = ({ up_to, call: tierPrice }: Tier) =>
      `${formatAmount(tierPrice)} a request${up_to ? ` up to ${up_to}` : ""}`;
    return tiers.map(describeTier).join(", then ");
  }
  const parts = Object.entries(per_million).map(
    ([unit, unitPrice]) => `${formatAmount(unitPrice)} for a million ${unit}`,
  );
  const baseRateText = [
    ...(call === undefined ? [] : [`${formatAmount(call)} a request`]),
    ...parts,
  ].join(" + ");
  const variantTexts = variants.map(
    ({ when, ...rate }) =>
      ` (when ${describeCondition(when)}: ${describePrice(rate, formatAmount)})`,
  );
  const modelRateTexts = Object.entries(models).map(
    ([name, modelPrice]) => `${name}: ${describePrice(modelPrice, formatAmount)}`,
  );
  return [baseRateText + variantTexts.join(""), ...modelRateTexts].filter(Boolean).join("; ");
}

export function describeLimit(limit: LimitBody): string {
  const notes = [
    limit.per && limit.per !== "key" && `per ${limit.per}`,
    limit.endpoint && (limit.endpoint === "*" ? "on each endpoint" : `on ${limit.endpoint}`),
    limit.mode !== "enforce" && limit.mode,
    limit.refund_on && `refunds ${limit.refund_on.join(" and ")}`,
    limit.alert_at && `alerts at ${limit.alert_at.join(" and ")}`,
  ];
  return [`${limit.name}: ${limit.limit} ${describeMeasure(limit)}`, ...notes]
    .filter(Boolean)
    .join(", ");
}

export const describeOverride = ({ name, limit, endpoint, expires_at, raise_only }: Override) =>
  [
    `${name}: ${raise_only ? "at least " : ""}${limit}`,
    endpoint && `on ${endpoint}`,
    expires_at && `until ${expires_at}`,
  ]
    .filter(Boolean)
    .join(" ");

export const LEVEL_LABELS = { key: "key", org: "organization", user: "end user", ip: "address" };

export function getKeyState(
  key: { revoked_at: string | null; expires_at: string | null; enabled: boolean },
  now: number,
) {
  if (key.revoked_at) return "revoked";
  if (key.expires_at && Date.parse(key.expires_at) <= now) return "expired";
  return key.enabled ? "active" : "disabled";
}

export const describeScopes = (scopes: string[] | null) =>
  scopes ? scopes.join(" ") || "none" : "all";

/** Parses a space- or comma-separated list, including JSON and Postgres array syntax. */
export const parseList = (text: string) =>
  text
    .replace(/^\{(.*)\}$/, "$1")
    .split(/[\s,;|[\]"']+/)
    .filter(Boolean);

/** Inverse of `describeScopes`. Null means all scopes. */
export function parseScopes(text: string): string[] | null {
  const scopes = parseList(text);
  const normalizedText = scopes.join(" ").toLowerCase();
  if (normalizedText === "all" || normalizedText === "*") return null;
  return normalizedText === "none" ? [] : scopes;
}

const MAX_LISTED_NAMES = 5;

/** Lists the first `maxCount` names and counts the remainder, as in "a, b and 3 more". */
export function formatTruncatedList(
  names: string[],
  maxCount = MAX_LISTED_NAMES,
  countSeparator = " and",
): string {
  const suffix = names.length > maxCount ? `${countSeparator} ${names.length - maxCount} more` : "";
  return names.slice(0, maxCount).join(", ") + suffix;
}

export const formatLimitNames = (limits: LimitBody[]) =>
  formatTruncatedList(limits.map(({ name }) => `"${name}"`));
