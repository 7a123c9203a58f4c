/** Limit definitions that an application passes in code. */
import { LRUCache } from "lru-cache";
import { validateOptionNames } from "../api/option-names.ts";
import { type Limit, SLOTS } from "../limits/messages.ts";
import type { Window } from "../limits/window.ts";
import { BOUNDS } from "../policy/bounds.ts";
import { validateCount, validateLimitFields } from "../policy/limit-rules.ts";
import { getLimitWindow } from "../policy/terms.ts";

export type LimitSpec = {
  /**
   * Limits with the same name share their counts. The default is derived from the limit and window.
   */
  name?: string;
  limit: number;
} & (
  | { window_seconds: number; period?: never; concurrent?: never }
  | { period: "day" | "month"; window_seconds?: never; concurrent?: never }
  | { concurrent: true; window_seconds?: never; period?: never }
);

const SHARED_ROW = "/";
const LIMIT_FUNCTION_ROW = "chosen/";

const windowsByName = new LRUCache<string, Window>({ max: 4000 });

export function assertPositiveInteger(name: string, value: number | undefined, max: number): void {
  const validationError = validateCount(value, max);
  if (validationError) throw new RangeError(`${name} ${validationError}.`);
}

/**
 * Limits with the same name share a log, so a shorter window would trim entries that a longer
 * window still counts.
 */
function assertConsistentWindow(name: string, window: Window): void {
  if ((windowsByName.get(name) ?? window) !== window) {
    throw new RangeError(
      `Two limits have the name "${name}", but their windows differ. Change the name of one.`,
    );
  }
  windowsByName.set(name, window);
}

function parseLimitSpec(spec: LimitSpec, getUnnamedRow: (name: string) => string): Limit {
  validateOptionNames(spec, ["name", "limit", "window_seconds", "period", "concurrent"]);
  const { limit, period, window_seconds, concurrent } = spec;
  const name =
    spec.name ??
    (concurrent ? `${limit}-at-once` : `${limit}-per-${period ?? `${window_seconds}s`}`);
  const [validationError] = validateLimitFields({ ...spec, name });
  if (validationError)
    throw new RangeError(`In the limit "${name}", ${validationError.join(" ")}.`);
  const window = getLimitWindow(spec);
  assertConsistentWindow(name, window);
  const row = spec.name ? SHARED_ROW : getUnnamedRow(name);
  return { name, limit, window, row, ...(concurrent && { unit: SLOTS }) };
}

/** Throws the first validation error. */
function parseLimitSpecs(
  specs: LimitSpec[],
  getUnnamedRow = (_name: string) => SHARED_ROW,
): Limit[] {
  assertPositiveInteger("The number of limits", specs?.length, BOUNDS.limitsPerRequest);
  const limits = specs.map((spec) => parseLimitSpec(spec, getUnnamedRow));
  const names = limits.map(({ name }) => name);
  const duplicateName = names.find((name, index) => names.indexOf(name) < index);
  if (duplicateName) throw new RangeError(`limits has two entries named "${duplicateName}".`);
  return limits;
}

/** The unnamed limits of the limiters created at start-up, or in one synchronous run. */
interface CreationScope {
  defaultNames: Set<string>;
  limitFunctionCount: number;
}

const startupScope: CreationScope = { defaultNames: new Set(), limitFunctionCount: 0 };
let currentScope: CreationScope | undefined;

/**
 * A scope lasts for one synchronous run, so that a limiter can be created again for each request.
 * Start-up is one scope, across top-level `await`: the clock reads 0 until the first request.
 */
function getCreationScope(): CreationScope {
  const isStartup = Date.now() === 0;
  if (isStartup) return startupScope;
  if (!currentScope) {
    currentScope = structuredClone(startupScope);
    queueMicrotask(() => {
      currentScope = undefined;
    });
  }
  return currentScope;
}

/**
 * Parses the limits of a new limiter. An unnamed limit is identified by its size and window,
 * because creation order changes between deployments. Throws if another limiter in the current
 * `CreationScope` has an equal one.
 */
export function registerLimits(specs: LimitSpec[]): Limit[] {
  const limits = parseLimitSpecs(specs);
  const { defaultNames } = getCreationScope();
  const names = limits.filter((_, index) => !specs[index]?.name).map(({ name }) => name);
  const duplicateName = names.find((name) => defaultNames.has(name));
  if (duplicateName) {
    throw new RangeError(
      `Two limiters have the unnamed limit "${duplicateName}". Set \`name\` on one of them: different names count separately, and equal names share a count.`,
    );
  }
  for (const name of names) defaultNames.add(name);
  return limits;
}

/** `registerLimits` for a `limits` function. Returns the parser for that function's results. */
export function registerLimitFunction(): (specs: LimitSpec[]) => Limit[] {
  const scope = getCreationScope();
  scope.limitFunctionCount++;
  const getUnnamedRow = (name: string) => {
    if (scope.limitFunctionCount === 1) return LIMIT_FUNCTION_ROW;
    throw new RangeError(
      `The limit "${name}" needs a \`name\`, because ${scope.limitFunctionCount} rateLimit() calls have a \`limits\` function.`,
    );
  };
  return (specs) => parseLimitSpecs(specs, getUnnamedRow);
}
