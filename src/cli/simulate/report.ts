/** Builds the simulation report, as JSON and as text. */
import type { Columns } from "../../api/columns.ts";
import { describeLimit } from "../../display/format.ts";
import { formatTable } from "../output.ts";
import type { PlanSimulation, RejectionStats } from "./plan-simulation.ts";
import type { PeakUsageTracker } from "./suggest.ts";

export interface Caller {
  name: string;
  requests: number;
}

const MAX_LISTED_ROWS = 10;

const formatIsoTime = (timestamp: number) => new Date(timestamp).toISOString();
const sumNumbers = (numbers: number[]) => numbers.reduce((total, value) => total + value, 0);

function summarizeByLimit(statsByCaller: Map<number, RejectionStats>) {
  const limits = new Map<string, { limit: string; refused: number; callers: number }>();
  for (const stats of statsByCaller.values()) {
    for (const [limit, count] of stats.byLimit) {
      const { refused = 0, callers = 0 } = limits.get(limit) ?? {};
      limits.set(limit, { limit, refused: refused + count, callers: callers + 1 });
    }
  }
  return [...limits.values()].sort((a, b) => b.refused - a.refused);
}

const computeTotals = (simulation: PlanSimulation) => ({
  plan: simulation.routes.id,
  refused: sumNumbers([...simulation.rejectionsByHour.values()]),
  callers_refused: simulation.rejectionsByCaller.size,
});

export function summarizeSimulation(simulation: PlanSimulation, callers: Caller[]) {
  const toCallerRows = (statsByCaller: Map<number, RejectionStats>) =>
    [...statsByCaller]
      .map(([caller, { count, firstAt, lastAt, byLimit }]) => ({
        caller: callers[caller]?.name,
        requests: callers[caller]?.requests,
        refused: count,
        by_limit: Object.fromEntries(byLimit),
        first_at: formatIsoTime(firstAt),
        last_at: formatIsoTime(lastAt),
      }))
      .sort((a, b) => b.refused - a.refused);
  return {
    ...computeTotals(simulation),
    by_limit: summarizeByLimit(simulation.rejectionsByCaller),
    by_hour: [...simulation.rejectionsByHour].map(([hour, refused]) => ({
      hour: formatIsoTime(hour),
      refused,
    })),
    by_caller: toCallerRows(simulation.rejectionsByCaller),
    shadow: {
      by_limit: summarizeByLimit(simulation.shadowRejectionsByCaller),
      by_caller: toCallerRows(simulation.shadowRejectionsByCaller),
    },
  };
}

export function compareSimulations(
  simulation: PlanSimulation,
  other: PlanSimulation,
  callers: Caller[],
) {
  const differences = [
    ...new Set([...simulation.rejectionsByCaller.keys(), ...other.rejectionsByCaller.keys()]),
  ]
    .map((caller) => ({
      caller: callers[caller]?.name,
      refused: simulation.rejectionsByCaller.get(caller)?.count ?? 0,
      refused_there: other.rejectionsByCaller.get(caller)?.count ?? 0,
    }))
    .filter((difference) => difference.refused !== difference.refused_there)
    .sort((a, b) => Math.abs(b.refused - b.refused_there) - Math.abs(a.refused - a.refused_there));
  return {
    ...computeTotals(other),
    callers_refused_only_here: differences.filter((difference) => difference.refused_there === 0)
      .length,
    callers_refused_only_there: differences.filter((difference) => difference.refused === 0).length,
    by_caller: differences,
  };
}

export interface Report extends ReturnType<typeof summarizeSimulation> {
  requests: number;
  callers: number;
  from: string;
  to: string;
  comparison: ReturnType<typeof compareSimulations> | undefined;
  suggestion: (ReturnType<PeakUsageTracker["suggestLimits"]> & { share: number }) | undefined;
}

const formatCount = (count: number) => count.toLocaleString("en");
const formatPercent = (share: number) => `${Number((100 * share).toPrecision(3))}%`;
const formatProportion = (part: number, total: number, noun: string) =>
  `${formatCount(part)} of ${formatCount(total)} ${noun} (${formatPercent(part / total)})`;

function formatSection<Item>(title: string, items: Item[], columns: Columns<Item>): string[] {
  const truncationNote =
    items.length > MAX_LISTED_ROWS
      ? `\nand ${formatCount(items.length - MAX_LISTED_ROWS)} more, which --json lists`
      : "";
  return items.length > 0
    ? [`${title}\n${formatTable(items.slice(0, MAX_LISTED_ROWS), columns, "")}${truncationNote}`]
    : [];
}

export function describeReport(report: Report): string {
  const { plan, requests, callers, comparison: other, suggestion } = report;
  const formatRejectionSummary = (totals: Pick<Report, "refused" | "callers_refused">) =>
    `${formatProportion(totals.refused, requests, "requests")}, from ${formatProportion(totals.callers_refused, callers, "callers")}`;
  const formatLimitSection = (title: string, limits: Report["by_limit"]) =>
    formatSection(title, limits, {
      limit: (row) => row.limit,
      rejected: (row) => row.refused,
      callers: (row) => row.callers,
    });
  return [
    `From ${report.from} to ${report.to}, the plan ${plan} would reject\n${formatRejectionSummary(report)}.`,
    ...formatLimitSection("By limit", report.by_limit),
    ...formatSection("By caller", report.by_caller, {
      caller: (row) => row.caller,
      requests: (row) => row.requests,
      rejected: (row) => row.refused,
      by: (row) => Object.keys(row.by_limit).join(", "),
      first: (row) => row.first_at,
      last: (row) => row.last_at,
    }),
    ...formatSection(
      "By hour",
      report.by_hour.toSorted((a, b) => b.refused - a.refused),
      { hour: (row) => row.hour, rejected: (row) => row.refused },
    ),
    ...formatLimitSection(
      "Shadow limits reject nothing, but would have rejected",
      report.shadow.by_limit,
    ),
    ...(other
      ? [
          `The plan ${other.plan} would reject ${formatRejectionSummary(other)}.\nCallers that only ${plan} rejects: ${other.callers_refused_only_here}. Only ${other.plan}: ${other.callers_refused_only_there}.`,
          ...formatSection("The difference", other.by_caller, {
            caller: (row) => row.caller,
            [`on ${plan}`]: (row) => row.refused,
            [`versus ${other.plan}`]: (row) => row.refused_there,
          }),
        ]
      : []),
    ...(suggestion
      ? [
          `The smallest limits that reject at most ${formatPercent(suggestion.share)} of callers (they reject ${suggestion.callers_refused}):\n` +
            suggestion.limits
              .map((limit) => `  ${describeLimit(limit)} (now ${limit.present})`)
              .join("\n"),
        ]
      : []),
  ].join("\n\n");
}
