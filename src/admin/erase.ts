/**
 * Erases all data that identifies a customer. Its amounts move to an organization with a random ID.
 */
import { LEDGER_COLUMNS } from "../account/ledger-rows.ts";
import { type AccountRef, findAccount } from "../database/account-config.ts";
import { createAlias } from "../database/erased-alias.ts";
import { createNotFoundError } from "../http/failure.ts";
import { getIndexShard, getShardNumber } from "../object-index/object-index.ts";
import { JSON_LIST_SQL } from "../runtime/d1.ts";
import type { RowValues } from "../runtime/object-storage.ts";
import { getObjectStub } from "../runtime/objects.ts";
import { getUsageStore } from "../usage/object/collector.ts";
import { eraseObjects, OBJECT_KINDS, sendBulkRpc } from "./backup/object-kinds.ts";
import { eraseFromTables } from "./backup/tables.ts";
import type { AdminContext, Handlers } from "./context.ts";
import { eraseRequestLog } from "./requests.ts";

/** The maximum time until every isolate rejects a suspended organization's requests. */
const SUSPENSION_DELAY_MS = 5000;
/** The time after which one `eraseOrg` request returns `done: false`. */
const STEP_TIMEOUT_MS = 10_000;
const OBJECTS_PER_BATCH = 100;
const ENTRIES_PER_BATCH = 1000;

const IDENTIFYING_INDEXES = new Set(
  ["reference", "key_id"].map((column) => LEDGER_COLUMNS.indexOf(column)),
);

type OrgIdentity = Pick<AccountRef["owner"], "id" | "createdAt">;

const anonymizeEntry = (cells: RowValues) =>
  cells.map((cell, index) => (IDENTIFYING_INDEXES.has(index) ? null : cell));

/** Closes the Account, then copies its ledger to `alias`. Returns false if `deadline` passed. */
async function copyLedger(admin: AdminContext, ref: AccountRef, alias: string, deadline: number) {
  const { owner, location } = ref;
  const getSourceStub = () => getObjectStub(admin.context.env.ACCOUNT, owner.id, location);
  const lastId = await sendBulkRpc<number>(() => getSourceStub().closeAccount(owner));
  if (lastId === 0) return true;
  const appendRows = async (rows: RowValues[]) => {
    const target = OBJECT_KINDS.get("accounts")?.connectToObject(admin, { name: alias, location });
    const parts = [{ table: "ledger", columns: LEDGER_COLUMNS, rows: rows.map(anonymizeEntry) }];
    return Number(await target?.importParts(parts, alias));
  };
  for (let copiedId = await appendRows([]); copiedId < lastId; ) {
    if (Date.now() >= deadline) return false;
    const maxId = Math.min(lastId, copiedId + ENTRIES_PER_BATCH);
    const rows = await sendBulkRpc<RowValues[]>(() =>
      getSourceStub().exportLedgerRows(owner.id, copiedId, maxId),
    );
    copiedId = await appendRows(rows);
  }
  return true;
}

/**
 * A key's row is deleted after its Counter, so a retry skips no Counter. Returns false on timeout.
 */
async function eraseKeys(
  admin: AdminContext,
  org: OrgIdentity,
  deadline: number,
): Promise<boolean> {
  const { db } = admin;
  const selectKeys = db.prepare("SELECT id FROM keys WHERE org_id = ? LIMIT ?");
  while (Date.now() < deadline) {
    const keyIds = (await selectKeys.bind(org.id, OBJECTS_PER_BATCH).raw<[string]>()).flat();
    if (keyIds.length === 0) return true;
    await eraseObjects(
      admin,
      keyIds.map((id) => ({ kind: "counters", name: `key/${id}` })),
      org.createdAt,
    );
    await db
      .prepare(`DELETE FROM keys WHERE id IN ${JSON_LIST_SQL}`)
      .bind(JSON.stringify(keyIds))
      .run();
  }
  return false;
}

/**
 * An index entry is removed after its object, so a retry skips no object. Returns false on timeout.
 */
async function eraseIndexedObjects(
  admin: AdminContext,
  { id: org, createdAt }: OrgIdentity,
  deadline: number,
): Promise<boolean> {
  const { env, isolate } = admin.context;
  await isolate.counterIndexer.flushEntries();
  const index = getIndexShard(env.NOTIFIER, getShardNumber({ org, name: "" }));
  await index.addTombstone(org, createdAt);
  while (Date.now() < deadline) {
    const entries = await index.listOrgEntries(org, OBJECTS_PER_BATCH);
    if (entries.length === 0) return true;
    await eraseObjects(admin, entries, createdAt);
    await index.removeEntries("objects", entries);
  }
  return false;
}

/**
 * Erases the organization's keys and objects, and moves its usage to `alias`. Returns false if `deadline` passed.
 */
export async function eraseFromObjects(
  admin: AdminContext,
  org: OrgIdentity,
  alias: string,
  deadline = Number.POSITIVE_INFINITY,
): Promise<boolean> {
  const { env, isolate } = admin.context;
  // Erasing a key's Counter recalls its lease, and the lease's return would adopt the counts that
  // the organization's Counter kept from a move. The reverse can happen too, so the organization's
  // Counter is erased again after the keys.
  await eraseObjects(admin, [{ kind: "counters", name: `org/${org.id}` }], org.createdAt);
  if (!(await eraseKeys(admin, org, deadline))) return false;
  if (!(await eraseIndexedObjects(admin, org, deadline))) return false;
  await eraseObjects(
    admin,
    Array.from(OBJECT_KINDS, ([kind, { getOrgObjectName }]) => ({
      kind,
      name: getOrgObjectName(org.id),
    })),
    org.createdAt,
  );
  if (!(await eraseRequestLog(admin, org.id, deadline))) return false;
  await isolate.usageRecorder.flushUsage();
  await getUsageStore(env.NOTIFIER).anonymizeOrg(org.id, alias);
  return true;
}

async function beginErasure({ db }: AdminContext, id: string) {
  const [, , { results }] = (await db.batch([
    db
      .prepare("INSERT OR IGNORE INTO erasures SELECT id, ?2, ?3 FROM orgs WHERE id = ?1")
      .bind(id, createAlias("erased"), Date.now()),
    db
      .prepare("UPDATE orgs SET status = 'suspended' WHERE id = ? AND status != 'suspended'")
      .bind(id),
    db.prepare("SELECT alias, started_at FROM erasures WHERE org_id = ?").bind(id),
  ])) as [unknown, unknown, D1Result<{ alias: string; started_at: number }>];
  return results[0];
}

/** Every step is idempotent, and the organization's row is deleted last. */
export const eraseOrg: Handlers["eraseOrg"] = async ({ id }, admin) => {
  const [erasure, ref] = [await beginErasure(admin, id), await findAccount(admin.db, id)];
  if (!erasure || !ref) throw createNotFoundError("organization", id);
  const { alias, started_at } = erasure;
  const deadline = Date.now() + STEP_TIMEOUT_MS;
  const done =
    Date.now() >= started_at + SUSPENSION_DELAY_MS &&
    (await copyLedger(admin, ref, alias, deadline)) &&
    (await eraseFromObjects(admin, ref.owner, alias, deadline));
  if (done) {
    const change = { target: `orgs/${alias}`, org: alias, details: {} };
    await admin.commitChanges(eraseFromTables(admin.db, id, alias), change);
  }
  return { done, alias };
};
