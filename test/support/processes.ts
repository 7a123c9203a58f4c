import { spawn } from "node:child_process";
import { once } from "node:events";

/** Spawns `command` in its own process group, as a terminal would. */
export function spawnCommand(command, args, { env, ...options } = {}) {
  const { ADMIN_TOKEN, ORIGIN_SECRET, ...inheritedEnv } = process.env;
  const child = spawn(command, args, {
    detached: true,
    env: { ...inheritedEnv, ...env },
    ...options,
  });
  const output = { stdout: "", stderr: "", pid: child.pid };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      output[stream] += text;
    });
  }
  child.stdin.end();
  const exited = once(child, "close").then(([status]) => ({ ...output, status }));
  return {
    ended: exited,
    /** Resolves with the accumulated stdout once it matches `pattern`. */
    async waitForOutput(pattern) {
      const prematureExit = exited.then(() =>
        Promise.reject(new Error(output.stdout + output.stderr)),
      );
      prematureExit.catch(() => {});
      while (!pattern.test(output.stdout))
        await Promise.race([once(child.stdout, "data"), prematureExit]);
      return output.stdout;
    },
    /** Sends SIGINT to the process group, as Ctrl-C does. */
    sendInterrupt() {
      if (child.exitCode === null && child.signalCode === null) process.kill(-child.pid, "SIGINT");
      return exited;
    },
  };
}

export const runCommand = (command, args, options) => spawnCommand(command, args, options).ended;
