/**
 * `weir simulate`: replays a log against a plan. Each caller is modeled as an organization with one
 * key.
 */

import { toAddressGroup } from "../../http/address.ts";
import { isSubjectLevel } from "../../policy/subjects.ts";
import { isRequestLimit } from "../../policy/terms.ts";
import { CliError } from "../errors.ts";
import { printResult, printWarning } from "../output.ts";
import type { FieldNames, LogFields } from "./formats/fields.ts";
import { LogCoverage } from "./log-coverage.ts";
import { PlanSimulation } from "./plan-simulation.ts";
import { loadPlanRoutes } from "./plan-source.ts";
import { type LogSummary, readLog } from "./read-log.ts";
import {
  type Caller,
  compareSimulations,
  describeReport,
  type Report,
  summarizeSimulation,
} from "./report.ts";
import type { Route } from "./routes.ts";
import { PeakUsageTracker } from "./suggest.ts";

interface SimulateOptions extends FieldNames {
  plan: string;
  policy?: string;
  compare?: string;
  compareLive?: string;
  suggest?: number | true;
  json?: boolean;
}

interface LoggedRequest {
  at: number;
  caller: number;
  route: Route;
  otherRoute: Route | undefined;
}

/**
 * Maximum fraction of out-of-order lines. Above it the results would be invalid, not just slightly
 * low.
 */
const MAX_LATE_FRACTION = 0.01;

/** Matches the client IP address: the first in a forwarding list, or the part before a port. */
const FIRST_ADDRESS = /^(?:(\d+\.\d+\.\d+\.\d+)[:,]|\[([\da-f:.]+)\]|([\da-f]*:[\da-f:.]+),)/i;

/**
 * Returns a function that assigns each caller a sequential index. IPv6 addresses are grouped by
 * /64, as in the gateway.
 */
function createCallerIndexer(callers: Caller[]) {
  const indexByCaller = new Map<string, number>();
  return (rawCaller: string): number => {
    const text = FIRST_ADDRESS.exec(rawCaller)?.slice(1).find(Boolean) ?? rawCaller;
    const cachedIndex = indexByCaller.get(text);
    if (cachedIndex !== undefined) return cachedIndex;
    // Copy the string, since a substring would retain the whole file chunk in memory.
    const name = Buffer.from(text).toString();
    const group = toAddressGroup(name) ?? name;
    const callerIndex = indexByCaller.get(group) ?? callers.push({ name, requests: 0 }) - 1;
    indexByCaller.set(group, callerIndex).set(name, callerIndex);
    return callerIndex;
  };
}

const SKIP_REASONS: Record<keyof LogSummary, string> = {
  unreadable: "could not be read",
  without_caller: "name no caller",
  late: "are too far out of order",
};

const describeSkippedLines = (summary: LogSummary) =>
  Object.entries(SKIP_REASONS).flatMap(([kind, reason]) => {
    const { count, first } = summary[kind as keyof LogSummary];
    return first
      ? `Lines that ${reason}: ${count}. The first is line ${first.line}: ${first.text}`
      : [];
  });

export async function runSimulation(path: string, options: SimulateOptions): Promise<void> {
  const { compare, compareLive, policy, suggest } = options;
  const simulation = new PlanSimulation(await loadPlanRoutes(options.plan, policy));
  const otherId = compare ?? compareLive;
  const otherSimulation = otherId
    ? new PlanSimulation(await loadPlanRoutes(otherId, compare && policy))
    : undefined;
  const peaks =
    suggest === undefined ? undefined : new PeakUsageTracker(simulation.routes.plan.limits);
  const callers: Caller[] = [];
  const getCallerIndex = createCallerIndexer(callers);
  const [getAddressIndex, userIndexes] = [createCallerIndexer([]), new Map<string, number>()];
  const needsDetails = simulation.routes.needsDetails || otherSimulation?.routes.needsDetails;
  const hasField = { user: false, ip: false, status: false };
  const parseDetails = ([, , , , user, ip, status]: LogFields) => {
    // Copy the id, since a substring would retain the whole file chunk in memory.
    const userId = user === "-" ? "" : Buffer.from(String(user ?? "")).toString();
    hasField.user ||= userId !== "";
    hasField.ip ||= Boolean(ip);
    hasField.status ||= Boolean(status);
    const subjectIndexes = {
      user: userIndexes.getOrInsert(userId, userIndexes.size),
      ip: getAddressIndex(String(ip ?? "")),
    };
    return [subjectIndexes, Number(status)] as const;
  };
  const coverage = new LogCoverage();
  const stats = { requests: 0, from: 0, to: 0 };

  const summary = await readLog<LoggedRequest>(path, options, {
    prepareRequest(at, caller, loggedMethod, target, fields) {
      const method = loggedMethod ?? "GET";
      const details = needsDetails && parseDetails(fields);
      const findRoute = ({ routes }: PlanSimulation) => {
        const route = routes.findRoute(method, target);
        return details ? routes.applyDetails(route, ...details) : route;
      };
      coverage.addRequest(loggedMethod, target);
      return {
        at,
        caller: getCallerIndex(caller),
        route: findRoute(simulation),
        otherRoute: otherSimulation && findRoute(otherSimulation),
      };
    },
    replayRequest({ at, caller, route, otherRoute }) {
      if (stats.requests++ === 0) stats.from = at;
      stats.to = at;
      (callers[caller] as Caller).requests++;
      simulation.replayRequest(caller, route, at);
      peaks?.replayRequest(caller, route, at);
      if (otherRoute) otherSimulation?.replayRequest(caller, otherRoute, at);
    },
  });

  const skipped = describeSkippedLines(summary);
  if (stats.requests === 0)
    throw new CliError([`${path} has no request that can be replayed.`, ...skipped].join("\n"));
  if (summary.late.count > MAX_LATE_FRACTION * stats.requests)
    throw new CliError(
      [`${path} is not in chronological order. Sort it, oldest first.`, ...skipped].join("\n"),
    );
  coverage.assertOverridesFound(options);
  const share = suggest === true ? 0.01 : (suggest ?? 0);
  const report: Report = {
    requests: stats.requests,
    callers: callers.length,
    from: new Date(stats.from).toISOString(),
    to: new Date(stats.to).toISOString(),
    ...summarizeSimulation(simulation, callers),
    comparison: otherSimulation && compareSimulations(simulation, otherSimulation, callers),
    suggestion: peaks && {
      share,
      ...peaks.suggestLimits(Math.floor(share * callers.length + 1e-9)),
    },
  };
  printResult(options, { ...report, skipped: summary }, () => describeReport(report));
  [...skipped, ...coverage.listCallerWarnings(callers.length)].forEach(printWarning);
  for (const { routes } of otherSimulation ? [simulation, otherSimulation] : [simulation]) {
    for (const warning of coverage.listRouteWarnings(routes)) printWarning(warning);
    for (const { name, per, refund_on } of routes.plan.limits) {
      if (isSubjectLevel(per) && !hasField[per])
        printWarning(
          `The log has no ${per} field, so each caller's requests share one budget under "${name}". Name the field with --${per}.`,
        );
      if (refund_on && !hasField.status)
        printWarning(
          `The log has no status field, so "${name}" refunded no request. Name the field with --status.`,
        );
    }
    for (const { name } of routes.plan.limits.filter((limit) => !isRequestLimit(limit)))
      printWarning(
        `The limit "${name}" was skipped, since a log does not record a request's usage or duration.`,
      );
  }
}
