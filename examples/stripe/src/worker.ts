/**
 * Connects Weir to Stripe. It stores nothing: an uncaught error responds with 500, and the sender
 * retries. See docs/stripe.md. Tested against a local mock, and not run against Stripe.
 */
import { Webhook } from "standardwebhooks";
import type Stripe from "stripe";
import { type Clients, createClients, type Env, getStripeId } from "./clients.ts";
import { creditInvoice, invoiceStatement } from "./invoices.ts";
import type { Statement } from "./money.ts";
import { chargeSavedCard, creditPayment } from "./recharge.ts";
import { syncCustomer } from "./subscriptions.ts";

type WeirEvent = { timestamp: string } & (
  | { type: "balance.low"; data: { org: string; amount: number } }
  | { type: "statement.closed"; data: { org: string; statement: Statement } }
);

async function handleStripeEvent(clients: Clients, event: Stripe.Event): Promise<void> {
  if (event.type === "payment_intent.succeeded") return creditPayment(clients, event.data.object);
  // Voiding an invoice forgives its debt.
  if (event.type === "invoice.paid" || event.type === "invoice.voided")
    await creditInvoice(clients, event.data.object);
  const { object } = event.data;
  if (!("object" in object) || (object.object !== "subscription" && object.object !== "invoice"))
    return;
  const customerId = getStripeId(object.customer);
  if (customerId) await syncCustomer(clients, customerId);
}

async function handleWeirEvent(clients: Clients, event: WeirEvent, webhookId: string) {
  if (event.type !== "balance.low" && event.type !== "statement.closed") return;
  const org = await clients.weir.find("getOrg", event.data.org);
  const customerId = org?.metadata?.stripe_customer;
  if (!customerId)
    return console.warn(
      `Ignored ${event.type}: organization ${event.data.org} has no stripe_customer.`,
    );
  if (event.type === "statement.closed") return invoiceStatement(clients, customerId, event.data);
  await chargeSavedCard(clients, customerId, {
    ...event.data,
    timestamp: event.timestamp,
    webhookId,
  });
}

/** Returns a function that handles the request's event. Throws if its signature is invalid. */
async function verifyWebhook(request: Request, path: string, env: Env, clients: Clients) {
  const body = await request.text();
  const { headers } = request;
  if (path === "/stripe") {
    const signature = headers.get("Stripe-Signature") ?? "";
    const event = await clients.stripe.webhooks.constructEventAsync(
      body,
      signature,
      env.STRIPE_WEBHOOK_SECRET,
    );
    return () => handleStripeEvent(clients, event);
  }
  const event = new Webhook(env.WEIR_WEBHOOK_SECRET).verify(body, Object.fromEntries(headers));
  return () => handleWeirEvent(clients, event as WeirEvent, headers.get("webhook-id") ?? "");
}

export default {
  async fetch(request, env) {
    const { pathname } = new URL(request.url);
    if (request.method !== "POST" || (pathname !== "/stripe" && pathname !== "/weir"))
      return new Response("Expected POST /stripe or POST /weir.", { status: 404 });
    const handleEvent = await verifyWebhook(request, pathname, env, createClients(env)).catch(
      (error: Error) => console.warn(`Rejected a webhook at ${pathname}: ${error.message}`),
    );
    if (!handleEvent) return new Response("The webhook's signature is invalid.", { status: 400 });
    await handleEvent();
    return new Response(null, { status: 204 });
  },
} satisfies ExportedHandler<Env>;
