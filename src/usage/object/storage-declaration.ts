import {
  declareCustomBackup,
  declareOmitted,
  type ObjectStorageDeclaration,
} from "../../runtime/store-declaration.ts";
import { MIGRATIONS } from "./table.ts";

const APPLIED_BEFORE_DUMP = declareOmitted(
  "UsageStore.dumpRows first adds every entry to `usage`.",
);
const TRANSFER_STATE = declareOmitted("It deduplicates transfers between the source's segments.");

/** The usage store and each of its other segments have the same schema. */
export const USAGE_STORAGE: ObjectStorageDeclaration = {
  formats: MIGRATIONS,
  tables: {
    usage: declareCustomBackup("UsageStore.dumpRows and UsageStore.loadRows"),
    journal: APPLIED_BEFORE_DUMP,
    transfers: APPLIED_BEFORE_DUMP,
    senders: declareOmitted("It deduplicates retries, which are never sent to a copy."),
    tombstones: declareOmitted("It anonymizes late reports, which are never sent to a copy."),
  },
  keys: {
    service: declareOmitted("It is written when the store opens."),
    lastStep: declareOmitted("UsageStore.dumpRows first completes the migration from D1."),
    segmentCount: declareOmitted("UsageStore.loadRows adds segments as the copy needs them."),
    firstMinuteDay: declareOmitted("It records the progress of a purge, which a copy repeats."),
    transfer: TRANSFER_STATE,
    appliedPosition: TRANSFER_STATE,
  },
  erase: { handler: "UsageStore.anonymizeOrg" },
};
