/** Reads and erases the request log. */

import { createPage } from "../api/page.ts";
import type { RequestEntry } from "../api/requests.ts";
import { ADMIN_BASE } from "../api/routes.ts";
import { explainRequest } from "../display/request-explanation.ts";
import { WeirError } from "../http/failure.ts";
import {
  getFirstRequestIdAt,
  getRequestShard,
  getRequestTime,
  REQUEST_ID_PATTERN,
  REQUEST_SHARD_COUNT,
} from "../http/request-id.ts";
import { DAY_MS } from "../limits/window.ts";
import { listNewestEntries } from "../request-log/client/list-entries.ts";
import type { LogEntry } from "../request-log/entry.ts";
import { getLogShard } from "../request-log/object/shard.ts";
import { fetchLedger } from "./billing.ts";
import type { AdminContext, Handlers } from "./context.ts";

/** An entry is stored within this time of its response. */
const MAX_WRITE_DELAY_MS = 15_000;
/** No id with an earlier time was issued in the current format. */
const ID_FORMAT_INTRODUCED_AT = Date.UTC(2026, 0);

const MISS_DETAILS = {
  disabled: "The request log is disabled: REQUEST_LOG_RETENTION_DAYS is 0.",
  expired: "This request's entry has expired: it is older than REQUEST_LOG_RETENTION_DAYS.",
  sampled:
    "This request is not in the log. Entries were being sampled when it arrived, so it was probably sampled out.",
  pending:
    "This request is not in the log yet. An entry appears within 15 seconds of its response.",
  unknown:
    "There is no request with this id. It may still be running, or be from another deployment.",
};

function createMissError(reason: keyof typeof MISS_DETAILS): WeirError {
  return new WeirError({ code: "not_found", detail: MISS_DETAILS[reason], extras: { reason } });
}

const listShards = ({ context }: AdminContext) =>
  Array.from({ length: REQUEST_SHARD_COUNT }, (_, shard) =>
    getLogShard(context.env.NOTIFIER, shard),
  );

/** Flushes this isolate's entries, and returns the arrival time of the oldest one that is retained. */
async function prepareRead({ context }: AdminContext): Promise<number> {
  if (!context.isolate.requestLog) throw createMissError("disabled");
  await context.isolate.requestLog.flushEntries(context.background);
  return Date.now() - context.settings.requestLogRetentionDays * DAY_MS;
}

function createLinks({ id, org, key, endpoint, limit, charge }: LogEntry): RequestEntry["links"] {
  const orgPath = org && `${ADMIN_BASE}/orgs/${encodeURIComponent(org)}`;
  const keyId = key && encodeURIComponent(key);
  return {
    org: orgPath,
    key: keyId && `${ADMIN_BASE}/keys/${keyId}`,
    endpoint: endpoint && `${ADMIN_BASE}/endpoints/${encodeURIComponent(endpoint)}`,
    limit: orgPath && limit && `${orgPath}/counters${keyId ? `?key=${keyId}` : ""}`,
    ledger: orgPath && charge !== null ? `${orgPath}/ledger?request_id=${id}` : null,
  };
}

function toRequestEntry(entry: LogEntry): RequestEntry {
  const { id, org, key, endpoint, method, path, status, code, limit, charge, usage } = entry;
  return {
    ...{ id, at: new Date(getRequestTime(id)).toISOString(), org, key, endpoint, method, path },
    ...{ status, code, limit, latency_ms: entry.latencyMs, charge, usage },
    replayed: entry.isReplayed,
    stream: entry.stream,
    explanation: explainRequest(entry),
    links: createLinks(entry),
  };
}

/** Returns undefined if the Account is unavailable, so that the log can be read during an outage. */
async function findLedgerEntry(admin: AdminContext, { id, org, charge }: LogEntry) {
  if (!org || charge === null) return undefined;
  const page = await fetchLedger(admin, org, { request_id: id, limit: 1 }).catch(() => undefined);
  return page?.data[0];
}

/** Deletes the entries of `org` from every shard. Returns false if `deadline` passed. */
export async function eraseRequestLog(
  admin: AdminContext,
  org: string,
  deadline: number,
): Promise<boolean> {
  const results = await Promise.all(
    listShards(admin).map(async (shard) => {
      let cursor = await shard.eraseOrg(org);
      while (cursor !== undefined && Date.now() < deadline)
        cursor = await shard.eraseOrg(org, cursor);
      return cursor === undefined;
    }),
  );
  return results.every(Boolean);
}

export const requestHandlers = {
  async getRequest({ id }, admin) {
    const retainedSince = await prepareRead(admin);
    const time = REQUEST_ID_PATTERN.test(id) ? getRequestTime(id) : 0;
    if (time < ID_FORMAT_INTRODUCED_AT || time > Date.now() + MAX_WRITE_DELAY_MS)
      throw createMissError("unknown");
    if (time < retainedSince) throw createMissError("expired");
    const shard = getLogShard(admin.context.env.NOTIFIER, getRequestShard(id));
    const { entry, wasSampled } = await shard.findEntry(id);
    if (!entry) {
      const isRecent = time > Date.now() - MAX_WRITE_DELAY_MS;
      throw createMissError(wasSampled ? "sampled" : isRecent ? "pending" : "unknown");
    }
    const details = toRequestEntry(entry);
    const ledgerEntry = await findLedgerEntry(admin, entry);
    if (!ledgerEntry) return { ...details, ledger_entry: null };
    // The origin may have settled a job since the entry was written.
    const charge = ledgerEntry.allowance - ledgerEntry.amount;
    const usage = details.usage ?? ledgerEntry.usage;
    return {
      ...details,
      charge: entry.stream === "failed" ? details.charge : charge,
      usage,
      ledger_entry: ledgerEntry,
    };
  },

  async listRequests({ query: { cursor, limit, from, to, ...filter } }, admin) {
    const retainedSince = await prepareRead(admin);
    const minId = getFirstRequestIdAt(Math.max(retainedSince, from ? Date.parse(from) : 0));
    const endId = getFirstRequestIdAt(to ? Date.parse(to) : Number.POSITIVE_INFINITY);
    const beforeId = cursor && cursor < endId ? cursor : endId;
    const query = { ...filter, minId, beforeId, limit: limit + 1 };
    const entries = await listNewestEntries(listShards(admin), query);
    return createPage(entries.map(toRequestEntry), limit);
  },
} satisfies Partial<Handlers>;
