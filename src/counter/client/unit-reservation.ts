import type { Budget } from "../../limits/budget.ts";
import {
  type Amounts,
  type ReservationUpdate,
  type ReservedAmounts,
  SLOTS,
} from "../../limits/messages.ts";
import type { Outcome } from "../../limits/outcome.ts";
import { RESERVATION_TTL_MS } from "../../limits/reservations.ts";
import { getUnitAmount, type Usage } from "../../policy/units.ts";
import type { CounterHost } from "./host.ts";

/** Short enough for two renewals to fail before a reservation expires. */
const RENEWAL_INTERVAL_MS = 12_000;

/** Identifies a reservation. It is serializable, so that a job's hold can store it. */
export interface ReservationRef {
  id: string;
  budget: Pick<Budget, "objectName" | "limits">;
}

/** The limiter of the budget that a reservation was made on. */
interface ReservationTarget {
  readonly budget: Budget;
  takePermits(
    host: CounterHost,
    cost: number,
    reserved: ReservedAmounts,
  ): Outcome | Promise<Outcome>;
  updateReservation(host: CounterHost, update: ReservationUpdate): void;
}

/** One reservation in a Counter object. */
interface ReservationPart {
  id: string;
  target: ReservationTarget;
  /** For an extension: the usage that previous parts cover. */
  start?: Amounts;
  /** For a part that has been extended: the usage at which the next part starts. */
  end?: Amounts;
}

/** Returns the share of `usedAmounts` that falls in `part`, so that no two parts report the same. */
const getPartAmounts = ({ start, end }: ReservationPart, usedAmounts: Amounts): Amounts =>
  usedAmounts.map((used, index) =>
    Math.max(0, Math.min(used, end?.[index] ?? used) - (start?.[index] ?? 0)),
  );

export interface ReservationOptions {
  /** The request's maximum expected usage. */
  estimate: Usage;
  /** Returns what the request has used so far. By default, that is the whole `estimate`. */
  getUsedSoFar?: (() => Usage) | undefined;
  /** A host's background work is time-limited, so each update gets a new host. */
  createHost: () => CounterHost;
}

/**
 * Returns the amount to reserve per limit. `estimate` is capped at the limit, so it never causes a
 * permanent rejection.
 */
const getAmountsToReserve = ({ limits }: Budget, estimate: Usage): Amounts =>
  limits.map(({ unit, limit }) => {
    if (unit === SLOTS) return 1;
    return unit && Object.hasOwn(estimate, unit)
      ? Math.min(limit, Math.max(1, getUnitAmount(estimate, unit)))
      : 0;
  });

export const getUsedAmounts = ({ limits }: ReservationRef["budget"], usage: Usage): Amounts =>
  limits.map(({ unit }) => (unit ? getUnitAmount(usage, unit) : 0));

export function getReservedAmounts(
  budget: Budget,
  { estimate, getUsedSoFar }: ReservationOptions,
): ReservedAmounts {
  const amounts = getAmountsToReserve(budget, estimate);
  return { amounts, usedSoFar: getUsedSoFar ? getUsedAmounts(budget, getUsedSoFar()) : amounts };
}

type UpdateFactory = (part: ReservationPart) => ReservationUpdate;

/**
 * The units and concurrency slots of one in-flight request. It is renewed until it is settled or
 * detached.
 */
export class UnitReservation {
  readonly #options: ReservationOptions;
  /** A shadow limit may be stored in a second object. */
  readonly #parts: ReservationPart[] = [];
  /** The total reserved by the first part and its extensions, once there is one. */
  #extendedAmounts: Amounts | undefined;
  #createFinalUpdate: UpdateFactory | undefined;
  #cancelRenewal: () => void;

  constructor(options: ReservationOptions) {
    this.#options = options;
    this.#cancelRenewal = this.#scheduleRenewal();
  }

  getRef(): ReservationRef | undefined {
    const [part] = this.#parts;
    if (!part) return undefined;
    // Exclude concurrency limits: only the Worker knows when the request's slot is released.
    const limits = part.target.budget.limits.filter(({ unit }) => unit && unit !== SLOTS);
    if (limits.length === 0) return undefined;
    return { id: part.id, budget: { objectName: part.target.budget.objectName, limits } };
  }

  addReservationPart(id: string, target: ReservationTarget): void {
    this.#addPart({ id, target });
  }

  /**
   * Raises the reserved units to `usage` in total, with a further reservation that costs no request
   * and no slot. Returns undefined if there is nothing to add. Calls must not overlap.
   */
  async extendToUsage(usage: Usage): Promise<Outcome | undefined> {
    const target = this.#parts[0]?.target;
    if (!target) return undefined;
    const { budget } = target;
    const start = this.#extendedAmounts ?? getAmountsToReserve(budget, this.#options.estimate);
    const end = getUsedAmounts(budget, usage).map((used, index) =>
      Math.max(used, start[index] ?? 0),
    );
    const amounts = budget.limits.map(({ limit }, index) =>
      Math.min(limit, (end[index] ?? 0) - (start[index] ?? 0)),
    );
    if (!amounts.some(Boolean)) return undefined;
    const usedSoFar = amounts.map(() => 0);
    const outcome = await target.takePermits(this.#options.createHost(), 0, { amounts, usedSoFar });
    if (outcome.verdict === "admitted" && outcome.reservationId) {
      for (const part of this.#parts) if (part.target === target) part.end ??= start;
      this.#extendedAmounts = end;
      this.#addPart({ id: outcome.reservationId, target, start });
    }
    return outcome;
  }

  /** Replaces the reserved amounts with the actual `usage`. */
  settleUsage(usage: Usage): void {
    this.#endReservation((part) => ({
      id: part.id,
      used: getPartAmounts(part, getUsedAmounts(part.target.budget, usage)),
    }));
  }

  /**
   * Releases the slots, and keeps the units reserved until the job is settled or `forJobMs` has
   * elapsed.
   */
  extendForJob(forJobMs: number): void {
    this.#endReservation(({ id }) => ({ id, forJobMs }));
  }

  /** Stops renewing, and keeps slots and units for `forMs`. Returns the references to settle. */
  detachFromRequest(forMs: number): ReservationRef[] {
    const refs = this.#parts.map(({ id, target: { budget } }) => ({
      id,
      budget: { objectName: budget.objectName, limits: budget.limits.filter(({ unit }) => unit) },
    }));
    this.#endReservation(({ id, target }) => {
      const { usedSoFar } = getReservedAmounts(target.budget, this.#options);
      return { id, forMs, usedSoFar };
    });
    return refs;
  }

  /** Releases the slots of a request that continues after its client has disconnected. */
  releaseSlots(): void {
    if (!this.#createFinalUpdate)
      this.#broadcastUpdate(({ id }) => ({ id, forJobMs: RESERVATION_TTL_MS }));
  }

  #addPart(part: ReservationPart): void {
    this.#parts.push(part);
    const update = this.#createFinalUpdate?.(part);
    if (update) part.target.updateReservation(this.#options.createHost(), update);
  }

  #endReservation(createUpdate: UpdateFactory): void {
    if (this.#createFinalUpdate) return;
    this.#createFinalUpdate = createUpdate;
    this.#cancelRenewal();
    this.#broadcastUpdate(createUpdate);
  }

  #broadcastUpdate(createUpdate: UpdateFactory): void {
    for (const part of this.#parts)
      part.target.updateReservation(this.#options.createHost(), createUpdate(part));
  }

  #scheduleRenewal(): () => void {
    return this.#options.createHost().setTimer(RENEWAL_INTERVAL_MS, () => {
      this.#broadcastUpdate((part) => ({
        id: part.id,
        forMs: RESERVATION_TTL_MS,
        usedSoFar: getPartAmounts(
          part,
          getReservedAmounts(part.target.budget, this.#options).usedSoFar,
        ),
      }));
      this.#cancelRenewal = this.#scheduleRenewal();
    });
  }
}
