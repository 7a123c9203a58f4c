/** Generates the plans of the invariant test. */

export const MAX_OUTPUT_TOKENS = 8;

export const ENDPOINTS = {
  plain: { path: "/plain", cost: 1 },
  costly: { path: "/costly", cost: 3 },
  priced: { path: "/priced", cost: 1 },
  chat: { path: "/v1/chat/completions", cost: 1, meter: "openai" },
};

/** Each limit name has a fixed definition, so its counts must persist across edits of its size. */
const LIMIT_TEMPLATES = [
  { name: "sustained", per: "key", window_seconds: 30, sizes: [8, 60], probability: 1 },
  { name: "burst", per: "key", window_seconds: 4, sizes: [4, 20], probability: 0.5 },
  { name: "daily", per: "key", period: "day", sizes: [40, 200], probability: 0.3 },
  { name: "shared", per: "org", window_seconds: 20, sizes: [8, 60], probability: 0.35 },
  { name: "user", per: "user", window_seconds: 15, sizes: [4, 15], probability: 0.15 },
  {
    name: "refunded",
    per: "key",
    window_seconds: 25,
    refund_on: ["5xx"],
    sizes: [4, 20],
    probability: 0.2,
  },
  {
    name: "tokens",
    per: "key",
    window_seconds: 40,
    endpoint: "chat",
    unit: "output_tokens",
    sizes: [12, 60],
    probability: 0.6,
  },
  {
    name: "slots",
    per: "key",
    concurrent: true,
    endpoint: "chat",
    sizes: [1, 3],
    probability: 0.4,
  },
];

export const generatePlan = (random) => ({
  limits: LIMIT_TEMPLATES.filter(({ probability }) => random.nextBoolean(probability)).map(
    ({ sizes, probability: _, ...limit }) => ({ ...limit, limit: random.nextInteger(...sizes) }),
  ),
  prices: { priced: random.nextInteger(1, 6), chat: { per_million: { output_tokens: 1_000_000 } } },
});
