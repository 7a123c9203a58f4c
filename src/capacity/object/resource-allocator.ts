/** Divides one resource among organizations, and each organization's share among its isolates. */
import type { Amounts, FlowReport, Resource } from "../messages.ts";
import { type Allocation, type Claim, computeFairShares, roundShares } from "./fair-share.ts";

/** The fraction of the spare capacity that is granted in advance. The rest is for new isolates. */
const HEADROOM_FRACTION = 0.75;
/** The bound on an allocation's `credit`, in either direction. */
const MAX_CREDIT = 4;
const MIN_ROTATION_MS = 400;
/** The bound on a claim's `correction`, in either direction. */
const MAX_CORRECTION = Math.log(8);
/**
 * The minimum time constant of `correction`, and its delay after contention starts. Both are longer
 * for the rate, whose `used` lags by one window and starts with a burst.
 */
const CORRECTION_TIMINGS = {
  slots: { minTimeConstantMs: 1000, delayMs: 0 },
  rate: { minTimeConstantMs: 2000, delayMs: 2500 },
};

/** One isolate's latest report, and its allocation of each resource. */
export interface AllocatedMember {
  isIdle: boolean;
  held: Amounts;
  used: Amounts;
  flows: FlowReport[];
  allocations: Record<Resource, Allocation>;
}

/** One organization's totals over all isolates. */
interface OrgClaim extends Claim {
  used: number;
  baseDemand: number;
  /** The logarithm of the factor on `weight` that offsets a persistent error in `used`. */
  correction: number;
  share: number;
}

const clampMagnitude = (value: number, bound: number) => Math.max(-bound, Math.min(bound, value));

const sumValues = <T>(items: T[], getValue: (item: T) => number) =>
  items.reduce((sum, item) => sum + getValue(item), 0);

export class ResourceAllocator {
  /** Total demand divided by the capacity, at the last allocation. */
  demandRatio = 0;
  readonly #resource: Resource;
  #claims = new Map<string, OrgClaim>();
  /** How long demand has exceeded the capacity. */
  #contendedMs = 0;

  constructor(resource: Resource) {
    this.#resource = resource;
  }

  hasClaim(orgId: string): boolean {
    return this.#claims.has(orgId);
  }

  /** Returns the factor on the weight of `flow` in its isolate's queue, or 1 if it has no claim. */
  getWeightFactor(flow: FlowReport): number {
    const claim = this.#claims.get(flow.orgId);
    const share = this.#getFlowShare(flow);
    return claim && share > 0 ? (Math.exp(claim.correction) * share) / claim.share : 1;
  }

  /** Sets each member's `target`. `elapsedMs` is the time since the previous call. */
  allocateCapacity(
    members: AllocatedMember[],
    capacity: number,
    { elapsedMs, intervalMs }: { elapsedMs: number; intervalMs: number },
  ): void {
    const resource = this.#resource;
    const claims = this.#collectClaims(members);
    const totalDemand = sumValues(claims, ({ demand }) => demand);
    this.demandRatio = totalDemand / capacity;
    this.#contendedMs =
      totalDemand > capacity ? this.#contendedMs + Math.min(elapsedMs, intervalMs) : 0;
    const { minTimeConstantMs, delayMs } = CORRECTION_TIMINGS[resource];
    const timeConstantMs = Math.max(minTimeConstantMs, 4 * intervalMs);
    const gain = this.#contendedMs > delayMs ? Math.min(1, elapsedMs / timeConstantMs) : 0;
    this.#assignShares(claims, capacity, gain);
    const rotationCount = elapsedMs / Math.max(MIN_ROTATION_MS, 2 * intervalMs);
    const activeCount = sumValues(members, ({ isIdle }) => Number(!isIdle));
    const headroom = Math.max(0, capacity - totalDemand) * HEADROOM_FRACTION;
    for (const { allocations, held, flows, isIdle } of members) {
      const allocation = allocations[resource];
      const credit = allocation.credit + (allocation.share - held[resource]) * rotationCount;
      allocation.credit = totalDemand > capacity ? clampMagnitude(credit, MAX_CREDIT) : 0;
      allocation.share = sumValues(flows, (flow) => this.#getFlowShare(flow));
      // Half of the headroom is divided equally, and half by demand.
      const demandFraction = totalDemand > 0 ? allocation.share / totalDemand : 1 / activeCount;
      if (!isIdle) allocation.share += (headroom * (1 / activeCount + demandFraction)) / 2;
    }
    roundShares(
      members.map(({ allocations }) => allocations[resource]),
      capacity,
    );
    // A low-traffic organization must not wait for a recall from its isolate to complete.
    for (const { allocations, used, flows } of members) {
      const allocation = allocations[resource];
      if (flows.some((flow) => this.#isQueuedWithinShare(flow)))
        allocation.target = Math.max(allocation.target, used[resource] + 1);
    }
  }

  /** Whether `flow` has a queued request although its organization is within its share. */
  #isQueuedWithinShare({ orgId, queuedCount }: FlowReport): boolean {
    const claim = this.#claims.get(orgId);
    return queuedCount > 0 && claim !== undefined && claim.share >= claim.demand;
  }

  #collectClaims(members: AllocatedMember[]): OrgClaim[] {
    const resource = this.#resource;
    const claims = new Map<string, OrgClaim>();
    for (const flow of members.flatMap(({ flows }) => flows)) {
      if (flow.demand[resource] === 0) continue;
      const { orgId, weight } = flow;
      const correction = this.#claims.get(orgId)?.correction ?? 0;
      const claim = claims.get(orgId) ?? {
        weight,
        correction,
        demand: 0,
        baseDemand: 0,
        used: 0,
        share: 0,
      };
      claim.demand += flow.demand[resource];
      claim.baseDemand += flow.baseDemand[resource];
      claim.used += flow.used[resource];
      claims.set(orgId, claim);
    }
    this.#claims = claims;
    return [...claims.values()];
  }

  /**
   * Rounding to whole units, and queues that are briefly empty, make an organization's usage differ
   * from its share. Each call adds `gain` times the relative error to its `correction`.
   */
  #assignShares(claims: OrgClaim[], capacity: number, gain: number): void {
    const totalUsed = sumValues(claims, ({ used }) => used);
    const expectedShares = computeFairShares(claims, Math.min(capacity, totalUsed));
    for (const [claim, expectedShare] of expectedShares) {
      if (this.demandRatio <= 1) claim.correction = 0;
      else if (expectedShare >= claim.demand) claim.correction *= Math.exp(-gain);
      else if (expectedShare > 0) {
        const error = 1 - claim.used / expectedShare;
        claim.correction = clampMagnitude(claim.correction + gain * error, MAX_CORRECTION);
      }
    }
    // The corrections are centered on 0, which is a new organization's value.
    const meanCorrection =
      sumValues(claims, ({ correction, weight }) => correction * weight) /
      sumValues(claims, ({ weight }) => weight);
    for (const claim of claims) {
      claim.correction -= meanCorrection;
      claim.weight *= Math.exp(claim.correction);
    }
    for (const [claim, share] of computeFairShares(claims, capacity)) claim.share = share;
  }

  /** An organization's share covers `baseDemand` in all its isolates before the rest of `demand`. */
  #getFlowShare({ orgId, demand, baseDemand }: FlowReport): number {
    const claim = this.#claims.get(orgId);
    if (!claim) return 0;
    const base = baseDemand[this.#resource];
    if (claim.share <= claim.baseDemand) return (claim.share * base) / claim.baseDemand;
    const surplusFraction = (claim.share - claim.baseDemand) / (claim.demand - claim.baseDemand);
    return base + (demand[this.#resource] - base) * surplusFraction;
  }
}
