/** Throughput of plain request limits, against the baselines. */

import { computeBill } from "../test/support/prices.ts";
import { computeRateRatio, LEASE_RETURN_SECONDS } from "./comparison.ts";
import {
  createCeilingRatioCheck,
  createComparisonCase,
  createContenders,
  createPeerRatioCheck,
} from "./comparison-case.ts";
import { AGENCY_LIMITS, FREE_LIMITS, HIGH_LIMITS, PRO_LIMITS } from "./limits.ts";
import type { BenchmarkCase } from "./results.ts";

/** Limited by file descriptors: each object holds three, and the peer needs two objects per key. */
export const QUIET_KEY_COUNT = 1800;
export const QUIET_WARM_UP_SECONDS = 6;

export const THROUGHPUT_CASES: Record<string, BenchmarkCase> = {
  quiet: createComparisonCase(
    "Quiet keys",
    {
      contenders: createContenders(
        { limits: PRO_LIMITS, keys: QUIET_KEY_COUNT },
        "weir",
        "minimal",
        "peer",
      ),
      load: { keys: QUIET_KEY_COUNT },
      warmUpSeconds: QUIET_WARM_UP_SECONDS,
      hasCooldown: true,
    },
    (scores) => [
      createPeerRatioCheck(scores, 2.5),
      {
        label: "times the minimal limiter",
        value: computeRateRatio(scores.weir, scores.minimal),
        min: 1.6,
      },
      { label: "dollars a million requests", value: computeBill(scores.weir), max: 0.55 },
      {
        label: "seconds between a key's requests",
        value: QUIET_KEY_COUNT / scores.weir.perSecond,
      },
    ],
    // A round outlasts a lease, so that it includes the renewals.
    { rounds: 2, seconds: LEASE_RETURN_SECONDS },
  ),
  pro: createComparisonCase(
    "300 keys on pro, in turn",
    {
      contenders: createContenders({ limits: PRO_LIMITS, keys: 300 }, "bare", "weir", "peer"),
      load: { keys: 300 },
      warmUpSeconds: 2,
    },
    (scores) => [
      createPeerRatioCheck(scores, 2.2),
      { label: "of the bare proxy", value: computeRateRatio(scores.weir, scores.bare) },
      { label: "rows a request", value: scores.weir.rows, max: 0.1 },
    ],
  ),
  hot: createComparisonCase(
    "One hot key",
    {
      contenders: createContenders(
        { limits: HIGH_LIMITS, keys: 1 },
        "bare",
        "ceiling",
        "weir",
        "peer",
      ),
      load: { keys: 1 },
    },
    (scores) => [
      createPeerRatioCheck(scores),
      { label: "of the bare proxy", value: computeRateRatio(scores.weir, scores.bare) },
      createCeilingRatioCheck(scores, 0.95),
    ],
  ),
  unleased: createComparisonCase(
    "One hot key with LEASES=false",
    {
      contenders: {
        weir: {
          kind: "weir",
          data: { limits: HIGH_LIMITS, keys: 1 },
          settings: { LEASES: "false" },
        },
        ...createContenders({ limits: HIGH_LIMITS, keys: 1 }, "peer"),
      },
      load: { keys: 1 },
    },
    (scores) => [
      createPeerRatioCheck(scores, 2),
      { label: "object calls a request", value: scores.weir.calls, max: 0.1 },
    ],
  ),
  flood: createComparisonCase(
    "A flood on an exhausted key",
    {
      contenders: {
        ceiling: {
          kind: "ceiling",
          data: { limits: FREE_LIMITS, keys: 1 },
          settings: { ORIGIN_URL: "" },
        },
        ...createContenders({ limits: FREE_LIMITS, keys: 1 }, "weir", "peer"),
      },
      load: { keys: 1 },
      isFlood: true,
    },
    (scores) => [
      createPeerRatioCheck(scores),
      createCeilingRatioCheck(scores, 0.9),
      { label: "object calls a request", value: scores.weir.calls, max: 0.01 },
    ],
  ),
  agency: createComparisonCase(
    "agency at 100/s over 4 isolates",
    {
      contenders: { weir: { kind: "weir", data: { limits: AGENCY_LIMITS, keys: 1 }, isolates: 4 } },
      load: { keys: 1, connections: 1, gapMs: 38 },
    },
    ({ weir }) => [
      { label: "object calls a request", value: weir.calls, max: 0.1 },
      { label: "rows a request", value: weir.rows, max: 0.1 },
      { label: "of requests wait for no object", value: 1 - weir.blockedRequests, min: 0.99 },
    ],
    { rounds: 1, seconds: 15 },
  ),
  alone: createComparisonCase(
    "The limiter alone on one hot key, with no proxying",
    {
      contenders: {
        weir: { kind: "alone", data: { limits: HIGH_LIMITS, keys: 1 } },
        peer: {
          kind: "peer",
          data: { limits: HIGH_LIMITS, keys: 1 },
          settings: { ORIGIN_URL: "" },
        },
      },
      load: { keys: 1 },
    },
    (scores) => [createPeerRatioCheck(scores, 4)],
  ),
};
