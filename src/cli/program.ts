/** Defines the commands of `weir`, and runs the one in `process.argv`. */
import { Command, CommanderError, Option } from "@commander-js/extra-typings";
import { escapeMultiline } from "../api/control-characters.ts";
import { PACKAGE_VERSION } from "../api/package-version.ts";
import { parseDuration } from "./arguments.ts";
import { registerAccessCommands } from "./commands/access.ts";
import { registerBackupCommands } from "./commands/backup.ts";
import { registerBillingCommands } from "./commands/billing.ts";
import { registerImportCommand } from "./commands/import.ts";
import { registerKeyCommands } from "./commands/keys.ts";
import { registerLimitCommands } from "./commands/limits.ts";
import { registerOrgCommands } from "./commands/orgs.ts";
import { registerOriginCommands } from "./commands/origins.ts";
import { registerPolicyCommands } from "./commands/policy.ts";
import { registerRequestCommands } from "./commands/requests.ts";

const EXIT_FAILURE = 1;
const EXIT_USAGE_ERROR = 2;

const program = new Command("weir")
  .description("Run and operate a Weir gateway.")
  .version(PACKAGE_VERSION)
  .exitOverride()
  .hook("preAction", (_, command) => {
    // An unset shell variable must not turn a per-customer listing into an unfiltered one.
    if (command.args.includes("")) command.error("error: an argument is empty");
  })
  .showHelpAfterError("(add --help to see how this command is used)")
  .addHelpText(
    "after",
    `
Commands connect to WEIR_URL with the admin token WEIR_TOKEN. Without those, they connect to the
gateway that \`npm start\` runs in this directory. Amounts are in currency units, except in JSON.
The exit code is 0 on success, ${EXIT_FAILURE} on failure, and ${EXIT_USAGE_ERROR} for an invalid command line.`,
  );

program.commandsGroup("Customers:");
registerOrgCommands(program);
registerKeyCommands(program);
registerImportCommand(program);
program.commandsGroup("Limits and usage:");
registerLimitCommands(program);
registerRequestCommands(program);
program.commandsGroup("Plans and endpoints:");
registerPolicyCommands(program);
registerOriginCommands(program);
program.commandsGroup("Billing:");
registerBillingCommands(program);
program.commandsGroup("Access:");
registerAccessCommands(program);

// These commands are imported lazily: loading wrangler takes longer than running any other command.
program.commandsGroup("The gateway itself:");
registerBackupCommands(program);
program
  .command("init")
  .description("write a new gateway project into this directory, overwriting nothing")
  .option("--no-install", "do not run npm install afterwards")
  .action(async (options) => (await import("./init.ts")).initProject(options));
program
  .command("start")
  .description("run the gateway on this machine, with a demo customer")
  .option("--prepaid", "use the prepaid contract: envelope errors, and the plan payg")
  .option("--overload", "add a slow origin that one noisy customer and two quiet ones share")
  .option("--ai", "add a mock model that streams, and a customer who pays by the token")
  .action(async (options) => (await import("./local/start.ts")).startLocalGateway(options));
program
  .command("traffic")
  .description("send synthetic customers' requests through the local demo")
  .option("--for <duration>", "how long, such as 90s or 10m", parseDuration, 120)
  .action(async (options) => (await import("./local/traffic.ts")).sendTraffic(options.for));
program
  .command("deploy")
  .description("install or upgrade the gateway on Cloudflare")
  .option("--origin <url>", "on a first install, the URL of the API to proxy")
  .option("--env <name>", "a separate deployment, such as staging")
  .addOption(
    new Option("--location <region>", "on a first install, where to create the database").choices([
      "wnam",
      "enam",
      "weur",
      "eeur",
      "apac",
      "oc",
    ]),
  )
  .option("--replace-dns", "without a terminal, let a custom domain replace its DNS record")
  .option("--url <url>", "where to check the result (default: its workers.dev address)")
  .option("--dry-run", "build and print the steps, changing nothing")
  .action(async (options) => (await import("./deploy.ts")).deployGateway(options));

// A pipe consumer such as `head` may close stdout early.
process.stdout.on("error", (error: NodeJS.ErrnoException) =>
  process.exit(error.code === "EPIPE" ? 0 : EXIT_FAILURE),
);

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : EXIT_USAGE_ERROR);
  console.error(escapeMultiline(`weir: ${error instanceof Error ? error.message : error}`));
  process.exit(EXIT_FAILURE);
}
