/**
 * Checks a run from the observed outcomes and the limits in force. It shares no code with the
 * limiter.
 */

const DAY_MS = 86_400_000;

/** The contract's maximum propagation time for an edit. */
const EDIT_PROPAGATION_MS = 5000;

const getWindowStart = (window, timestamp) =>
  window === "day" ? timestamp - (timestamp % DAY_MS) : timestamp - window + 1;

/**
 * Builds prefix sums of the cost admitted under the limit `name`, for queries from `from` to `to`.
 */
function buildPrefixSums(requests, name) {
  const admitted = requests
    .filter((request) => request.verdict === "admitted" && request.limits.includes(name))
    .sort((a, b) => a.decidedAt - b.decidedAt);
  const prefixSums = [0];
  for (const { cost } of admitted) prefixSums.push(prefixSums.at(-1) + cost);
  function sumCostBefore(time) {
    let [low, high] = [0, admitted.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (admitted[middle].decidedAt < time) low = middle + 1;
      else high = middle;
    }
    return prefixSums[low];
  }
  return { admitted, sumCostBetween: (from, to) => sumCostBefore(to + 1) - sumCostBefore(from) };
}

/** Returns the limit values that may apply at any time from `from` to `to`. */
const getLimitValuesInRange = (history, from, to) =>
  history
    .filter(
      ({ since }, index) =>
        since <= to && (history[index + 1]?.since ?? to) + EDIT_PROPAGATION_MS >= from,
    )
    .map(({ size }) => size);

/** Returns the earliest time whose admissions no reset that began by `timestamp` can have cleared. */
const getTimeAfterResets = (resets, timestamp) =>
  Math.max(
    0,
    ...resets.filter(({ startedAt }) => startedAt <= timestamp).map(({ endedAt }) => endedAt + 1),
  );

const getEnforcedLimits = (limits) => limits.filter(({ isSoft }) => !isSoft);

export function findOverAdmissions({ requests, limits, resets = [] }) {
  return getEnforcedLimits(limits).flatMap(({ name, window, history }) => {
    const { admitted, sumCostBetween } = buildPrefixSums(requests, name);
    for (const { arrivedAt, decidedAt: at } of admitted) {
      const used = sumCostBetween(
        Math.max(getWindowStart(window, at), getTimeAfterResets(resets, at)),
        at,
      );
      if (used > Math.max(...getLimitValuesInRange(history, arrivedAt, at)))
        return [{ name, at, used }];
    }
    return [];
  });
}

/**
 * Returns the rejections that no enforced limit justifies. A request may stay counted for an extra 0.1% of a
 * sliding window, and a leased one also for its lease request's latency.
 */
export function findFalseRejections({ requests, limits }, maxDelayMs) {
  const limitTotals = getEnforcedLimits(limits).map((limit) => ({
    ...limit,
    ...buildPrefixSums(requests, limit.name),
  }));
  const isLimitExceeded = (
    { name, window, history, sumCostBetween },
    { limits, cost, arrivedAt, respondedAt },
  ) => {
    if (!limits.includes(name)) return false;
    const toleranceMs = window === "day" ? 0 : window / 1000 + maxDelayMs;
    const used = sumCostBetween(getWindowStart(window, arrivedAt) - toleranceMs, respondedAt);
    return used + cost > Math.min(...getLimitValuesInRange(history, arrivedAt, respondedAt));
  };
  return requests.filter(
    (request) =>
      request.verdict !== "admitted" &&
      !limitTotals.some((limitTotal) => isLimitExceeded(limitTotal, request)),
  );
}

const sumCosts = (requests) => requests.reduce((sum, { cost }) => sum + cost, 0);

/**
 * Returns the counted minus the admitted cost after traffic stops; 0 is correct. A crashed isolate
 * forfeits its leases and unconfirmed costs, and cannot report its local admissions.
 */
export function getCountError(simulation, counted = simulation.counted) {
  const { requests } = simulation;
  const crashedIsolates = simulation.listCrashedIsolates();
  const admitted = requests.filter(({ verdict }) => verdict === "admitted");
  const excess = counted - sumCosts(admitted);
  const sumField = (field) =>
    crashedIsolates.reduce((sum, crashedIsolate) => sum + crashedIsolate[field], 0);
  if (excess < 0) return Math.min(0, excess + sumField("locallyAdmittedCost"));
  return Math.max(0, excess - sumField("leased") - sumField("unconfirmed"));
}

/** Returns `getCountError` for each soft limit. Its window must cover the run and all requests. */
export const getSoftCountErrors = (simulation) =>
  simulation.softCounts.map((counted) => getCountError(simulation, counted));

/** Returns the backups that lack a request that was admitted before they began. */
export const findIncompleteBackups = ({ requests, backups }) =>
  backups.filter(({ startedAt, total }) => {
    const isAdmittedBefore = ({ verdict, respondedAt }) =>
      verdict === "admitted" && respondedAt < startedAt;
    return total < sumCosts(requests.filter(isAdmittedBefore));
  });

/**
 * For one sequential client, returns the requests whose remaining total differs from the previous
 * request's minus the admitted cost.
 */
export const findInexactHeaders = ({ requests }) =>
  requests.filter(
    ({ verdict, cost, remaining }, index) =>
      index > 0 &&
      remaining !== requests[index - 1].remaining - (verdict === "admitted" ? cost : 0),
  );

/** Returns the maximum total amount of overlapping `intervals`. Each is `[from, until, amount]`. */
export function getPeakTotal(intervals) {
  const steps = intervals
    .flatMap(([from, until, amount]) => [
      [from, amount],
      [until, -amount],
    ])
    .sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  let [currentTotal, peak] = [0, 0];
  for (const [, delta] of steps) {
    currentTotal += delta;
    peak = Math.max(peak, currentTotal);
  }
  return peak;
}
