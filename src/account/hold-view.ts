import type { Hold as HoldView, OpenHold } from "../api/billing.ts";
import type { Hold } from "./hold.ts";

const PUBLIC_STATUS = {
  running: "open",
  job: "open",
  charged: "settled",
  settled: "settled",
  released: "released",
  refunded: "released",
  expired: "expired",
} as const;

/** Converts `hold` to its representation in the admin API and webhooks. */
export const toHoldView = (hold: Hold): HoldView => ({
  id: hold.id,
  amount: hold.amount,
  status: PUBLIC_STATUS[hold.status],
  charged: hold.charged,
  request_id: hold.requestId,
  key: hold.keyId,
  endpoint: hold.endpoint,
  expires_at: new Date(hold.expiresAt).toISOString(),
});

export const toOpenHoldView = (hold: Hold): OpenHold => ({
  ...toHoldView(hold),
  is_running: hold.status === "running",
  allowance: hold.fromAllowance ?? 0,
  reserved: hold.terms?.estimate ?? null,
});
