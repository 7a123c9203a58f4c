/** A Bloom filter over a block's values of the filter fields, so that a query skips most blocks. */
import crc32 from "crc-32";
import { type EntryFilter, FILTER_FIELDS } from "../entry.ts";

/** Stored format. `BYTES_PER_TERM` and `HASH_COUNT` give a false positive rate of about 1 in 2,000. */
const BYTES_PER_TERM = 2;
const HASH_COUNT = 11;
const MIN_BYTES = 32;

const formatTerm = (field: string, value: unknown) => `${field} ${value}`;

const listTerms = (filter: EntryFilter) =>
  FILTER_FIELDS.filter((field) => filter[field]).map((field) => formatTerm(field, filter[field]));

/** Each hash, modulo a filter's size in bits, is the index of one bit of `term`. */
function listHashes(term: string): number[] {
  const hashes: number[] = [];
  for (let hash = crc32.str(term); hashes.length < HASH_COUNT; hashes.push(hash >>> 4))
    hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d) + 1;
  return hashes;
}

export function createBloomFilter(entries: EntryFilter[]): ArrayBuffer {
  const terms = FILTER_FIELDS.flatMap((field) =>
    [...new Set(entries.map((entry) => entry[field]))]
      .filter(Boolean)
      .map((value) => formatTerm(field, value)),
  );
  const bytes = new Uint8Array(Math.max(MIN_BYTES, terms.length * BYTES_PER_TERM));
  for (const term of terms) {
    for (const hash of listHashes(term)) {
      const index = (hash >>> 3) % bytes.length;
      bytes[index] = (bytes[index] ?? 0) | (1 << (hash & 7));
    }
  }
  return bytes.buffer;
}

const ALL_BYTES = Uint8Array.from({ length: 256 }, (_, byte) => byte);
/**
 * For each bit index, all byte values with that bit set. SQLite cannot convert a blob to an
 * integer.
 */
const BYTES_WITH_BIT = Array.from({ length: 8 }, (_, bit) =>
  ALL_BYTES.filter((byte) => byte & (1 << bit)).toHex(),
);

/**
 * Returns SQL conditions that hold if the Bloom filter in the column `filter` may contain an entry
 * that matches `entryFilter`. Testing in SQL avoids copying each block's filter into JavaScript.
 */
export const listBloomConditions = (entryFilter: EntryFilter) =>
  listTerms(entryFilter)
    .flatMap(listHashes)
    .map(
      (hash) =>
        `instr(x'${BYTES_WITH_BIT[hash & 7]}', substr(filter, ${hash >>> 3} % length(filter) + 1, 1))`,
    );
