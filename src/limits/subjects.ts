/** A subject is an end user or a client address. Its rows are in its organization's Counter. */

/** No key id starts with this character, and it sorts after every key's rows. */
export const SUBJECT_PREFIX = "~";

/**
 * Maximum subject rows in one Counter. Clients choose the ids, so the row count must be bounded.
 */
export const MAX_SUBJECT_ROWS = 50_000;

/** The row that stores the number of subject rows. */
export const SUBJECT_COUNT_ROW = SUBJECT_PREFIX;

export const isSubjectRow = (row: string) =>
  row.startsWith(SUBJECT_PREFIX) && row !== SUBJECT_COUNT_ROW;
