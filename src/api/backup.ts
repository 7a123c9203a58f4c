/** Schemas of the payloads that `weir backup` and `weir restore` exchange with the gateway. */
import * as z from "zod";
import { id } from "../policy/schemas.ts";
import { LOCATIONS } from "./enums.ts";

const sqlName = z.string().regex(/^[a-z_0-9]+$/);

const rows = z
  .custom<unknown[][]>(
    (value) => Array.isArray(value) && value.every(Array.isArray),
    "must be a list of rows",
  )
  .meta({ type: "array" });

/** Rows of a D1 table, or of usage. */
export const tablePart = z.strictObject({ columns: z.array(sqlName), rows });

/** One Durable Object of a section's kind. */
export const objectRef = z.strictObject({
  name: z.string(),
  /** The id of the organization that owns the object, if any. */
  org: id.nullable(),
  location: z.enum(LOCATIONS).nullable(),
  /** Set for an object that only the object index lists: when its entry expires. */
  indexed_until: z.number().optional(),
});

/** Rows of one table of one Durable Object. */
export const objectPart = tablePart.extend({ object: objectRef, table: z.string() });

export const backupLayout = z.object({
  read_order: z.array(sqlName).describe("The sections, in the order that a backup reads them."),
  restore_stages: z
    .array(z.array(sqlName))
    .describe("A restore writes all sections of one stage before any of the next."),
  references: z
    .array(z.object({ section: sqlName, column: sqlName, parent: sqlName }))
    .describe("Each value of such a column must be an `id` in the section `parent`."),
});

const parts = z.array(z.unknown());

export const backupQuery = z.strictObject({
  section: sqlName,
  cursor: z.string().max(8000).optional(),
});

export const backupPage = z.object({
  data: parts,
  next_cursor: z.string().nullable(),
  object_cursors: z
    .array(z.string())
    .describe("One for each object that did not fit in this page. Follow each to its end."),
});

export const restoreBody = z.strictObject({
  backup_id: id,
  section: sqlName.describe("`start`, then the sections of each stage, then `finish`."),
  parts: parts.default([]),
  location: z.enum(LOCATIONS).optional().describe("Where to create objects with no location."),
});

const done = z.boolean().describe("If false, send the request again.");

export const restoreResult = z.object({ done });

export const erasure = z.object({
  done,
  alias: z.string().describe("The organization that now has its amounts."),
});

export type BackupLayout = z.infer<typeof backupLayout>;
export type ObjectRef = z.infer<typeof objectRef>;
export type ObjectPart = z.infer<typeof objectPart>;
export type TablePart = z.infer<typeof tablePart>;
