import type { Token } from "../api/access.ts";
import { listAudit } from "../database/audit-store.ts";
import { isBatchGuardError } from "../database/batch-guard.ts";
import {
  findToken,
  insertToken,
  listTokens,
  prepareUniqueNameGuard,
} from "../database/token-store.ts";
import { createNotFoundError } from "../http/failure.ts";
import { revokeRow, updateRow } from "../runtime/d1.ts";
import { computeSha256, generateRandomHex } from "../runtime/secrets.ts";
import { TOKEN_PREFIX } from "./authenticate.ts";
import {
  type AdminContext,
  type AuditedChange,
  createEditDetails,
  type Handlers,
  REVOCATION_DETAILS,
} from "./context.ts";
import { createIssuesError } from "./validate.ts";

async function requireToken(db: D1Database, id: string): Promise<Token> {
  const token = await findToken(db, "id", id);
  if (!token) throw createNotFoundError("admin token", id);
  return token;
}

/** The actors under which the audit log records the secret settings and portal sessions. */
const RESERVED_NAME_PATTERN = /^\s*(?:ADMIN_TOKEN|ORIGIN_(?:\w+_)?SECRET|portal)\s*$/i;

const createNameError = (message: string) => createIssuesError([{ path: ["name"], message }]);

/** Rejects a `newName` that another actor has, because the audit log and the ledger show actors by name. */
async function commitTokenChange(
  admin: AdminContext,
  id: string,
  statements: D1PreparedStatement[],
  details: AuditedChange["details"],
  newName?: string,
) {
  if (newName && RESERVED_NAME_PATTERN.test(newName))
    throw createNameError(`is reserved for a built-in actor of the audit log, got "${newName}"`);
  const guards = newName ? [prepareUniqueNameGuard(admin.db, id, newName)] : [];
  try {
    await admin.commitChanges([...guards, ...statements], { target: `tokens/${id}`, details });
  } catch (error) {
    if (!isBatchGuardError(error)) throw error;
    throw createNameError(`is already used by another token, got "${newName}"`);
  }
  return requireToken(admin.db, id);
}

export const accessHandlers = {
  whoami: async (_, { actor, context }) => ({
    ...actor,
    currency: context.settings.currency,
    sends_webhooks: context.settings.webhook !== undefined,
  }),
  listTokens: ({ query }, { db }) => listTokens(db, query),
  getToken: ({ id }, { db }) => requireToken(db, id),
  async createToken({ body }, admin) {
    const id = `tok_${generateRandomHex(10)}`;
    const secret = TOKEN_PREFIX + generateRandomHex(24);
    const statements = insertToken(admin.db, { id, ...body }, await computeSha256(secret));
    const details = { before: null, after: body };
    return { ...(await commitTokenChange(admin, id, statements, details, body.name)), secret };
  },
  async patchToken({ id, body }, admin) {
    const token = await requireToken(admin.db, id);
    const statements = [updateRow(admin.db, "admin_tokens", id, body)];
    const newName = body.name === token.name ? undefined : body.name;
    return commitTokenChange(admin, id, statements, createEditDetails(token, body), newName);
  },
  async revokeToken({ id }, admin) {
    const token = await requireToken(admin.db, id);
    if (token.revoked_at) return token;
    return commitTokenChange(
      admin,
      id,
      [revokeRow(admin.db, "admin_tokens", id)],
      REVOCATION_DETAILS,
    );
  },
  listAudit: ({ query }, { db }) => listAudit(db, query),
} satisfies Partial<Handlers>;
