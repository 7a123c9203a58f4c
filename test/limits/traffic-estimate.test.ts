import { expect, it } from "vitest";
import { TrafficEstimate } from "../../src/limits/traffic-estimate.ts";

it("estimates the rate of a client that resumes after an idle minute", () => {
  const traffic = new TrafficEstimate([]);
  for (const second of [0, 1, 2, 62, 63]) traffic.recordRequest(1, undefined, second * 1000);
  expect(traffic.getRequestsPerSecond()).toBeCloseTo(1);
});
