/** The providers' names for service tiers and speeds. */

export const OPTION_NAMES = ["service_tier", "speed"] as const;
type OptionName = (typeof OPTION_NAMES)[number];

export const STANDARD = "standard";
const STANDARD_ALIASES = new Set(["default", "standard_only", "on_demand"]);
const UNSPECIFIED_VALUES = new Set(["", "auto", "unspecified", "traffic_type_unspecified"]);
/** Every other value is treated as premium, so that a provider's new tier is not undercharged. */
const NON_PREMIUM_VALUES = new Set([STANDARD, "flex", "batch", "offpeak"]);

/** Maps the providers' names for one tier or speed to a single name. */
export function normalizeOption(name: OptionName, rawValue = ""): string | undefined {
  const value = rawValue.trim().toLowerCase();
  if (UNSPECIFIED_VALUES.has(value)) return undefined;
  if (STANDARD_ALIASES.has(value)) return STANDARD;
  // OpenAI accepts the tier `fast`, and reports it as `priority`.
  return name === "service_tier" && value === "fast" ? "priority" : value;
}

export const isPremium = (value: string | undefined) =>
  value !== undefined && !NON_PREMIUM_VALUES.has(value);
