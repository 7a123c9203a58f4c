import { writeFile } from "node:fs/promises";
import { type Command, Option } from "@commander-js/extra-typings";

import type { Columns } from "../../api/columns.ts";
import { formatDiffLines } from "../../api/diff.ts";
import type { Plan, PolicyChange } from "../../api/policy.ts";
import { describeLimit } from "../../display/format.ts";
import { defineCommand, defineListCommand, parseFraction, resolveFilePath } from "../arguments.ts";
import { createAdminClient } from "../connect.ts";
import { printList, printResult, printWarning, sanitizeForTerminal } from "../output.ts";

/** Distinct from the exit codes of a failure and a usage error. */
const EXIT_DRIFT = 3;

const PLAN_COLUMNS: Columns<Plan> = {
  id: (plan) => plan.id,
  limits: (plan) => plan.limits.map(describeLimit).join("; "),
  prices: (plan) => Object.keys(plan.prices ?? {}).length,
};

const formatMillionths = (amount: number) => `${amount} millionths`;

function describeChange({ kind, id, before, after }: PolicyChange): string {
  return [
    `${before ? (after ? "~" : "-") : "+"} ${kind.slice(0, -1)} ${id}`,
    ...formatDiffLines(before, after, formatMillionths).map((line) => `    ${line}`),
  ]
    .map(sanitizeForTerminal)
    .join("\n");
}

export function registerPolicyCommands(program: Command): void {
  defineCommand(
    program,
    "apply",
    "make endpoints, plans and origins match a YAML or JSON file, atomically",
  )
    .argument("<file>", "the policy file", resolveFilePath)
    .option("--dry-run", "only print what would change")
    .option("--prune", "also delete endpoints and plans that the file omits")
    .option("--exit-code", `with --dry-run, exit with ${EXIT_DRIFT} if anything would change`)
    .action(async (path: string, options, command) => {
      if (options.exitCode && !options.dryRun) command.error("error: --exit-code needs --dry-run");
      const { readPolicyFile } = await import("../files/policy-file.ts");
      const file = await readPolicyFile(path);
      const query = options.prune ? ({ prune: "true" } as const) : {};
      const report = await createAdminClient()
        .call(options.dryRun ? "checkPolicy" : "applyPolicy", { query, body: file.policy })
        .catch(file.rethrowWithLines);
      const changeCountText = `${report.changes.length} ${report.changes.length === 1 ? "change" : "changes"}`;
      const summary = options.dryRun
        ? `Dry run: ${changeCountText} would be made.`
        : `Applied ${changeCountText}.`;
      printResult(options, report, () =>
        report.changes.length > 0
          ? [...report.changes.map(describeChange), summary].join("\n")
          : "No changes.",
      );
      for (const { kind, id, message } of report.effects)
        printWarning(`${kind.slice(0, -1)} ${id}: ${message}`);
      for (const { plan, message } of report.warnings) printWarning(`plan ${plan}: ${message}`);
      if (options.exitCode && report.changes.length > 0) process.exitCode = EXIT_DRIFT;
    });

  defineCommand(program, "validate", "check a complete policy file, without a gateway")
    .argument("<file>", "the policy file", resolveFilePath)
    .action(async (path: string, options) => {
      const report = await (await import("../files/validate-policy.ts")).validatePolicyFile(path);
      printResult(
        options,
        report,
        () => `Valid. Endpoints: ${report.endpoints}. Plans: ${report.plans}.`,
      );
      for (const { plan, message } of report.warnings) printWarning(`plan ${plan}: ${message}`);
    });

  defineCommand(
    program,
    "simulate",
    "replay a log against a plan, and report who would be rejected",
  )
    .argument(
      "<log>",
      "an access log, JSON lines or CSV, which may be gzipped; - for standard input",
      (text) => (text === "-" ? text : resolveFilePath(text)),
    )
    .requiredOption("--plan <id>", "the plan to simulate")
    .option(
      "--policy <file>",
      "take plans from this file, and not from the gateway",
      resolveFilePath,
    )
    .option("--caller <field>", "the field that identifies a caller (default: the address)")
    .option("--user <field>", "the field with the end user's id, for `per: user` limits")
    .option("--ip <field>", "the field with the client's address, if it has an unusual name")
    .option("--status <field>", "the field with the response's status, if it has an unusual name")
    .option("--time <field>", "the field with the time, if it has an unusual name")
    .option("--method <field>", "the field with the method, if it has an unusual name")
    .option(
      "--path <field>",
      "the field with the path or the request line, if it has an unusual name",
    )
    .option("--compare <id>", "show the difference from this plan")
    .addOption(
      new Option(
        "--compare-live <id>",
        "show the difference from this plan of the gateway",
      ).conflicts("compare"),
    )
    .option(
      "--suggest [share]",
      "find the smallest limits that reject at most this share of callers (default: 1%)",
      parseFraction,
    )
    .action(async (path, options) =>
      (await import("../simulate/simulate.ts")).runSimulation(path, options),
    );

  defineCommand(
    program,
    "from-openapi",
    "print a policy file's endpoints from OpenAPI 3 or Swagger 2",
  )
    .argument("<file>", "the description, in JSON or YAML", resolveFilePath)
    .option("--base-path <path>", "the prefix of each path (default: the first server's)")
    .action(async (path, options) =>
      (await import("../openapi/from-openapi.ts")).convertOpenApiFile(path, options),
    );

  defineCommand(program, "export", "write every endpoint, plan and origin as a file for `apply`")
    .argument("[file]", "where to write it (default: standard output)", resolveFilePath)
    .action(async (path: string | undefined, options) => {
      const { serializePolicy } = await import("../files/policy-file.ts");
      const text = serializePolicy(
        await createAdminClient().call("getPolicy", {}),
        options.json || /\.json$/i.test(path ?? ""),
      );
      if (path) await writeFile(path, text);
      else process.stdout.write(text);
    });

  defineListCommand(program, "plans", "list plans and their limits").action((options) =>
    printList(options, createAdminClient().listAll("listPlans", {}), PLAN_COLUMNS, "No plans."),
  );
}
