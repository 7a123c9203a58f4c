import { createComparisonCase, createPeerRatioCheck } from "./comparison-case.ts";

const KEY_LIMIT = { name: "key", limit: 6_000_000, window_seconds: 60 };
const USER_LIMIT = { name: "user", limit: 10_000, window_seconds: 60, per: "user" as const };

export const PER_USER_CASE = createComparisonCase(
  "One key with per: user over 10,000 users",
  {
    contenders: {
      weir: { kind: "weir", data: { limits: [KEY_LIMIT, USER_LIMIT], keys: 1 } },
      peer: { kind: "peer", data: { limits: [KEY_LIMIT], keys: 1 } },
    },
    load: { keys: 1, users: 10_000 },
  },
  (scores) => [createPeerRatioCheck(scores, 1)],
);
