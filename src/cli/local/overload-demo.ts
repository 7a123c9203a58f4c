/** Overload demo: one high-traffic customer and two low-traffic customers share a slow origin. */
import { setTimeout } from "node:timers/promises";
import type { AdminClient } from "../../api/client.ts";
import { formatCurlCommand, getOrCreateDemoKey } from "./demo.ts";
import type { Profile } from "./profile.ts";

export const SLOW_PATH = "/v1/slow";
export const SLOW_RESPONSE_MS = 200;
/** A named origin, so that the stored capacity does not affect a later `npm start`. */
const DEMO_ORIGIN_NAME = "slow";

const DEMO_ID = "demo-overload";
const MAX_CONCURRENT = 4;
const CUSTOMERS = [
  { id: "demo-noisy", name: "Noisy customer", connectionCount: 60, delayMs: 0 },
  { id: "demo-quiet-1", name: "Quiet customer 1", connectionCount: 1, delayMs: 300 },
  { id: "demo-quiet-2", name: "Quiet customer 2", connectionCount: 1, delayMs: 1000 },
];

async function sendRequestsForever(url: string, key: string, delayMs: number): Promise<never> {
  for (;;) {
    const isSuccess = await fetch(url, { headers: { Authorization: `Bearer ${key}` } })
      .then((response) => response.arrayBuffer().then(() => response.ok))
      .catch(() => false);
    await setTimeout(isSuccess ? delayMs : 1000);
  }
}

/** Starts traffic that runs until the process exits, and returns usage instructions. */
export async function startOverloadDemo(admin: AdminClient, profile: Profile): Promise<string> {
  if (!(await admin.find("getPlan", DEMO_ID))) {
    await admin.call("applyPolicy", {
      body: {
        origins: {
          [DEMO_ORIGIN_NAME]: { max_concurrent: MAX_CONCURRENT, queue_timeout_seconds: 3 },
        },
        endpoints: { [DEMO_ID]: { path: SLOW_PATH, origin: DEMO_ORIGIN_NAME } },
        plans: { [DEMO_ID]: { limits: [{ name: "minute", limit: 10_000, window_seconds: 60 }] } },
      },
    });
  }
  const url = profile.url + SLOW_PATH;
  let key = "";
  for (const { id, name, connectionCount, delayMs } of CUSTOMERS) {
    key = await getOrCreateDemoKey(admin, profile, id, { plan: DEMO_ID, name });
    for (let index = 0; index < connectionCount; index++)
      void sendRequestsForever(url, key, delayMs);
  }
  return `One noisy customer and two quiet ones are now sending requests to an origin that takes ${SLOW_RESPONSE_MS} ms
and may serve ${MAX_CONCURRENT} concurrent requests. Each one's share and queue time:

  ${profile.url}/_weir/console#/origins

A quiet customer does not wait behind the noisy one:

  ${formatCurlCommand(url, key)}

`;
}
