import { text } from "node:stream/consumers";
import { type Command, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import type { Columns } from "../../api/columns.ts";
import type { Key, KeyFields } from "../../api/customers.ts";
import { formatMoney } from "../../api/money.ts";
import {
  describeLimit,
  describeOverride,
  describeScopes,
  getKeyState,
  parseList,
  parseScopes,
} from "../../display/format.ts";
import type { LimitBody, Override } from "../../policy/schemas.ts";
import {
  type Clearable,
  createClearableParser,
  createMetadataOption,
  defineCommand,
  defineListCommand,
  parseDuration,
  parseFutureTime,
  parseMoneyArgument,
} from "../arguments.ts";
import { createAdminClient } from "../connect.ts";
import { formatDetails, type OutputFormat, printList, printResult } from "../output.ts";

const COLUMNS: Columns<Key> = {
  id: (key) => key.id,
  org: (key) => key.org,
  name: (key) => key.name,
  prefix: (key) => key.prefix,
  state: (key) => getKeyState(key, Date.now()),
  scopes: (key) => describeScopes(key.scopes),
  "daily cap": (key) => (key.daily_cap === null ? null : formatMoney(key.daily_cap)),
  expires: (key) => key.expires_at,
  "allowed ips": (key) => key.allowed_ips?.join(" "),
  metadata: (key) => key.metadata && JSON.stringify(key.metadata),
  limits: (key) => key.limits?.map(describeLimit).join("; "),
  overrides: (key) => key.overrides?.map(describeOverride).join("; "),
};

interface KeyOptions extends OutputFormat {
  name?: string;
  scopes?: string;
  dailyCap?: Clearable<number>;
  expires?: Clearable<string>;
  enable?: boolean;
  disable?: boolean;
  allowedIps?: Clearable<string[]>;
  metadata?: Clearable<Record<string, string>>;
  limits?: Clearable<LimitBody[]>;
  overrides?: Clearable<Override[]>;
  secretFromStdin?: boolean;
}

/** The gateway validates the array's items. */
function parseJsonArray<Item>(json: string): Item[] {
  try {
    return JSON.parse(json);
  } catch {
    throw new InvalidArgumentError("Expected a JSON array of objects, or none.");
  }
}

const addKeyOptions = (cli: Command<[string], { json?: true }>) =>
  cli
    .option("--name <name>", "a display name")
    .option("--scopes <scopes>", "comma-separated scopes, or all, or none")
    .option(
      "--daily-cap <amount>",
      "the maximum spend per UTC day, or none",
      createClearableParser(parseMoneyArgument),
    )
    .option(
      "--expires <time>",
      "an ISO 8601 time, a duration such as 30d, or none",
      createClearableParser(parseFutureTime),
    )
    .option(
      "--allowed-ips <ranges>",
      "comma-separated addresses and CIDR ranges, or any",
      (text) => ({
        value: text === "any" ? null : parseList(text),
      }),
    )
    .option(
      "--limits <json>",
      `extra limits, such as '[{"name":"ci","limit":10,"window_seconds":60}]', or none`,
      createClearableParser(parseJsonArray<LimitBody>),
    )
    .option(
      "--overrides <json>",
      `sizes for the plan's per-key limits, such as '[{"name":"burst","limit":50}]', or none`,
      createClearableParser(parseJsonArray<Override>),
    )
    .addOption(createMetadataOption())
    .option("--disable", "reject its requests until it is enabled")
    .addOption(new Option("--enable", "undo --disable").conflicts("disable"));

function toKeyFields(options: KeyOptions): KeyFields {
  const { name, scopes, dailyCap, expires, enable, disable, allowedIps, metadata } = options;
  return {
    name,
    scopes: scopes === undefined ? undefined : parseScopes(scopes),
    daily_cap: dailyCap?.value,
    expires_at: expires?.value,
    enabled: disable ? false : enable,
    allowed_ips: allowedIps?.value,
    metadata: metadata?.value,
    limits: options.limits?.value,
    overrides: options.overrides?.value,
  };
}

export const appendSecret = (summary: string, secret: string) =>
  `${summary}\n\nThe secret is shown only this once:\n${secret}`;

function printKey(options: OutputFormat, key: Key, secret?: string): void {
  printResult(options, { ...key, secret }, () =>
    secret ? appendSecret(formatDetails(key, COLUMNS), secret) : formatDetails(key, COLUMNS),
  );
}

export function registerKeyCommands(program: Command): void {
  const keys = program.command("keys").description("list, create, rotate and revoke API keys");

  defineListCommand(keys, "list [org]", "list an organization's keys, or everyone's")
    .option("--search <text>", "part of a name, an id, or the start of a secret")
    .action((id: string | undefined, options) => {
      const query = { q: options.search };
      const keyItems = id
        ? createAdminClient().listAll("listOrgKeys", { id, query })
        : createAdminClient().listAll("listKeys", { query });
      return printList(options, keyItems, COLUMNS, "No keys found.");
    });

  addKeyOptions(defineCommand(keys, "create <org>", "create a key, and print its secret"))
    .option("--secret-from-stdin", "register an existing key instead")
    .action(async (id, options) => {
      const providedSecret = options.secretFromStdin
        ? (await text(process.stdin)).trim()
        : undefined;
      const { secret, ...key } = await createAdminClient().call("createKey", {
        id,
        body: { ...toKeyFields(options), secret: providedSecret },
      });
      printKey(options, key, providedSecret ? undefined : secret);
    });

  addKeyOptions(defineCommand(keys, "update <key>", "change the fields given")).action(
    async (id, options) =>
      printKey(
        options,
        await createAdminClient().call("patchKey", { id, body: toKeyFields(options) }),
      ),
  );

  defineCommand(keys, "rotate <key>", "give a key a new secret; its id and counts stay")
    .option(
      "--grace <duration>",
      "how long the old secret keeps working, such as 24h",
      parseDuration,
      0,
    )
    .action(async (id, options) => {
      const key = await createAdminClient().call("rotateKey", {
        id,
        body: { grace_seconds: options.grace },
      });
      printKey(options, key, key.secret);
    });

  defineCommand(keys, "revoke <key>", "revoke a key permanently, within 5 s").action(
    async (id, options) => printKey(options, await createAdminClient().call("revokeKey", { id })),
  );
}
