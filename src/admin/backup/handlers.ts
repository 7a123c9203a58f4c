import * as z from "zod";
import { type BackupLayout, objectPart, tablePart } from "../../api/backup.ts";
import type { ParsedInput } from "../../api/operations.ts";
import { createValidationError } from "../../http/failure.ts";
import type { RowValues } from "../../runtime/object-storage.ts";
import { getUsageStore } from "../../usage/object/collector.ts";
import type { AdminContext, Handlers } from "../context.ts";
import { parseInput } from "../validate.ts";
import { OBJECT_KINDS } from "./object-kinds.ts";
import { eraseOrphanedObjects, readObjects, writeObjects } from "./objects.ts";
import {
  COPIED_TABLES,
  clearReplacedTables,
  listReferences,
  listTableStages,
  readTable,
  writeTable,
} from "./tables.ts";

const USAGE_SECTION = "usage";
const USAGE_PAGE_BYTES = 1_000_000;

const keyCursor = z.array(z.union([z.string(), z.number()])).optional();

interface SectionPage {
  parts: unknown[];
  next: unknown;
  objectCursors?: unknown[];
}

/**
 * Accounts report their spend when they are read, so usage is read after them. Child rows are read
 * before parent rows, so that a concurrent sign-up leaves no orphan. Objects are restored first, so
 * that no request is accepted before its balance and counts are restored.
 */
function getLayout(): BackupLayout {
  const objectSections = [...OBJECT_KINDS.keys(), USAGE_SECTION];
  const tableStages = listTableStages();
  return {
    read_order: [...objectSections, ...tableStages.flat().reverse()],
    restore_stages: [objectSections, ...tableStages],
    references: listReferences(),
  };
}

function parseCursor(cursor: string | undefined): unknown {
  try {
    return cursor ? JSON.parse(cursor) : undefined;
  } catch {
    throw createValidationError("cursor", "must be the previous page's next_cursor");
  }
}

const createSectionError = () =>
  createValidationError("section", `must be one of ${getLayout().read_order.join(", ")}`);

async function readSection(
  admin: AdminContext,
  section: string,
  cursor: unknown,
): Promise<SectionPage> {
  const kind = OBJECT_KINDS.get(section);
  if (kind) return readObjects(admin, section, kind, cursor);
  const after = parseInput(keyCursor, cursor);
  const table = COPIED_TABLES.get(section);
  if (table) return readTable(admin.db, section, table, after);
  if (section !== USAGE_SECTION) throw createSectionError();
  const { env, isolate } = admin.context;
  if (!after) await isolate.usageRecorder.flushUsage();
  const { next, ...part } = await getUsageStore(env.NOTIFIER).dumpRows(after, USAGE_PAGE_BYTES);
  return { parts: [part], next };
}

async function writeSection(
  admin: AdminContext,
  body: ParsedInput<"restoreBackup", "body">,
): Promise<void> {
  const { db, context } = admin;
  const { section, backup_id, location = null } = body;
  const kind = OBJECT_KINDS.get(section);
  if (kind) {
    const objectParts = parseInput(z.array(objectPart), body.parts);
    return writeObjects(admin, section, kind, objectParts, backup_id, location);
  }
  const parts = parseInput(z.array(tablePart), body.parts);
  if (section === USAGE_SECTION)
    return getUsageStore(context.env.NOTIFIER).loadRows(
      parts.flatMap(({ rows }) => rows as RowValues[]),
    );
  const table = COPIED_TABLES.get(section);
  if (!table) throw createSectionError();
  const statements = parts.flatMap((part) => writeTable(db, section, table, part));
  if (statements.length > 0) await db.batch(statements);
}

async function startRestore({ db }: AdminContext, backupId: string): Promise<void> {
  if (await db.prepare("SELECT 1 FROM orgs UNION ALL SELECT 1 FROM restores LIMIT 1").first())
    throw createValidationError(
      "backup",
      "can be restored only into a gateway with no organizations and no other restore",
    );
  await db.batch([
    db.prepare("INSERT INTO restores VALUES (?)").bind(backupId),
    ...clearReplacedTables(db),
  ]);
}

/** Erases orphaned objects, then ends the restore `backupId`. Returns false on timeout: call it again. */
async function finishRestore(admin: AdminContext, backupId: string): Promise<boolean> {
  if (!(await eraseOrphanedObjects(admin))) return false;
  const change = { target: "backup", details: { backup_id: backupId } };
  await admin.commitChanges([admin.db.prepare("DELETE FROM restores")], change);
  return true;
}

export const backupHandlers = {
  getBackupLayout: async () => getLayout(),

  async readBackup({ query }, admin) {
    const page = await readSection(admin, query.section, parseCursor(query.cursor));
    return {
      data: page.parts,
      next_cursor: page.next ? JSON.stringify(page.next) : null,
      object_cursors: (page.objectCursors ?? []).map((cursor) => JSON.stringify(cursor)),
    };
  },

  async restoreBackup({ body }, admin) {
    const { backup_id, section } = body;
    const query = admin.db.prepare("SELECT 1 FROM restores WHERE backup_id = ?");
    const isStarted = await query.bind(backup_id).first();
    if (section === "start") {
      if (!isStarted) await startRestore(admin, backup_id);
      return { done: true };
    }
    if (!isStarted)
      throw createValidationError(
        "backup_id",
        `"${backup_id}" does not match a restore in progress`,
      );
    if (section === "finish") return { done: await finishRestore(admin, backup_id) };
    await writeSection(admin, body);
    return { done: true };
  },
} satisfies Partial<Handlers>;
