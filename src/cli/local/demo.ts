import type { AdminClient } from "../../api/client.ts";
import type { OrgBody } from "../../api/customers.ts";
import type { PlanBody } from "../../policy/schemas.ts";
import type { Profile } from "./profile.ts";

/** Creates the demo organization `id` if needed, and returns a valid API key for it. */
export async function getOrCreateDemoKey(
  admin: AdminClient,
  profile: Profile,
  id: string,
  body: OrgBody,
) {
  // Preserves edits made since a previous start.
  if (!(await admin.find("getOrg", id))) await admin.call("putOrg", { id, body });
  const savedKey = profile.keys[id];
  if (savedKey) {
    const { data } = await admin.call("listOrgKeys", { id, query: { q: savedKey.slice(0, 12) } });
    if (data.some((key) => !key.revoked_at && !key.expires_at)) return savedKey;
  }
  const { secret } = await admin.call("createKey", { id, body: { name: "Demo key" } });
  profile.keys[id] = secret;
  return secret;
}

export const formatCurlCommand = (url: string, key: string, options = "") =>
  `curl -i ${options}${url} -H "Authorization: Bearer ${key}"`;

export const PRICED_DEMO_ID = "demo-priced";
const PRICES = { "demo-enrich": 300_000, "demo-job": 200_000 };

/** Sets up a customer with a balance of 1.00, and returns usage instructions. */
export async function setUpBillingDemo(admin: AdminClient, profile: Profile): Promise<string> {
  const id = PRICED_DEMO_ID;
  if (!(await admin.find("getPlan", id))) {
    await admin.call("applyPolicy", {
      body: {
        endpoints: {
          "demo-enrich": { path: "/v1/enrich" },
          "demo-job": { path: "/v1/jobs", method: "POST" },
        },
        plans: {
          [id]: {
            limits: [{ name: "minute", limit: 60, window_seconds: 60, per: "org" }],
            prices: { ...PRICES, search: 0 },
          },
        },
      },
    });
  }
  const key = await getOrCreateDemoKey(admin, profile, id, {
    plan: id,
    name: "Demo with a balance",
  });
  await admin.call("addCredit", { id, body: { amount: 1_000_000, reference: "demo" } });
  const { url } = profile;
  return `A second customer began with a balance of 1.00. A job returns 202, holds 0.20, and is settled for 0.15:

  ${formatCurlCommand(`${url}/v1/jobs`, key, "-X POST ")}

A priced request costs 0.30, and gets a 402 once the balance is too low:

  ${formatCurlCommand(`${url}/v1/enrich`, key)}

Its limits and balance:

  ${formatCurlCommand(`${url}/_weir/me`, key)}

`;
}

export const CHAT_PATH = "/v1/chat/completions";
const AI_DEMO_ID = "demo-ai";

const AI_PLAN: PlanBody = {
  limits: [
    { name: "rpm", limit: 60, window_seconds: 60 },
    { name: "tpm", limit: 100, window_seconds: 60, unit: "tokens", per: "org" },
    { name: "streams", limit: 2, concurrent: true, per: "org" },
  ],
  allowance: 1_000_000,
  prices: { "demo-chat": { per_million: { input_tokens: 3_000_000, output_tokens: 15_000_000 } } },
};

/**
 * Sets up a customer with token-based limits and prices, and returns usage instructions.
 */
export async function setUpAiDemo(admin: AdminClient, profile: Profile): Promise<string> {
  const id = AI_DEMO_ID;
  if (!(await admin.find("getPlan", id))) {
    const endpoints = {
      "demo-chat": { path: CHAT_PATH, method: "POST", meter: "openai" as const },
    };
    await admin.call("applyPolicy", { body: { endpoints, plans: { [id]: AI_PLAN } } });
  }
  const key = await getOrCreateDemoKey(admin, profile, id, { plan: id, name: "Demo with tokens" });
  const messages = [{ role: "user", content: "What is a weir?" }];
  const body = JSON.stringify({ model: "demo", stream: true, max_tokens: 40, messages });
  const curlCommand = formatCurlCommand(profile.url + CHAT_PATH, key, "-N ");
  return `A second customer may use 100 tokens a minute of a mock model, and has 1.00 a month to pay
for them. Each request reserves 49 tokens and uses 17, so the fifth in a minute gets a 429:

  ${curlCommand} -d '${body}'

Its tokens and charges:

  npm run weir -- status ${id}
  npm run weir -- ledger ${id}

`;
}
