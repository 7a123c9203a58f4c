/**
 * Divides one origin's capacity among isolates. It is pure: time is an argument.
 *
 * Invariant: a grant only rises by units that no member holds, and `held` only falls on a member's
 * own report or its expiry. So the total in use never exceeds a maximum, whatever the targets are.
 */
import {
  type Amounts,
  createAmounts,
  type FlowReport,
  type Grant,
  MEMBER_TTL_MS,
  RESOURCES,
  type Report,
  type Resource,
  UNLIMITED,
} from "../messages.ts";
import type { Allocation } from "./fair-share.ts";
import { type AllocatedMember, ResourceAllocator } from "./resource-allocator.ts";

/** The budget for periodic reports from all isolates. Urgent reports can nearly double it. */
const MAX_REPORTS_PER_SECOND = 250;
const CONTENDED_INTERVAL_MS = 20;
const BUSY_INTERVAL_MS = 100;
const QUIET_INTERVAL_MS = 250;
/** Must be under `GRANT_TTL_MS` by at least one round trip. */
const MAX_INTERVAL_MS = 2500;
/** With more isolates than this, targets are not recomputed for every report. */
const SMALL_FLEET_SIZE = 16;

interface Member extends AllocatedMember {
  expiresAt: number;
  sequence: number;
  /** Restored after a restart with no report since, so `held` is unknown. */
  isUnknown: boolean;
  maxima: Amounts | undefined;
}

const createAllocation = (): Allocation => ({ share: 0, target: 0, credit: 0, hasPriority: false });

const createMember = (expiresAt: number, isUnknown: boolean): Member => ({
  expiresAt,
  sequence: 0,
  isUnknown,
  isIdle: true,
  maxima: undefined,
  held: createAmounts(() => 0),
  used: createAmounts(() => 0),
  flows: [],
  allocations: { slots: createAllocation(), rate: createAllocation() },
});

const hasUnits = ({ held, isUnknown }: Member) => isUnknown || held.slots + held.rate > 0;

/** The isolates that may hold capacity, as stored for a restart. */
export interface Membership {
  isolateIds: string[];
  expiresAt: number;
}

export class CapacityScheduler {
  readonly #epoch: string;
  readonly #members = new Map<string, Member>();
  #maxima = createAmounts(() => 0);
  readonly #allocators = {
    slots: new ResourceAllocator("slots"),
    rate: new ResourceAllocator("rate"),
  };
  #allocatedAt = Number.NEGATIVE_INFINITY;
  #intervalMs = CONTENDED_INTERVAL_MS;
  #fleetIntervalMs = 0;

  /** `epoch` must differ from that of every previous instance. */
  constructor(epoch: string, stored?: Membership) {
    this.#epoch = epoch;
    for (const isolateId of stored?.isolateIds ?? [])
      this.#members.set(isolateId, createMember(Number(stored?.expiresAt), true));
  }

  getActiveIsolateIds(): string[] {
    return [...this.#members].flatMap(([id, member]) =>
      !member.isIdle || hasUnits(member) ? id : [],
    );
  }

  /** Returns the flows in the latest report of every live isolate, and the total in use. */
  getLoad(now: number): { flows: FlowReport[]; used: Amounts } {
    this.#expireMembers(now);
    return {
      flows: [...this.#members.values()].flatMap(({ flows }) => flows),
      used: createAmounts((resource) => this.#sumMembers(({ used }) => used[resource])),
    };
  }

  /** Returns false, and changes nothing, if a later report has already been applied. */
  applyReport(report: Report, now: number): boolean {
    this.#expireMembers(now);
    const { isolateId, sequence, maxima, held, used, flows, isIdle } = report;
    const member = this.#members.get(isolateId) ?? createMember(now, false);
    if (sequence <= member.sequence) return false;
    this.#members.set(isolateId, member);
    Object.assign(member, { sequence, maxima, held: { ...held }, used, flows, isIdle });
    member.expiresAt = now + MEMBER_TTL_MS;
    // A report without this epoch may predate a grant from the previous instance.
    if (report.epoch === this.#epoch || isIdle) member.isUnknown = false;
    const hasNewOrg = flows.some(
      ({ orgId, queuedCount }) => queuedCount > 0 && !this.#allocators.slots.hasClaim(orgId),
    );
    for (const resource of RESOURCES) {
      const allocation = member.allocations[resource];
      allocation.hasPriority = hasNewOrg || (allocation.hasPriority && report.isBlocked);
    }
    const isDue = now - this.#allocatedAt >= this.#intervalMs / (hasNewOrg ? 100 : 10);
    if (isDue || this.#members.size <= SMALL_FLEET_SIZE) this.#allocateCapacity(now);
    return true;
  }

  /** Whether `issueGrant` would let the isolate start a request. */
  canUnblock(isolateId: string): boolean {
    const member = this.#members.get(isolateId);
    if (!member || member.isUnknown) return true;
    return RESOURCES.every((resource) => this.#getLimit(member, resource) > member.used[resource]);
  }

  /** Returns undefined unless `report` is the isolate's latest. */
  issueGrant({ isolateId, sequence }: Report): Grant | undefined {
    const member = this.#members.get(isolateId);
    if (member?.sequence !== sequence) return undefined;
    const limits = createAmounts((resource) => this.#getLimit(member, resource));
    member.held = createAmounts((resource) => Math.max(member.held[resource], limits[resource]));
    const load = createAmounts(
      (resource) => this.#sumMembers(({ used }) => used[resource]) / this.#maxima[resource],
    );
    const isRateBound =
      this.#allocators.rate.demandRatio > 1 && (load.slots < 0.5 || load.rate > load.slots);
    const allocator = this.#allocators[isRateBound ? "rate" : "slots"];
    const weightFactors = member.flows.map((flow): [string, number] => [
      flow.orgId,
      allocator.getWeightFactor(flow),
    ]);
    const isFull = Math.max(load.slots, load.rate) >= 1;
    return {
      epoch: this.#epoch,
      limits,
      weightFactors,
      intervalMs: this.#intervalMs,
      fleetIntervalMs: this.#fleetIntervalMs,
      isFull,
      isRateBound,
    };
  }

  getIntervalMs(): number {
    return this.#intervalMs;
  }

  #getLimit(member: Member, resource: Resource): number {
    if (member.isIdle) return 0;
    if (this.#maxima[resource] === UNLIMITED) return UNLIMITED;
    const totalHeld = this.#sumMembers(({ held, isUnknown }) =>
      isUnknown ? UNLIMITED : held[resource],
    );
    const freeCount = Math.max(0, this.#maxima[resource] - totalHeld);
    return Math.min(member.allocations[resource].target, member.held[resource] + freeCount);
  }

  #sumMembers(getValue: (member: Member) => number): number {
    let total = 0;
    for (const member of this.#members.values()) total += getValue(member);
    return total;
  }

  #expireMembers(now: number): void {
    for (const [id, { expiresAt }] of this.#members) if (now >= expiresAt) this.#members.delete(id);
  }

  #allocateCapacity(now: number): void {
    const members = [...this.#members.values()];
    const elapsedMs = Math.min(now - this.#allocatedAt, MEMBER_TTL_MS);
    this.#allocatedAt = now;
    // Isolates see a policy edit at different times, so the lowest maximum applies.
    const reportedMaxima = members.flatMap(({ maxima }) => maxima ?? []);
    if (reportedMaxima.length > 0)
      this.#maxima = createAmounts((resource) =>
        Math.min(...reportedMaxima.map((maxima) => maxima[resource])),
      );
    for (const resource of RESOURCES)
      this.#allocators[resource].allocateCapacity(members, this.#maxima[resource], {
        elapsedMs,
        intervalMs: this.#intervalMs,
      });
    const load = Math.max(this.#allocators.slots.demandRatio, this.#allocators.rate.demandRatio);
    const intervalMs =
      load > 1 ? CONTENDED_INTERVAL_MS : load > 0.5 ? BUSY_INTERVAL_MS : QUIET_INTERVAL_MS;
    const activeCount = this.#sumMembers(({ isIdle }) => Number(!isIdle));
    this.#fleetIntervalMs = Math.min(
      MAX_INTERVAL_MS,
      (1000 * activeCount) / MAX_REPORTS_PER_SECOND,
    );
    this.#intervalMs = Math.max(intervalMs, this.#fleetIntervalMs);
  }
}
