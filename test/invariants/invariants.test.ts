/**
 * Drives the whole gateway with seeded random operations, and checks every response and ledger
 * against the models. `INVARIANT_SEEDS=1-500` selects other seeds.
 */
import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { START_TIME_MS } from "../support/clock.ts";
import {
  auditLedgers,
  createWorld,
  eraseOrg,
  restoreGateway,
  runOperations,
} from "./operations.ts";

const [firstSeed, lastSeed = firstSeed] = env.INVARIANT_SEEDS.split("-").map(Number);
const SEEDS = Array.from({ length: lastSeed - firstSeed + 1 }, (_, index) => firstSeed + index);

const EXPECTED_OUTCOMES = [
  ...[200, 401, 402, 422, 429, 500].map((status) => `status ${status}`),
  ...["check", "reserved check", "replay", "report", "disconnect", "origin failure"],
  ...["exclusive lease", "exact remaining", "retry"],
];
const observedOutcomes = new Set();

it.each(SEEDS)("holds every invariant with seed %i", { timeout: 60_000 }, async (seed) => {
  // Vitest prints this trace only if the test fails.
  const world = await createWorld(seed, (text) =>
    console.log(`${Date.now() - START_TIME_MS} ${text}`),
  );
  await runOperations(world, 30);
  await restoreGateway(world);
  await runOperations(world, 15);
  await eraseOrg(world);
  await runOperations(world, 5);
  await auditLedgers(world);
  for (const outcome of world.observed) observedOutcomes.add(outcome);
});

it.runIf(firstSeed === 1 && lastSeed >= 3)("exercised every feature", () => {
  expect([...observedOutcomes]).toEqual(expect.arrayContaining(EXPECTED_OUTCOMES));
});
