import { type Command, Option } from "@commander-js/extra-typings";
import type { AuditEntry, Token } from "../../api/access.ts";
import type { Columns } from "../../api/columns.ts";
import { formatAuditLines } from "../../api/diff.ts";
import { formatMoney } from "../../api/money.ts";
import { TOKEN_ROLES } from "../../api/roles.ts";
import { defineCommand, defineListCommand, parsePastTime } from "../arguments.ts";
import { createAdminClient } from "../connect.ts";
import { formatDetails, printList, printResult } from "../output.ts";
import { appendSecret } from "./keys.ts";

const TOKEN_COLUMNS: Columns<Token> = {
  id: (token) => token.id,
  name: (token) => token.name,
  role: (token) => token.role,
  created: (token) => token.created_at,
  revoked: (token) => token.revoked_at,
};

const formatChange = (entry: AuditEntry) => formatAuditLines(entry, formatMoney).join("; ");

const AUDIT_COLUMNS: Columns<AuditEntry> = {
  at: (entry) => entry.at,
  actor: (entry) => entry.actor,
  action: (entry) => entry.action,
  target: (entry) => entry.target,
  name: (entry) => entry.target_name,
  change: formatChange,
};

/** A table truncates each change to 200 characters. CSV and JSON do not. */
const AUDIT_TABLE_COLUMNS: Columns<AuditEntry> = {
  ...AUDIT_COLUMNS,
  change: (entry) => formatChange(entry).replace(/^(.{200}).+/su, "$1…"),
};

export function registerAccessCommands(program: Command): void {
  const tokens = program.command("tokens").description("list, create and revoke admin tokens");

  defineListCommand(tokens, "list", "list admin tokens").action((options) =>
    printList(
      options,
      createAdminClient().listAll("listTokens", {}),
      TOKEN_COLUMNS,
      "No named tokens yet.",
    ),
  );

  defineCommand(tokens, "create <name>", "create an admin token, and print its secret")
    .addOption(
      new Option("--role <role>", "the role that sets its permissions")
        .choices(TOKEN_ROLES)
        .makeOptionMandatory(),
    )
    .action(async (name, options) => {
      const token = await createAdminClient().call("createToken", {
        body: { name, role: options.role },
      });
      printResult(options, token, () =>
        appendSecret(formatDetails<Token>(token, TOKEN_COLUMNS), token.secret),
      );
    });

  defineCommand(tokens, "revoke <token>", "revoke an admin token immediately").action(
    async (id, options) => {
      const token = await createAdminClient().call("revokeToken", { id });
      printResult(options, token, () => formatDetails(token, TOKEN_COLUMNS));
    },
  );

  defineListCommand(program, "audit [org]", "list changes, newest first")
    .option("--actor <name>", "only entries by a token whose name contains this text")
    .option("--action <operation>", "only this operation, such as addCredit")
    .option("--target <text>", "only targets that contain this text, such as plans/ or a key's id")
    .option("--from <time>", "an ISO 8601 date or time, or a duration ago", parsePastTime)
    .option("--to <time>", "the exclusive end of the range, in the same formats", parsePastTime)
    .action((org, options) => {
      const { actor, action, target, from, to } = options;
      return printList(
        options,
        createAdminClient().listAll("listAudit", {
          query: { org, actor, action, target, from, to },
        }),
        options.csv ? AUDIT_COLUMNS : AUDIT_TABLE_COLUMNS,
        org
          ? `No such entry names "${org}". An import's entries name no organization.`
          : "No changes found.",
      );
    });
}
