/** Runs examples/stripe in workerd, between a real gateway and the Stripe mock. */
import { readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { build } from "esbuild";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";
import { unstable_readConfig } from "wrangler";
import { getWorkerUrl, startRuntime } from "../../src/cli/local/runtime.ts";
import { createTempDirectory, startDeployment, startHttpServer } from "./deployment.ts";
import { STRIPE_SECRET_KEY, startMockStripeServer } from "./mock-stripe.ts";

const STRIPE_WEBHOOK_SECRET = "whsec_stand_in";
const WEIR_WEBHOOK_SECRET = `whsec_${"B".repeat(32)}`;

/** Returns the policy and the site's code from docs/stripe.md. */
export async function loadGuide() {
  const page = await readFile("docs/stripe.md", "utf8");
  const [policy, code] = ["yaml", "js"].map(
    (language) => page.split(`\`\`\`${language}\n`)[1].split("```")[0],
  );
  const path = join(await createTempDirectory(), "site.mjs");
  await writeFile(path, code);
  return { policy, code, ...(await import(path)) };
}

/** Returns a binding that sends every request to the loopback server at `url`, whatever its host. */
const createForwarder = (url) => async (request) => {
  const { pathname, search } = new URL(request.url);
  const body = request.method === "GET" ? undefined : await request.text();
  return fetch(url + pathname + search, {
    method: request.method,
    headers: [...request.headers],
    body,
  });
};

async function createWorkerOptions(stripeUrl, weirUrl, billingToken) {
  const config = unstable_readConfig({ config: "examples/stripe/wrangler.toml" });
  const modulesRoot = await createTempDirectory();
  const path = join(modulesRoot, "worker.js");
  await build({
    entryPoints: [config.main],
    outfile: path,
    bundle: true,
    format: "esm",
    conditions: ["workerd"],
    alias: { "weir-gateway/client": resolve("src/client/index.ts") },
  });
  return {
    name: config.name,
    compatibilityDate: config.compatibility_date,
    modulesRoot,
    modules: [{ type: "ESModule", path }],
    bindings: {
      STRIPE_API_URL: stripeUrl,
      STRIPE_SECRET_KEY,
      STRIPE_WEBHOOK_SECRET,
      WEIR_WEBHOOK_SECRET,
      WEIR_TOKEN: billingToken,
    },
    serviceBindings: { WEIR: createForwarder(weirUrl) },
    outboundService: createForwarder(stripeUrl),
    unsafeDirectSockets: [{ host: "127.0.0.1", port: 0 }],
  };
}

export async function startStripeExample() {
  const standIn = await startMockStripeServer();
  /**
   * The gateway's signed webhooks. Each test controls when, and how often, they are delivered to
   * the example.
   */
  const webhooks = [];
  const receiver = await startHttpServer(async (request, response) => {
    const headers = Object.entries(request.headers).filter(([name]) => name.startsWith("webhook-"));
    const body = await text(request);
    webhooks.push({ headers, body, event: JSON.parse(body) });
    response.end();
  });
  const weir = await startDeployment({
    settings: { WEBHOOK_URL: receiver.url, WEBHOOK_SECRET: WEIR_WEBHOOK_SECRET },
  });
  const createToken = async (role) =>
    (await weir.admin.call("createToken", { body: { name: role, role } })).secret;
  const worker = await createWorkerOptions(standIn.url, weir.url, await createToken("billing"));
  const runtime = await startRuntime(await createTempDirectory(), [worker]);
  const url = await getWorkerUrl(runtime, worker.name);
  const { hostname: host, port } = new URL(standIn.url);
  const stripe = new Stripe(STRIPE_SECRET_KEY, { host, port, protocol: "http" });

  async function postWebhook(path, { headers, body }) {
    const response = await fetch(url + path, { method: "POST", headers, body });
    await response.arrayBuffer();
    return response.status;
  }
  return {
    weir,
    standIn,
    stripe,
    webhooks,
    createToken,
    postWebhook,
    sendStripeEvent(event, options) {
      const payload = JSON.stringify(event);
      const signature = stripe.webhooks.generateTestHeaderString({
        payload,
        secret: STRIPE_WEBHOOK_SECRET,
        ...options,
      });
      return postWebhook("/stripe", { headers: { "Stripe-Signature": signature }, body: payload });
    },
    sendWeirEvent(id, type, data, secret = WEIR_WEBHOOK_SECRET) {
      const now = new Date();
      const body = JSON.stringify({ type, timestamp: now.toISOString(), data });
      const headers = {
        "webhook-id": id,
        "webhook-timestamp": Math.floor(now / 1000),
        "webhook-signature": new Webhook(secret).sign(id, now, body),
      };
      return postWebhook("/weir", { headers, body });
    },
    async stopServer() {
      await Promise.all([runtime.dispose(), weir.stopServer()]);
      receiver.stopServer();
      standIn.stopServer();
    },
  };
}
