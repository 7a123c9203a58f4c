import { printWarning } from "./output.ts";

/** The migration that writes an audit entry for each stored path whose matching behavior it changes. */
export const PATHS_MIGRATION = "0007_fitting.sql";

export function warnAboutChangedPaths(entries: { action: string; target: string }[]): void {
  for (const { action, target } of entries) {
    if (action !== "pathChangedMeaning") continue;
    printWarning(
      `The path of ${target} now matches fewer requests: literal text next to a parameter must match too. Check it.`,
    );
  }
}
