/** Deployment-wide cumulative counters in the Prometheus text format. */
import { formatMoney } from "../api/money.ts";
import type { UsageRow } from "../usage/messages.ts";
import { getUsageStore } from "../usage/object/collector.ts";
import {
  createOriginCounts,
  LATENCY_BOUNDS_MS,
  unpackOriginCounts,
} from "../usage/origin-counts.ts";
import { formatCapacityMetrics } from "./capacity.ts";
import type { Handlers } from "./context.ts";

type Sample = [labels: Record<string, string>, value: number | string, suffix?: string];

const getOriginStats = ({ origin }: UsageRow) => unpackOriginCounts(origin ?? createOriginCounts());

function createLatencySamples(row: UsageRow): Sample[] {
  const { buckets, requestCount, totalMs } = getOriginStats(row);
  let cumulativeCount = 0;
  const bucketSamples = buckets.map((count, index): Sample => {
    const bound = LATENCY_BOUNDS_MS[index];
    cumulativeCount += count;
    return [{ le: bound ? String(bound / 1000) : "+Inf" }, cumulativeCount, "_bucket"];
  });
  return [...bucketSamples, [{}, totalMs / 1000, "_sum"], [{}, requestCount, "_count"]];
}

/** Restricts `getSamples` to rows of admitted requests, which have no `reason`. */
const restrictToAdmittedRows = (getSamples: (row: UsageRow) => Sample[]) => (row: UsageRow) =>
  row.reason ? [] : getSamples(row);

const METRIC_FAMILIES: [
  name: string,
  type: string,
  help: string,
  samples: (row: UsageRow) => Sample[],
][] = [
  [
    "weir_requests_total",
    "counter",
    "Requests, by outcome.",
    (row) =>
      (["admitted", "refused", "denied"] as const)
        .filter((outcome) => row[outcome] > 0)
        .map((outcome) => [{ outcome, reason: row.reason }, row[outcome]]),
  ],
  [
    "weir_would_refuse_total",
    "counter",
    "Requests that a shadow limit or observe mode would have rejected.",
    ({ reason, would_refuse }) => (would_refuse > 0 ? [[{ reason }, would_refuse]] : []),
  ],
  [
    "weir_origin_responses_total",
    "counter",
    "Requests to the origin, by the class of its status.",
    restrictToAdmittedRows((row) =>
      getOriginStats(row).statuses.map(([status, count]) => [{ status }, count]),
    ),
  ],
  [
    "weir_origin_timeouts_total",
    "counter",
    "Origin requests that timed out. They also count as failed.",
    restrictToAdmittedRows((row) => [[{}, getOriginStats(row).timeoutCount]]),
  ],
  [
    "weir_origin_latency_seconds",
    "histogram",
    "Time until the origin's response headers arrive.",
    restrictToAdmittedRows(createLatencySamples),
  ],
  [
    "weir_spend_total",
    "counter",
    "Charges before refunds, in currency units.",
    restrictToAdmittedRows(({ spend, refunds = 0 }) => [[{}, formatMoney(spend + refunds)]]),
  ],
  [
    "weir_refunds_total",
    "counter",
    "Refunds, in currency units.",
    restrictToAdmittedRows(({ refunds = 0 }) => [[{}, formatMoney(refunds)]]),
  ],
  [
    "weir_units_total",
    "counter",
    "Units used by metered requests.",
    restrictToAdmittedRows(({ units }) =>
      Object.entries(units ?? {}).map(([unit, amount]) => [{ unit }, amount]),
    ),
  ],
];

const quoteLabelValue = (text: string) =>
  `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;

export const getMetrics: Handlers["getMetrics"] = async (_, admin) => {
  const { context } = admin;
  await context.isolate.usageRecorder.flushUsage();
  const rows = await getUsageStore(context.env.NOTIFIER).getAllTimeTotals();
  const lines = METRIC_FAMILIES.flatMap(([name, type, help, getSamples]) => [
    `# HELP ${name} ${help}`,
    `# TYPE ${name} ${type}`,
    ...rows.flatMap((row) =>
      getSamples(row).map(([labels, value, suffix = ""]) => {
        const pairs = Object.entries({ endpoint: row.endpoint, ...labels });
        return `${name}${suffix}{${pairs.map(([label, text]) => `${label}=${quoteLabelValue(text)}`)}} ${value}`;
      }),
    ),
  ]);
  lines.push(...(await formatCapacityMetrics(admin)));
  return `${lines.join("\n")}\n`;
};
