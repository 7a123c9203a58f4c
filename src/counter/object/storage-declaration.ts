import type { ObjectStorageDeclaration } from "../../runtime/store-declaration.ts";

/** Each key is a row id, or `TOMBSTONE_KEY`. A backup copies the values as opaque JSON. */
export const COUNTER_STORAGE: ObjectStorageDeclaration = {
  formats: [],
  tables: {},
  keys: {},
  hasDynamicKeys: true,
  erase: "object",
};
