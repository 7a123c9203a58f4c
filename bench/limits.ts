/** The limits that several benchmark cases use. */
import { createBurstAndSustainedLimits } from "./seed.ts";

export const FREE_LIMITS = createBurstAndSustainedLimits(20, 60);
export const PRO_LIMITS = createBurstAndSustainedLimits(500, 3000);
export const AGENCY_LIMITS = createBurstAndSustainedLimits(1500, 12_000);
export const HIGH_LIMITS = createBurstAndSustainedLimits(1_000_000, 6_000_000);
