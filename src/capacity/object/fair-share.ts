export interface Claim {
  demand: number;
  weight: number;
}

/** Weighted max-min fairness: divides `capacity`, and gives no claim more than its demand. */
export function computeFairShares<T extends Claim>(claims: T[], capacity: number): Map<T, number> {
  const shares = new Map<T, number>();
  let remainingCapacity = capacity;
  let remainingWeight = claims.reduce((sum, { weight }) => sum + weight, 0);
  for (const claim of claims.toSorted((a, b) => a.demand / a.weight - b.demand / b.weight)) {
    const share = Math.min(claim.demand, (remainingCapacity * claim.weight) / remainingWeight);
    shares.set(claim, share);
    remainingCapacity -= share;
    remainingWeight -= claim.weight;
  }
  return shares;
}

export interface Allocation {
  /** The fractional fair share. */
  share: number;
  /** The whole number of units to hold. */
  target: number;
  /** The deficit from holding less than `share`, in units times rotation periods. */
  credit: number;
  /** Whether `share` is rounded up before that of any other allocation. */
  hasPriority: boolean;
}

const EPSILON = 1e-6;
/** Makes a rounded-up allocation keep its unit for about one rotation period. */
const HYSTERESIS = 0.5;

/**
 * Sets each `target` to `share`, rounded so that the total is at most `capacity`. The largest
 * deficits round up, so fractional shares are met on average by rotation.
 */
export function roundShares(allocations: Allocation[], capacity: number): void {
  const totalShare = allocations.reduce((sum, { share }) => sum + share, 0);
  let remainingCount = Math.min(capacity, Math.ceil(totalShare - EPSILON));
  const candidates: [Allocation, rank: number][] = [];
  for (const allocation of allocations) {
    const { share, target, credit, hasPriority } = allocation;
    allocation.target = Math.floor(share + EPSILON);
    remainingCount -= allocation.target;
    const remainder = share - allocation.target;
    const rank = remainder + credit + (target > allocation.target ? HYSTERESIS : 0);
    if (remainder > EPSILON) candidates.push([allocation, hasPriority ? Number.MAX_VALUE : rank]);
  }
  candidates.sort(([, a], [, b]) => b - a);
  for (const [allocation] of candidates.slice(0, Math.max(0, remainingCount))) allocation.target++;
}
