/** Compares a warm `POST /check` with a proxied request, on one hot key. */
import { ADMIN_BASE } from "../src/api/routes.ts";
import { compareContenders, computeRateRatio } from "./comparison.ts";
import { HIGH_LIMITS } from "./limits.ts";
import type { BenchmarkCase } from "./results.ts";
import { createAdminClient, type Testbed } from "./testbed.ts";
import { getBenchmarkKey } from "./wrk.ts";

const data = { limits: HIGH_LIMITS, keys: 1 };

export const benchmarkCheck: BenchmarkCase["runBenchmark"] = async (setup, runOptions) => {
  const body = JSON.stringify({ key: getBenchmarkKey(0), method: "GET", path: "/v1/e0/42" });
  const load = { path: `${ADMIN_BASE}/check`, body, token: "" };
  async function createServiceToken(testbed: Testbed): Promise<void> {
    const admin = await createAdminClient(testbed, "check");
    const token = await admin.call("createToken", { body: { name: "bench", role: "service" } });
    load.token = token.secret;
    // A rejection is a 200 too, so the load generator would not detect one.
    const { allowed } = await admin.call("check", { body: JSON.parse(body) });
    if (!allowed) throw new Error("POST /check returned allowed: false, expected true.");
  }
  const scores = await compareContenders(
    setup,
    {
      contenders: { proxy: { kind: "weir", data }, check: { kind: "weir", data, load } },
      load: { keys: 1 },
      prepareTestbed: createServiceToken,
    },
    runOptions,
  );
  return {
    scores,
    checks: [
      { label: "times the proxy", value: computeRateRatio(scores.check, scores.proxy), min: 1 },
      { label: "object calls a check", value: scores.check.calls },
      { label: "object calls a proxied request", value: scores.proxy.calls },
    ],
  };
};
