/** Reloads the local gateway when the project's files change. */
import { existsSync } from "node:fs";
import type { AdminClient } from "../../api/client.ts";
import { PROJECT_POLICY_PATH, readPolicyFile } from "../files/policy-file.ts";
import { printWarning } from "../output.ts";
import { watchProject } from "./watch.ts";

const getErrorMessage = (error: unknown) =>
  error instanceof Error ? error.message : String(error);

/** An invalid file only causes a warning, since the next edit may fix it. */
export async function applyProjectPolicy(admin: AdminClient): Promise<void> {
  if (!existsSync(PROJECT_POLICY_PATH)) return;
  try {
    const file = await readPolicyFile(PROJECT_POLICY_PATH);
    await admin.call("applyPolicy", { body: file.policy }).catch(file.rethrowWithLines);
    console.log(`Applied ${PROJECT_POLICY_PATH}.`);
  } catch (error) {
    printWarning(getErrorMessage(error));
  }
}

/** `reloadWorker` receives whether a migration is among the changed files. */
export function reloadOnChange(
  admin: AdminClient,
  reloadWorker: (hasMigration: boolean) => Promise<void>,
): void {
  watchProject(async (paths) => {
    if (paths.some((path) => path !== PROJECT_POLICY_PATH)) {
      await reloadWorker(paths.some((path) => path.endsWith(".sql"))).then(
        () => console.log("Reloaded the Worker."),
        (error: unknown) => printWarning(`The Worker was not reloaded: ${getErrorMessage(error)}`),
      );
    }
    if (paths.includes(PROJECT_POLICY_PATH)) await applyProjectPolicy(admin);
  });
}
