import type { CounterHost } from "./host.ts";

/** A request can have only six connections opening at a time, and needs some for itself. */
const MAX_DISPLACED_OWNERS = 2;

export interface LeaseOwner {
  /** Queues the return of a granted lease. Returns false if there is none. */
  returnLease(): boolean;
  /** True from the request for an exclusive lease until its end. */
  readonly hasExclusiveLease: boolean;
  /** Queues the return of a lease whose timer is late, since the object counts it as used. */
  returnExpiredLease(now: number): void;
  acquireExclusiveLease(host: CounterHost): boolean;
}

/** The budgets of one client that have a lease, or have requested one. */
export class LeaseOwners {
  readonly #owners = new Set<LeaseOwner>();
  /** Owners that returned an exclusive lease because it blocked another budget of the client. */
  readonly #displacedOwners: LeaseOwner[] = [];

  get hasAny(): boolean {
    return this.#owners.size > 0;
  }

  get hasExclusiveLease(): boolean {
    for (const owner of this.#owners) if (owner.hasExclusiveLease) return true;
    return false;
  }

  addOwner(owner: LeaseOwner): void {
    this.#owners.add(owner);
  }

  removeOwner(owner: LeaseOwner): void {
    this.#owners.delete(owner);
  }

  returnLeases(): void {
    for (const owner of this.#owners) owner.returnLease();
  }

  returnExpiredLeases(now: number): void {
    for (const owner of this.#owners) owner.returnExpiredLease(now);
  }

  /** Queues the return of all leases, for a request that they block. False if there were none. */
  displaceLeases(): boolean {
    let hasReturned = false;
    for (const owner of this.#owners) {
      const isExclusive = owner.hasExclusiveLease;
      if (!owner.returnLease()) continue;
      hasReturned = true;
      if (isExclusive && this.#displacedOwners.length < MAX_DISPLACED_OWNERS)
        this.#displacedOwners.push(owner);
    }
    return hasReturned;
  }

  /** Reacquires the displaced leases, so that budgets that share a counter each keep one. */
  restoreDisplacedLeases(host: CounterHost): void {
    for (const owner of this.#displacedOwners.splice(0)) owner.acquireExclusiveLease(host);
  }
}
