import type { LimitCounter } from "./counter-state.ts";
import { canGrantExclusive, grantLease, releaseLease } from "./leases.ts";
import {
  type Amounts,
  type DecideRequest,
  type DecideResponse,
  type Forecast,
  getRequiredAmount,
} from "./messages.ts";
import { findRejection, REJECTION_CACHE_TTL_MS } from "./rejection.ts";
import { addReservation, applyReservationUpdate, canAddReservation } from "./reservations.ts";
import { type Entry, MAX_ENTRIES, sumCosts } from "./sliding-log.ts";

/**
 * How long lease grants are suspended. Long enough for a blocked request's retry at any round-trip
 * time.
 */
const CONTENTION_MS = 500;

/** A forecast covers costs up to this multiple of the largest rejected cost, for later requests. */
const FORECAST_COST_FACTOR = 2;

interface Decision {
  response: DecideResponse;
  /** Whether the counters must be persisted before the response is sent. */
  changed: boolean;
  /** The cost that admitted requests added to each counter, which a cancellation subtracts. */
  added: number[];
}

interface RejectedRequest {
  index: number;
  cost: number;
  amounts: Amounts | undefined;
}

function createForecast(
  { limit, counter }: LimitCounter,
  maxAmount: number,
  now: number,
): Forecast {
  if (limit.shadow) return { worstCase: [], bestCase: [] };
  const targetCapacity = Math.min(limit.limit, maxAmount * FORECAST_COST_FACTOR);
  const [worstCase = [], bestCase = []] = [
    counter.getWorstCaseLog(now),
    counter.getSettledLog(now),
  ].map((log) => log.forecastCapacity(limit.limit, targetCapacity, limit.window, now));
  return { worstCase, bestCase };
}

/** Returns forecasts for `rejected`. Suspends lease grants if only leases block one of them. */
function handleRejections(counters: LimitCounter[], rejected: RejectedRequest[], now: number) {
  const forecasts = counters.map((limitCounter, index) => {
    const requiredAmounts = rejected.map(({ cost, amounts }) =>
      getRequiredAmount(limitCounter.limit, index, cost, amounts),
    );
    return createForecast(limitCounter, Math.max(...requiredAmounts), now);
  });
  const limits = counters.map(({ limit }) => limit);
  const { cost, amounts } = rejected.reduce((a, b) => (b.cost < a.cost ? b : a));
  const rejection = findRejection(limits, forecasts, cost, amounts);
  if (rejection?.earliestMs === 0 && !rejection.isBlockedByReservations) {
    for (const { counter } of counters) counter.contendedUntil = now + CONTENTION_MS;
  }
  return forecasts;
}

function recordShadowRejections({ response }: Decision, { limit }: LimitCounter, count: number) {
  response.shadowRejections ??= [];
  response.shadowRejections.push([limit.name, count]);
}

/** Adds `uses` to the log, and returns the cost that was logged. */
function recordUsage(decision: Decision, limitCounter: LimitCounter, uses: Entry[] | undefined) {
  if (!uses) return 0;
  decision.changed = true;
  const { limit, counter } = limitCounter;
  // A shadow limit on units already evaluated the request at reservation time.
  const loggedUses = limit.shadow && !limit.unit ? counter.filterWithinLimit(uses, limit) : uses;
  counter.log.addEntries(loggedUses);
  if (loggedUses.length < uses.length)
    recordShadowRejections(decision, limitCounter, uses.length - loggedUses.length);
  return sumCosts(loggedUses);
}

/** Records what the isolate admitted, settled or cancelled since its last message. */
function applyReports(
  decision: Decision,
  request: DecideRequest,
  counters: LimitCounter[],
  now: number,
): void {
  const { returns = [], updates = [], cancelled = [], refunds = [] } = request;
  const outageUses = request.outageUses?.map(([offset, cost]): Entry => [now + offset, cost]);
  for (const [index, limitCounter] of counters.entries()) {
    const { limit, counter } = limitCounter;
    // Apply lease returns first, because they contain reservations that the updates may settle.
    for (const leaseReturn of returns)
      recordUsage(decision, limitCounter, releaseLease(limitCounter, index, leaseReturn, now));
    if (limit.unit) {
      for (const update of updates)
        recordUsage(
          decision,
          limitCounter,
          applyReservationUpdate(limitCounter, index, update, now),
        );
      continue;
    }
    recordUsage(decision, limitCounter, outageUses);
    // An unused or erased counter has nothing to subtract from, and must not be stored.
    if (counter.expiresAt === 0) continue;
    const refunded = refunds.filter(([, , limitIndexes]) => limitIndexes.includes(index));
    for (const [timestamp, cost] of [...cancelled, ...refunded]) {
      counter.cancelUsage(timestamp, cost, limit.window, now);
      decision.changed = true;
    }
  }
}

/** Admits each of `request.costs`, in order, under all limits or none. */
function admitRequests(
  decision: Decision,
  { costs, reserve }: DecideRequest,
  counters: LimitCounter[],
  now: number,
): void {
  const admittedUses: Entry[] = [];
  const rejected: RejectedRequest[] = [];
  const isReservationsFull = reserve !== undefined && !canAddReservation(counters);
  const capacities = counters.map(({ limit, counter }) =>
    Math.max(0, limit.limit - counter.getWorstCaseLog(now).getUsage(limit.window, now)),
  );
  for (const [requestIndex, cost] of costs.entries()) {
    const reserved = reserve?.requests[requestIndex];
    const amounts = reserved?.amounts;
    const hasCapacity = ({ limit }: LimitCounter, index: number) =>
      getRequiredAmount(limit, index, cost, amounts) <= Number(capacities[index]);
    const isWithinLimits = counters.every(
      (limitCounter, index) => limitCounter.limit.shadow || hasCapacity(limitCounter, index),
    );
    if (!isWithinLimits || (reserved && isReservationsFull)) {
      rejected.push({ index: requestIndex, cost, amounts });
      continue;
    }
    admittedUses.push([now, cost]);
    for (const [index, limitCounter] of counters.entries()) {
      const { limit } = limitCounter;
      if (limit.unit && !hasCapacity(limitCounter, index)) {
        recordShadowRejections(decision, limitCounter, 1);
        continue;
      }
      capacities[index] =
        Number(capacities[index]) - getRequiredAmount(limit, index, cost, amounts);
      if (limit.unit && reserved)
        addReservation(limitCounter, index, `${reserve.id}${requestIndex}`, reserved, now);
    }
  }
  if (admittedUses.length > 0) {
    decision.added = counters.map((limitCounter) =>
      recordUsage(decision, limitCounter, limitCounter.limit.unit ? [] : admittedUses),
    );
  }
  if (rejected.length === 0) return;
  decision.response.rejected = {
    indexes: rejected.map(({ index }) => index),
    forecasts: handleRejections(counters, rejected, now),
    isReservationsFull,
  };
}

/**
 * Records the isolate's reports, then decides its requests. `counters` is in the order of
 * `request.limits`. The response has no lease or snapshots yet.
 */
export function evaluateRequests(
  request: DecideRequest,
  counters: LimitCounter[],
  now: number,
): Decision {
  const decision: Decision = { response: { snapshots: [] }, changed: false, added: [] };
  applyReports(decision, request, counters, now);
  if (request.costs.length > 0) admitRequests(decision, request, counters, now);
  return decision;
}

function handleLeaseRequest(
  decision: Decision,
  { costs, lease }: DecideRequest,
  clientId: string,
  counters: LimitCounter[],
  now: number,
): void {
  const { response } = decision;
  if (costs.length > 0 || lease?.isExclusive === false)
    for (const { counter } of counters) counter.affinity.recordMessage(clientId, now);
  if (response.rejected) return;
  const grant = lease && grantLease(counters, lease, clientId, now);
  if (grant) {
    response.grant = grant;
    decision.changed = true;
  }
  if (canGrantExclusive(counters, clientId, now)) response.isExclusiveOffered = true;
}

/** Evaluates `request`, grants its lease, trims the counters, and adds their snapshots. */
export function decideMessage(
  request: DecideRequest,
  clientId: string,
  counters: LimitCounter[],
  now: number,
): Decision {
  const decision = evaluateRequests(request, counters, now);
  handleLeaseRequest(decision, request, clientId, counters, now);
  const { response, changed } = decision;
  if (request.isTentative || request.limits.some(({ refundOn }) => refundOn))
    response.decidedAt = now;
  const canTrim = !request.isTentative && !request.cancelled;
  for (const { limit, counter } of counters) {
    if (changed) counter.incrementVersion(now);
    // Tentative requests skip trimming, so force it above `MAX_ENTRIES`.
    if (changed && (canTrim || counter.log.getEntries().length > MAX_ENTRIES))
      counter.trimExpiredUsage(limit.window, now);
    // An isolate that will decide locally needs the expirations for that whole period.
    let horizonMs = response.rejected ? REJECTION_CACHE_TTL_MS : 0;
    for (const { id, endsAt } of counter.leases)
      if (id.startsWith(clientId)) horizonMs = Math.max(horizonMs, endsAt - now);
    response.snapshots.push(counter.createSnapshot(limit, clientId, horizonMs, now));
    if (counter.extendExpiry(limit.window)) decision.changed = true;
  }
  return decision;
}
