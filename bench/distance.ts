import { createComparisonCase, createContenders, createPeerRatioCheck } from "./comparison-case.ts";
import { HIGH_LIMITS, PRO_LIMITS } from "./limits.ts";
import type { BenchmarkCase } from "./results.ts";

export const DISTANCE_CASES: Record<string, BenchmarkCase> = {
  far: createComparisonCase(
    "One hot key, 16 connections, objects 20 ms away",
    {
      contenders: createContenders({ limits: HIGH_LIMITS, keys: 1 }, "bare", "weir", "peer"),
      load: { keys: 1, connections: 16 },
      addedMs: 20,
    },
    (scores) => [createPeerRatioCheck(scores, 8)],
  ),
  "far-lone": createComparisonCase(
    "One hot key, one connection, objects 20 ms away",
    {
      contenders: createContenders({ limits: HIGH_LIMITS, keys: 1 }, "bare", "weir"),
      load: { keys: 1, connections: 1 },
      addedMs: 20,
    },
    ({ weir, bare }) => [
      { label: "ms of median latency added", value: weir.medianMs - bare.medianMs, max: 0.5 },
    ],
  ),
  "far-quiet": createComparisonCase(
    "Quiet keys, one connection, objects 20 ms away",
    {
      contenders: createContenders({ limits: PRO_LIMITS, keys: 20 }, "bare", "weir", "peer"),
      load: { keys: 20, connections: 1, gapMs: 25 },
      addedMs: 20,
      warmUpSeconds: 2,
    },
    ({ weir, bare, peer }) => [
      {
        label: "of the latency that the peer adds",
        value: (weir.medianMs - bare.medianMs) / (peer.medianMs - bare.medianMs),
        max: 0.1,
      },
    ],
  ),
};
