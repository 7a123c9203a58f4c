/**
 * A charged hold is stored only as its ledger entry, and that entry can move to an archive object.
 * An operation that refers to such a hold must load it first, because transactions cannot await.
 */
import type { TieredLedger } from "../archive/tiered-ledger.ts";
import type { Operation } from "../messages.ts";
import type { AccountStore } from "./account-store.ts";

/** Returns the id of the hold that `operation` refunds or reruns, which may be charged already. */
function findChargedHoldId(store: AccountStore, operation: Operation): string | undefined {
  if ("commit" in operation) {
    const { hold } = operation.commit;
    return hold && "refund" in hold && hold.refund ? hold.id : undefined;
  }
  if (!("reserve" in operation)) return undefined;
  const { claim, price } = operation.reserve;
  const record = claim?.allowsRerun && price ? store.records.findRecord(claim.key) : undefined;
  return record?.status === "stored" ? undefined : (record?.holdId ?? undefined);
}

/** Loads the archived charges that one RPC needs back into the Account object. */
export class ArchivedCharges {
  readonly #getStore: () => AccountStore;
  readonly #ledger: TieredLedger;

  constructor(getStore: () => AccountStore, ledger: TieredLedger) {
    this.#getStore = getStore;
    this.#ledger = ledger;
  }

  /** Runs `action` once the hold `holdId` is in this object, or is known not to exist. */
  async runWithHold<T>(holdId: string, action: () => T): Promise<T> {
    if (this.#isPossiblyArchived(holdId)) await this.#loadHold(holdId);
    return action();
  }

  /**
   * Runs `apply` on the operations once their holds are loaded, synchronously if none is archived.
   * An operation whose archive is unavailable gets an error, and the others still run.
   */
  applyWithHolds<Result>(
    operations: Operation[],
    applyOperations: (operations: Operation[]) => Result[],
    errorByOperation = new Map<Operation, string | undefined>(),
  ): (Result | { error: string })[] | Promise<(Result | { error: string })[]> {
    const lookups = operations.flatMap((operation) => {
      const holdId = findChargedHoldId(this.#getStore(), operation);
      if (!holdId || errorByOperation.has(operation) || !this.#isPossiblyArchived(holdId))
        return [];
      return this.#loadHold(holdId).then(
        () => errorByOperation.set(operation, undefined),
        (error: unknown) => errorByOperation.set(operation, String(error)),
      );
    });
    // The alarm can archive further entries during a lookup, so check again after it.
    if (lookups.length > 0)
      return Promise.all(lookups).then(() =>
        this.applyWithHolds(operations, applyOperations, errorByOperation),
      );
    if (errorByOperation.size === 0) return applyOperations(operations);
    const results = applyOperations(
      operations.filter((operation) => !errorByOperation.get(operation)),
    );
    return operations.map((operation) => {
      const error = errorByOperation.get(operation);
      return error ? { error } : (results.shift() as Result);
    });
  }

  #isPossiblyArchived(holdId: string): boolean {
    return this.#ledger.hasArchives && !this.#getStore().funds.holds.findHold(holdId);
  }

  async #loadHold(holdId: string): Promise<void> {
    const hold = await this.#ledger.findArchivedHold(holdId);
    // A concurrent RPC may have loaded or refunded the hold during the lookup.
    if (hold && this.#isPossiblyArchived(holdId))
      this.#getStore().funds.holds.insertEndedHold(hold, Date.now());
  }
}
