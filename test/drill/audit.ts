export const LIMIT = 150;
/** Long enough to span several workerd kills. */
export const WINDOW_MS = 6000;

function getMaxWindowCount(admitted) {
  const countInWindow = (windowStart) =>
    admitted.filter(
      ({ sentAt, respondedAt }) => sentAt >= windowStart && respondedAt < windowStart + WINDOW_MS,
    ).length;
  return Math.max(...admitted.map(({ sentAt }) => countInWindow(sentAt)));
}

const includesEntry = ({ first_entry, last_entry, period_start, period_end }, { id, at }) =>
  id >= first_entry && id <= last_entry && at >= period_start && at < period_end;

const countDuplicates = (items) => items.length - new Set(items).size;

/**
 * Reconciles what clients and the origin observed with the ledger and balances. Every count in
 * `faults` must be 0.
 */
export async function auditDrill(
  { admitted, credits, responses, settled, streams, runs, interruptedCount },
  { ledger, totals, statements, replayRequest },
  getMeteredState,
) {
  const references = new Set(ledger.map((entry) => entry.reference));
  const charges = ledger.filter((entry) => entry.kind === "charge");
  const chargeByRequestId = new Map(charges.map((entry) => [entry.request_id, -entry.amount]));
  const keyByRequestId = new Map(runs.map(({ requestId, key }) => [requestId, key]));
  let lostResponses = 0;
  for (const { key, body } of responses)
    if ((await replayRequest(key)).body !== body) lostResponses++;
  const maxAdmitted = getMaxWindowCount(admitted);
  const metered = await getMeteredState();
  const streamCharges = new Map(metered.ledger.map((entry) => [entry.request_id, -entry.amount]));
  return {
    acknowledged: {
      admitted: admitted.length,
      credits: credits.length,
      responses: responses.length,
      settlements: settled.length,
      streams: streams.length,
    },
    interruptedRequests: interruptedCount,
    maxWindowCount: maxAdmitted,
    faults: {
      overLimit: Math.max(0, maxAdmitted - LIMIT),
      lostCredits: credits.filter((reference) => !references.has(reference)).length,
      lostCharges: responses.filter(
        ({ status, body }) => status === 200 && chargeByRequestId.get(body) !== 3,
      ).length,
      lostSettlements: settled.filter((requestId) => chargeByRequestId.get(requestId) !== 2).length,
      lostResponses,
      duplicateExecutions: countDuplicates(runs.map(({ key }) => key)),
      duplicateCharges: countDuplicates(
        charges.map((entry) => keyByRequestId.get(entry.request_id)),
      ),
      chargedWithoutRunning: charges.filter((entry) => !keyByRequestId.has(entry.request_id))
        .length,
      unexplainedBalance: totals.balance - ledger.reduce((sum, entry) => sum + entry.amount, 0),
      missingStatements: 2 - statements.length,
      entriesNotInOneStatement: ledger.filter(
        (entry) => statements.filter((statement) => includesEntry(statement, entry)).length !== 1,
      ).length,
      statementTotalMismatches: statements.filter(
        (statement) =>
          statement.total !==
          ledger
            .filter((entry) => entry.endpoint && includesEntry(statement, entry))
            .reduce((sum, entry) => sum - entry.amount, 0),
      ).length,
      stillHeld: totals.held + metered.held,
      lostStreamCharges: streams.filter((requestId) => streamCharges.get(requestId) !== 2).length,
      stillReserved: metered.reserved + metered.slots,
    },
  };
}
