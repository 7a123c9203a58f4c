/** Sends real requests through the local demo gateway, to populate the console with data. */
import { setTimeout } from "node:timers/promises";
import { AdminClient } from "../../api/client.ts";
import { CliError } from "../errors.ts";
import { printProgress } from "../output.ts";
import { getOrCreateDemoKey, PRICED_DEMO_ID, setUpBillingDemo } from "./demo.ts";
import { readProfile, writeProfile } from "./profile.ts";

const MAX_DURATION_SECONDS = 3600;

const CUSTOMERS = [
  { id: "demo-steady", name: "Steady Systems", plan: "pro", perSecond: 22 },
  { id: "demo-growing", name: "Growing Labs", plan: "starter", perSecond: 8 },
  { id: "demo-eager", name: "Eager Scraper", plan: "free", perSecond: 4 },
  { id: "demo-search", name: "Search Partners", plan: "payg", perSecond: 1 },
  { id: "demo-trial", name: "Trial Customer", plan: "demo-shadow", perSecond: 3 },
];

const SHADOW_PLAN = {
  limits: [
    { name: "sustained", limit: 600, window_seconds: 60 },
    { name: "tighter", limit: 20, window_seconds: 10, mode: "shadow" as const },
  ],
};

export async function sendTraffic(seconds: number): Promise<void> {
  const profile = readProfile();
  if (!profile?.isDemo)
    throw new CliError(
      "`weir traffic` requires `npm start` running in this directory, with its demo origin.",
    );
  if (seconds > MAX_DURATION_SECONDS)
    throw new CliError(`--for must be at most ${MAX_DURATION_SECONDS} seconds, got ${seconds}.`);
  const admin = new AdminClient(profile.url, profile.adminToken);
  await admin.call("putPlan", { id: "demo-shadow", body: SHADOW_PLAN });
  await setUpBillingDemo(admin, profile);
  const clients = [{ path: "/v1/enrich", perSecond: 0.3, key: profile.keys[PRICED_DEMO_ID] }];
  for (const { id, perSecond, ...org } of CUSTOMERS) {
    clients.push({
      path: "/v1/search",
      perSecond,
      key: await getOrCreateDemoKey(admin, profile, id, org),
    });
  }
  writeProfile(profile);

  console.error(`Watch it at ${profile.url}/_weir/console`);
  for (let second = 1; second <= seconds; second++) {
    const requests = clients.flatMap(({ path, perSecond, key }, index) => {
      const rateMultiplier = 1 + 0.6 * Math.sin(second / 45 + index);
      return Array.from(
        { length: Math.floor(perSecond * rateMultiplier + Math.random()) },
        async () => {
          await setTimeout(Math.random() * 1000);
          const response = await fetch(profile.url + path, {
            headers: { Authorization: `Bearer ${key}` },
          });
          await response.arrayBuffer();
        },
      );
    });
    await Promise.all([...requests, setTimeout(1000)]);
    if (second % 10 === 0 || second === seconds) printProgress("Seconds sent:", second, seconds);
  }
}
