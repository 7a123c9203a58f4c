/** Exports and imports the objects of one kind. */
import * as z from "zod";
import { type ObjectPart, type ObjectRef, objectRef } from "../../api/backup.ts";
import { createAlias } from "../../database/erased-alias.ts";
import { addToIndex, getIndexShard, INDEX_SHARD_COUNT } from "../../object-index/object-index.ts";
import { JSON_LIST_SQL } from "../../runtime/d1.ts";
import { getUsageStore } from "../../usage/object/collector.ts";
import type { AdminContext } from "../context.ts";
import { parseInput } from "../validate.ts";
import { eraseObjects, type ObjectKind } from "./object-kinds.ts";
import { listIndexedObjects } from "./object-lists.ts";

const RESTORED_OBJECTS_PER_CHECK = 500;
const CHECK_TIMEOUT_MS = 10_000;

const objectsCursor = z.union([
  z.strictObject({ listerIndex: z.int().min(0), after: z.string().optional() }),
  z.strictObject({ object: objectRef, position: z.looseObject({}) }),
]);

async function exportObject(
  admin: AdminContext,
  kind: ObjectKind,
  object: ObjectRef,
  position?: unknown,
) {
  const { parts, next } = await kind.connectToObject(admin, object).exportPage(position);
  return {
    parts: parts.map((part): ObjectPart => ({ object, ...part })),
    next: next ? { object, position: next } : undefined,
  };
}

/** Reads the first page of many objects, or a later page of one. */
export async function readObjects(
  admin: AdminContext,
  section: string,
  kind: ObjectKind,
  from: unknown,
) {
  const cursor = parseInput(objectsCursor, from ?? { listerIndex: 0 });
  if ("object" in cursor) return exportObject(admin, kind, cursor.object, cursor.position);
  if (!from) await admin.context.isolate.counterIndexer.flushEntries();
  const listers = [
    ...kind.listers,
    ...Array.from({ length: INDEX_SHARD_COUNT }, (_, shard) =>
      listIndexedObjects(section, shard, kind.getOrgObjectName),
    ),
  ];
  let after = cursor.after;
  for (const [listerIndex, listObjects] of listers.entries()) {
    if (listerIndex < cursor.listerIndex) continue;
    const { refs, next } = await listObjects(admin, after);
    after = undefined;
    if (refs.length === 0 && !next) continue;
    const pages = await Promise.all(refs.map((ref) => exportObject(admin, kind, ref)));
    return {
      parts: pages.flatMap((page) => page.parts),
      next: next ? { listerIndex, after: next } : { listerIndex: listerIndex + 1 },
      objectCursors: pages.flatMap((page) => page.next ?? []),
    };
  }
  return { parts: [], next: undefined };
}

/** `defaultLocation` is where to create the objects that have no location. */
export async function writeObjects(
  admin: AdminContext,
  section: string,
  kind: ObjectKind,
  parts: ObjectPart[],
  backupId: string,
  defaultLocation: ObjectRef["location"],
): Promise<void> {
  const groups = Array.from(
    Map.groupBy(parts, ({ object }) => object.name).values(),
    (objectParts) => ({
      object: (objectParts[0] as ObjectPart).object,
      tables: objectParts.map(({ object: _, ...rows }) => rows),
    }),
  );
  const entries = groups.map(({ object }) => ({ ...object, kind: section }));
  await addToIndex(admin.context.env.NOTIFIER, entries, true);
  await Promise.all(
    groups.map(({ object: { name, location }, tables }) =>
      kind
        .connectToObject(admin, { name, location: location ?? defaultLocation })
        .importParts(tables, backupId),
    ),
  );
}

/**
 * Erases the objects with no organization row, which a backup contains if an organization was
 * erased or deleted while it ran. Returns false on timeout, and must then be called again.
 */
export async function eraseOrphanedObjects(admin: AdminContext): Promise<boolean> {
  const { NOTIFIER } = admin.context.env;
  const deadline = Date.now() + CHECK_TIMEOUT_MS;
  const findMissing = admin.db.prepare(
    `SELECT value FROM ${JSON_LIST_SQL} WHERE value NOT IN (SELECT id FROM orgs)`,
  );
  for (let shard = 0; shard < INDEX_SHARD_COUNT; ) {
    const index = getIndexShard(NOTIFIER, shard);
    const entries = await index.listRestoredEntries(RESTORED_OBJECTS_PER_CHECK);
    if (entries.length < RESTORED_OBJECTS_PER_CHECK) shard++;
    if (entries.length === 0) continue;
    const orgIds = JSON.stringify(entries.map(({ org }) => org));
    const missingIds = new Set((await findMissing.bind(orgIds).raw<[string]>()).flat());
    const orphans = entries.filter(({ org }) => missingIds.has(org));
    await eraseObjects(admin, orphans);
    for (const orgId of missingIds)
      await getUsageStore(NOTIFIER).anonymizeOrg(orgId, createAlias("deleted"));
    if (orphans.length > 0) await index.removeEntries("objects", orphans);
    await index.removeEntries("restored_objects", entries);
    if (Date.now() >= deadline) return false;
  }
  return true;
}
