/** Bounds the number of distinct unit names, since an origin can report new ones in every response. */
import { DAY_MS } from "../limits/window.ts";
import { getUnitAmount, type Usage } from "../policy/units.ts";

/** The overflow unit, for names that exceed a bound. `UNIT_PATTERN` rejects it, so it cannot collide. */
export const OTHER_UNITS = "(other)";

export const MAX_UNITS_PER_ORG = 64;
/** Larger than `MAX_UNITS_PER_ORG`, because some rows sum all organizations. */
export const MAX_UNITS_PER_ROW = 512;

export const countUnits = (usage: Usage | undefined) => (usage ? Object.keys(usage).length : 0);

/** Adds `usage` to `total` in place. Once `total` has `maxUnits` names, new ones go to `OTHER_UNITS`. */
export function addBoundedUnits(total: Usage, usage: Usage, maxUnits: number): Usage {
  let unitCount = countUnits(total) - Number(Object.hasOwn(total, OTHER_UNITS));
  for (const [unit, amount] of Object.entries(usage)) {
    const isKept = unit === OTHER_UNITS || Object.hasOwn(total, unit) || unitCount++ < maxUnits;
    const name = isKept ? unit : OTHER_UNITS;
    total[name] = getUnitAmount(total, name) + amount;
  }
  return total;
}

const MAX_TRACKED_ORGS = 20_000;

/** Allows each organization `MAX_UNITS_PER_ORG` names a day, so that it cannot fill the shared rows. */
export class UnitQuota {
  readonly #unitsByOrg = new Map<string, Set<string>>();
  #day = 0;

  limitUnits(orgId: string, usage: Usage, now: number): Usage {
    const day = Math.floor(now / DAY_MS);
    if (day !== this.#day || this.#unitsByOrg.size > MAX_TRACKED_ORGS) this.#unitsByOrg.clear();
    this.#day = day;
    const knownUnits = this.#unitsByOrg.get(orgId) ?? new Set();
    this.#unitsByOrg.set(orgId, knownUnits);
    const limited: Usage = {};
    for (const [unit, amount] of Object.entries(usage)) {
      if (knownUnits.size < MAX_UNITS_PER_ORG) knownUnits.add(unit);
      const name = knownUnits.has(unit) ? unit : OTHER_UNITS;
      limited[name] = getUnitAmount(limited, name) + amount;
    }
    return limited;
  }
}
