import {
  declareCustomBackup,
  declareOmitted,
  type ObjectStorageDeclaration,
  SNAPSHOT,
} from "../../runtime/store-declaration.ts";
import { MIGRATIONS } from "./formats.ts";

export const ACCOUNT_STORAGE: ObjectStorageDeclaration = {
  formats: MIGRATIONS,
  tables: {
    ledger: declareCustomBackup("AccountBackup, which reads the archives too"),
    holds: SNAPSHOT,
    running_holds: SNAPSHOT,
    daily_spend: SNAPSHOT,
    outbox: SNAPSHOT,
    // An expired hold can still be charged, so it must agree with the ledger.
    ended_holds: { backup: "paged", key: ["id"], snapshotWhere: "status = 'expired'" },
    statements: { backup: "paged", key: ["id"] },
    claims: { backup: "paged", key: ["id"] },
    reply_parts: { backup: "paged", key: ["claim_id", "part"] },
    reply_chunks: { backup: "paged", key: ["id"] },
  },
  keys: {
    owner: SNAPSHOT,
    allowance: SNAPSHOT,
    statement: SNAPSHOT,
    statementRebuild: SNAPSHOT,
    lowFunds: SNAPSHOT,
    claimBytes: declareOmitted("A restore sums it from `claims`."),
    reported: declareOmitted("A backup reports the whole ledger to the usage store first."),
    archivedTo: declareOmitted("A restore archives the ledger again."),
    restore: declareOmitted("It tracks a restore into this deployment."),
    tombstone: declareOmitted("It rejects late requests that were sent to this deployment."),
  },
  erase: "object",
};
