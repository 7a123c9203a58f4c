import type { SubjectHashes, SubjectLevel } from "../../policy/subjects.ts";
import { computeSha256 } from "../../runtime/secrets.ts";

const HASH_LENGTH = 32;

/**
 * Hashes each defined id with `orgId`, which gives row ids of a fixed length. The hash is unkeyed,
 * so an id from a small set, such as an IPv4 address, can be recovered by enumeration.
 */
export async function hashSubjects(
  orgId: string,
  ids: Partial<Record<SubjectLevel, string>>,
): Promise<SubjectHashes> {
  const hashes: SubjectHashes = {};
  for (const level of ["user", "ip"] as const) {
    if (ids[level] === undefined) continue;
    hashes[level] = (await computeSha256(`${orgId} ${ids[level]}`)).slice(0, HASH_LENGTH);
  }
  return hashes;
}
