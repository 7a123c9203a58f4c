/** A gateway whose policy and customers use every feature that stores something. */
import { advanceClock } from "../support/clock.ts";
import { respondAsOrigin, SETTINGS, signJwt } from "../support/history.ts";
import { createIsolate } from "../support/isolate.ts";
import { createKey, parseLimits } from "../support/requests.ts";
import { runDueAlarms } from "../support/stores.ts";

export const CHAT_PATH = "/v1/chat/completions";
export const ORG_IDS = ["org-alpha", "org-beta"];

const KEY_LIMITS = [
  { name: "minute", limit: 6, window_seconds: 60 },
  { name: "week", limit: 10, window_seconds: 604_800 },
  { name: "month", limit: 12, period: "month", alert_at: [0.25, 0.75] },
  { name: "rows", limit: 200, period: "day", unit: "rows" },
  { name: "tokens", limit: 60, period: "day", unit: "tokens", endpoint: "chat" },
  { name: "slots", limit: 1, concurrent: true, endpoint: "chat" },
  { name: "trial", limit: 2, period: "day", mode: "shadow" },
];
const SHARED_LIMITS = [
  { name: "shared", limit: 70, period: "month", per: "org", refund_on: ["5xx"] },
  { name: "user", limit: 3, period: "day", per: "user", endpoint: "chat" },
  { name: "address", limit: 4, period: "day", per: "ip", endpoint: "chat" },
  { name: "soft", limit: 5, period: "month", per: "org", mode: "soft" },
];
const PRICES = {
  work: { tiers: [{ up_to: 4, call: 3 }, { call: 2 }] },
  report: { per_million: { rows: 1_000_000 } },
  chat: {
    call: 1,
    variants: [{ when: { service_tier: "priority" }, per_million: { input_tokens: 1_000_000 } }],
    models: { "large-*": { per_million: { output_tokens: 2_000_000 } } },
  },
};

const POLICY = {
  endpoints: {
    free: { path: "/free" },
    work: { path: "/work" },
    report: { path: "/report", meter: "origin", reserve: { rows: 4 } },
    chat: { path: CHAT_PATH, meter: "openai", reserve: { output_tokens: 2 } },
    status: { path: "/status", public_plan: "public" },
  },
  plans: {
    public: { limits: [{ name: "day", limit: 3, period: "day" }] },
    "per-key": { limits: KEY_LIMITS, prices: PRICES, allowance: 10, weight: 2, max_keys: 5 },
    "per-org": { limits: [...KEY_LIMITS, ...SHARED_LIMITS], prices: PRICES, credit_limit: 30 },
    leased: { limits: parseLimits("1000/60s", { name: "day", limit: 5000, period: "day" }) },
  },
  // No request uses this origin: capacity grants are kept in memory only, and are renewed until the
  // clock advances.
  origins: { files: { max_concurrent: 1000 } },
};

/** Idempotent: a repeated call within 24 hours returns the same key. */
export const createCappedKey = (admin, id) =>
  admin.call("createKey", { id, body: { daily_cap: 20 }, idempotencyKey: "capped key" });

/** Returns the state that `runOperations` works on, just after each organization's first statement. */
export async function createWorld() {
  const gateway = createIsolate(SETTINGS, respondAsOrigin);
  const { admin } = gateway;
  await admin.call("applyPolicy", { body: POLICY });
  await admin.call("createToken", { body: { name: "desk", role: "support" } });
  const credentials = [];
  for (const [index, org] of ORG_IDS.entries()) {
    const plan = index === 0 ? "per-key" : "per-org";
    const auto_recharge = { threshold: 25, amount: 50 };
    await admin.call("putOrg", { id: org, body: { plan, name: `Name of ${org}`, auto_recharge } });
    // D1 timestamps an anchor edit with the real clock, so it is applied before any step that
    // depends on the test clock.
    await admin.call("patchOrg", { id: org, body: { billing_anchor: "2026-01-16T00:00:00Z" } });
    await admin.call("addCredit", { id: org, body: { amount: 45, reference: `first of ${org}` } });
    const key = await createKey(admin, org, { overrides: [{ name: "minute", limit: 5 }] });
    await admin.call("rotateKey", { id: key.keyId, body: { grace_seconds: 2_678_400 } });
    const { id: keyId, secret } = await createCappedKey(admin, org);
    credentials.push(
      { org, ...key },
      { org, keyId, secret },
      { org, secret: await signJwt(org, "subject") },
    );
  }
  // The billing period ends at midnight. A capped key's open job then keeps a row in `daily_spend`.
  advanceClock(12 * 3600 - 60);
  for (const credential of credentials.filter((_, index) => index % 3 === 1)) {
    for (const path of ["/work", "/work?job"])
      await (await gateway.sendRequest(credential, path)).text();
  }
  await gateway.waitForBackgroundTasks();
  advanceClock(180);
  await runDueAlarms();
  return { gateway, credentials, jobs: [], reservationIds: [] };
}
