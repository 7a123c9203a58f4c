import { setTimeout } from "node:timers/promises";
import { measureJson } from "../../api/backup-parts.ts";
import { type AdminClient, ApiError, ConnectionError } from "../../api/client.ts";
import { LOCATIONS } from "../../api/enums.ts";
import { CliError } from "../errors.ts";
import { printProgress } from "../output.ts";
import { type BackupHeader, type BackupLine, readParts, writeBackupFile } from "./backup-file.ts";
import { verifyBackup } from "./verify.ts";

const MAX_REQUEST_BYTES = 1_000_000;
/** Each part may target a different Durable Object. */
const MAX_REQUEST_PARTS = 100;
/**
 * The total retry delay exceeds the 10 s after which a local runtime closes an idle object's files,
 * so a transfer recovers from the limit on open files.
 */
const RETRY_DELAYS_MS = [500, 1000, 2000, 4000, 8000];

/** `nearest` creates the objects near the machine that runs the restore. */
export type RestoreLocation = (typeof LOCATIONS)[number] | "nearest";

const isTransientError = (error: unknown) =>
  error instanceof ConnectionError || (error instanceof ApiError && error.status >= 500);

/** `sendRequest` must be idempotent, as every request of a backup or a restore is. */
async function retryOnTransientError<T>(sendRequest: () => Promise<T>): Promise<T> {
  for (let retryIndex = 0; ; retryIndex++) {
    try {
      return await sendRequest();
    } catch (error) {
      if (retryIndex === RETRY_DELAYS_MS.length || !isTransientError(error)) throw error;
      await setTimeout(RETRY_DELAYS_MS[retryIndex]);
    }
  }
}

/** Yields the items of `source`, and reads each next one while the consumer handles the previous. */
async function* prefetchItems<Item>(source: AsyncGenerator<Item>): AsyncGenerator<Item> {
  try {
    for (let result = await source.next(); !result.done; ) {
      const nextResult = source.next();
      // The `await` below throws the error. Until then it must not count as an unhandled rejection.
      nextResult.catch(() => {});
      yield result.value;
      result = await nextResult;
    }
  } finally {
    await source.return(undefined);
  }
}

/** Yields the parts of each page from `cursor` on, with those of each object that a page leaves unfinished. */
async function* readPages(
  admin: AdminClient,
  section: string,
  cursor: string | undefined,
): AsyncGenerator<unknown[]> {
  do {
    const query = { section, cursor };
    const page = await retryOnTransientError(() => admin.call("readBackup", { query }));
    yield page.data;
    for (const objectCursor of page.object_cursors) yield* readPages(admin, section, objectCursor);
    cursor = page.next_cursor ?? undefined;
  } while (cursor);
}

/** Throws, and leaves `path` unchanged, if the backup fails verification. */
export async function saveBackup(admin: AdminClient, path: string): Promise<void> {
  const layout = await admin.call("getBackupLayout", {});
  const sections = layout.read_order;
  async function* generateLines(): AsyncGenerator<BackupLine> {
    for (const [index, section] of sections.entries()) {
      let partCount = 0;
      for await (const parts of prefetchItems(readPages(admin, section, undefined))) {
        if (partCount > 0)
          printProgress(
            `Reading ${section} (${partCount} parts so far), section`,
            index,
            sections.length,
          );
        for (const part of parts) yield [section, JSON.stringify(part)];
        partCount += parts.length;
      }
    }
    printProgress("Read section", sections.length, sections.length);
  }
  await writeBackupFile(path, generateLines(), (draftPath) => verifyBackup(draftPath, layout));
}

/** Groups the parts of `sections` into batches that each fit in one request. */
async function* readBatches(path: string, header: BackupHeader, sections: string[]) {
  let batch = { section: "", parts: [] as unknown[], bytes: 0 };
  for await (const { section, part } of readParts(path, header, sections)) {
    const partBytes = measureJson(part);
    const isFull =
      batch.parts.length === MAX_REQUEST_PARTS || batch.bytes + partBytes > MAX_REQUEST_BYTES;
    if (section !== batch.section || isFull) {
      if (batch.parts.length > 0) yield batch;
      batch = { section, parts: [], bytes: 0 };
    }
    batch.parts.push(part);
    batch.bytes += partBytes;
  }
  if (batch.parts.length > 0) yield batch;
}

/** `location` is required if the backup has objects with no location of their own. */
export async function restoreBackup(
  admin: AdminClient,
  path: string,
  location: RestoreLocation | undefined,
): Promise<void> {
  const layout = await admin.call("getBackupLayout", {});
  const { header, partCount, hasObjectsWithoutLocation } = await verifyBackup(path, layout);
  if (hasObjectsWithoutLocation && !location) {
    throw new CliError(
      "The backup has customers with no location, and a Durable Object stays where it is created. " +
        `Pass --location with their region (${LOCATIONS.join(", ")}), or nearest for this machine's. Nothing was written.`,
    );
  }
  const common = { backup_id: header.id, location: location === "nearest" ? undefined : location };
  const sendSection = (section: string, parts: unknown[] = []) =>
    retryOnTransientError(() =>
      admin.call("restoreBackup", { body: { ...common, section, parts } }),
    );
  await sendSection("start");
  let restoredCount = 0;
  try {
    for (const sections of layout.restore_stages) {
      for await (const { section, parts } of prefetchItems(readBatches(path, header, sections))) {
        await sendSection(section, parts);
        restoredCount += parts.length;
        printProgress("Restored part", restoredCount, partCount);
      }
    }
    while (!(await sendSection("finish")).done);
  } catch (error) {
    console.error("The restore did not complete. Running it again is safe.");
    throw error;
  }
}
