import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CliError } from "../errors.ts";
import { LOCAL_DIR } from "./profile.ts";

const PID_FILE = join(LOCAL_DIR, "start.pid");

function isProcessRunning(pid: number): boolean {
  try {
    return pid > 0 && pid !== process.pid && process.kill(pid, 0);
  } catch {
    return false;
  }
}

/**
 * Throws if another `weir start` uses this directory. Two runtimes there would each have a separate
 * instance of every Durable Object, and count independently.
 */
export function lockDirectory(): void {
  const holderPid = existsSync(PID_FILE) ? Number(readFileSync(PID_FILE, "utf8")) : 0;
  if (isProcessRunning(holderPid)) {
    throw new CliError(
      `Weir is already running in this directory, as process ${holderPid}. Stop it first. If that PID belongs to another program, delete ${PID_FILE}.`,
    );
  }
  mkdirSync(LOCAL_DIR, { recursive: true });
  writeFileSync(PID_FILE, String(process.pid));
  process.on("exit", () => rmSync(PID_FILE, { force: true }));
}
