/** Reports an Account object's spend to the usage store, from its alarm. */
import { queryRows } from "../../runtime/object-storage.ts";
import type { ServiceNamespace } from "../../runtime/services.ts";
import { createEmptyUsageRow, getLedgerSender } from "../../usage/messages.ts";
import { sendUsage } from "../../usage/object/collector.ts";
import type { AccountStore } from "./account-store.ts";

const REPORT_BATCH_SIZE = 5000;

/** The ledger entries with ids in (`from`, `to`] form the report that is in progress. */
interface ReportProgress {
  from: number;
  to: number;
}

interface SpendRow {
  key_id: string;
  endpoint: string;
  spend: number;
  refunds: number;
  started_at: number;
  last_at: number;
}

const readProgress = (kv: SyncKvStorage) =>
  kv.get<ReportProgress>("reported") ?? { from: 0, to: 0 };

export const getLastReportedId = (kv: SyncKvStorage) => readProgress(kv).from;

export const markEntriesReported = (kv: SyncKvStorage, to: number) =>
  kv.put("reported", { from: to, to });

export const hasUnreportedEntries = (kv: SyncKvStorage, store: AccountStore) =>
  readProgress(kv).from < store.funds.ledger.getLastId();

/** Adds new charges and refunds to the usage tables, each exactly once, and copies the totals. */
export async function reportSpend(
  services: ServiceNamespace,
  { kv, sql }: DurableObjectStorage,
  store: AccountStore,
) {
  const orgId = store.getConfig().id;
  let progress = readProgress(kv);
  const { from } = progress;
  // Persist the range first, so that a retry sends an identical batch.
  if (progress.to === from && from < store.funds.ledger.getLastId()) {
    progress = {
      from,
      to: Math.min(store.funds.ledger.getLastId(), from + REPORT_BATCH_SIZE),
    };
    kv.put("reported", progress);
  }
  const { to } = progress;
  const rows = queryRows<SpendRow>(
    sql,
    `SELECT key_id, endpoint, total(coalesce(allowance, 0) - amount) AS spend,
      total(max(0, amount - coalesce(allowance, 0))) AS refunds,
      min(coalesce(held_at, at)) / 1000.0 AS started_at, max(at) / 1000 AS last_at FROM ledger
    WHERE id > ? AND id <= ? AND key_id IS NOT NULL AND kind != 'release'
    GROUP BY at / 60000, key_id, endpoint`,
    from,
    to,
  ).map((row) => ({ ...createEmptyUsageRow(orgId, row.key_id, row.endpoint, ""), ...row }));
  const { balance, held } = store.funds.getTotals();
  const funds = { org_id: orgId, balance, held };
  await sendUsage(services, { sender: getLedgerSender(orgId), position: to, rows, funds });
  if (to > from) markEntriesReported(kv, to);
}
