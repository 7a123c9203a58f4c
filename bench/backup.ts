/** Measures the duration and peak memory of `weir restore` and `weir backup`. */
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { promisify } from "node:util";
import { LEDGER_COLUMNS } from "../src/account/ledger-rows.ts";
import { LEDGER_END_COLUMNS, LEDGER_END_TABLE } from "../src/api/backup-parts.ts";
import { type BackupLine, writeBackupFile } from "../src/cli/backup/backup-file.ts";
import type { BenchmarkResult, Check } from "./results.ts";
import { ADMIN_TOKEN, type BenchmarkSetup, startTestbed } from "./testbed.ts";

const BASE_ORG_COUNT = 10_000;
const ENTRIES_PER_ORG = 100;
const ORGS_PER_PART = 2000;
const MAX_SECONDS_AT_BASE_SIZE = 120;
const MAX_MEMORY_MB = 1024;
const REQUEST_ID_INDEX = LEDGER_COLUMNS.indexOf("request_id");

/** A child's `maxRSS` includes its parent's memory at the time of the fork, and `VmHWM` does not. */
const PRINT_STATUS_ON_EXIT = `data:text/javascript,
  import { readFileSync, writeSync } from "node:fs";
  process.on("exit", () => writeSync(1, readFileSync("/proc/self/status")));`;

const toLine = (section: string, part: object): BackupLine => [section, JSON.stringify(part)];

function createLedgerRow(_: unknown, index: number) {
  const [kind, amount] = index === 0 ? ["credit", 1000] : ["charge", -1];
  const entry = { id: index + 1, at: Date.now(), kind, amount, balance: 1000 - index };
  const cells: Record<string, unknown> = { ...entry, key_id: "key", endpoint: "e0" };
  return LEDGER_COLUMNS.map((column) => cells[column] ?? null);
}

async function* generateBackup(orgCount: number): AsyncGenerator<BackupLine> {
  const rows = Array.from({ length: ENTRIES_PER_ORG }, createLedgerRow);
  yield toLine("plans", { columns: ["id"], rows: [["bench"]] });
  for (let start = 0; start < orgCount; start += ORGS_PER_PART) {
    const length = Math.min(ORGS_PER_PART, orgCount - start);
    const ids = Array.from({ length }, (_, index) => `org${start + index}`);
    for (const org of ids) {
      const object = { name: org, org, location: null };
      for (const row of rows) row[REQUEST_ID_INDEX] = `req_${randomUUID()}`;
      const totals = [[ENTRIES_PER_ORG, 1001 - ENTRIES_PER_ORG]];
      yield toLine("accounts", { object, table: "ledger", columns: LEDGER_COLUMNS, rows });
      yield toLine("accounts", {
        object,
        table: LEDGER_END_TABLE,
        columns: LEDGER_END_COLUMNS,
        rows: totals,
      });
    }
    yield toLine("orgs", { columns: ["id", "plan_id"], rows: ids.map((id) => [id, "bench"]) });
    yield toLine("balances", { columns: ["org_id"], rows: ids.map((id) => [id]) });
  }
}

/** Runs `weir ...args` against the gateway at `url`, in a process of its own. */
async function measureCommand(url: string, args: string[], maxSeconds: number): Promise<Check[]> {
  const startedAt = performance.now();
  const { stdout } = await promisify(execFile)(
    process.execPath,
    ["--import", PRINT_STATUS_ON_EXIT, "src/cli/main.ts", ...args],
    { env: { ...process.env, WEIR_URL: url, WEIR_TOKEN: ADMIN_TOKEN } },
  );
  const seconds = (performance.now() - startedAt) / 1000;
  const peakMb = Number(/VmHWM:\s*(\d+)/.exec(stdout)?.[1]) / 1024;
  return [
    { label: `s for \`weir ${args[0]}\``, value: seconds, max: maxSeconds },
    { label: `MB of peak memory in \`weir ${args[0]}\``, value: peakMb, max: MAX_MEMORY_MB },
  ];
}

/** The environment variable BACKUP_SCALE multiplies the number of organizations. The default is 1. */
export async function benchmarkBackup(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  const scale = Number(process.env.BACKUP_SCALE ?? 1);
  if (!(scale > 0)) throw new Error(`BACKUP_SCALE must be a positive number, got ${scale}.`);
  const path = join(setup.directory, "backup.gz");
  await writeBackupFile(path, generateBackup(Math.ceil(BASE_ORG_COUNT * scale)));
  await using testbed = await startTestbed(setup, {
    weir: { kind: "weir", data: { limits: [], keys: 0 } },
  });
  const [url] = await testbed.getUrls("weir");
  const maxSeconds = MAX_SECONDS_AT_BASE_SIZE * Math.max(1, scale);
  return {
    checks: [
      ...(await measureCommand(url, ["restore", path], maxSeconds)),
      ...(await measureCommand(url, ["backup", path], maxSeconds)),
    ],
  };
}
