import { spawnSync } from "node:child_process";
import { existsSync, globSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { CliError } from "./errors.ts";
import { printWarning } from "./output.ts";
import { EXPORTS_TOML, formatBindingsToml } from "./project-config.ts";
import { TEST_FILES, TSCONFIG_FILE } from "./project-templates.ts";

interface Manifest {
  engines?: Record<string, string>;
  scripts?: Record<string, string>;
  dependencies?: Record<string, string>;
  devDependencies?: Record<string, string>;
  allowScripts?: Record<string, boolean>;
}

const DEV_TOOLS = [
  "wrangler",
  "miniflare",
  "@cloudflare/workers-types",
  "typescript",
  "vitest",
  "@cloudflare/vitest-plugin",
];

const readPackageFile = (path: string) =>
  readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");

function createProjectFiles(): Record<string, string> {
  const name =
    basename(resolve("."))
      .toLowerCase()
      .replace(/[^a-z0-9]+/g, "-")
      .slice(0, 40)
      .replace(/^-|-$/g, "") || "weir";
  const packageConfig = readPackageFile("wrangler.toml");
  const [date] = /^compatibility_date = .*$/m.exec(packageConfig) ?? [];
  const observability = packageConfig.slice(packageConfig.indexOf("[observability]"));
  const bindings = formatBindingsToml({
    database: name,
    migrationsDir: "node_modules/weir-gateway/migrations",
    originUrl: "",
  });
  return {
    "wrangler.toml": `name = "${name}"\nmain = "src/worker.ts"\n${date}\nkeep_names = false\n\n${bindings}\n${EXPORTS_TOML}\n${observability}`,
    "src/worker.ts": readPackageFile("src/worker.ts").replaceAll("./index.ts", "weir-gateway"),
    "policy.yaml": readPackageFile("examples/policy.yaml"),
    ".gitignore": "node_modules/\n.wrangler/\n.dev.vars*\n",
    ...TSCONFIG_FILE,
    // The generated test is for the generated Worker, and needs the generated Vitest configuration.
    ...(!existsSync("src/worker.ts") &&
      globSync("{vite,vitest}.config.*").length === 0 &&
      TEST_FILES),
  };
}

/** Adds missing entries to package.json, and keeps all existing ones. */
function extendManifest(): Manifest {
  const text = existsSync("package.json")
    ? readFileSync("package.json", "utf8")
    : '{ "private": true }';
  let manifest: Manifest;
  try {
    manifest = JSON.parse(text.replace(/^\ufeff/, ""));
  } catch (error) {
    throw new CliError(`package.json is not valid JSON, so nothing was written: ${error}`);
  }
  const packageManifest: Required<Manifest> = JSON.parse(readPackageFile("package.json"));
  const tools = DEV_TOOLS.filter((tool) => !manifest.dependencies?.[tool]).map((tool) => [
    tool,
    packageManifest.devDependencies[tool],
  ]);
  const scripts = {
    start: "weir start",
    weir: "weir",
    deploy: "weir deploy",
    test: "vitest run",
    typecheck: "tsc",
  };
  // `npm init` writes a test script that always fails.
  if (manifest.scripts?.test?.includes("Error: no test specified")) delete manifest.scripts.test;
  manifest.engines = { ...packageManifest.engines, ...manifest.engines };
  manifest.scripts = { ...scripts, ...manifest.scripts };
  manifest.devDependencies = { ...Object.fromEntries(tools), ...manifest.devDependencies };
  manifest.allowScripts = { ...packageManifest.allowScripts, ...manifest.allowScripts };
  writeFileSync(
    "package.json",
    `${JSON.stringify(manifest, null, /^[\t ]+(?=")/m.exec(text)?.[0] ?? 2)}\n`,
  );
  return manifest;
}

/** Scaffolds a project in the current directory. It overwrites no files. */
export function initProject({ install }: { install: boolean }): void {
  const { scripts } = extendManifest();
  const files = createProjectFiles();
  // Wrangler prefers wrangler.json and wrangler.jsonc to a new wrangler.toml.
  const otherConfig = ["wrangler.json", "wrangler.jsonc"].find((path) => existsSync(path));
  for (const [path, content] of Object.entries(files)) {
    if (existsSync(path) || (path === "wrangler.toml" && otherConfig)) {
      console.log(`Kept ${existsSync(path) ? path : otherConfig} as it is.`);
      continue;
    }
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content, { flag: "wx" });
    console.log(`Wrote ${path}.`);
  }
  if (!readFileSync(".gitignore", "utf8").includes(".wrangler"))
    printWarning("Add .wrangler/ to .gitignore: secrets are stored there.");
  if (!readFileSync(otherConfig ?? "wrangler.toml", "utf8").includes("Notifier")) {
    printWarning(
      "Your wrangler configuration lacks Weir's bindings. Copy them from node_modules/weir-gateway/wrangler.toml.",
    );
  }
  if (
    install &&
    spawnSync("npm install --include=dev --loglevel=error", { shell: true, stdio: "inherit" })
      .status !== 0
  ) {
    throw new CliError(
      "`npm install` failed. The project files were created: run `npm install` again.",
    );
  }
  console.log(
    `Next: ${install ? "" : "npm install, then "}${scripts?.start === "weir start" ? "npm start" : "npx weir start"}`,
  );
}
