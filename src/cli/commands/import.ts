import { type Command, Option } from "@commander-js/extra-typings";
import { type AdminClient, ApiError } from "../../api/client.ts";
import { formatMoney } from "../../api/money.ts";
import { formatTruncatedList } from "../../display/format.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { defineCommand, resolveFilePath } from "../arguments.ts";
import { createAdminClient } from "../connect.ts";
import type { CustomerFile } from "../files/customer-file.ts";
import type { ImportLine } from "../files/customer-rows.ts";
import { createFileError, type FileIssue } from "../files/text-file.ts";
import { printProgress, printResult, printWarning } from "../output.ts";

const MAX_LISTED_LINES = 10;

/** Splits `lines` into batches within the admin API's body size and row limits. */
function splitIntoBatches(lines: ImportLine[]): ImportLine[][] {
  const batches: ImportLine[][] = [];
  let bytes = Number.POSITIVE_INFINITY;
  for (const line of lines) {
    const size = Buffer.byteLength(JSON.stringify(line.row));
    if (bytes + size > BOUNDS.adminBodyBytes / 2 || batches.at(-1)?.length === BOUNDS.importRows) {
      batches.push([]);
      bytes = 0;
    }
    batches.at(-1)?.push(line);
    bytes += size;
  }
  return batches;
}

async function sendImportBatches(
  admin: AdminClient,
  operation: "checkImport" | "importCustomers",
  file: CustomerFile,
) {
  const orgs = new Set<string>();
  const balances = new Map<string, number>();
  const counts = { new_keys: 0, known_keys: 0 };
  const issues: FileIssue[] = [];
  const unapplied: string[] = [];
  const batches = splitIntoBatches(file.lines);
  let processedCount = 0;
  for (const batch of batches) {
    try {
      const result = await admin.call(operation, { body: { rows: batch.map(({ row }) => row) } });
      for (const org of result.new_orgs) orgs.add(org);
      for (const { org, amount } of result.opening_balances) balances.set(org, amount);
      counts.new_keys += result.new_keys;
      counts.known_keys += result.known_keys;
      for (const { row, fields } of result.unapplied) {
        unapplied.push(`line ${batch[row]?.number} (${fields.join(", ")})`);
      }
    } catch (error) {
      if (operation === "importCustomers")
        console.error("The import did not complete. Running it again is safe.");
      if (
        operation === "importCustomers" ||
        !(error instanceof ApiError) ||
        error.mistakes.length === 0
      )
        throw error;
      for (const { path, message } of error.mistakes) {
        issues.push({
          line: batch[Number(path[1])]?.number,
          message: `${file.getColumnName(path.slice(2))} ${message}`,
        });
      }
    }
    processedCount += batch.length;
    if (batches.length > 1)
      printProgress(
        operation === "checkImport" ? "Checked" : "Imported",
        processedCount,
        file.lines.length,
      );
  }
  const summary = {
    new_orgs: orgs.size,
    ...counts,
    opening_balances: balances.size,
    credited: [...balances.values()].reduce((sum, amount) => sum + amount, 0),
  };
  return { summary, issues, unapplied };
}

function describeSummary(
  summary: Awaited<ReturnType<typeof sendImportBatches>>["summary"],
): string {
  const { new_orgs, new_keys, known_keys, opening_balances, credited } = summary;
  const counts = `New organizations: ${new_orgs}. New keys: ${new_keys}. Existing keys: ${known_keys}.`;
  if (opening_balances === 0) return counts;
  return `${counts} Opening balances: ${opening_balances}, of ${formatMoney(credited)} in all.`;
}

function warnAboutUnappliedRows(lines: string[]): void {
  if (lines.length === 0) return;
  printWarning(
    `Existing records were not changed, although the file differs on ${formatTruncatedList(lines, MAX_LISTED_LINES, ", and")}. Update them with \`weir orgs update\` or \`weir keys update\`.`,
  );
}

const COLUMNS_HELP = `
Columns (only org and plan are required):
  org, plan, name, status, balance    the organization; repeat org for each of its keys
  billing_anchor, metadata
  key or key_sha256                   the existing key, or its SHA-256
  key_name, scopes, daily_cap, expires_at, enabled, allowed_ips, key_metadata`;

export function registerImportCommand(program: Command): void {
  defineCommand(program, "import", "import existing customers and their keys from a CSV file")
    .argument("<file>", "the CSV file", resolveFilePath)
    .option("--dry-run", "only check the file")
    .addOption(
      new Option("--amounts <unit>", "the unit of balance and daily_cap").choices([
        "currency",
        "millionths",
      ]),
    )
    .option("--ignore <columns>", "comma-separated columns to ignore")
    .addHelpText("after", COLUMNS_HELP)
    .action(async (path: string, options) => {
      const { readCustomerFile } = await import("../files/customer-file.ts");
      const admin = createAdminClient();
      const plans = Object.keys((await admin.call("getPolicy", {})).plans);
      const file = await readCustomerFile(path, { ...options, plans });
      const checkResult = await sendImportBatches(admin, "checkImport", file);
      const issues = [...file.issues, ...checkResult.issues];
      if (issues.length > 0) throw createFileError(path, issues);

      const { summary } = options.dryRun
        ? checkResult
        : await sendImportBatches(admin, "importCustomers", file);
      printResult(
        options,
        summary,
        () => (options.dryRun ? "Dry run. " : "") + describeSummary(summary),
      );
      warnAboutUnappliedRows(checkResult.unapplied);
    });
}
