/** The kinds of Durable Object that belong to one organization or address. Each is a backup section. */

import type { Result } from "../../account/messages.ts";
import type { AccountCursor } from "../../account/object/account-backup.ts";
import type { TableRows } from "../../api/backup-parts.ts";
import { callObject } from "../../runtime/object-connection.ts";
import { getObjectStub } from "../../runtime/objects.ts";
import { getServiceObjectName } from "../../runtime/services.ts";
import type { ExportCursor, ExportPage } from "../../runtime/storage-export.ts";
import { SERVICE_NAMES, SERVICES, type ServiceName } from "../../service-host.ts";
import { unwrapResult } from "../billing.ts";
import type { AdminContext } from "../context.ts";
import {
  listActiveOrgs,
  listKeyCounters,
  listOrgCounters,
  type ObjectLister,
} from "./object-lists.ts";

interface ObjectClient {
  exportPage(cursor: unknown): Promise<ExportPage<unknown>>;
  importParts(parts: TableRows[], backupId: string): Promise<unknown>;
  erase(orgCreatedAt: number | undefined): Promise<void>;
}

export interface ObjectKind {
  /** List the objects whose names derive from D1's rows. The object index lists the others. */
  listers: ObjectLister[];
  /** The name of the organization's own object of this kind. */
  getOrgObjectName(orgId: string): string;
  connectToObject(
    admin: AdminContext,
    ref: { name: string; location: DurableObjectLocationHint | null },
  ): ObjectClient;
}

/** A long timeout, because one RPC may copy megabytes or wait for a ledger to be archived. */
const BULK_RPC_TIMEOUT_MS = 60_000;

/** The types of RPC results lose `unknown` members, so the caller states `Value`. */
export const sendBulkRpc = <Value>(send: () => PromiseLike<unknown>) =>
  callObject(send, { timeoutMs: BULK_RPC_TIMEOUT_MS }) as Promise<Value>;

const accounts: ObjectKind = {
  listers: [listActiveOrgs((orgId) => orgId)],
  getOrgObjectName: (orgId) => orgId,
  connectToObject({ context }, { name, location }) {
    const stub = getObjectStub(context.env.ACCOUNT, name, location);
    return {
      exportPage: (cursor) =>
        sendBulkRpc(() => stub.exportPage(name, cursor as AccountCursor | undefined)),
      async importParts(parts, backupId) {
        return unwrapResult(
          await sendBulkRpc<Result<number>>(() => stub.importParts(name, parts, backupId)),
        );
      },
      erase: () => sendBulkRpc(() => stub.eraseAccount(name)),
    };
  },
};

const counters: ObjectKind = {
  listers: [listKeyCounters, listOrgCounters],
  getOrgObjectName: (orgId) => `org/${orgId}`,
  connectToObject({ context }, { name, location }) {
    const stub = getObjectStub(context.env.COUNTER, name, location);
    return {
      exportPage: (cursor) =>
        sendBulkRpc(() => stub.exportPage(cursor as ExportCursor | undefined)),
      importParts: (parts) => sendBulkRpc(() => stub.importParts(parts)),
      erase: (orgCreatedAt) => sendBulkRpc(() => stub.eraseStorage(orgCreatedAt)),
    };
  },
};

function createServiceKind(serviceName: ServiceName): ObjectKind {
  const getOrgObjectName = (orgId: string) => getServiceObjectName(serviceName, orgId);
  const listObjects = listActiveOrgs(getOrgObjectName);
  const listIfEnabled: ObjectLister = async (admin, after) =>
    serviceName === "webhooks" && !admin.context.settings.webhook
      ? { refs: [], next: undefined }
      : listObjects(admin, after);
  return {
    listers: [listIfEnabled],
    getOrgObjectName,
    connectToObject({ context }, { name, location }) {
      const stub = getObjectStub(context.env.NOTIFIER, name, location);
      return {
        exportPage: (cursor) =>
          sendBulkRpc(() => stub.exportPage(serviceName, cursor as ExportCursor | undefined)),
        importParts: (parts) => sendBulkRpc(() => stub.importParts(serviceName, parts)),
        erase: () => sendBulkRpc(() => stub.erase()),
      };
    },
  };
}

export const OBJECT_KINDS = new Map<string, ObjectKind>([
  ["accounts", accounts],
  ["counters", counters],
  ...SERVICE_NAMES.filter((serviceName) => SERVICES[serviceName].storage.erase === "object").map(
    (serviceName) => [serviceName, createServiceKind(serviceName)] as const,
  ),
]);

/** With `orgCreatedAt`, each Counter rejects that organization's in-flight requests afterwards. */
export async function eraseObjects(
  admin: AdminContext,
  objects: { kind: string; name: string }[],
  orgCreatedAt?: number,
) {
  await Promise.all(
    objects.map(({ kind, name }) =>
      OBJECT_KINDS.get(kind)?.connectToObject(admin, { name, location: null }).erase(orgCreatedAt),
    ),
  );
}
