import type { OriginLoad } from "../../api/capacity.ts";
import { RequestHost } from "../../runtime/host.ts";
import { Service } from "../../runtime/services.ts";
import { declareOmitted, type ObjectStorageDeclaration } from "../../runtime/store-declaration.ts";
import type { Grant, Report } from "../messages.ts";
import { CapacityCoordinator, type MembershipStore } from "./coordinator.ts";

export const CAPACITY_STORAGE: ObjectStorageDeclaration = {
  formats: [],
  tables: {},
  keys: { membership: declareOmitted("It lists the isolates that are running now.") },
  erase: { reason: "It stores only isolate ids." },
};

/** Owns the capacity of one origin. Its `instance` is the origin's name. */
export class CapacityService extends Service {
  static readonly serviceName = "capacity";
  /** Covers the longest long poll. */
  static readonly timeoutMs = 6000;

  readonly #coordinator: CapacityCoordinator;

  constructor(state: DurableObjectState) {
    super();
    const { kv } = state.storage;
    const store: MembershipStore = {
      loadMembership: () => kv.get("membership"),
      saveMembership: (membership) => kv.put("membership", membership),
    };
    this.#coordinator = new CapacityCoordinator(new RequestHost(state), store, crypto.randomUUID());
  }

  exchangeReport(report: Report): Promise<Grant | undefined> {
    return this.#coordinator.exchangeReport(report);
  }

  getLoad(): OriginLoad {
    return this.#coordinator.getLoad();
  }
}
