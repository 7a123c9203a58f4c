/**
 * A project's own D1 migrations, applied through a second wrangler configuration. Wrangler reads
 * one migrations directory per database, which is the package's directory in a project that
 * installs Weir.
 */
import { cpSync, existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { unstable_readConfig } from "wrangler";
import { LOCAL_DIR } from "./local/profile.ts";
import { printWarning } from "./output.ts";

export const PROJECT_MIGRATIONS_DIRECTORY = "migrations";

/**
 * Lower migration numbers are reserved for Weir. Other file names may belong to another database's
 * migration tool.
 */
const PROJECT_MIGRATION_NAME = /^[1-9]\d{3}_.*\.sql$/;

const STAGING_DIRECTORY = join(LOCAL_DIR, "project-migrations");

type DatabaseConfig = { binding: string; migrations_dir?: string };

const usesProjectDirectory = ({ migrations_dir = "migrations" }: DatabaseConfig) =>
  resolve(migrations_dir) === resolve(PROJECT_MIGRATIONS_DIRECTORY);

/** Returns the file names of the migrations for the binding DB that wrangler would not find. */
export function listProjectMigrations(env?: string): string[] {
  if (!existsSync(PROJECT_MIGRATIONS_DIRECTORY)) return [];
  const databases: DatabaseConfig[] = unstable_readConfig(
    { env },
    { hideWarnings: true },
  ).d1_databases;
  const owners = databases.filter(usesProjectDirectory).map(({ binding }) => binding);
  if (owners.includes("DB")) return [];
  const names = readdirSync(PROJECT_MIGRATIONS_DIRECTORY).filter((name) => name.endsWith(".sql"));
  return names.sort().filter((name) => {
    const hasProjectName = PROJECT_MIGRATION_NAME.test(name);
    if (hasProjectName && owners.length > 0)
      printWarning(`migrations/${name} is not applied to DB: the directory belongs to ${owners}.`);
    if (!hasProjectName && owners.length === 0)
      printWarning(`migrations/${name} is not applied to DB: number it from 1000_ to 9999_.`);
    return hasProjectName && owners.length === 0;
  });
}

/** Returns the wrangler flag that selects the project's migrations, or undefined if it has none. */
export function stageProjectMigrations(env?: string) {
  const names = listProjectMigrations(env);
  if (names.length === 0) return undefined;
  rmSync(STAGING_DIRECTORY, { recursive: true, force: true });
  mkdirSync(STAGING_DIRECTORY, { recursive: true });
  for (const name of names)
    cpSync(join(PROJECT_MIGRATIONS_DIRECTORY, name), join(STAGING_DIRECTORY, name));
  const { name, account_id, compliance_region, d1_databases } = unstable_readConfig(
    { env },
    { hideWarnings: true },
  );
  const database = d1_databases.find(({ binding }: DatabaseConfig) => binding === "DB");
  const configPath = join(STAGING_DIRECTORY, "wrangler.json");
  writeFileSync(
    configPath,
    JSON.stringify({
      name,
      account_id,
      compliance_region,
      d1_databases: [{ ...database, migrations_dir: "." }],
    }),
  );
  return { configFlag: `--config=${configPath}`, migrationsDir: STAGING_DIRECTORY };
}
