import { createServer } from "node:net";
import { join, resolve } from "node:path";
import { AdminClient } from "../../api/client.ts";
import { isSettingName, readSettings } from "../../settings/settings.ts";
import { readProjectConfig } from "../deploy-config.ts";
import { CliError } from "../errors.ts";
import { PATHS_MIGRATION, warnAboutChangedPaths } from "../upgrade-notes.ts";
import { OFFLINE_ENV } from "../wrangler.ts";
import { bundleWorker, migrateLocalDatabase } from "./build.ts";
import { withLoopbackAddress } from "./client-address.ts";
import {
  formatCurlCommand,
  getOrCreateDemoKey,
  PRICED_DEMO_ID,
  setUpAiDemo,
  setUpBillingDemo,
} from "./demo.ts";
import { createDemoOrigin } from "./demo-origin.ts";
import { listenOnLoopback } from "./listen.ts";
import { lockDirectory } from "./lock.ts";
import { startOverloadDemo } from "./overload-demo.ts";
import {
  generateRandomSecret,
  generateWebhookSecret,
  LOCAL_DIR,
  type Profile,
  readProfile,
  writeProfile,
} from "./profile.ts";
import { applyProjectPolicy, reloadOnChange } from "./reload.ts";
import { createLocalWorkerOptions, getWorkerUrl, startRuntime } from "./runtime.ts";
import { startUiListener } from "./ui-listener.ts";

const STATE_DIR = join(".wrangler", "state");
const BUNDLE_DIR = join(LOCAL_DIR, "bundle");
const PREPAID_CONTRACT = { ERROR_FORMAT: "envelope", HEADER_WINDOW: "binding" };

async function resolveAvailablePort(): Promise<number> {
  const port = Number(process.env.PORT || 8787);
  if (!Number.isInteger(port) || port < 0 || port > 65_535) {
    throw new CliError(`PORT must be a number up to 65535, not "${process.env.PORT}".`);
  }
  const probeServer = createServer();
  await listenOnLoopback(probeServer, port).catch((error: NodeJS.ErrnoException) => {
    const cause = error.code === "EADDRINUSE" ? "is in use" : `cannot be used (${error.code})`;
    throw new CliError(`Port ${port} ${cause}. Choose another: PORT=${port + 1} npm start`);
  });
  await probeServer[Symbol.asyncDispose]();
  return port;
}

function readEnvironmentSettings(): Record<string, string> {
  const entries = Object.entries(process.env).filter(
    ([name, value]) => value && isSettingName(name),
  );
  return Object.fromEntries(entries) as Record<string, string>;
}

/** Runs the gateway locally until the process is interrupted. */
export async function startLocalGateway({
  prepaid,
  ai,
  overload,
}: {
  prepaid?: boolean;
  ai?: boolean;
  overload?: boolean;
}): Promise<void> {
  const previousProfile = readProfile();
  const webhookSecret = previousProfile?.webhookSecret ?? generateWebhookSecret();
  const rawSettings = {
    ...(prepaid && PREPAID_CONTRACT),
    ...(process.env.WEBHOOK_URL && { WEBHOOK_SECRET: webhookSecret }),
    ...readEnvironmentSettings(),
  };
  const settings = readSettings(rawSettings);
  lockDirectory();
  const port = await resolveAvailablePort();
  Object.assign(process.env, OFFLINE_ENV);
  const { isApp } = readProjectConfig({});
  if (overload && (isApp || settings.originUrl))
    throw new CliError(
      "--overload sends synthetic load to the demo origin, so it cannot be used with your own origin.",
    );
  if (ai && (isApp || settings.originUrl))
    throw new CliError(
      "--ai runs a mock model as the origin, so it cannot be used with your own origin.",
    );
  console.error("Building the Worker and migrating the local database...");
  const [script, migrationOutput] = await Promise.all([
    bundleWorker(BUNDLE_DIR),
    migrateLocalDatabase(STATE_DIR),
  ]);

  const profile: Profile = {
    format: 1,
    url: "",
    isDemo: !settings.originUrl && !isApp,
    adminToken:
      settings.adminToken ?? previousProfile?.adminToken ?? `local_${generateRandomSecret()}`,
    originSecret:
      settings.originSecret ?? previousProfile?.originSecret ?? `local_${generateRandomSecret()}`,
    webhookSecret,
    keys: previousProfile?.keys ?? {},
  };
  // ORIGIN_URL in wrangler.toml is the production API, which a local run must not use by default.
  const originUrl = settings.originUrl ?? (await listenOnLoopback(createDemoOrigin(profile)));
  const getGatewayPort = () => Number(URL.parse(profile.url)?.port || port);
  const uiUrl = settings.uiOrigin ?? (await startUiListener(port, getGatewayPort));
  const variables = {
    // A reload or restart would forfeit each lease, and its permits would count as used.
    LEASES: "false",
    ...rawSettings,
    ORIGIN_URL: originUrl,
    UI_URL: uiUrl,
    ...(profile.isDemo && { ORIGIN_SLOW_URL: originUrl, ORIGIN_SLOW_SECRET: profile.originSecret }),
    ADMIN_TOKEN: profile.adminToken,
    ORIGIN_SECRET: profile.originSecret,
  };
  const startWorker = (workerScript: string, workerPort: number) => {
    const worker = { name: "weir", script: workerScript, variables, port: workerPort };
    return startRuntime(STATE_DIR, [
      withLoopbackAddress(createLocalWorkerOptions(worker), resolve(workerScript)),
    ]);
  };
  let runtime = await startWorker(script, port);
  // After a failed reload, the runtime is already disposed.
  const stopWorker = () => runtime.dispose().catch(() => {});
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.on(signal, () => stopWorker().finally(() => process.exit(0)));
  }

  profile.url = await getWorkerUrl(runtime, "weir");
  const admin = new AdminClient(profile.url, profile.adminToken);
  if (migrationOutput.includes(PATHS_MIGRATION))
    warnAboutChangedPaths((await admin.call("listAudit", { query: { limit: 1000 } })).data);
  await applyProjectPolicy(admin);
  const plan = prepaid ? "payg" : "free";
  const key = await getOrCreateDemoKey(admin, profile, `demo-${plan}`, {
    plan,
    name: `Demo on ${plan}`,
  });
  const billingInstructions =
    prepaid && profile.isDemo ? await setUpBillingDemo(admin, profile) : "";
  const aiInstructions = ai ? await setUpAiDemo(admin, profile) : "";
  const overloadInstructions = overload ? await startOverloadDemo(admin, profile) : "";
  const portalOrgId = billingInstructions ? PRICED_DEMO_ID : `demo-${plan}`;
  const portalSession = await admin.call("createPortalSession", {
    id: portalOrgId,
    body: { expires_in_seconds: 86_400 },
  });
  writeProfile(profile);
  reloadOnChange(admin, async (hasMigration) => {
    // The previous Worker keeps serving if the configuration or the build fails.
    readProjectConfig({});
    const newScript = await bundleWorker(BUNDLE_DIR);
    await stopWorker();
    try {
      if (hasMigration) await migrateLocalDatabase(STATE_DIR);
    } finally {
      runtime = await startWorker(newScript, getGatewayPort());
    }
  });

  const gatewayPath = prepaid || profile.isDemo ? "/v1/search" : "/";
  const path = isApp ? "/A-PATH-OF-YOURS" : gatewayPath;
  const origin = isApp ? "your app's handlers" : (settings.originUrl ?? "a demo origin");
  console.log(`
Weir is running at ${profile.url}, in front of ${origin}.

Send requests as a customer on the plan "${plan}". The 21st in a row gets a 429:

${formatCurlCommand(profile.url + path, key)}

Admin token: ${profile.adminToken}
Console:     ${uiUrl}/_weir/console
Portal:      ${portalSession.url} (opens once)
The origin is sent Weir-Origin-Secret: ${profile.originSecret}
${settings.webhook?.secrets.includes(webhookSecret) ? `Webhooks are signed with: ${webhookSecret}\n` : ""}${profile.isDemo ? "To fill its charts, run in another terminal: npm run weir -- traffic\n" : ""}
${billingInstructions}${aiInstructions}${overloadInstructions}Press Ctrl-C to stop. The data stays in ${STATE_DIR}.`);
}
