/** Every duration here is virtual time, so the results are deterministic. */
import { expect, it } from "vitest";
import { simulateAccountLoad } from "./account-load.ts";

it("serves 4,000 priced requests a second from 200 isolates", async () => {
  const load = await simulateAccountLoad({ perSecond: 4000, isolates: 200, operationMs: 0.02 });
  expect(load.failed).toBe(0);
  expect(load.p99LatencyMs).toBeLessThan(1000);
});

it("delays no request while the object has spare capacity", async () => {
  const load = await simulateAccountLoad({ perSecond: 100, isolates: 200, operationMs: 0.02 });
  expect(load.rpcsPerRequest).toBe(2);
  // The two round trips take 44 ms.
  expect(load.p99LatencyMs).toBeLessThan(50);
});
