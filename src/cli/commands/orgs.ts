import { setTimeout } from "node:timers/promises";
import { type Command, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import type { Columns } from "../../api/columns.ts";
import type { Org, OrgBody } from "../../api/customers.ts";
import { LOCATIONS, ORG_STATUSES } from "../../api/enums.ts";
import { formatMoney } from "../../api/money.ts";
import type { Override } from "../../policy/schemas.ts";
import {
  type Clearable,
  createClearableParser,
  createMetadataOption,
  defineCommand,
  defineListCommand,
  parseMoneyArgument,
} from "../arguments.ts";
import { createAdminClient } from "../connect.ts";
import {
  formatDetails,
  formatTable,
  type OutputFormat,
  printList,
  printResult,
  printWarning,
} from "../output.ts";

const COLUMNS: Columns<Org> = {
  id: (org) => org.id,
  name: (org) => org.name,
  plan: (org) => org.plan,
  status: (org) => org.status,
  overrides: (org) => org.overrides.length,
};

const OVERRIDE_COLUMNS: Columns<Override> = {
  override: (override) => override.name,
  limit: (override) => override.limit,
  endpoint: (override) => override.endpoint,
  until: (override) => override.expires_at,
  "raise only": (override) => (override.raise_only ? "yes" : "no"),
};

export function describeOrg(org: Org): string {
  const recharge = org.auto_recharge;
  const summary = formatDetails(org, {
    ...COLUMNS,
    location: () => org.location,
    "billing anchor": () => org.billing_anchor,
    "credit limit": () => (org.credit_limit === null ? null : formatMoney(org.credit_limit)),
    metadata: () => org.metadata && JSON.stringify(org.metadata),
    recharge: () =>
      recharge && `${formatMoney(recharge.amount)} when under ${formatMoney(recharge.threshold)}`,
  });
  return `${summary}\n\n${formatTable(org.overrides, OVERRIDE_COLUMNS, "")}`.trimEnd();
}

interface OrgOptions
  extends OutputFormat,
    Partial<Pick<OrgBody, "plan" | "name" | "status" | "location">> {
  recharge?: Clearable<{ threshold: number; amount: number }>;
  creditLimit?: Clearable<number>;
  billingAnchor?: Clearable<string>;
  metadata?: Clearable<Record<string, string>>;
  clearOverrides?: boolean;
}

function parseAutoRecharge(text: string) {
  const [threshold, amount, ...extraParts] = text.split(":");
  if (!threshold || !amount || extraParts.length > 0) {
    throw new InvalidArgumentError("Expected a threshold and an amount, such as 5:50.");
  }
  return { threshold: parseMoneyArgument(threshold), amount: parseMoneyArgument(amount) };
}

const addOrgOptions = (cli: Command<[string], { json?: true }>) =>
  cli
    .option("--name <name>", "a display name")
    .addOption(createMetadataOption())
    .addOption(
      new Option("--status <status>", "whether its requests are admitted").choices(ORG_STATUSES),
    )
    .addOption(new Option("--location <region>", "where to create its objects").choices(LOCATIONS))
    .option(
      "--recharge <threshold:amount>",
      "auto-recharge, such as 5:50, or none",
      createClearableParser(parseAutoRecharge),
    )
    .option(
      "--credit-limit <amount>",
      "how far its balance may fall below 0, or none for its plan's limit",
      createClearableParser(parseMoneyArgument),
    )
    .option(
      "--billing-anchor <time>",
      "the start of its billing months, as an ISO 8601 date or time, or none",
      createClearableParser(String),
    );

function toOrgBody({
  plan,
  name,
  status,
  location,
  recharge,
  billingAnchor,
  creditLimit,
  metadata,
  clearOverrides,
}: OrgOptions): Partial<OrgBody> {
  return {
    plan,
    name,
    status,
    location,
    auto_recharge: recharge?.value,
    billing_anchor: billingAnchor?.value,
    credit_limit: creditLimit?.value,
    metadata: metadata?.value,
    overrides: clearOverrides ? [] : undefined,
  };
}

async function printSavedOrg(options: OrgOptions, org: Org): Promise<void> {
  printResult(options, org, () => describeOrg(org));
  if (options.recharge?.value && !(await createAdminClient().call("whoami", {})).sends_webhooks) {
    printWarning("WEBHOOK_URL is not set, so auto-recharge does nothing yet.");
  }
}

export function registerOrgCommands(program: Command): void {
  const orgs = program.command("orgs").description("list, create and edit organizations");

  defineListCommand(
    orgs,
    "list [search]",
    "list organizations, or find them by name, id or key prefix",
  )
    .option("--plan <plan>", "only those on this plan")
    .action((q, options) =>
      printList(
        options,
        createAdminClient().listAll("listOrgs", { query: { q, plan: options.plan } }),
        COLUMNS,
        "No organizations found.",
      ),
    );

  defineCommand(orgs, "show <org>", "show an organization and its overrides").action(
    async (id, options) => {
      const org = await createAdminClient().call("getOrg", { id });
      printResult(options, org, () => describeOrg(org));
    },
  );

  addOrgOptions(defineCommand(orgs, "create <org>", "create an organization"))
    .requiredOption("--plan <plan>", "its plan")
    .action(async (id, options) => {
      const org = await createAdminClient().create("putOrg", id, {
        ...toOrgBody(options),
        plan: options.plan,
      });
      await printSavedOrg(options, org);
    });

  addOrgOptions(defineCommand(orgs, "update <org>", "change the fields given"))
    .option("--plan <plan>", "its plan")
    .option("--clear-overrides", "remove every override, lifts included")
    .action(async (id, options) => {
      const org = await createAdminClient().call("patchOrg", { id, body: toOrgBody(options) });
      await printSavedOrg(options, org);
    });

  defineCommand(
    orgs,
    "erase <org>",
    "permanently remove a customer's keys, stored responses, names and metadata",
  )
    .requiredOption("--yes", "confirm the erasure, which cannot be undone")
    .action(async (id, options) => {
      const requestErasure = () => createAdminClient().call("eraseOrg", { id });
      let erasure = await requestErasure();
      if (!erasure.done) console.error(`Suspended ${id}. Erasing it...`);
      while (!erasure.done) erasure = await setTimeout(1000).then(requestErasure);
      printResult(
        options,
        erasure,
        () => `Erased ${id}. Its amounts are kept under ${erasure.alias}.`,
      );
    });

  defineCommand(
    orgs,
    "delete <org>",
    "delete an organization that has no live key and no ledger",
  ).action(async (id, options) => {
    await createAdminClient().call("deleteOrg", { id });
    printResult(options, { id, deleted: true }, () => `Deleted ${id}.`);
  });
}
