/**
 * Checks a usage report against previous events, the provider's own total and the size of the
 * request and response. The result is either accepted, or completed and marked as estimated.
 */
import { isObject, type JsonObject } from "./json-projector.ts";
import { type TokenCounts, type UsageRecord, ZERO_COUNTS } from "./usage-record.ts";

export interface UsageEvidence {
  /** Undefined if no report arrived. */
  record: UsageRecord | undefined;
  estimatedInputTokens: number;
  /** An estimate of the output that arrived after the last report with an output count. */
  unreportedOutputTokens: number;
  /** The response ended before its final report, or a report was discarded as invalid. */
  isIncomplete: boolean;
}

/**
 * Applies `next` to the previous reports of a stream. Reports are running totals, and a later one
 * may omit an unchanged field or send it as 0 or null, so those never replace a value.
 */
export function mergeReports(previous: JsonObject | undefined, next: JsonObject): JsonObject {
  if (!previous) return next;
  const merged = { ...previous };
  for (const [field, value] of Object.entries(next)) {
    const previousValue = merged[field];
    if (isObject(value) && isObject(previousValue))
      merged[field] = mergeReports(previousValue, value);
    else if (Array.isArray(value) ? value.length > 0 : value) merged[field] = value;
  }
  return merged;
}

/**
 * Returns `merged`, unless the `final` report is self-consistent and so overrides previous events.
 */
export function applyFinalReport(merged: UsageRecord, final: UsageRecord): UsageRecord {
  const { input, output } = final.counts;
  if (input === 0 || output === 0 || input + output !== final.totalTokens) return merged;
  return { ...merged, counts: { ...merged.counts, input, output } };
}

/**
 * Assigns a unit to tokens that are counted only in the total. Returns false if the unit is
 * inferred.
 */
function applyTotal(counts: TokenCounts, totalTokens: number, hasOutput: boolean): boolean {
  const remainder = totalTokens - counts.input - counts.output;
  if (remainder <= 0) return remainder === 0;
  if (counts.input > 0) {
    // Servers that leave reasoning out of the output count still include it in the total.
    counts.output += remainder;
    return false;
  }
  counts.input = remainder;
  // Some embedding servers report only a total.
  return !hasOutput;
}

/** Makes each subtype count consistent with its parent count, which it must not exceed. */
function clampSubtypes(counts: TokenCounts): void {
  counts.cacheWrite = Math.max(counts.cacheWrite, counts.cacheWrite1h);
  // The same tokens can be written to a cache and read from it, so the two may overlap.
  const cacheTokens = counts.cachedInput + counts.cacheWrite;
  if (Math.max(counts.cachedInput, counts.cacheWrite) > counts.input) counts.input += cacheTokens;
  counts.audioInput = Math.max(0, Math.min(counts.audioInput, counts.input - cacheTokens));
  counts.output = Math.max(counts.output, counts.audioOutput);
}

export function reconcileUsage(evidence: UsageEvidence): UsageRecord & { isEstimated: boolean } {
  const { record, estimatedInputTokens, unreportedOutputTokens, isIncomplete } = evidence;
  const counts = { ...(record?.counts ?? ZERO_COUNTS) };
  let isEstimated = !record || isIncomplete || record.isEstimated === true;
  const hasOutput = counts.output + unreportedOutputTokens > 0;
  if (record?.totalTokens && !applyTotal(counts, record.totalTokens, hasOutput)) isEstimated = true;
  if (counts.input === 0 && estimatedInputTokens > 0) {
    counts.input = estimatedInputTokens;
    isEstimated = true;
  }
  if (unreportedOutputTokens > 0) {
    counts.output += unreportedOutputTokens;
    isEstimated = true;
  }
  clampSubtypes(counts);
  return { ...record, counts, isEstimated };
}
