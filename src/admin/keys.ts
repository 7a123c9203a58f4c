import type { Key, KeyFields } from "../api/customers.ts";
import {
  findKey,
  findKeysByHash,
  generateKeyId,
  insertKeys,
  listKeys,
  rotateSecret,
} from "../database/key-store.ts";
import { getKeyState } from "../display/format.ts";
import { createNotFoundError, createValidationError } from "../http/failure.ts";
import { getKeyPrefix, validateApiKey } from "../policy/key-format.ts";
import { revokeRow, updateRow } from "../runtime/d1.ts";
import { computeSha256, generateSecret } from "../runtime/secrets.ts";
import {
  type AdminContext,
  createEditDetails,
  type Handlers,
  REVOCATION_DETAILS,
} from "./context.ts";
import { createKeyOnce } from "./key-idempotency.ts";
import { findKeyLimitIssues } from "./key-limits.ts";
import { requireOrg } from "./orgs.ts";
import { assertNoIssues } from "./validate.ts";

export async function requireKey(db: D1Database, id: string): Promise<Key> {
  const key = await findKey(db, id);
  if (!key) throw createNotFoundError("key", id);
  return key;
}

/** Also throws if the organization `orgId` does not exist. */
async function assertValidKeyLimits(
  admin: AdminContext,
  orgId: string,
  fields: KeyFields,
  before?: Key,
) {
  const { plan } = await requireOrg(admin.db, orgId);
  if (fields.overrides === undefined && fields.limits === undefined) return;
  assertNoIssues(findKeyLimitIssues(admin, await admin.loadPolicy(), plan, fields, before));
}

async function commitKeyChange(
  admin: AdminContext,
  { id, org }: Pick<Key, "id" | "org">,
  statements: D1PreparedStatement[],
  details: Record<string, unknown>,
): Promise<Key> {
  await admin.commitChanges(statements, { target: `keys/${id}`, org, details });
  return requireKey(admin.db, id);
}

/** Returns the new key's id. The statements from `prepareStatements` follow its insertion. */
export async function insertKey(
  admin: AdminContext,
  org: string,
  { secret, ...fields }: KeyFields & { secret: string },
  prepareStatements: (keyId: string) => D1PreparedStatement[],
): Promise<string> {
  await assertValidKeyLimits(admin, org, fields);
  if (fields.expires_at && Date.parse(fields.expires_at) <= Date.now())
    throw createValidationError("expires_at", "must be in the future");
  const secretError = validateApiKey(secret);
  if (secretError) throw createValidationError("secret", secretError);
  const hash = await computeSha256(secret);
  if ((await findKeysByHash(admin.db, [hash])).size > 0)
    throw createValidationError("secret", "is already registered");
  const id = generateKeyId();
  const key = { ...fields, id, org_id: org, sha256: hash, prefix: getKeyPrefix(secret) };
  await admin.commitChanges([...insertKeys(admin.db, [key]), ...prepareStatements(id)], {
    target: `keys/${id}`,
    org,
    details: { after: fields },
  });
  return id;
}

/** `extraStatements` follow the update in its transaction. */
export async function editKey(
  admin: AdminContext,
  key: Key,
  fields: KeyFields,
  extraStatements: D1PreparedStatement[] = [],
): Promise<Key> {
  await assertValidKeyLimits(admin, key.org, fields, key);
  const statements = [updateRow(admin.db, "keys", key.id, fields), ...extraStatements];
  return commitKeyChange(admin, key, statements, createEditDetails(key, fields));
}

export const keyHandlers = {
  listKeys: ({ query }, { db }) => listKeys(db, query),
  async listOrgKeys({ id, query }, { db }) {
    return listKeys(db, query, (await requireOrg(db, id)).id);
  },
  getKey: ({ id }, { db }) => requireKey(db, id),

  async createKey({ id: org, body }, admin) {
    const { id, secret } = await createKeyOnce(
      admin,
      `admin ${org}`,
      body,
      (newSecret, prepareRecord) =>
        insertKey(admin, org, { ...body, secret: newSecret }, prepareRecord),
    );
    return { ...(await requireKey(admin.db, id)), secret };
  },

  patchKey: async ({ id, body }, admin) => editKey(admin, await requireKey(admin.db, id), body),

  async rotateKey({ id, body }, admin) {
    const key = await requireKey(admin.db, id);
    const state = getKeyState(key, Date.now());
    if (state === "revoked" || state === "expired")
      throw createValidationError(`keys.${id}`, `is ${state}, and so cannot be rotated`);
    const secret = generateSecret();
    const newSecret = { id, sha256: await computeSha256(secret), prefix: getKeyPrefix(secret) };
    const graceEndsAt = new Date(Date.now() + body.grace_seconds * 1000).toISOString();
    const details = { ...body, ...createEditDetails(key, { prefix: newSecret.prefix }) };
    return {
      ...(await commitKeyChange(
        admin,
        key,
        rotateSecret(admin.db, newSecret, graceEndsAt),
        details,
      )),
      secret,
    };
  },

  async revokeKey({ id }, admin) {
    const key = await requireKey(admin.db, id);
    return key.revoked_at
      ? key
      : commitKeyChange(admin, key, [revokeRow(admin.db, "keys", id)], REVOCATION_DETAILS);
  },
} satisfies Partial<Handlers>;
