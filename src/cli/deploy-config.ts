import { readFile, writeFile } from "node:fs/promises";
import { isIP } from "node:net";
import { unstable_readConfig } from "wrangler";
import { hasRequestSignal, REQUEST_SIGNAL_MESSAGE } from "../settings/compatibility.ts";
import { JURISDICTION_SETTING, readJurisdiction } from "../settings/jurisdiction.ts";
import { readSettings } from "../settings/settings.ts";
import { CliError } from "./errors.ts";
import { formatBindingsToml } from "./project-config.ts";

export const WRANGLER_CONFIG_PATH = "wrangler.toml";

/**
 * Without this flag, a Worker that fetches another on the same workers.dev subdomain gets error
 * 1042.
 */
const PUBLIC_FETCH_FLAG = "global_fetch_strictly_public";

const EMPTY_ORIGIN_PATTERN = /^ORIGIN_URL = ""/m;

export interface DeployTarget {
  env?: string;
  origin?: string;
}

const createBindingMatcher = (name: string) => (entry: { binding: string }) =>
  entry.binding === name;

/** Reads the wrangler configuration values that `start` and `deploy` need. */
export function readProjectConfig(configOptions: { config?: string; env?: string | undefined }) {
  const config = unstable_readConfig(configOptions, { hideWarnings: true });
  const { name, vars, d1_databases, services, routes = [], route } = config;
  const database = d1_databases.find(createBindingMatcher("DB"));
  if (!database?.database_name) {
    throw new CliError(
      `${WRANGLER_CONFIG_PATH} has no D1 binding DB with a database_name. For the limiter alone, use \`wrangler dev\` and \`wrangler deploy\`.`,
    );
  }
  if (!hasRequestSignal(config.compatibility_date ?? "", config.compatibility_flags))
    throw new CliError(REQUEST_SIGNAL_MESSAGE);
  const isOriginBound = Boolean(services?.some(createBindingMatcher("ORIGIN")));
  return {
    name: String(name),
    database: String(database.database_name),
    migrationsDir: String(database.migrations_dir ?? "migrations"),
    jurisdiction: Reflect.get(database, "jurisdiction") as string | undefined,
    accountId: config.account_id as string | undefined,
    customDomains: [...routes, route].flatMap((routeConfig): string[] =>
      typeof routeConfig === "object" && Reflect.get(routeConfig, "custom_domain")
        ? [routeConfig.pattern.toLowerCase()]
        : [],
    ),
    canFetchSameAccountWorkers: config.compatibility_flags.includes(PUBLIC_FETCH_FLAG),
    vars,
    /** An app that uses the middleware has no ORIGIN_URL at all. */
    isApp: vars.ORIGIN_URL === undefined && !isOriginBound,
    lacksOrigin: vars.ORIGIN_URL === "" && !isOriginBound,
  };
}

export function readDeployment(config: string, env: string | undefined) {
  const { vars, ...project } = readProjectConfig({ config, env });
  if (vars[JURISDICTION_SETTING] !== undefined) {
    throw new CliError(
      `Remove ${JURISDICTION_SETTING} from the vars of ${WRANGLER_CONFIG_PATH}: changing it hides every stored balance and count. Set jurisdiction on the D1 binding, and a new Worker's objects get it too.`,
    );
  }
  readJurisdiction({ [JURISDICTION_SETTING]: project.jurisdiction });
  const { originUrl, origins, jwt } = readSettings({ ...vars, WEBHOOK_URL: undefined });
  const webhookUrl = vars.WEBHOOK_URL ? String(vars.WEBHOOK_URL) : undefined;
  const additionalOrigins = [...origins].map(([name, { url }]) => [
    `ORIGIN_${name.toUpperCase()}_URL`,
    url,
  ]);
  const urls: Record<string, string | undefined> = {
    ORIGIN_URL: originUrl,
    ...Object.fromEntries(additionalOrigins),
    WEBHOOK_URL: webhookUrl,
    JWT_JWKS_URL: jwt?.jwksUrl,
  };
  return { ...project, originUrl, webhookUrl, urls };
}

export type Deployment = ReturnType<typeof readDeployment>;

/**
 * Throws unless each of `urls` is reachable from a Worker, whose `fetch` needs a public host name.
 */
export function assertUrlsReachable({
  urls,
  customDomains,
  canFetchSameAccountWorkers,
}: Deployment): void {
  for (const [setting, url] of Object.entries(urls)) {
    if (!url) continue;
    const host = URL.parse(url)?.hostname;
    if (!host) throw new CliError(`${setting} must be an http or https URL.`);
    if (isIP(host.replace(/^\[|\]$/g, "")) || /(^|\.)localhost$/.test(host))
      throw new CliError(
        `${setting} needs a public host name. A Worker cannot send requests to ${host}.`,
      );
    if (host.endsWith(".workers.dev") && !canFetchSameAccountWorkers) {
      throw new CliError(
        `${setting} is on workers.dev, which a Worker in the same account cannot reach. Use a service binding or a Custom Domain, or add "${PUBLIC_FETCH_FLAG}" to compatibility_flags.`,
      );
    }
    if (setting.startsWith("ORIGIN") && customDomains.includes(host)) {
      throw new CliError(
        `${host} is both ${setting} and this Worker's custom domain, which would replace the origin's DNS record. Give the origin another host name.`,
      );
    }
  }
}

/** Writes wrangler.toml to `destination`, with the environment and the origin added if they are new. */
export async function writeConfig(
  destination: string,
  { env, origin }: DeployTarget,
): Promise<void> {
  if (env && !/^[a-z0-9][a-z0-9-]{0,30}$/.test(env))
    throw new CliError(
      `--env must be up to 31 lower-case letters, digits and hyphens, got "${env}".`,
    );
  const originUrl = readSettings({ ORIGIN_URL: origin }).originUrl ?? "";
  let text = await readFile(WRANGLER_CONFIG_PATH, "utf8").catch(() => {
    throw new CliError(
      `${WRANGLER_CONFIG_PATH} does not exist in the current directory. Run \`weir init\` first.`,
    );
  });
  const { definedEnvironments = [] } = unstable_readConfig(
    { config: WRANGLER_CONFIG_PATH },
    { hideWarnings: true },
  );
  if (env && !definedEnvironments.includes(env)) {
    const { database, migrationsDir } = readDeployment(WRANGLER_CONFIG_PATH, undefined);
    // Routes are inherited, so clear them to keep a new environment from taking over the production
    // routes.
    text += `\n[env.${env}]\nroutes = []\n\n${formatBindingsToml({ env, database: `${database}-${env}`, migrationsDir, originUrl })}`;
  } else if (originUrl && readDeployment(WRANGLER_CONFIG_PATH, env).originUrl !== originUrl) {
    if (
      env ||
      !readDeployment(WRANGLER_CONFIG_PATH, undefined).lacksOrigin ||
      !EMPTY_ORIGIN_PATTERN.test(text)
    ) {
      throw new CliError(
        `--origin is only for a first install. Change ORIGIN_URL in ${WRANGLER_CONFIG_PATH}.`,
      );
    }
    text = text.replace(EMPTY_ORIGIN_PATTERN, () => `ORIGIN_URL = ${JSON.stringify(originUrl)}`);
  }
  await writeFile(destination, text);
}
