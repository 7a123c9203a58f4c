/** Selects the variant of a rate by service tier, speed and input size. */
import { isPremium, normalizeOption, OPTION_NAMES, STANDARD } from "./processing-options.ts";
import type { Condition, Rate, Variant } from "./schemas.ts";

/** Normalized names. Undefined means unspecified in a request, and unreported in a response. */
export interface ProcessingOptions {
  service_tier?: string | undefined;
  speed?: string | undefined;
}

export interface RequestedOptions extends ProcessingOptions {
  /** The provider may load input that the request does not contain. */
  hasHiddenUsage?: boolean | undefined;
}

/** The maximum expected ratio of reported to estimated input tokens. */
const INPUT_ESTIMATE_TOLERANCE = 2;

export const normalizeOptions = ({ service_tier, speed }: ProcessingOptions) => ({
  service_tier: normalizeOption("service_tier", service_tier),
  speed: normalizeOption("speed", speed),
});

/**
 * Returns the options to charge for. If none is reported, a requested premium is assumed to have
 * been granted, and a requested discount is not.
 */
export function resolveOptions(requested: ProcessingOptions, reported: ProcessingOptions) {
  const resolveOption = (name: keyof ProcessingOptions) =>
    normalizeOption(name, reported[name]) ??
    (isPremium(requested[name]) ? requested[name] : undefined);
  return { service_tier: resolveOption("service_tier"), speed: resolveOption("speed") };
}

const matchesCondition = (when: Condition, options: ProcessingOptions, inputTokens: number) =>
  inputTokens > (when.input_tokens_above ?? -1) &&
  OPTION_NAMES.every(
    (name) => !when[name] || normalizeOption(name, when[name]) === (options[name] ?? STANDARD),
  );

export const findVariant = (rate: Rate, options: ProcessingOptions, inputTokens: number) =>
  rate.variants?.find(({ when }) => matchesCondition(when, options, inputTokens));

/** Whether `earlier` matches every request that `later` does, which makes `later` unreachable. */
export const shadowsVariant = ({ when: earlier }: Variant, { when: later }: Variant) =>
  OPTION_NAMES.every((name) => !earlier[name] || later[name]) &&
  matchesCondition(earlier, normalizeOptions(later), (later.input_tokens_above ?? -1) + 1);

/** Returns the premium option in `options` that no variant prices for `inputTokens`, if any. */
export const findUnpricedOption = (rate: Rate, options: ProcessingOptions, inputTokens: number) =>
  OPTION_NAMES.find(
    (name) =>
      isPremium(options[name]) &&
      !rate.variants?.some(
        ({ when }) => when[name] && matchesCondition(when, options, inputTokens),
      ),
  );

/** Returns every rate that the response to a request could select. */
export function listPossibleRates(
  rate: Rate,
  requested: RequestedOptions,
  estimatedInputTokens: number,
): Set<Rate> {
  const conditions = (rate.variants ?? []).map(({ when }) => when);
  // If the request specifies no tier, the provider account's settings determine the tier.
  const tiers = requested.service_tier
    ? [requested.service_tier]
    : conditions.map((when) => normalizeOption("service_tier", when.service_tier));
  const inputSizes = conditions
    .map((when) => (when.input_tokens_above ?? -1) + 1)
    .filter(
      (size) => requested.hasHiddenUsage || size <= estimatedInputTokens * INPUT_ESTIMATE_TOLERANCE,
    );
  const rates = new Set<Rate>();
  // A provider may downgrade either option to standard.
  for (const service_tier of new Set([undefined, ...tiers]))
    for (const speed of new Set([undefined, requested.speed]))
      for (const inputTokens of new Set([0, ...inputSizes]))
        rates.add(findVariant(rate, { service_tier, speed }, inputTokens) ?? rate);
  return rates;
}
