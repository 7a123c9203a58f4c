import { type Command, Option } from "@commander-js/extra-typings";
import { type Columns, createUsageColumns } from "../../api/columns.ts";
import { USAGE_RANKINGS } from "../../api/enums.ts";
import type { CounterView, UsageLine } from "../../api/insight.ts";
import { describeWindow, formatWaitTime, LEVEL_LABELS } from "../../display/format.ts";
import { UNLISTED } from "../../policy/terms.ts";
import {
  defineCommand,
  defineListCommand,
  parseFutureTime,
  parsePastTime,
  parsePositiveNumber,
} from "../arguments.ts";
import { createAdminClient } from "../connect.ts";
import { formatTable, printList, printResult, printWarning } from "../output.ts";
import { describeBalance } from "./billing.ts";
import { describeOrg } from "./orgs.ts";

const COUNTER_COLUMNS: Columns<CounterView> = {
  limit: ({ name, mode }) => (mode === "enforce" ? name : `${name} (${mode})`),
  "counted for": ({ key, per }) => key ?? `the ${LEVEL_LABELS[per]}`,
  endpoint: ({ endpoint }) => endpoint ?? "all",
  window: (counter) => (counter.concurrent ? "concurrent" : describeWindow(counter)),
  unit: ({ unit }) => unit ?? "requests",
  used: ({ used }) => used,
  of: ({ limit }) => limit,
  "resets in": ({ used, remaining, reset_seconds, concurrent }) =>
    used > 0 && !concurrent
      ? formatWaitTime(reset_seconds) + (remaining === 0 ? " (full)" : "")
      : null,
};

const REJECTION_COLUMNS: Columns<UsageLine> = {
  "rejected by": (line) => line.reason,
  key: (line) => line.key,
  endpoint: (line) => line.endpoint,
  rejected: (line) => line.refused + line.denied,
  "would reject": (line) => line.would_refuse,
  last: (line) => line.last_at,
};

/** CSV headers keep the spelling of the JSON fields. */
const USAGE_TABLE_HEADINGS = new Map([
  ["refused", "rejected"],
  ["would refuse", "would reject"],
]);

function getUsageColumns(groupBy: string, isCsv = false): Columns<UsageLine> {
  const columns = createUsageColumns(groupBy);
  if (isCsv) return columns;
  return Object.fromEntries(
    Object.entries(columns).map(([name, getCell]) => [
      USAGE_TABLE_HEADINGS.get(name) ?? name,
      getCell,
    ]),
  );
}

const MORE_KEYS_WARNING =
  "This organization has more keys than were inspected. Select one with --key.";

export function registerLimitCommands(program: Command): void {
  defineCommand(
    program,
    "status <org>",
    "show each limit, what is used, and the last day's rejections",
  )
    .option("--key <key>", "only this key")
    .option("--user <id>", "also this end user's counters")
    .option("--ip <address>", "also this address's counters")
    .action(async (id, options) => {
      const admin = createAdminClient();
      const { key, user, ip } = options;
      const [org, counters, balance, usage] = await Promise.all([
        admin.call("getOrg", { id }),
        admin.call("getCounters", { id, query: { key, user, ip } }),
        admin.call("getBalance", { id }),
        admin.call("getUsage", { query: { org: id, key, by: "reason,key,endpoint", limit: 1000 } }),
      ]);
      const rejections = usage.data
        .filter((line) => line.reason)
        .sort((a, b) => b.last_at.localeCompare(a.last_at));
      printResult(options, { org, counters: counters.data, ...balance, refusals: rejections }, () =>
        [
          describeOrg(org),
          formatTable(
            counters.data,
            COUNTER_COLUMNS,
            "Nothing is counted: it has no live key, or its plan has no limits.",
          ),
          describeBalance(balance),
          formatTable(
            rejections.slice(0, 20),
            REJECTION_COLUMNS,
            "No rejections in the last 24 hours.",
          ),
        ].join("\n\n"),
      );
      if (counters.more_keys) printWarning(MORE_KEYS_WARNING);
      if (usage.data.some((line) => line.key?.startsWith("jwt_")))
        printWarning(
          "Limits per key are not shown for callers with a JWT. Each can see its own at /_weir/me.",
        );
    });

  defineCommand(program, "lift <org>", "raise every sliding window to admit a steady rate")
    .requiredOption("--rps <rate>", "requests a second", parsePositiveNumber)
    .option("--until <time>", "an ISO 8601 date or time, or a duration such as 7d", parseFutureTime)
    .action(async (id, options) => {
      const lift = await createAdminClient().call("liftOrg", {
        id,
        body: { rps: options.rps, until: options.until },
      });
      printResult(options, lift, () => describeOrg(lift.org));
      lift.warnings.forEach(printWarning);
    });

  defineCommand(program, "reset <org>", "reset an organization's counters to 0")
    .option("--limit <name>", "only the limit of this name")
    .option("--key <key>", "only this key's own counters")
    .option("--user <id>", "only this end user's counters")
    .option("--ip <address>", "only this address's counters")
    .action(async (id, options) => {
      const reset = await createAdminClient().call("resetCounters", {
        id,
        body: { limit: options.limit, key: options.key, user: options.user, ip: options.ip },
      });
      printResult(options, reset.data, () =>
        formatTable(reset.data, COUNTER_COLUMNS, "There was no counter to reset."),
      );
      if (reset.more_keys) printWarning(MORE_KEYS_WARNING);
    });

  defineListCommand(
    program,
    "usage [org]",
    "report what was admitted, rejected and spent, and how the origin responded",
  )
    .option(
      "--by <groups>",
      "some of org, key, origin, endpoint, reason, and minute, hour or day, separated by commas",
    )
    .option(
      "--from <time>",
      "an ISO 8601 date or time, or a duration ago (default: 24h)",
      parsePastTime,
    )
    .option(
      "--to <time>",
      "the end of the range, in the same formats (default: now)",
      parsePastTime,
    )
    .option("--key <key>", "only this key")
    .option("--endpoint <endpoint>", "only this endpoint")
    .option("--origin <origin>", "only the endpoints of this origin")
    .option(
      "--reason <reason>",
      "only rejections by this limit or error code, or with * all rejections",
    )
    .addOption(
      new Option("--top <count>", "sort by this count, descending").choices(USAGE_RANKINGS),
    )
    .action(async (org: string | undefined, options) => {
      const admin = createAdminClient();
      const {
        key,
        endpoint,
        origin,
        reason,
        from,
        to,
        top,
        by = org ? "endpoint" : "org",
      } = options;
      // Verify the IDs, so that a typo is not reported as a customer with no traffic.
      if (org) await admin.call("getOrg", { id: org });
      if (key) await admin.call("getKey", { id: key });
      if (endpoint && endpoint !== UNLISTED && !(await admin.find("getEndpoint", endpoint))) {
        // Only a warning, since a deleted endpoint keeps its history.
        printWarning(`There is no endpoint "${endpoint}".`);
      }
      const lines = admin.listAll(
        "getUsage",
        {
          query: { org, key, endpoint, origin, reason, from, to, top, by },
        },
        (page) => (from || to) && console.error(`Usage from ${page.from} to ${page.to}.`),
      );
      const emptyMessage = top
        ? `The count "${top}" is 0 for that time.`
        : "No usage in that time.";
      await printList(options, lines, getUsageColumns(by, options.csv), emptyMessage);
    });
}
