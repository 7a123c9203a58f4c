import { expect, it } from "vitest";
import { simulateFleet } from "../../bench/fleet.ts";

it("keeps a fleet on the config replicas while its load lasts", () => {
  // Without replicas, these 400 requests a second would be about 800 D1 statements a second.
  const { unserved, statementsPerSecond } = simulateFleet(400, 10, 100, 200);
  expect(unserved).toBe(0);
  expect(statementsPerSecond).toBeLessThanOrEqual(200);
}, 60_000);
